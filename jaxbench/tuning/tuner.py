"""What a tuner is asked for, and what it gives back."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

import numpy as np

from jaxbench.spec.runner import ArmDescription, Runner
from jaxbench.spec.runs import AnyArm
from jaxbench.spec.space import Config
from jaxbench.tuning.confirm import Confirmed, SeedTuning
from jaxbench.tuning.locate import Located
from jaxbench.tuning.rejections import Failure
from jaxbench.tuning.walls import Found

if TYPE_CHECKING:
    from jaxbench.tuning.settings import Settings


class RunCount(NamedTuple):
    """The fewest and the most runs. Only a search that meets very odd scores goes beyond."""

    least: int
    most: int

    def __str__(self) -> str:
        return f"{self.least:,}" + f" to {self.most:,}" * (self.most > self.least)


class TrainedArm(NamedTuple):
    """An arm after both stages.

    Attributes:
        tuning: Its space, and which axes every seed tuned again.
        located: What the tuning seeds found.
        confirmed: What each test seed tried and chose.
        failures: Its runs, of either stage, that raised an error.
    """

    name: str
    description: ArmDescription
    tuning: SeedTuning
    located: Located
    confirmed: Confirmed
    failures: Sequence[Failure]

    @property
    def varied(self) -> list[str]:
        """The knobs that have more than one value."""
        space = self.tuning.space
        return [name for name, axis in space.items() if not isinstance(axis, tuple) or axis[1:]]

    @property
    def not_retuned(self) -> list[str]:
        """The varied knobs that kept their located value on every seed."""
        return [name for name in self.varied if name not in self.tuning.retuned]

    @property
    def configs(self) -> list[Config]:
        """The knobs of the run that each seed chose."""
        winners = self.confirmed.winners()
        return [
            {**self.tuning.located, **{name: values.item(k) for name, values in winners.items()}}
            for k in range(len(self.confirmed.chosen))
        ]

    @property
    def runs(self) -> int:
        """How many runs it trained, in both stages."""
        return self.located.runs + self.confirmed.runs + self.description.extra_runs

    @property
    def seconds(self) -> float:
        """The training time of those runs, summed."""
        return self.located.seconds + self.confirmed.seconds

    def by_step_size(self, trials: np.ndarray) -> np.ndarray:
        """Sort `[seed, trial]` values, within each seed, by the first re-tuned axis."""
        first = next(iter(self.confirmed.knobs.values()), None)
        if first is None or first.dtype == object:
            return trials
        return np.take_along_axis(trials, np.argsort(first, axis=1), axis=1)


@runtime_checkable
class Tuner(Protocol):
    """Decides which runs to train. `protocol=` takes one in place of the kit's own."""

    def run_count(self, runner: Runner, arms: Sequence[AnyArm], settings: "Settings") -> RunCount:
        """How many runs `train` will take."""

    def train(
        self,
        runner: Runner,
        arms: Mapping[str, AnyArm],
        settings: "Settings",
        starts: Mapping[str, Found],
    ) -> Iterator[list[TrainedArm]]:
        """Yield the arms after each batch of seeds, which must include `settings.looks`."""
