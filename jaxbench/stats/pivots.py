"""Permutation distributions, held as the shifts at which each relabelling ties with the data.

Flipping the signs of a subset of paired differences lowers their sum exactly when that subset's
mean is positive. So the subset means, or *pivots*, answer the test for every hypothesised shift
at once: the p-value counts pivots on each side of zero, and the interval's ends are order
statistics of the same pivots. Swapping scores between two samples works alike, with the gap
between the swapped means as the pivot.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

EXACT_PAIRS = 20
EXACT_RELABELLINGS = 200_000
_BLOCK_CELLS = 2_000_000


class Pivots(NamedTuple):
    """The pivots of `total` equally likely relabellings; those that change nothing have none."""

    values: np.ndarray
    total: int
    exact: bool

    @property
    def _unchanged(self) -> int:
        return self.total - len(self.values)

    def p_value(self) -> float:
        """Twice the smaller tail probability, for a shift of zero."""
        tail = min(np.count_nonzero(self.values <= 0), np.count_nonzero(self.values >= 0))
        return min(1.0, 2 * (self._unchanged + int(tail)) / self.total)

    def interval(self, alpha: float) -> tuple[float, float]:
        """The shifts that the test does not reject at level `alpha`."""
        rejected_tails = 2 * np.arange(self._unchanged, self.total + 1) / self.total <= alpha
        rank = int(np.count_nonzero(rejected_tails)) - 1
        if rank < 0:
            return -math.inf, math.inf
        ordered = np.sort(self.values)
        return float(ordered[rank]), float(ordered[-1 - rank])


def _pivots(sums: np.ndarray, *, exact: bool) -> Pivots:
    """`sums` holds, for each relabelling, the moved scores' total, rounding error and count."""
    total, error, count = sums[sums[:, 2] > 0].T
    # Monte Carlo counts the observed labelling too, which is the "+1" correction.
    return Pivots(np.where(abs(total) <= error, 0.0, total / count), len(sums) + (not exact), exact)


def _block_sizes(n: int) -> Iterator[int]:
    draws, block = 99_999 if n <= 500 else 9_999, max(1, _BLOCK_CELLS // n)
    return (min(block, draws - start) for start in range(0, draws, block))


def sign_flips(diffs: np.ndarray, errors: np.ndarray, seed: int) -> Pivots:
    """Pivots of paired `diffs`, each known to within its entry of `errors`."""
    n = len(diffs)
    terms = np.stack([diffs, errors, np.ones(n)], axis=1)
    if n <= EXACT_PAIRS:
        sums = np.zeros((1, 3))
        for term in terms:
            sums = np.concatenate([sums, sums + term])
        return _pivots(sums, exact=True)
    rng = np.random.default_rng(seed)
    blocks = [rng.integers(2, size=(size, n), dtype=bool) @ terms for size in _block_sizes(n)]
    return _pivots(np.concatenate(blocks), exact=False)


def relabellings(pooled: np.ndarray, errors: np.ndarray, first: int, seed: int) -> Pivots:
    """Pivots of the second sample minus the first, which is `pooled[:first]`."""
    n = len(pooled)
    second = np.arange(n) >= first
    terms = np.stack([np.where(second, pooled, -pooled), errors, second], axis=1)
    exact = math.comb(n, first) <= EXACT_RELABELLINGS
    labels = _every_labelling(second) if exact else _random_labellings(second, seed)
    return _pivots(np.concatenate([(block != second) @ terms for block in labels]), exact=exact)


def _every_labelling(second: np.ndarray) -> Iterator[np.ndarray]:
    n, fewer = len(second), bool(2 * second.sum() <= len(second))
    choices = itertools.combinations(range(n), int((second == fewer).sum()))
    while block := list(itertools.islice(choices, max(1, _BLOCK_CELLS // n))):
        labels = np.full((len(block), n), not fewer)
        np.put_along_axis(labels, np.array(block), fewer, axis=1)
        yield labels


def _random_labellings(second: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(seed)
    for size in _block_sizes(len(second)):
        yield rng.permuted(np.tile(second, (size, 1)), axis=1)
