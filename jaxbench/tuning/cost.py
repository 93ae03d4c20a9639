"""How many runs an experiment will take, and fitting it under a cap."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from jaxbench.spec.errors import InputError
from jaxbench.spec.experiment import retuned_axes
from jaxbench.spec.runner import Runner
from jaxbench.spec.runs import AnyArm
from jaxbench.spec.space import Log, Space, ranges, step_size_in
from jaxbench.stats.power import fewest_pairs
from jaxbench.tuning import search, trials
from jaxbench.tuning.confirm import BATCH, TUNING_SEEDS
from jaxbench.tuning.settings import Settings

SEED_CHECKS = 3
"""A runner of separate processes may train this many runs of an arm, to see that seeds matter."""


class RunCount(NamedTuple):
    """The fewest and the most runs. Only a search that meets very odd scores goes beyond."""

    least: int
    most: int

    def __str__(self) -> str:
        return f"{self.least:,}" + f" to {self.most:,}" * (self.most > self.least)


def _total(counts: Sequence[RunCount]) -> RunCount:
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
    sizes, ranged = [len(a) for a in space.values() if isinstance(a, tuple)], bool(ranges(space))
    walls, whole = _walls(space), math.prod(sizes)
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
    return _total([walls, lists, RunCount(centring, centring + ranged + again)])


def run_count(runner: Runner, arms: Sequence[AnyArm], settings: Settings) -> RunCount:
    """The runs of one experiment on `runner`, whether they are trained or resumed."""
    spaces, apart = list(map(runner.task.space, arms)), runner.separate_runs
    retuned = [
        retuned_axes(*pair) * (settings.protocol == "retune")
        for pair in zip(arms, spaces, strict=True)
    ]
    tuning = sum(trials.rounds(max(map(len, retuned)), settings.trials)) + runner.setup.one_score
    per_seed, looks = (
        sum(tuning if own else 1 for own in retuned),
        settings.looks(max(1, len(arms) - 1)),
    )
    axes = max(len(ranges(space)) for space in spaces)
    locating = [_locating(space, axes, settings, apart) for space in spaces]
    confirming = RunCount(per_seed * min(looks), per_seed * max(looks))
    return _total([*locating, confirming, RunCount(0, checking_runs(spaces, apart))])


def with_extra(runs: RunCount, runner: Runner, arm: AnyArm, settings: Settings) -> RunCount:
    """`runs`, and those of an arm that may be trained alone afterwards."""
    return RunCount(runs.least, runs.most + run_count(runner, [arm], settings).most)


def fitted(
    cells: Sequence[tuple[Runner, Sequence[AnyArm]]], settings: Settings
) -> tuple[Settings, RunCount]:
    """The settings with as many seeds as `max_runs` pays for in all these cells, and their runs.

    Only seeds are given up. Fewer trials would let placebos win too often.
    """

    def count(own: Settings) -> RunCount:
        return _total([run_count(runner, arms, own) for runner, arms in cells])

    rivals = len(cells[0][1]) - 1
    asked, auto = max(settings.looks(rivals)), settings.seeds == "auto"
    fewest, fitting = min(asked, fewest_pairs(settings.alpha / rivals)), settings
    for seeds in range(asked, fewest - 1, -1):
        if seeds < asked:
            stays_auto = auto and seeds > BATCH
            fitting = dataclasses.replace(
                settings,
                seeds="auto" if stays_auto else seeds,
                max_seeds=seeds if stays_auto else None,
            )
        if (runs := count(fitting)).most <= (settings.max_runs or math.inf):
            spare = settings.max_runs and (settings.max_runs - runs.most) // len(cells)
            own = max(run_count(runner, arms, fitting).most for runner, arms in cells) + (
                spare or 0
            )
            return dataclasses.replace(fitting, max_runs=settings.max_runs and own), runs
    raise InputError(
        f"max_runs is {settings.max_runs:,}, but the least that would do is {runs.most}: that pays "
        f"for tuning, and for the {fewest} seeds that a verdict needs. Raise it, or tune fewer "
        "knobs."
    )
