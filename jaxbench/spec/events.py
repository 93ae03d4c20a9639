"""The one stream of progress events. Runners send them, and whatever shows progress listens."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias


class StageStarted(NamedTuple):
    """A runner is about to train this many runs."""

    stage: str
    runs: int


class RunsTrained(NamedTuple):
    """This many more runs are done. A long run reports its progress in fractions."""

    runs: float


class CellsTrained(NamedTuple):
    """A suite has trained `done` of its `cells`, which make up this `share` of its work."""

    done: int
    cells: int
    share: float


class Notice(NamedTuple):
    """Something that the user should know while they can still stop the experiment."""

    text: str


Event: TypeAlias = StageStarted | RunsTrained | CellsTrained | Notice

Listener: TypeAlias = Callable[[Event], None]
"""Receives every event. It may be called from several threads."""


def ignore(event: Event) -> None:
    """The listener that shows nothing."""
