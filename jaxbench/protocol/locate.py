"""The first stage: every arm's best configuration, on validation data and seeds of its own."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxbench.engine.outcome import Job, Outcome
from jaxbench.judge.evidence import Trial
from jaxbench.protocol import search
from jaxbench.spec.experiment import Arm
from jaxbench.spec.seeds import Seed
from jaxbench.spec.space import Config, Space

TUNING_SEEDS = 4

Train: TypeAlias = Callable[[Sequence[Job]], list[Outcome]]


class Located(NamedTuple):
    """An arm's tuning: all that was tried, the best of it, and the training time."""

    trials: tuple[Trial, ...]
    best: Config
    seconds: float


def tuning_seeds(root: int) -> list[Seed]:
    """The seeds that only this stage uses."""
    return [Seed(root, number, tuning=True) for number in range(TUNING_SEEDS)]


def _trial(config: Config, runs: Sequence[Outcome]) -> Trial:
    scores = tuple(run.validation for run in runs)
    loss = float(np.mean([run.validation_loss for run in runs]))
    return Trial(config, float(np.mean(scores)), scores, loss)


def locate(
    arms: Sequence[Arm], spaces: Sequence[Space], root: int, goal: search.Goal, train: Train
) -> list[Located]:
    """Search all arms in step, then let those that tried fewer configurations catch up."""
    seeds = tuning_seeds(root)
    trials: list[list[Trial]] = [[] for _ in arms]
    seconds = [0.0] * len(arms)

    def evaluate(proposals: Sequence[Sequence[Config]]) -> None:
        wanted = [(k, config) for k, configs in enumerate(proposals) for config in configs]
        results = iter(
            train([Job(arms[k], config, seed) for k, config in wanted for seed in seeds])
        )
        for k, config in wanted:
            runs = [next(results) for _ in seeds]
            trials[k].append(_trial(config, runs))
            seconds[k] += sum(run.seconds for run in runs)

    searches = list(zip(spaces, trials, strict=True))
    proposals = [search.start(space) for space in spaces]
    while any(proposals):
        evaluate(proposals)
        proposals = [search.extend(space, tried, goal) for space, tried in searches]
    budget = max(map(len, trials))
    evaluate([search.refine(space, tried, budget - len(tried), goal) for space, tried in searches])
    return [
        Located(tuple(tried), search.best_trial(tried, goal.higher_is_better).config, spent)
        for tried, spent in zip(trials, seconds, strict=True)
    ]
