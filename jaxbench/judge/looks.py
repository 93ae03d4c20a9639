"""The one loop that adds seeds until there is a verdict, for runs, races, suites and campaigns."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Protocol, TypeVar


@dataclasses.dataclass(frozen=True)
class Look:
    """One look at the seeds so far: the alpha that it spent, and what it said of each rival.

    `p_value` is the smallest of the rivals', and allows for the looks and for the other rivals.
    """

    seeds: int
    alpha: float
    p_value: float
    verdicts: Sequence[str]


class Growing(Protocol):
    """An experiment as it stands after some batch of seeds. It has a field called `looks`."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def seeds(self) -> int:
        """How many seeds have been trained."""

    @property
    def at_planned_look(self) -> bool:
        """Whether a verdict may be given on this many seeds."""

    @property
    def decided(self) -> bool:
        """Whether more seeds would be wasted."""

    def look(self) -> Look:
        """What the seeds so far say."""


G = TypeVar("G", bound=Growing)


def until_decided(batches: Iterable[G], hopeless: Callable[[G], bool] = lambda _: False) -> G:
    """The experiment at the first planned look that decides it, or else after its last batch.

    It also stops after any batch at which it is `hopeless`. Giving up can only take wins away, so
    that costs no alpha. The result's `looks` hold every look that was taken.
    """
    looks = {}
    for experiment in batches:
        if experiment.at_planned_look:
            looks[experiment.seeds] = experiment.look()
        if (experiment.at_planned_look and experiment.decided) or hopeless(experiment):
            break
    looks[experiment.seeds] = experiment.look()
    return dataclasses.replace(experiment, looks=list(looks.values()))
