"""Ways to divide a finite table's rows into training, validation and test rows."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxbench.spec import counters
from jaxbench.spec.counters import Array
from jaxbench.spec.errors import InputError
from jaxbench.tracks.source import Pool


class Rows(NamedTuple):
    """Row numbers for each split. If `sizes` vary by seed, each split's rows repeat to fill it."""

    parts: Sequence[Array]
    sizes: Sequence[Array] | None = None


class Splitter(NamedTuple):
    """`split(pool, key)`, the arrays that it needs in the pool, and the lengths of its parts."""

    split: Callable[[Pool, Array], Rows]
    pool: Pool
    lengths: Sequence[int]


HELD_OUT = 0.2
"""The share of rows for validation, and again for the test unless that is given."""


def _cuts(count: int, held_out: int) -> list[int]:
    size = max(1, round(count * HELD_OUT))
    return [count - k * size for k in range(held_out, 0, -1)]


def at_random(strata: np.ndarray, held_out: int) -> Splitter:
    """Random splits in which every stratum has its share, to within a row or two."""
    n = len(strata)
    cuts = _cuts(n, held_out)
    lengths = np.diff([0, *cuts, n]).tolist()
    # Dealing the rows, sorted by stratum, to evenly interleaved splits keeps the sizes fixed.
    places = np.concatenate([(np.arange(size) + 0.5) / size for size in lengths])
    deal = np.argsort(np.argsort(places, kind="stable"))
    stratified = bool(np.ptp(strata))

    def split(pool: Pool, key: Array) -> Rows:
        xp, rows = counters.namespace(key), counters.permutation(key, n)
        if stratified:
            rows = rows[xp.argsort(pool["strata"][rows], stable=True)][pool["deal"]]
        return Rows(xp.split(rows, cuts))

    needed = {"strata": strata.astype(np.int32), "deal": deal.astype(np.int32)}
    return Splitter(split, needed if stratified else {}, lengths)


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

    def split(pool: Pool, key: Array) -> Rows:
        xp, place = counters.namespace(key), counters.permutation(key, len(sizes))
        part = sum((place >= cut).astype(np.int32) for cut in cuts)[pool["groups"]]  # type: ignore[index]
        rows = xp.argsort(part, stable=True).astype(np.int32)
        counts = [xp.sum(part == k, dtype=np.int32) for k in range(held_out + 1)]
        spans = zip(itertools.accumulate(counts, initial=0), counts, padded, strict=False)
        return Rows([rows[start + xp.arange(n) % count] for start, count, n in spans], counts)

    return Splitter(split, {"groups": groups.astype(np.int32)}, padded)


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
        cuts.append(int(starts[nearest]))
        starts = starts[nearest + 1 :]

    def split(pool: Pool, key: Array) -> Rows:
        return Rows(counters.namespace(key).split(pool["by_time"], cuts))

    lengths = np.diff([0, *cuts, len(times)]).tolist()
    return Splitter(split, {"by_time": order.astype(np.int32)}, lengths)
