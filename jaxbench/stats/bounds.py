"""A proven bound on a permutation test's tail, for p-values too small to be sampled.

A relabelling moves a subset of the terms. For any λ >= 0, Chernoff's argument says that at most
∏(1 + exp(−λ·term)) subsets have a sum of zero or less. Where a subset must take as many terms from
one sample as from the other, its signs sum to zero, so any multiple of them may join the exponent.
"""

import math
from typing import NamedTuple

import numpy as np


class Tails(NamedTuple):
    """The terms of a test, and the logarithm of its number of relabellings.

    Attributes:
        terms: What each score adds to the moved total.
        moved: How much of a shift applies to the term, which is usually all of it or none.
        balance: 1 or -1 by sample; zeros if the scores are paired.
    """

    terms: np.ndarray
    moved: np.ndarray
    balance: np.ndarray
    log_total: float

    def p_value(self, shift: float, side: int) -> float:
        """At least twice the share of pivots at or below `shift`; with `side` -1, at or above."""
        from scipy import optimize, special

        terms = side * (self.terms - shift * self.moved)
        if self.balance.any():
            terms = terms - self.balance * np.mean(terms * self.balance)
        basis = np.array([-terms / (abs(terms).mean() or 1), self.balance])

        def log_count(tilt: np.ndarray) -> tuple[float, np.ndarray]:
            return np.logaddexp(0, tilt @ basis).sum(), basis @ special.expit(tilt @ basis)

        # Any tilt gives a true bound, so the search need not succeed.
        limits = [(0, None), (None, None)]
        least = optimize.minimize(log_count, [1.0, 0.0], jac=True, bounds=limits).fun
        return max(2 * math.exp(min(0, least - self.log_total)), math.ulp(0.0))

    def last_rejected(self, edge: float, side: int, alpha: float) -> float:
        """From far out on one side to `edge`, where the bound first fails to reject a shift."""
        far = edge - side * 2 * (float(abs(self.terms).max()) + abs(edge) or 1)
        if self.p_value(far, side) > alpha:
            return -side * math.inf
        # Zero is tried first, so that the interval agrees with the p-value.
        middle = 0.0 if side * edge > 0 else (far + edge) / 2
        for _ in range(40):
            if self.p_value(middle, side) <= alpha:
                far = middle
            else:
                edge = middle
            middle = (far + edge) / 2
        return far or side * math.ulp(0.0)
