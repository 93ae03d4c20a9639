"""The first stage: every arm's best configuration, on validation data and seeds of its own."""

from collections.abc import Sequence
from typing import NamedTuple

from jaxbench.protocol import search
from jaxbench.protocol.search import Trial
from jaxbench.spec.experiment import Arm
from jaxbench.spec.runs import Configs, Jobs, Train
from jaxbench.spec.seeds import Seeds
from jaxbench.spec.space import Config, Space

TUNING_SEEDS = 4


class Located(NamedTuple):
    """An arm's tuning: all that was tried, the best of it, and the training time."""

    trials: tuple[Trial, ...]
    best: Config
    seconds: float


def tuning_seeds(root: int) -> Seeds:
    """The seeds that only this stage uses."""
    return Seeds.of(root, range(TUNING_SEEDS), tuning=True)


def locate(
    arms: Sequence[Arm], spaces: Sequence[Space], root: int, goal: search.Goal, train: Train
) -> list[Located]:
    """Search all arms in step, then let those that tried fewer configurations catch up."""
    seeds = tuning_seeds(root)
    trials: list[list[Trial]] = [[] for _ in arms]
    seconds = [0.0] * len(arms)

    def evaluate(proposals: Sequence[Sequence[Config]]) -> None:
        grids = [Jobs.grid(a, Configs.of(c), seeds) for a, c in zip(arms, proposals, strict=True)]
        for k, runs in enumerate(train(grids)):
            scores, losses = (
                a.reshape(-1, len(seeds)) for a in (runs.validation, runs.validation_loss)
            )
            for config, own, loss in zip(proposals[k], scores, losses, strict=True):
                trials[k].append(
                    Trial(config, float(own.mean()), tuple(own.tolist()), float(loss.mean()))
                )
            seconds[k] += float(runs.seconds.sum())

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
