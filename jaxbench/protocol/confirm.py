"""The second stage: on each fresh seed, every arm tunes again and gives one test score.

A test over seeds at one configuration compares configurations, and so rewards the arm whose grid
happened to land nearer its optimum. Tuning again in every seed, on a grid that is shifted at
random, turns that luck into noise that the test accounts for.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxbench.engine.outcome import Job, Outcome
from jaxbench.judge.evidence import Trial
from jaxbench.protocol import search
from jaxbench.protocol.locate import Train
from jaxbench.spec.experiment import Arm
from jaxbench.spec.seeds import Seed, Stream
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
    runs: list[Outcome]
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
    rng = seed.generator(Stream.OFFSET)
    configs = [dict(entrant.located) for _ in range(count)]
    for k, name in enumerate(entrant.retuned):
        offset = rng.random()
        strata = rng.permutation(count) if k else np.arange(count)
        for config, position in zip(configs, (strata + offset) / count, strict=True):
            config[name] = _value_at(entrant.space[name], entrant.located[name], position)
    return list({config_key(config): config for config in configs}.values())


def _choose(
    configs: Sequence[Config], runs: Sequence[Outcome], higher_is_better: bool
) -> tuple[Config, Outcome]:
    def by_validation(pair: tuple[Config, Outcome]) -> tuple[int, float, float]:
        config, run = pair
        trial = Trial(config, run.validation, (run.validation,), run.validation_loss)
        return search.rank(trial, higher_is_better)

    config, run = min(zip(configs, runs, strict=True), key=by_validation)
    return config, run if math.isfinite(run.validation) else run._replace(test=math.nan)


def confirm(
    entrants: Sequence[Entrant], seeds: Sequence[Seed], higher_is_better: bool, train: Train
) -> list[Confirmed]:
    """Train every entrant's trials on every seed, and keep each seed's best by validation."""
    count = TRIALS * max(1, *(len(entrant.retuned) for entrant in entrants))
    results = [Confirmed([], [], [], 0.0) for _ in entrants]
    for first in range(0, len(seeds), _SEEDS_AT_ONCE):
        groups = [
            (k, seed, trial_configs(entrant, seed, count))
            for k, entrant in enumerate(entrants)
            for seed in seeds[first : first + _SEEDS_AT_ONCE]
        ]
        jobs = [Job(entrants[k].arm, c, seed) for k, seed, configs in groups for c in configs]
        outcomes = iter(train(jobs))
        for k, _, configs in groups:
            runs = [next(outcomes) for _ in configs]
            config, run = _choose(configs, runs, higher_is_better)
            so_far = results[k]
            results[k] = Confirmed(
                [*so_far.configs, config],
                [*so_far.runs, run],
                [*so_far.windows, tuple(one.validation for one in runs)],
                so_far.seconds + sum(one.seconds for one in runs),
            )
    return results
