"""Which configurations to try next. Pure functions of a space and the trials so far."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxbench.spec.runs import badness
from jaxbench.spec.space import (
    STEP,
    Config,
    Log,
    Range,
    Space,
    Value,
    config_key,
    ranges,
    step_size_of,
)

FULL_GRID = 24
"""A starting grid up to this size is tried whole; a larger one is searched an axis at a time."""

REACH = 4.0
"""How far a log axis may grow beyond its starting range, in decades each way."""

PLATEAU = 1e-3
"""An edge that beats its neighbour by less than this share has not really won."""

_BEST_FEW = 5


class Trial(NamedTuple):
    """One configuration's tuning result. NaN stands for a diverged run.

    Attributes:
        config: The hyperparameters.
        mean: The mean score, or None if a report from elsewhere does not give it.
        scores: The validation score on each tuning seed, if known.
        loss: The mean validation loss, which tells apart equal scores of a coarse metric.
    """

    config: Config
    mean: float | None
    scores: tuple[float, ...] = ()
    loss: float | None = None


class Goal(NamedTuple):
    """The metric's direction, and the score of a model that has learned nothing, if known."""

    higher_is_better: bool
    constant: float | None = None


def rank(trial: Trial, higher_is_better: bool) -> tuple[int, float, float]:
    """A sort key that puts the best trial first. The loss breaks ties."""
    loss = trial.loss if trial.loss is not None and math.isfinite(trial.loss) else math.inf
    return *badness(trial.scores, higher_is_better), loss


def best_trial(trials: Sequence[Trial], higher_is_better: bool) -> Trial:
    """The best of `trials`, and of equals the earliest."""
    return min(trials, key=lambda trial: rank(trial, higher_is_better))


def centre(space: Space, trials: Sequence[Trial], higher_is_better: bool) -> Config:
    """The best configuration, with each range but the step size at the mean of the best few.

    A knob such as a decay does nothing over most of its range. One lucky trial can lie so far out
    on that plateau that no window about it reaches the values that help.
    """
    best = sorted(trials, key=lambda trial: rank(trial, higher_is_better))[:_BEST_FEW]
    found = dict(best[0].config)
    for name, axis in ranges(space).items():
        if name != step_size_of(space):
            positions = axis.position([trial.config[name] for trial in best])  # type: ignore[arg-type]
            found[name] = float(axis.value(positions.mean()))
    return found


def _fresh(configs: Iterable[Config], trials: Sequence[Trial]) -> list[Config]:
    tried = {config_key(trial.config) for trial in trials}
    return list({config_key(c): c for c in configs if config_key(c) not in tried}.values())


def _values(space: Space, name: str, trials: Sequence[Trial]) -> list[Any]:
    """An axis as it now stands: its starting values and any that it has grown by."""
    axis = space[name]
    if isinstance(axis, tuple):
        return list(axis)
    tried: list[Any] = [trial.config[name] for trial in trials]
    return sorted({*axis.start(), *tried})


def grid(space: Space, most: float = math.inf) -> list[Config]:
    """Every combination of the axes' starting values, or none if there are more than `most`."""
    axes = [_values(space, name, []) for name in space]
    points = itertools.product(*axes) if math.prod(map(len, axes)) <= most else ()
    return [dict(zip(space, values, strict=True)) for values in points]


