"""The options that `run`, `race`, `suite` and `ablate` share.

Each is declared once, as a field of the group that uses it. The entry points take their signatures
and their documentation from those fields.
"""

import inspect
import os
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple, Self, TypeAlias

from jaxbench.experiment.starts import Earlier
from jaxbench.progress.watching import Watch
from jaxbench.spec.runner import ScriptOptions
from jaxbench.tuning.settings import NOT_GIVEN, Settings

Out: TypeAlias = str | os.PathLike[str] | None


class General(NamedTuple):
    """The options that belong to no one stage.

    Attributes:
        out: A folder for the report and for checkpoints, from which the same call carries on.
        precision: Of the products in training: "float32", "tensorfloat32", or "bfloat16" with
            float32 weights and optimizer. By default "tensorfloat32" where the device has it.
        start_from: An earlier report or its folder. The saved runs of an unchanged arm are used
            again, and any other arm of the same name begins where that one ended.
    """

    out: Out = None
    precision: str | None = None
    start_from: Earlier = None


_GROUPS = (Settings, General, ScriptOptions, Watch)
_NOT_THE_USERS = ("seeds", *NOT_GIVEN)
"""Each entry point has its own default for `seeds`."""


def parameters() -> list[inspect.Parameter]:
    """Every shared option, as a keyword parameter."""
    return [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for group in _GROUPS
        for parameter in inspect.signature(group).parameters.values()
        if parameter.name not in _NOT_THE_USERS
    ]


def _entries(group: type) -> Iterator[str]:
    attributes = (inspect.getdoc(group) or "").partition("Attributes:\n")[2]
    is_wanted = False
    for line in textwrap.dedent(attributes).splitlines():
        if not line.startswith(" "):
            is_wanted = line.partition(":")[0] in {parameter.name for parameter in parameters()}
        if is_wanted:
            yield line


def documentation() -> str:
    """A docstring's entries for the shared options."""
    return "\n".join(line for group in _GROUPS for line in _entries(group))


class Options(NamedTuple):
    """The shared options, in their groups."""

    settings: Settings
    general: General
    scripts: ScriptOptions
    watch: Watch

    @classmethod
    def of(cls, **given: Any) -> Self:
        """Sort keyword arguments into their groups."""

        def taken_by(group: type) -> dict[str, Any]:
            return {k: given[k] for k in inspect.signature(group).parameters if k in given}

        return cls(*(group(**taken_by(group)) for group in _GROUPS))  # type: ignore[arg-type]
