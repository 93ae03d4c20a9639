"""The same tests on ranks, for samples in which a failed run scores infinity."""

import bisect
import math
import statistics
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxbench.stats import pivots

_MOST_LISTED = 200
"""Beyond this many pairs, the shifts at which the ranks change are too many to list."""


class RankTest(NamedTuple):
    """A rank test of no shift, and the Hodges-Lehmann estimate and interval of the shift."""

    p_value: float
    estimate: float
    ci: tuple[float, float]
    exact: bool


def midranks(values: np.ndarray) -> np.ndarray:
    """Ranks from 1, with ties at their mean."""
    _, group, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[group]


def signed_ranks(baseline: np.ndarray, idea: np.ndarray, alpha: float, seed: int) -> RankTest:
    """The sign-flip test on signed midranks. Two failed runs tie at every shift."""
    both = np.isinf(baseline) & (baseline == idea)
    diffs = idea[~both] - baseline[~both]

    def at(shift: float) -> pivots.Pivots:
        shifted = np.concatenate([diffs - shift, np.zeros(both.sum())])
        ranks = np.sign(shifted) * midranks(abs(shifted))
        return pivots.sign_flips(ranks, np.zeros_like(ranks), seed)

    if len(diffs) > _MOST_LISTED:
        ordered = np.sort(diffs)
        tied = int(both.sum())

        def balance(shift: float) -> float:
            pairs = _balance(ordered, 2 * shift - ordered[::-1])
            return (pairs + (1 + 2 * tied) * _balance(ordered, np.array([shift]))) / 2

        spread = math.sqrt(np.sum((midranks(abs(diffs)) + tied) ** 2))
        return _approximate(at(0.0), balance, spread, diffs, alpha)
    i, j = np.triu_indices(len(diffs))
    with np.errstate(invalid="ignore"):
        return _invert(at, (diffs[i] + diffs[j]) / 2, alpha)


def rank_sums(baseline: np.ndarray, idea: np.ndarray, alpha: float, seed: int) -> RankTest:
    """The two-sample test on pooled midranks."""

    def at(shift: float) -> pivots.Pivots:
        ranks = midranks(np.concatenate([baseline, idea - shift]))
        return pivots.relabellings(ranks, np.zeros_like(ranks), len(baseline), seed)

    count = len(baseline) * len(idea)
    if count > _MOST_LISTED**2 / 2:
        a = np.sort(baseline)
        b = np.sort(idea)
        pooled = np.concatenate([baseline, idea])
        spread = 2 * math.sqrt(count * midranks(pooled).var(ddof=1) / len(pooled))
        finite = pooled[np.isfinite(pooled)]
        reach = np.ptp(finite) if finite.size else 0.0
        return _approximate(
            at(0.0), lambda shift: _balance(b, a + shift), spread, np.array([-reach, reach]), alpha
        )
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

    low = edges[bisect.bisect_left(between, 0, key=lambda shift: _side(at(shift), alpha))]
    high = edges[bisect.bisect_right(between, 0, key=lambda shift: _side(at(shift), alpha))]
    return _agreeing(at(0.0), estimate, low, high, alpha)


def _balance(ordered: np.ndarray, others: np.ndarray) -> float:
    """Over all pairs, how much more often one of `ordered` is above one of `others` than below."""
    ties = sum(
        np.count_nonzero(ordered == end) * np.count_nonzero(others == end)
        for end in (-np.inf, np.inf)
    )
    return float(
        len(ordered) * len(others) - 2 * ordered.searchsorted(others, "right").sum() + ties
    )


def _approximate(
    observed: pivots.Pivots,
    balance: Callable[[float], float],
    spread: float,
    span: np.ndarray,
    alpha: float,
) -> RankTest:
    """The interval from the normal limit of a rank statistic, which falls as the shift rises."""
    ends = np.append(span[np.isfinite(span)], 0.0)

    def crossing(level: float) -> float:
        low = float(ends.min()) - 1
        high = float(ends.max()) + 1
        if not balance(low) > level >= balance(high):
            return math.copysign(math.inf, balance(low) - level)
        while high - low > 1e-5 * max(abs(low), abs(high), 1e-25):
            middle = (low + high) / 2
            if balance(middle) > level:
                low = middle
            else:
                high = middle
        return (low + high) / 2

    critical = -statistics.NormalDist().inv_cdf(alpha / 2) * spread
    return _agreeing(observed, crossing(0), crossing(critical), crossing(-critical), alpha)


def _side(test: pivots.Pivots, alpha: float) -> int:
    """-1 if the tested shift is too low, 1 if it is too high, and 0 if it is accepted."""
    if test.p_value() > alpha:
        return 0
    return -1 if np.median(test.values) > 0 else 1


def _agreeing(
    observed: pivots.Pivots, estimate: float, low: float, high: float, alpha: float
) -> RankTest:
    """The test of no shift decides whether an end that falls at zero is open or closed."""
    match _side(observed, alpha):
        case -1:
            low = max(low, math.ulp(0.0))
            high = max(low, high)
        case 1:
            high = min(high, -math.ulp(0.0))
            low = min(low, high)
        case _:
            low = min(low, 0.0)
            high = max(high, 0.0)
    return RankTest(observed.p_value(), estimate, (low, high), observed.exact)
