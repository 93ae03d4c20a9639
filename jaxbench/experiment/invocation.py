"""How a result was asked for, so that its report can say how to repeat it."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxbench.spec import secrets


class IdeaText(NamedTuple):
    """A user's idea file as it was run. They may edit it while its experiment trains."""

    path: Path
    text: str


class Command(NamedTuple):
    """The shell command on whose behalf a function is called. From Python it has no words.

    Attributes:
        ideas: The file that each word which names an idea stood for.
    """

    words: Sequence[str] = ()
    ideas: Mapping[str, IdeaText] = {}


FROM_PYTHON = Command()


class Invocation(NamedTuple):
    """The call of an entry point, with its arguments as they were given."""

    function: str
    arguments: Mapping[str, object]
    command: Command = FROM_PYTHON


def quoted(argument: object) -> object:
    """A name or a path as it was given. An object cannot be written out, so it becomes `...`."""
    if isinstance(argument, os.PathLike):
        return os.fspath(argument)
    return argument if isinstance(argument, str | None) else ...


def written(value: object) -> str:
    """`value` as Python source."""
    if isinstance(value, list):
        return f"[{', '.join(map(written, value))}]"
    return "..." if value is ... else repr(value)


def how_to_run(
    words: Sequence[str], function: str, subject: str, arguments: Mapping[str, object]
) -> str:
    """The shell command if there are `words`, and else the Python call."""
    if words:
        return shlex.join(["jaxbench", *secrets.masked_words(words, holds_commands=True)])
    given = [f"{name}={written(value)}" for name, value in arguments.items() if value is not None]
    return f"jb.{function}({', '.join([subject, *given])})"
