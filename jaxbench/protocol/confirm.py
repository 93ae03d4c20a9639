"""The second stage: on each fresh seed, every arm tunes again and gives one test score.

A test over seeds at one configuration compares configurations, and so rewards the arm whose grid
happened to land nearer its optimum. Tuning again in every seed, on a grid that is shifted at
random, turns that luck into noise that the test accounts for.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxbench.spec.experiment import Arm
from jaxbench.spec.runs import Configs, Jobs, Runs, Train
from jaxbench.spec.seeds import Seed, Seeds, Stream
from jaxbench.spec.space import STEP, Axis, Config, Log, Space, Value, config_key

TRIALS = 5
"""The trials on each seed, for each axis that the arm with the most re-tunes."""

_SEEDS_AT_ONCE = 64


class Entrant(NamedTuple):
    """An arm, its located configuration, and the axes that each seed tunes again."""

    arm: Arm
    space: Space
    located: Config
    retuned: tuple[str, ...]


class Confirmed(NamedTuple):
    """An arm's chosen configuration and run on each seed, and every trial's validation score."""

    configs: list[Config]
    chosen: Runs
    windows: list[tuple[float, ...]]
    seconds: float


def _value_at(axis: Axis, centre: Any, position: float) -> Value:
    """The value `position` (0 to 1) of the way through the window around `centre`."""
    if not isinstance(axis, Log):
        return axis[int(position * len(axis))]
    least, most = map(math.log10, axis.bounds)
    width = min(TRIALS * STEP, most - least)
    low = min(max(math.log10(centre) - width / 2, least), most - width)
    return axis.clip(10 ** (low + position * width))


def trial_configs(entrant: Entrant, seed: Seed, count: int) -> list[Config]:
    """A Latin hypercube over the re-tuned axes, with one random offset for each axis.

    Five trials of one log axis are half a decade apart, centred on the located value and shifted
    by up to a quarter of a decade. The shift depends on the seed alone, so all arms share it.
    """
    rng = seed.generator(Stream.TRIALS)
    configs = [dict(entrant.located) for _ in range(count)]
    for k, name in enumerate(entrant.retuned):
        offset = rng.random()
        strata = rng.permutation(count) if k else np.arange(count)
        for config, position in zip(configs, (strata + offset) / count, strict=True):
            config[name] = _value_at(entrant.space[name], entrant.located[name], position)
    return list({config_key(config): config for config in configs}.values())


def _choose(trials: Sequence[Sequence[Config]], runs: Runs, higher_is_better: bool) -> Confirmed:
    """Each seed's best trial by validation score, with ties going to the lower loss."""
    counts = list(map(len, trials))
    starts = np.cumsum([0, *counts])
    errors = -runs.validation if higher_is_better else runs.validation
    owner = np.repeat(np.arange(len(trials)), counts)
    best = np.lexsort((runs.validation_loss, errors, owner))[starts[:-1]]  # NaN sorts last.
    chosen = runs.take(best)
    return Confirmed(
        [own[row] for own, row in zip(trials, best - starts[:-1], strict=True)],
        dataclasses.replace(
            chosen, test=np.where(np.isnan(chosen.validation), np.nan, chosen.test)
        ),
        [tuple(window.tolist()) for window in np.split(runs.validation, starts[1:-1])],
        float(runs.seconds.sum()),
    )


def confirm(
    entrants: Sequence[Entrant], seeds: Seeds, higher_is_better: bool, train: Train
) -> list[Confirmed]:
    """Train every entrant's trials on every seed, and keep each seed's best by validation."""
    count = TRIALS * max(1, *(len(entrant.retuned) for entrant in entrants))
    batches = []
    for first in range(0, len(seeds), _SEEDS_AT_ONCE):
        batch = seeds.take(np.arange(first, min(len(seeds), first + _SEEDS_AT_ONCE)))
        trials = [[trial_configs(e, seed, count) for seed in batch.each()] for e in entrants]
        requests = [
            Jobs(
                entrant.arm,
                Configs.of([config for configs in own for config in configs]),
                batch.take(np.repeat(np.arange(len(batch)), list(map(len, own)))),
            )
            for entrant, own in zip(entrants, trials, strict=True)
        ]
        results = zip(trials, train(requests), strict=True)
        batches.append([_choose(own, runs, higher_is_better) for own, runs in results])
    return [
        Confirmed(
            [config for part in parts for config in part.configs],
            Runs.join([part.chosen for part in parts]),
            [window for part in parts for window in part.windows],
            sum(part.seconds for part in parts),
        )
        for parts in zip(*batches, strict=True)
    ]
