"""Ways to divide a finite table's rows into training, validation and test rows."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxbench.spec.errors import InputError


class Rows(NamedTuple):
    """Row numbers for each split, and the length to pad each to if it varies by seed."""

    parts: list[np.ndarray]
    padded: list[int] | None = None


Splitter: TypeAlias = Callable[[np.random.Generator], Rows]

HELD_OUT = 0.2
"""The share of rows for validation, and again for the test unless that is given."""


def _cuts(count: int, held_out: int) -> list[int]:
    size = max(1, round(count * HELD_OUT))
    return [count - k * size for k in range(held_out, 0, -1)]


def at_random(strata: np.ndarray, held_out: int) -> Splitter:
    """Random splits in which every stratum has its share, to within a row or two."""
    n = len(strata)
    cuts = _cuts(n, held_out)
    # Dealing the rows, sorted by stratum, to evenly interleaved splits keeps the sizes fixed.
    places = np.concatenate([(np.arange(size) + 0.5) / size for size in np.diff([0, *cuts, n])])
    deal = np.argsort(np.argsort(places, kind="stable"))

    def split(rng: np.random.Generator) -> Rows:
        shuffled = rng.permutation(n)
        return Rows(np.split(shuffled[np.argsort(strata[shuffled], kind="stable")][deal], cuts))

    return split


def by_group(groups: np.ndarray, held_out: int) -> Splitter:
    """Random splits of whole groups, which are numbered from 0."""
    sizes = np.sort(np.bincount(groups))[::-1]
    if len(sizes) <= held_out:
        raise InputError(
            f"The group column has {len(sizes)} distinct values, but {held_out + 1} splits need "
            "one each. Choose a finer column, or leave it out."
        )
    cuts = _cuts(len(sizes), held_out)
    padded = [int(sizes[:count].sum()) for count in np.diff([0, *cuts, len(sizes)])]

    def split(rng: np.random.Generator) -> Rows:
        part = np.searchsorted(cuts, rng.permutation(len(sizes)), side="right")[groups]
        return Rows([np.flatnonzero(part == k) for k in range(held_out + 1)], padded)

    return split


def by_time(times: np.ndarray, held_out: int) -> Splitter:
    """One split for all seeds, earliest rows first. Rows of equal time stay together."""
    order = np.argsort(times, kind="stable")
    starts = 1 + np.flatnonzero(times[order][1:] != times[order][:-1])
    if len(starts) < held_out:
        raise InputError(
            f"The time column has {len(starts) + 1} distinct values, but {held_out + 1} splits "
            "need one each. Choose a finer column, or leave it out."
        )
    cuts = []
    for later, wanted in zip(range(held_out - 1, -1, -1), _cuts(len(times), held_out), strict=True):
        nearest = int(np.argmin(abs(starts[: len(starts) - later] - wanted)))
        cuts.append(starts[nearest])
        starts = starts[nearest + 1 :]
    rows = Rows(np.split(order, cuts))
    return lambda rng: rows
