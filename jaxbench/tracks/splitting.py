"""Ways to divide a finite table's rows into training, validation and test rows."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxbench.spec import counters
from jaxbench.spec.counters import Array
from jaxbench.spec.errors import InputError
from jaxbench.tracks.source import Pool, Source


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

_STRETCHES = 16
"""Rows that follow each other in time are not independent, so their luck is found in stretches."""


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
        xp = counters.namespace(key)
        rows = counters.permutation(key, n)
        if stratified:
            rows = rows[xp.argsort(pool["strata"][rows], stable=True)][pool["deal"]]
        return Rows(xp.split(rows, cuts))

    needed = {"strata": strata.astype(np.int32), "deal": deal.astype(np.int32)}
    return Splitter(split, needed if stratified else {}, lengths)


def by_group(groups: np.ndarray, strata: np.ndarray, held_out: int) -> Splitter:
    """Random splits of whole groups, which are numbered from 0 and lie each in one stratum."""
    sizes = np.sort(np.bincount(groups))[::-1]
    if len(sizes) <= held_out:
        raise InputError(
            f"The group column has {len(sizes)} distinct values, but {held_out + 1} splits need "
            "one each. Choose a finer column, or leave it out."
        )
    cuts = _cuts(len(sizes), held_out)
    padded = [int(sizes[:count].sum()) for count in np.diff([0, *cuts, len(sizes)])]
    whole = at_random(strata[np.unique(groups, return_index=True)[1]], held_out)

    def split(pool: Pool, key: Array) -> Rows:
        xp = counters.namespace(key)
        place = xp.argsort(xp.concatenate(whole.split(pool, key).parts))
        part = sum((place >= cut).astype(np.int32) for cut in cuts)[pool["groups"]]  # type: ignore[index]
        rows = xp.argsort(part, stable=True).astype(np.int32)
        counts = [xp.sum(part == k, dtype=np.int32) for k in range(held_out + 1)]
        spans = zip(itertools.accumulate(counts, initial=0), counts, padded, strict=False)
        return Rows([rows[start + xp.arange(n) % count] for start, count, n in spans], counts)

    return Splitter(split, {**whole.pool, "groups": groups.astype(np.int32)}, padded)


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


class Rule(NamedTuple):
    """How rows are split: by time, else by group, else at random within each stratum.

    Each array has an entry for every row but the last `given_test`, which are a fixed test set.
    Those have their own `test_groups`, if any.
    """

    strata: np.ndarray
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    given_test: int = 0
    test_groups: np.ndarray | None = None

    def _among(self, rows: np.ndarray, test: np.ndarray | None) -> Splitter:
        """Splits of `rows`: three, or two and `test`."""
        held_out = 2 if test is None else 1
        if self.times is not None:
            inner = by_time(self.times[rows], held_out)
        elif self.groups is not None:
            groups = np.unique(self.groups[rows], return_inverse=True)[1]
            inner = by_group(groups, self.strata[rows], held_out)
        else:
            inner = at_random(self.strata[rows], held_out)
        subset = len(rows) < len(self.strata)

        def split(pool: Pool, key: Array) -> Rows:
            parts, sizes = inner.split(pool, key)
            parts = [pool["open"][part] for part in parts] if subset else parts
            if test is None:
                return Rows(parts, sizes)
            return Rows([*parts, pool["test"]], sizes and [*sizes, len(test)])

        pool = dict(inner.pool)
        if subset:
            pool["open"] = rows.astype(np.int32)
        if test is not None:
            pool["test"] = test.astype(np.int32)
        return Splitter(split, pool, inner.lengths)

    def splitter(self) -> Splitter:
        """The default splits."""
        known = len(self.strata)
        return self._among(
            np.arange(known), known + np.arange(self.given_test) if self.given_test else None
        )

    def units(self) -> np.ndarray:
        """A number for each row, which it shares with its group, or with its neighbours in time."""
        known = len(self.strata)
        tested = np.arange(self.given_test) if self.test_groups is None else self.test_groups
        if self.times is None:
            return np.concatenate(
                [np.arange(known) if self.groups is None else self.groups, tested]
            )
        stretch = max(1, round(HELD_OUT * known / _STRETCHES))
        in_order = np.argsort(np.argsort(self.times, kind="stable")) // stretch
        return np.concatenate([in_order, tested // max(1, self.given_test // _STRETCHES)])

    def source(self, make: Callable[[Splitter], Source]) -> Source:
        """What `make` gives for the default splits, with a way to seal one test split for good."""

        def made(splitter: Splitter) -> Source:
            return dataclasses.replace(make(splitter), units=units)

        def seal(key: np.ndarray) -> tuple[Source, Source, int]:
            parts, sizes = default.split(default.pool, key)
            sealed = parts[2][: sizes[2] if sizes else None]
            rest = np.setdiff1d(np.arange(len(self.strata)), sealed)
            return made(self._among(rest, None)), made(self._among(rest, sealed)), len(sealed)

        units = self.units()
        default = self.splitter()
        return dataclasses.replace(made(default), seal=seal)
