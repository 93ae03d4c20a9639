"""The one stream of progress events. Runners send them, and whatever shows progress listens."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from jaxbench.spec.runs import AnyArm, Jobs, Runs


class Planned(NamedTuple):
    """The work is about to begin: its arms, its range of runs, and each track's direction."""

    names: Mapping[AnyArm, str]
    least: int
    most: int
    higher_is_better: Mapping[str, bool]


class StageStarted(NamedTuple):
    """A runner is about to train this many runs."""

    stage: str
    runs: int


class RunsTrained(NamedTuple):
    """This many more runs are done. A long run reports its progress in fractions."""

    runs: float


class RunsEnded(NamedTuple):
    """The results of some jobs, which were `resumed` if they were read from a folder.

    Attributes:
        steps: Where each point of their curves lies, if the runner knows.
    """

    track: str
    jobs: Jobs
    runs: Runs
    steps: Sequence[int] = ()
    resumed: bool = False


class RunsChosen(NamedTuple):
    """At the end, the run that each of an arm's seeds chose."""

    name: str
    runs: Runs
    steps: Sequence[int]


class CellsTrained(NamedTuple):
    """A suite has trained `done` of its `cells`, which make up this `share` of its work."""

    done: int
    cells: int
    share: float


class Notice(NamedTuple):
    """Something that the user should know while they can still stop the experiment."""

    text: str


Event: TypeAlias = (
    Planned | StageStarted | RunsTrained | RunsEnded | RunsChosen | CellsTrained | Notice
)

Listener: TypeAlias = Callable[[Event], None]
"""Receives every event. It may be called from several threads."""


def ignore(event: Event) -> None:
    """The listener that shows nothing."""
