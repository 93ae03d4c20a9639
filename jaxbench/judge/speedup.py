"""How many times fewer steps the idea needs for the baseline's best score.

It is read between finished runs of different lengths. A point on a learning curve would flatter
whichever arm decays its step size sooner.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from scipy import special

from jaxbench.judge.evidence import Evidence
from jaxbench.judge.rules.base import exceeds_noise
from jaxbench.judge.suite import Cell, Place, by_length

_GRID = 1_000
_REACH = 3.0
"""Points on an interpolated curve, and how far it goes on beyond its ends, in natural logs."""


@dataclasses.dataclass(frozen=True)
class Factor:
    """A ratio and its interval. An end beyond the lengths that were tried is None."""

    estimate: float | None
    ci: tuple[float | None, float | None]

    def times(self, ratio: float) -> "Factor":
        """The same in another unit."""
        estimate, low, high = (v and v * ratio for v in (self.estimate, *self.ci))
        return Factor(estimate, (low, high))


@dataclasses.dataclass(frozen=True)
class Speedup(Factor):
    """In steps. With a `bound`, the estimate is the end of the lengths that were tried."""

    bound: Literal["at least", "at most"] | None
    flops: Factor | None


def _crossings(steps: np.ndarray, errors: np.ndarray, target: float) -> np.ndarray:
    """The log of the steps at which `errors` first reach `target`, by four ways of joining them.

    The first is a smooth curve. The others are a power law, an exponential, and a curve that
    levels off.
    """
    from scipy.interpolate import PchipInterpolator

    logs = np.log(steps)
    best = np.minimum.accumulate(errors)
    if not best[-1] <= target <= best[0]:
        near, other = (0, 1) if target > best[0] else (-1, -2)
        rate = abs((best[near] - best[other]) / (logs[near] - logs[other]))
        beyond = np.clip((best[near] - target) / max(rate, 1e-12), -_REACH, _REACH)
        return np.full(4, logs[near] + beyond)
    grid = np.linspace(logs[0], logs[-1], _GRID)
    curves = (
        PchipInterpolator(logs, best)(grid),
        np.interp(grid, logs, best),
        np.interp(np.exp(grid), steps, best),
        np.interp(-np.exp(-grid), -1 / steps, best),
    )
    return np.array([grid[np.count_nonzero(curve[:-1] > target)] for curve in curves])


def _last_useful(line: Sequence[Cell]) -> Cell | None:
    """The longest cell in which the baseline is clearly better than in every shorter one.

    Beyond it the baseline has levelled off or overfits, and any arm would seem to save its steps.
    """
    errors = np.array(
        [cell.evidence.sign * np.array(cell.evidence.baseline.scores) for cell in line]
    )
    for k in range(len(line) - 1, 0, -1):
        if all(exceeds_noise((shorter - errors[k]).tolist(), 2) for shorter in errors[:k]):
            return line[k]
    return None


def _of_line(line: Sequence[Cell], last: Evidence) -> Speedup | None:
    """The speed-up over the baseline in `last`, with a jackknife's interval.

    The cells of `line` differ only in length, and the shortest is first.
    """
    costs = [cell.evidence.idea.cost for cell in line]
    steps = np.array([cost.steps or 0 if cost else 0 for cost in costs], float)
    base = last.baseline.cost
    scores = np.array([*(cell.evidence.idea.scores for cell in line), last.baseline.scores])
    if not (base and base.steps and last.comparison and np.all(np.diff([0, *steps]) > 0)):
        return None
    seeds = scores.shape[1]
    means = np.column_stack(
        [scores.mean(axis=1), (scores.sum(axis=1, keepdims=True) - scores) / (seeds - 1)]
    )
    # Errors fall more evenly on a log scale, if there is an end to measure them from.
    errors = last.sign * (means - (last.ideal or 0.0))
    errors = np.log(errors) if errors.min() > 0 else errors
    whole, *parts = math.log(base.steps) - np.array(
        [_crossings(steps, e[:-1], e[-1]) for e in errors.T]
    )
    quantile = special.stdtrit(seeds - 1, 1 - last.comparison.alpha * last.share / 2)
    reach = quantile * np.std(parts, axis=0) * math.sqrt(seeds - 1) + np.ptp(np.log(steps)) / _GRID
    estimate, low, high = np.exp([whole[0], min(whole - reach), max(whole + reach)]).tolist()
    most, least = (base.steps / steps[[0, -1]]).tolist()
    factor = Factor(
        min(max(estimate, least), most),
        (min(low, most) if low >= least else None, max(high, least) if high <= most else None),
    )
    flops = costs[-1].flops_per_step if costs[-1] else 0
    bound: Literal["at least", "at most"] | None = None
    if estimate > most * 1.0001:
        bound = "at least"
    elif estimate < least / 1.0001:
        bound = "at most"
    in_flops = factor.times(base.flops_per_step / flops) if flops and base.flops_per_step else None
    return Speedup(factor.estimate, factor.ci, bound, in_flops)


def by_line(cells: Sequence[Cell]) -> Iterator[tuple[Place, Speedup]]:
    """For each track and width on which longer training helps the baseline, at its best length."""
    lines: dict[object, list[Cell]] = {}
    for cell in sorted(cells, key=lambda cell: cell.place.epochs or 0):
        scores = [*cell.evidence.baseline.scores, *cell.evidence.idea.scores]
        line = lines.setdefault(by_length(cell.place)[1], [])
        if not cell.blocked and np.isfinite(scores).all():
            line.append(cell)
    for line in lines.values():
        target = _last_useful(line)
        if target is None:
            continue
        if speedup := _of_line(line, target.evidence):
            yield target.place, speedup


def _geometric(values: Sequence[float | None]) -> float | None:
    return None if None in values else float(np.exp(np.mean(np.log(np.array(values)))))


def _mean(factors: Sequence[Factor], known: bool) -> Factor:
    low, high = (_geometric([factor.ci[end] for factor in factors]) for end in (0, 1))
    return Factor(_geometric([f.estimate for f in factors]) if known else None, (low, high))


def overall(lines: Sequence[Speedup]) -> Speedup | None:
    """The geometric mean. Its interval holds however the lines' errors are correlated.

    Bounds on opposite sides say nothing together, so then there is no estimate.
    """
    if not lines:
        return None
    bounds = {line.bound for line in lines} - {None}
    flops = [line.flops for line in lines if line.flops]
    steps = _mean(lines, len(bounds) < 2)
    bound = next(iter(bounds)) if len(bounds) == 1 else None
    whole = len(flops) == len(lines)
    return Speedup(
        steps.estimate, steps.ci, bound, _mean(flops, len(bounds) < 2) if whole else None
    )
