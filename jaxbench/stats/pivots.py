"""Permutation distributions, held as the shifts at which each relabelling ties with the data.

Flipping the signs of a subset of paired differences lowers their sum exactly when that subset's
mean is positive. So the subset means, or *pivots*, answer the test for every hypothesised shift
at once: the p-value counts pivots on each side of zero, and the interval's ends are order
statistics of the same pivots. Swapping scores between two samples works alike, with the gap
between the swapped means as the pivot.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxbench.stats.bounds import Tails

EXACT_PAIRS = 20
EXACT_RELABELLINGS = 200_000
_BLOCK_CELLS = 2_000_000


class Pivots(NamedTuple):
    """The pivots of `total` equally likely relabellings; those that change nothing have none.

    If they are a sample, `tails` bounds what lies beyond the most extreme of them.
    """

    values: np.ndarray
    total: int
    tails: Tails | None = None

    @property
    def exact(self) -> bool:
        """Whether every relabelling was counted."""
        return self.tails is None

    @property
    def _unchanged(self) -> int:
        return self.total - len(self.values)

    def p_value(self) -> float:
        """Twice the smaller tail probability, for a shift of zero."""
        tail = min(np.count_nonzero(self.values <= 0), np.count_nonzero(self.values >= 0))
        counted = min(1.0, 2 * (self._unchanged + int(tail)) / self.total)
        if tail or self.tails is None:
            return counted
        return min(counted, self.tails.p_value(0.0, 1 if self.values[0] > 0 else -1))

    def interval(self, alpha: float) -> tuple[float, float]:
        """The shifts that the test does not reject at level `alpha`."""
        rejected_tails = 2 * np.arange(self._unchanged, self.total + 1) / self.total <= alpha
        rank = int(np.count_nonzero(rejected_tails)) - 1
        ordered = np.sort(self.values)
        if rank < 0 and self.tails:
            low = self.tails.last_rejected(float(ordered[0]), 1, alpha)
            return low, self.tails.last_rejected(float(ordered[-1]), -1, alpha)
        if rank < 0:
            return -math.inf, math.inf
        return float(ordered[rank]), float(ordered[-1 - rank])


def _pivots(sums: np.ndarray, tails: Tails | None = None) -> Pivots:
    """`sums` holds, for each relabelling, the moved scores' total, rounding error and count."""
    total, error, count = sums[sums[:, 2] > 0].T
    # Monte Carlo counts the observed labelling too, which is the "+1" correction.
    return Pivots(np.where(abs(total) <= error, 0.0, total / count), len(sums) + bool(tails), tails)


def _draws(n: int) -> int:
    return 99_999 if n <= 500 else 9_999


def _block_sizes(n: int) -> Iterator[int]:
    draws = _draws(n)
    block = max(1, _BLOCK_CELLS // n)
    return (min(block, draws - start) for start in range(0, draws, block))


@functools.lru_cache(maxsize=6)
def _subsets(n: int, seed: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The subsets of `n` pairs to flip, less the empty ones; their sizes; and how many there were.

    Each is a column of bytes, in which a bit stands for a pair.
    """
    if n <= EXACT_PAIRS:
        octets = np.arange(2**n, dtype="<u4").view(np.uint8).reshape(-1, 4).T[: -(-n // 8)]
    else:
        octets = np.random.default_rng(seed).integers(
            256, size=(-(-n // 8), _draws(n)), dtype=np.uint8
        )
    sizes = _subset_sums(np.ones(n), octets)
    return np.ascontiguousarray(octets[:, sizes > 0]), sizes[sizes > 0], len(sizes)


def _subset_sums(terms: np.ndarray, octets: np.ndarray) -> np.ndarray:
    """Each byte picks a subset of eight terms, whose 256 sums are looked up."""
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[None], axis=0, bitorder="little")
    sums = np.zeros(octets.shape[1])
    for table, picks in zip(
        np.pad(terms, (0, -len(terms) % 8)).reshape(-1, 8) @ bits, octets, strict=True
    ):
        sums += table.take(picks, mode="wrap")
    return sums


def sign_flips(
    diffs: np.ndarray, errors: np.ndarray, seed: int, weights: np.ndarray | None = None
) -> Pivots:
    """Pivots of paired `diffs`, each known to within its entry of `errors`.

    With positive `weights`, a shift moves each difference in proportion to its weight.
    """
    n = len(diffs)
    octets, sizes, count = _subsets(n, seed)
    moved = np.ones(n) if weights is None else weights
    sizes = sizes if weights is None else _subset_sums(weights, octets)
    totals = _subset_sums(diffs, octets)
    near = np.flatnonzero(abs(totals) <= 2 * errors.sum())
    totals[near[abs(totals[near]) <= _subset_sums(errors, octets[:, near])]] = 0.0
    if n <= EXACT_PAIRS:
        return Pivots(totals / sizes, count)
    return Pivots(totals / sizes, count + 1, Tails(diffs, moved, np.zeros(n), n * math.log(2)))


def relabellings(pooled: np.ndarray, errors: np.ndarray, first: int, seed: int) -> Pivots:
    """Pivots of the second sample minus the first, which is `pooled[:first]`."""
    n = len(pooled)
    second = np.arange(n) >= first
    terms = np.stack([np.where(second, pooled, -pooled), errors, second], axis=1)
    exact = math.comb(n, first) <= EXACT_RELABELLINGS
    labels = _every_labelling(second) if exact else _random_labellings(second, seed)
    tails = Tails(terms[:, 0], 1.0 * second, 2.0 * second - 1, math.log(math.comb(n, first)))
    sums = np.concatenate([(block != second) @ terms for block in labels])
    return _pivots(sums, None if exact else tails)


def _every_labelling(second: np.ndarray) -> Iterator[np.ndarray]:
    n = len(second)
    fewer = bool(2 * second.sum() <= len(second))
    choices = itertools.combinations(range(n), int((second == fewer).sum()))
    while block := list(itertools.islice(choices, max(1, _BLOCK_CELLS // n))):
        labels = np.full((len(block), n), not fewer)
        np.put_along_axis(labels, np.array(block), fewer, axis=1)
        yield labels


def _random_labellings(second: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(seed)
    for size in _block_sizes(len(second)):
        yield rng.permuted(np.tile(second, (size, 1)), axis=1)
