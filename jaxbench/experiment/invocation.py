"""How a result was asked for, so that its report can say how to repeat it."""

import contextvars
import os
import shlex
from collections.abc import Sequence

from jaxbench.spec import secrets

command: contextvars.ContextVar[Sequence[str]] = contextvars.ContextVar("command", default=())
"""The words of the shell command being carried out, if the caller is the command line."""

in_campaign: contextvars.ContextVar[bool] = contextvars.ContextVar("in_campaign", default=False)
"""Whether a campaign is checking its champion, so that the claim is about the arms as written."""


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


def how_to_run(function: str, subject: str, **arguments: object) -> str:
    """The shell command if there is one, and else the Python call."""
    given = [f"{name}={written(value)}" for name, value in arguments.items() if value is not None]
    if words := command.get():
        return shlex.join(["jaxbench", *secrets.masked_words(words, holds_commands=True)])
    return f"jb.{function}({', '.join([subject, *given])})"
