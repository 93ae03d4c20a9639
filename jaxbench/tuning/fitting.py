"""Choosing the tuner, and fitting its runs under a cap."""

import dataclasses
import itertools
from collections.abc import Sequence

from jaxbench.spec.errors import InputError
from jaxbench.spec.runner import Runner
from jaxbench.spec.runs import AnyArm
from jaxbench.stats.power import fewest_pairs
from jaxbench.tuning import cost, spaces, stages
from jaxbench.tuning.confirm import BATCH
from jaxbench.tuning.settings import Settings
from jaxbench.tuning.tuner import RunCount, Tuner


class _Usual:
    run_count = staticmethod(cost.run_count)
    train = staticmethod(stages.train_arms)


def tuner_of(settings: Settings) -> Tuner:
    """The tuner that the settings ask for."""
    return _Usual() if isinstance(settings.protocol, str) else settings.protocol


def run_count(runner: Runner, arms: Sequence[AnyArm], settings: Settings) -> RunCount:
    """The runs of one experiment on `runner`, whether they are trained or resumed."""
    return tuner_of(settings).run_count(runner, arms, settings)


def with_extra(runs: RunCount, runner: Runner, arm: AnyArm, settings: Settings) -> RunCount:
    """`runs`, and those of an arm that may be trained alone afterwards."""
    return RunCount(runs.least, runs.most + run_count(runner, [arm], settings).most)


def fitted(
    cells: Sequence[tuple[Runner, Sequence[AnyArm]]], settings: Settings
) -> tuple[Settings, RunCount]:
    """The settings with as many seeds as `max_runs` pays for in all these cells, and their runs.

    Only seeds are given up. Fewer trials would let placebos win too often.
    """

    def count(tried: Settings) -> RunCount:
        return cost.total([run_count(runner, arms, tried) for runner, arms in cells])

    cap = settings.max_runs
    if cap is None:
        return settings, count(settings)
    rivals = len(cells[0][1]) - 1
    asked = max(settings.looks(rivals))
    fewest = min(asked, fewest_pairs(settings.alpha / rivals))
    fitting = settings
    for seeds in range(asked, fewest - 1, -1):
        if seeds < asked:
            stays_auto = settings.seeds == "auto" and seeds > BATCH
            fitting = dataclasses.replace(
                settings,
                seeds="auto" if stays_auto else seeds,
                max_seeds=seeds if stays_auto else None,
            )
        runs = count(fitting)
        if runs.most <= cap:
            break
    tuned = (
        (runner, [spaces.as_tuned(runner.task.space(arm), settings.keeps_lists) for arm in arms])
        for runner, arms in cells
    )
    needed = runs.least + sum(itertools.starmap(cost.checking_runs, tuned))
    if needed > cap:
        raise InputError(
            f"max_runs is {cap:,}, but the least that would do is {needed}: that pays for "
            f"tuning from a good start, and for the {fewest} seeds that a verdict needs. Raise it, "
            "or tune fewer knobs."
        )
    fitting = dataclasses.replace(fitting, max_runs=cap // len(cells))
    return fitting, RunCount(runs.least, min(runs.most, cap))