def start(space: Space) -> list[Config]:
    """The first configurations: the whole grid if it is small, else the step size's axis."""
    axes, first = {name: _values(space, name, []) for name in space}, [*ranges(space), *space][:1]
    line = {name: tuple(v if name in first else [v[len(v) // 2]]) for name, v in axes.items()}
    return grid(space, FULL_GRID) or grid(line)


def _line(trials: Sequence[Trial], through: Config, name: str) -> list[Trial]:
    """The trials that differ from `through` only in `name`, in order of it."""
    rest = config_key(through, without=name)
    line = [trial for trial in trials if config_key(trial.config, without=name) == rest]
    return sorted(line, key=lambda trial: trial.config[name])  # type: ignore[arg-type, return-value]


def _really_beats(edge: Trial, neighbour: Trial, goal: Goal) -> bool:
    failed, mean = badness(edge.scores, goal.higher_is_better)
    other_failed, other_mean = badness(neighbour.scores, goal.higher_is_better)
    return failed < other_failed or other_mean - mean > PLATEAU * abs(other_mean)


def _growth(line: Sequence[Trial], best: Trial, goal: Goal, is_step_size: bool) -> list[int]:
    """The ends at which a log axis should grow: -1 for the lower and 1 for the upper."""
    failed, mean = badness(best.scores, goal.higher_is_better)
    if failed == len(best.scores):
        return [-1] if is_step_size else []
    if best is line[0] and _really_beats(best, line[1], goal):
        return [-1]
    if best is line[-1] and _really_beats(best, line[-2], goal):
        return [1]
    if is_step_size and goal.constant is not None and len({trial.loss for trial in line}) > 1:
        # Far from a useful step size nothing learns, and the flat scores point nowhere.
        constant = -goal.constant if goal.higher_is_better else goal.constant
        if mean > constant - 0.05 * abs(constant):
            return [-1, 1]
    return []


def _beyond(axis: Log, edge: Any, end: int) -> list[Value]:
    value = axis.clip(edge * 10 ** (end * STEP))
    reach = max(math.log10(value / axis.high), math.log10(axis.low / value))
    return [value] if reach < REACH + 0.01 else []


def _spacing(axis: Range) -> float:
    """The distance between starting values, on the axis's own scale."""
    return STEP if isinstance(axis, Log) else (axis.high - axis.low) / 4


def _inside_bounds(
    space: Space, trials: Sequence[Trial], best: Trial, goal: Goal
) -> Iterator[Config]:
    """Where a bound wins, the optimum may lie just inside it. Halve the gap a few times to see."""
    for name, axis in ranges(space).items():
        line = _line(trials, best.config, name) if best.config[name] in axis.bounds else []
        if len(line) == len(_values(space, name, trials)) > 1:
            inner = line[1] if best is line[0] else line[-2]
            ends = axis.position([best.config[name], inner.config[name]])  # type: ignore[arg-type]
            if _really_beats(best, inner, goal) and np.ptp(ends) > _spacing(axis) / 3:
                yield {**best.config, name: axis.clip(float(axis.value(ends.mean())))}


def extend(space: Space, trials: Sequence[Trial], goal: Goal) -> list[Config]:
    """The next configurations; none once the best one is the best on every axis through it."""
    best = best_trial(trials, goal.higher_is_better)
    axes = {name: axis for name, axis in ranges(space).items() if isinstance(axis, Log)}
    grown: list[Config] = []
    for name, axis in axes.items():
        line = _line(trials, best.config, name)
        if len(line) == len(_values(space, name, trials)):
            for end in _growth(line, best, goal, is_step_size=name == step_size_of(space)):
                edge = line[0 if end < 0 else -1].config[name]
                grown += [{**best.config, name: value} for value in _beyond(axis, edge, end)]
    grown += _inside_bounds(space, trials, best, goal)
    # Other axes wait until the range has settled, so that they are searched only where it ends.
    crossing = (
        {**best.config, name: value} for name in space for value in _values(space, name, trials)
    )
    return _fresh(grown, trials) or _fresh(crossing, trials)


def refine(space: Space, trials: Sequence[Trial], count: int, goal: Goal) -> list[Config]:
    """Up to `count` more configurations, which halve the gaps near the best on its ranges."""
    best = best_trial(trials, goal.higher_is_better).config
    axes = ranges(space)
    points: dict[str, list[Any]] = {
        name: [trial.config[name] for trial in _line(trials, best, name)] for name in axes
    }

    @functools.cache
    def gap(name: str, low: float, high: float) -> tuple[float, str, float]:
        """How much a gap is worth halving, and its middle."""
        axis = axes[name]
        a, b, centre = axis.position([low, high, best[name]]).tolist()  # type: ignore[arg-type]
        worth = (b - a) / (_spacing(axis) + abs((a + b) / 2 - centre))
        return worth, name, axis.clip(float(axis.value((a + b) / 2)))

    configs: list[Config] = []
    while axes and len(configs) < count:
        gaps = (
            gap(name, *pair) for name in axes for pair in itertools.pairwise(sorted(points[name]))
        )
        _, name, middle = max(gaps, key=lambda found: found[0])
        points[name].append(middle)
        configs.append({**best, name: middle})
    return _fresh(configs, trials)
