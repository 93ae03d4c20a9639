"""How many runs an experiment will take."""

import math
from collections.abc import Sequence

from jaxbench.spec.experiment import retuned_axes
from jaxbench.spec.runner import Runner
from jaxbench.spec.runs import AnyArm
from jaxbench.spec.space import Log, Space, ranges, step_size_in
from jaxbench.tuning import search, trials
from jaxbench.tuning.confirm import TUNING_SEEDS
from jaxbench.tuning.settings import Settings
from jaxbench.tuning.tuner import RunCount

SEED_CHECKS = 3
"""A runner of separate processes may train this many runs of an arm, to see that seeds matter."""


def total(counts: Sequence[RunCount]) -> RunCount:
    return RunCount(sum(one.least for one in counts), sum(one.most for one in counts))


def checking_runs(spaces: Sequence[Space], separate_runs: bool) -> int:
    """The most runs that a runner adds of its own accord."""
    return SEED_CHECKS * separate_runs * sum(bool(ranges(space)) for space in spaces)


def _walls(space: Space) -> RunCount:
    """The upper figures are a fifth above the most seen in replays of starts three decades off."""
    logs = sum(isinstance(axis, Log) for axis in ranges(space).values())
    linear = len(ranges(space)) - logs
    most = (18 if logs == 1 else 4 * logs**2 + 30 * logs) + 16 * linear
    noise = TUNING_SEEDS * 4 * bool(logs and not step_size_in(ranges(space)))
    return RunCount(3 * logs + 4 * linear, most + noise)


def _locating(space: Space, axes: int, settings: Settings, separate_runs: bool) -> RunCount:
    sizes = [len(a) for a in space.values() if isinstance(a, tuple)]
    ranged = bool(ranges(space))
    walls = _walls(space)
    whole = math.prod(sizes)
    listed = (
        RunCount(whole, whole)
        if whole <= search.FULL_GRID
        else RunCount(sum(sizes) - len(sizes), 3 * sum(sizes))
    )
    if whole == 1 and (ranged or separate_runs):
        listed = RunCount(0, 0)
    # Each listed value climbs to its own step size, and a change of values repeats the walls.
    climb = (2, 5) if ranged else (1, 1)
    lists = RunCount(
        *(TUNING_SEEDS * count * steps for count, steps in zip(listed, climb, strict=True))
    )
    centring = 2 * sum(trials.centring_rounds(axes, settings.trials)) * ranged
    again = walls.most * (whole > 1)
    return total([walls, lists, RunCount(centring, centring + ranged + again)])


def run_count(runner: Runner, arms: Sequence[AnyArm], settings: Settings) -> RunCount:
    """The runs of one experiment on `runner`, whether they are trained or resumed."""
    spaces = list(map(runner.task.space, arms))
    apart = runner.can.separate_runs
    retuned = [
        retuned_axes(*pair) * (settings.protocol == "retune")
        for pair in zip(arms, spaces, strict=True)
    ]
    tuning = sum(trials.rounds(max(map(len, retuned)), settings.trials)) + runner.setup.one_score
    per_seed = sum(tuning if own else 1 for own in retuned)
    looks = settings.looks(max(1, len(arms) - 1))
    axes = max(len(ranges(space)) for space in spaces)
    locating = [_locating(space, axes, settings, apart) for space in spaces]
    confirming = RunCount(per_seed * min(looks), per_seed * max(looks))
    return total([*locating, confirming, RunCount(0, checking_runs(spaces, apart))])
