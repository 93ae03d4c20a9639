"""Both stages of the protocol, for any number of arms on any runner."""

import functools
import math
from collections.abc import Iterator, Mapping

from jaxbench.spec.experiment import retuned_axes
from jaxbench.spec.runner import Runner
from jaxbench.spec.runs import AnyArm
from jaxbench.spec.seeds import Seeds
from jaxbench.tuning import cost, search
from jaxbench.tuning.confirm import SeedTuning, confirm
from jaxbench.tuning.locate import locate
from jaxbench.tuning.rejections import Tolerant
from jaxbench.tuning.settings import Settings
from jaxbench.tuning.tuner import TrainedArm
from jaxbench.tuning.walls import Found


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
    runner: Runner, arms: Mapping[str, AnyArm], settings: Settings, starts: Mapping[str, Found]
) -> Iterator[list[TrainedArm]]:
    """Locate every arm, then confirm them all, and yield the arms after each batch of seeds.

    An arm whose name is in `starts` begins its search there.
    """
    listed = list(arms.values())
    higher = runner.setup.higher_is_better
    trials = settings.trials
    spaces = [search.in_order(runner.task.space(arm)) for arm in listed]
    most = (settings.max_runs or math.inf) - cost.checking_runs(spaces, runner.can.separate_runs)
    tolerant = Tolerant(runner, dict(zip(listed, spaces, strict=True)), most)
    tune = functools.partial(tolerant.train, "tuning", False)
    earlier = list(map(starts.get, arms))
    how = runner.can.separate_runs, settings.narrow
    located = locate(listed, spaces, earlier, settings.seed, trials, higher, tune, *how)
    tunings = [
        SeedTuning(
            arm, space, own.best, retuned_axes(arm, space) * (settings.protocol == "retune"), k
        )
        for k, (arm, space, own) in enumerate(zip(listed, spaces, located, strict=True))
    ]
    described = [runner.describe(own.arm, own.located) for own in tunings]
    stage = "screening" if settings.narrow else "confirming"
    train = functools.partial(tolerant.train, stage, True)
    side_by_side = runner.can.separate_runs and not any(own.retuned for own in tunings)
    ends = settings.batches(len(listed) - 1, side_by_side)
    seeds = Seeds.of(settings.seed, range(ends[-1]))
    one_score = runner.setup.one_score
    for confirmed in confirm(
        tunings, seeds, trials, higher, train, one_score, ends, settings.narrow
    ):
        runner.can.keep_weights_of({name for own in confirmed for name in own.chosen.ids.tolist()})
        failures = [list(tolerant.failures[arm]) for arm in listed]
        yield list(map(TrainedArm, arms, described, tunings, located, confirmed, failures))
