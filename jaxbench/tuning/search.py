"""What all searches share: asking for runs, and going on side by side."""

import itertools
from collections.abc import Generator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from jaxbench.spec.space import Config

T = TypeVar("T")

Stage: TypeAlias = Literal["walls", "noise", "lists", "centre"]
"""Why a configuration was tried: to find walls, to measure the noise, to choose among listed
values, or as one of a seed's trials."""


class Trial(NamedTuple):
    """One configuration's tuning result. NaN stands for a run that diverged or was rejected.

    Attributes:
        config: The hyperparameters.
        mean: The mean score, or None if a report from elsewhere does not give it.
        scores: The validation score on each tuning seed that it was trained on, if known.
        loss: The mean validation loss, which tells apart equal scores of a coarse metric.
        stage: Why it was tried, or None if the report does not say.
    """

    config: Config
    mean: float | None
    scores: tuple[float, ...] = ()
    loss: float | None = None
    stage: Stage | None = None


class Request(NamedTuple):
    """A run that a search wants trained."""

    config: Config
    stage: Stage
    seed: int = 0


class Score(NamedTuple):
    """A run's validation result. The smaller of two is the better, and a failure's is infinite.

    Attributes:
        error: The metric, with its sign changed if higher is better.
        loss: It breaks ties.
    """

    error: float
    loss: float


Search: TypeAlias = Generator[list[Request], list[Score], T]
"""A search yields the requests that it needs next, is sent their scores, and returns a result.

It trains nothing itself, so the requests of many searches can share one call.
"""


def advance(
    searches: Sequence[Search[T]], answers: Mapping[int, list[Score] | None], results: dict[int, T]
) -> dict[int, list[Request]]:
    """Send each search its answer, or None to begin it. Those that end add to `results`."""
    asked = {}
    for k, answer in answers.items():
        try:
            asked[k] = searches[k].send(answer)  # type: ignore[arg-type]
        except StopIteration as stop:
            results[k] = stop.value
    return asked


def together(searches: Sequence[Search[T]]) -> Search[list[T]]:
    """One search that advances all of `searches` in step, and returns each one's result."""
    results: dict[int, T] = {}
    answers: dict[int, list[Score] | None] = dict.fromkeys(range(len(searches)))
    while asked := advance(searches, answers, results):
        scores = iter((yield list(itertools.chain(*asked.values()))))
        answers = {k: list(itertools.islice(scores, len(wanted))) for k, wanted in asked.items()}
    return [results[k] for k in range(len(searches))]
