"""Scores that were printed with few digits."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from jaxbench.stats.significance import Comparison

_MOST_DECIMALS = 8


def step_of(scores: Sequence[float]) -> float:
    """The largest of 1, 0.1, 0.01 and so on of which every score is a multiple, or else 0."""
    finite = np.array([score for score in scores if math.isfinite(score)])
    for decimals in range(_MOST_DECIMALS + 1):
        if np.allclose(finite, finite.round(decimals), rtol=1e-13, atol=0):
            return 10.0**-decimals
    return 0.0


def with_rounding(test: Comparison, step: float) -> Comparison:
    """The test with an interval that is no narrower than the rounding.

    If all pairs differ alike, nothing evens the rounding out, and it may hide a step either way.
    Rounding keeps the order of two scores, so it cannot hide the sign of a significant difference.
    """
    if not (step and math.isfinite(test.estimate)):
        return test
    is_constant = bool(test.diffs) and np.allclose(test.diffs, test.diffs[0], rtol=0, atol=step / 9)
    reach = step if is_constant else step / 2
    if test.ci[1] - test.ci[0] >= 2 * reach * (1 - 1e-9):
        return test
    low = min(test.ci[0], test.estimate - reach)
    high = max(test.ci[1], test.estimate + reach)
    if test.ci[0] > 0:
        low = max(low, math.ulp(0.0))
    if test.ci[1] < 0:
        high = min(high, -math.ulp(0.0))
    return dataclasses.replace(test, ci=(low, high))
