"""What the searches for an arm's best configuration share: trials, and asking for them."""

import itertools
import math
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from jaxbench.spec.runs import badness
from jaxbench.spec.space import Axis, Config, Space, Value, is_number, ranges

T = TypeVar("T")

FULL_GRID = 24
"""A grid up to this size is tried whole; a larger one is searched an axis at a time."""

Stage: TypeAlias = Literal["walls", "noise", "lists", "centre"]
"""Why a configuration was tried: to find walls, to see on several seeds what one cannot tell, to
choose among listed values, or to centre the ranges."""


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
    """A configuration that a search wants trained."""

    config: Config
    stage: Stage


Search: TypeAlias = Generator[list[Request], list[Trial], T]
"""A search yields the requests that it needs next, is sent their trials, and returns a result.

It trains nothing itself, so the requests of many searches can share one call.
"""


def advance(
    searches: Sequence[Search[T]], answers: Mapping[int, list[Trial] | None], results: dict[int, T]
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
    answers: dict[int, list[Trial] | None] = dict.fromkeys(range(len(searches)))
    while asked := advance(searches, answers, results):
        trials = iter((yield list(itertools.chain(*asked.values()))))
        answers = {k: list(itertools.islice(trials, len(own))) for k, own in asked.items()}
    return [results[k] for k in range(len(searches))]


def rank(trial: Trial, higher_is_better: bool) -> tuple[int, float, float]:
    """A sort key that puts the best trial first. The loss breaks ties."""
    loss = trial.loss if trial.loss is not None and math.isfinite(trial.loss) else math.inf
    return *badness(trial.scores, higher_is_better), loss


def best_trial(trials: Sequence[Trial], higher_is_better: bool) -> Trial:
    """The best of `trials`, and of equals the earliest."""
    return min(trials, key=lambda trial: rank(trial, higher_is_better))


def climb(
    request: Callable[[int], Request], most: int, higher_is_better: bool, first_seed: int = 0
) -> Search[Trial]:
    """The best trial along a step size, going on while a neighbour of the best is untried.

    `request` takes the number of steps from the origin, which is at most `most` either way. Only
    the scores from `first_seed` on count, and the trial returned holds no others.
    """
    trials: dict[int, Trial] = {}
    steps = [0, -1, 1]
    while steps:
        for step, trial in zip(steps, (yield list(map(request, steps))), strict=True):
            trials[step] = trial._replace(scores=trial.scores[first_seed:])
        best = min(trials, key=lambda step: rank(trials[step], higher_is_better))
        diverged = not any(map(math.isfinite, trials[best].scores))
        wanted = [min(trials) - 1] if diverged else [best - 1, best + 1]
        steps = [step for step in wanted if step not in trials and abs(step) <= most]
    return trials[best]


def _values(axis: Axis) -> Sequence[Value]:
    return axis if isinstance(axis, tuple) else axis.start()


def grid(space: Space, most: float = math.inf) -> list[Config]:
    """Every combination of the axes' starting values, or none if there are more than `most`."""
    axes = [_values(axis) for axis in space.values()]
    points = itertools.product(*axes) if math.prod(map(len, axes)) <= most else ()
    return [dict(zip(space, values, strict=True)) for values in points]


def start(space: Space) -> list[Config]:
    """A sample of the space: its whole starting grid if that is small, else its first axis.

    Stored campaigns know an arm by the programs that these configurations trace to.
    """
    axes = {name: _values(space[name]) for name in space}
    first = [*ranges(space), *space][:1]
    line = {name: tuple(v if name in first else [v[len(v) // 2]]) for name, v in axes.items()}
    return grid(space, FULL_GRID) or grid(line)


def in_order(space: Space) -> dict[str, Axis]:
    """`space` with its lists sorted, so that their written order decides nothing."""

    def key(value: Value) -> tuple[float, str]:
        return (value, "") if is_number(value) else (math.inf, repr(value))

    return {
        name: tuple(sorted(axis, key=key)) if isinstance(axis, tuple) else axis
        for name, axis in space.items()
    }


def middle(space: Space) -> Config:
    """The middle of each starting range, and the middle value of each list."""

    def of(axis: Axis) -> Value:
        if isinstance(axis, tuple):
            return axis[len(axis) // 2]
        return axis.clip(float(axis.value(axis.position([axis.low, axis.high]).mean())))

    return {name: of(axis) for name, axis in in_order(space).items()}
