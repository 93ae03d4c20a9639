"""Both stages of the protocol, for any number of arms on any runner."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxbench.spec.experiment import retuned_axes
from jaxbench.spec.runner import ArmDescription, Runner
from jaxbench.spec.runs import AnyArm
from jaxbench.spec.seeds import Seeds
from jaxbench.spec.space import Config
from jaxbench.tuning import cost, search
from jaxbench.tuning.confirm import Confirmed, SeedTuning, confirm
from jaxbench.tuning.locate import Located, locate
from jaxbench.tuning.rejections import Failure, Tolerant
from jaxbench.tuning.settings import Settings
from jaxbench.tuning.walls import Found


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


def most_flops(runner: Runner, arm: AnyArm) -> float:
    """The FLOPs of one run of the arm, at its most expensive listed values."""

    def flops(config: Mapping[str, object]) -> float:
        described = runner.describe(arm, config)  # type: ignore[arg-type]
        return float((described.step_flops or 0) * (described.steps or 0))

    space = search.in_order(runner.task.space(arm))
    dearest = search.middle(space)
    for name, axis in space.items():
        if isinstance(axis, tuple):
            dearest = max(({**dearest, name: value} for value in axis), key=flops)
    return flops(dearest)


def train_arms(
    runner: Runner, named: Mapping[str, AnyArm], settings: Settings, starts: Mapping[str, Found]
) -> Iterator[list[TrainedArm]]:
    """Locate every arm, then confirm them all, and yield the arms after each batch of seeds.

    An arm whose name is in `starts` begins its search there.
    """
    arms, higher, trials = list(named.values()), runner.setup.higher_is_better, settings.trials
    spaces = [search.in_order(runner.task.space(arm)) for arm in arms]
    most = (settings.max_runs or math.inf) - cost.checking_runs(spaces, runner.separate_runs)
    tolerant = Tolerant(runner, dict(zip(arms, spaces, strict=True)), most)
    tune, earlier = functools.partial(tolerant.train, "tuning", False), list(map(starts.get, named))
    how = runner.separate_runs, settings.narrow
    located = locate(arms, spaces, earlier, settings.seed, trials, higher, tune, *how)
    tunings = [
        SeedTuning(
            arm, space, own.best, retuned_axes(arm, space) * (settings.protocol == "retune"), k
        )
        for k, (arm, space, own) in enumerate(zip(arms, spaces, located, strict=True))
    ]
    described = [runner.describe(own.arm, own.located) for own in tunings]
    stage = "screening" if settings.narrow else "confirming"
    train = functools.partial(tolerant.train, stage, True)
    side_by_side = runner.separate_runs and not any(own.retuned for own in tunings)
    ends = settings.batches(len(arms) - 1, side_by_side)
    seeds, one_score = Seeds.of(settings.seed, range(ends[-1])), runner.setup.one_score
    for confirmed in confirm(
        tunings, seeds, trials, higher, train, one_score, ends, settings.narrow
    ):
        runner.keep_weights_of({name for own in confirmed for name in own.chosen.ids.tolist()})
        failures = [list(tolerant.failures[arm]) for arm in arms]
        yield list(map(TrainedArm, named, described, tunings, located, confirmed, failures))
