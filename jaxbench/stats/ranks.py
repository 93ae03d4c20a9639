"""The same tests on ranks, for samples in which a failed run scores infinity."""

import bisect
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxbench.stats import pivots


class RankTest(NamedTuple):
    """A rank test of no shift, and the Hodges-Lehmann estimate and interval of the shift."""

    p_value: float
    estimate: float
    ci: tuple[float, float]
    exact: bool


def _midranks(values: np.ndarray) -> np.ndarray:
    _, group, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[group]


def signed_ranks(baseline: np.ndarray, idea: np.ndarray, alpha: float, seed: int) -> RankTest:
    """The sign-flip test on signed midranks. Two failed runs tie at every shift."""
    both = np.isinf(baseline) & (baseline == idea)
    diffs = idea[~both] - baseline[~both]

    def at(shift: float) -> pivots.Pivots:
        shifted = np.concatenate([diffs - shift, np.zeros(both.sum())])
        ranks = np.sign(shifted) * _midranks(abs(shifted))
        return pivots.sign_flips(ranks, np.zeros_like(ranks), seed)

    i, j = np.triu_indices(len(diffs))
    with np.errstate(invalid="ignore"):
        return _invert(at, (diffs[i] + diffs[j]) / 2, alpha)


def rank_sums(baseline: np.ndarray, idea: np.ndarray, alpha: float, seed: int) -> RankTest:
    """The two-sample test on pooled midranks."""

    def at(shift: float) -> pivots.Pivots:
        ranks = _midranks(np.concatenate([baseline, idea - shift]))
        return pivots.relabellings(ranks, np.zeros_like(ranks), len(baseline), seed)

    with np.errstate(invalid="ignore"):
        return _invert(at, np.subtract.outer(idea, baseline).ravel(), alpha)


def _invert(at: Callable[[float], pivots.Pivots], breaks: np.ndarray, alpha: float) -> RankTest:
    """Find the shifts that `at` accepts. Ranks change only where the shift crosses `breaks`."""
    breaks = breaks[~np.isnan(breaks)]
    estimate = float(np.median(breaks)) if len(breaks) else math.nan
    points = np.unique(np.append(breaks[np.isfinite(breaks)], 0.0))
    edges = [-math.inf, *points.tolist(), math.inf]
    reach = 1 + abs(points).max()
    between = [points[0] - reach, *(points[1:] + points[:-1]) / 2, points[-1] + reach]

    def side(test: pivots.Pivots) -> int:
        """-1 if the tested shift is too low, 1 if it is too high, and 0 if it is accepted."""
        if test.p_value() > alpha:
            return 0
        return -1 if np.median(test.values) > 0 else 1

    low = edges[bisect.bisect_left(between, 0, key=lambda shift: side(at(shift)))]
    high = edges[bisect.bisect_right(between, 0, key=lambda shift: side(at(shift)))]
    # Ties at exactly zero decide whether an end that falls there is open or closed.
    observed = at(0.0)
    match side(observed):
        case -1:
            low = max(low, math.ulp(0.0))
            high = max(low, high)
        case 1:
            high = min(high, -math.ulp(0.0))
            low = min(low, high)
        case _:
            low, high = min(low, 0.0), max(high, 0.0)
    return RankTest(observed.p_value(), estimate, (low, high), observed.exact)
