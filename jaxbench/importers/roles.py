"""Which columns hold the seeds, the methods and the scores."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxbench.importers import names
from jaxbench.importers.advice import Unclear, Way
from jaxbench.spec import direction
from jaxbench.spec.errors import InputError, listing
from jaxbench.tables.cells import folded
from jaxbench.tables.columns import Column
from jaxbench.tables.table import Table


class TableRequest(NamedTuple):
    """What the user said about their table."""

    baseline: str | None = None
    idea: str | None = None
    metric: str | None = None
    seed_column: str | None = None
    method_column: str | None = None
    pair_on: Sequence[str] = ()
    across: str | None = None
    take: str | None = None
    select: str | None = None
    where: Sequence[tuple[str, object]] = ()

    @property
    def columns(self) -> list[str]:
        """The columns that it names, besides those of scores."""
        named = [self.seed_column, self.method_column, self.across, *self.pair_on]
        return [*filter(None, named), *dict(self.where)]

    @property
    def named(self) -> set[str]:
        """The arms and the metric, as far as they were given."""
        return {folded(name) for name in (self.baseline, self.idea, self.metric) if name}


def matches(column: Column, value: object) -> np.ndarray:
    """Which rows hold `value`, as a number or as a name."""
    is_match = np.zeros(len(column.given), bool)
    if column.numbers is not None and re.fullmatch(
        r"[-+]?[\d.]{1,15}(e[-+]?\d+)?", str(value), re.I
    ):
        is_match = column.numbers == pd.to_numeric(str(value), errors="coerce")
    if not is_match.any() and (column.numbers is None or column.given.dtype.kind != "f"):
        labels = column.labels()
        is_match = labels == str(value)
        if not is_match.any():
            is_match = np.array(
                [label is not None and folded(label) == folded(value) for label in labels]
            )
    return np.asarray(is_match)


def named(among: Sequence[Column], *roles: str) -> list[Column]:
    """The columns whose names fit a role. The first of `roles` that has any such column counts."""
    for role in roles:
        columns = [column for column in among if names.is_a(role, column.name)]
        if columns:
            return columns
    return []


def seed_columns(table: Table, request: TableRequest) -> list[Column]:
    """The columns that were given to pair by, or else the one that looks like seeds."""
    if given := list(filter(None, [*request.pair_on, request.seed_column])):
        return list({column.name: column for column in map(table.column, given)}.values())
    if not table.has_header and len(table.columns) > 1:
        numeric = [(c, c.numbers) for c in table.columns[:-1] if c.numbers is not None]
        wholes = [
            c
            for c, numbers in numeric
            if np.all(numbers == numbers.round()) and c.name not in request.named
        ]
        counts = len(table.columns) > 2 or (
            numeric and np.all(np.diff(np.sort(numeric[0][1])) == 1)
        )
        return wholes[:1] if counts else []
    free = [column for column in table.columns if folded(column.name) not in request.named]
    seeds = named(free, names.SEED, names.PAIR)
    seeds = [column for column in seeds if column.distinct()[1:]] or seeds[:1]
    by_labels = {tuple(column.labels()): column for column in reversed(seeds)}
    seeds = list(by_labels.values())[::-1]
    if len(seeds) > 1 and not named(seeds, names.FOLD):
        ways = [Way("To pair by the first, pass {}.", {"seed_column": seeds[0].name})]
        raise Unclear(
            f"{table.source} has several seed columns: {listing(c.name for c in seeds)}.",
            ways,
            "Name one with --seed-column, or give each to --pair-on.",
        )
    return seeds


def key_columns(table: Table, request: TableRequest) -> list[str]:
    """The seeds of one arm's rows, and its data sets or folds if they tell the runs apart."""
    seeds = seed_columns(table, request)
    wider = f"{names.SEED}" if request.pair_on else f"{names.DATA_SET}|{names.FOLD}|{names.REPEAT}"
    given = [table.column(request.across)] if request.across and seeds else []

    def count(columns: Sequence[Column]) -> int:
        return len(set(zip(*(column.labels() for column in columns), strict=True)))

    for column in reversed([*given, *named(table.columns, wider)]):
        if column.distinct()[1:] and count([column, *seeds]) > count(seeds):
            seeds = [column, *seeds]
    return [column.name for column in seeds]


def _varies_by_column(table: Table, offered: Sequence[str]) -> bool:
    """Whether scores differ more from column to column than from row to row, as tasks' do."""
    scores = np.log(abs(np.array([table.column(name).numbers for name in offered])) + 1e-12)
    scores = scores[:, np.isfinite(scores).all(axis=0)]
    return bool(scores.size and scores.mean(axis=1).std() > scores.mean(axis=0).std())


def resembles(column: Column, scores: Column) -> bool:
    """Whether a column holds more such scores, and not settings, which are round numbers."""
    ours, theirs = (abs(np.nanmedian(np.array(c.numbers, float))) for c in (column, scores))
    fine = any(len(re.sub(r"e.*|\D", "", label).strip("0")) > 2 for label in column.distinct())
    return bool(fine and theirs / 3 <= ours <= 3 * theirs)


def _candidates(table: Table, taken: Sequence[str]) -> list[Column]:
    """The numeric columns that could hold scores."""
    free = [column for column in table.columns if column.is_numeric and column.name not in taken]
    others = (
        names.ITEM,
        names.PROGRESS,
        names.SETTING,
        names.SIZE,
        names.FOLD,
        names.REPEAT,
        names.DATA_SET,
    )
    return [c for c in free if not names.is_a("|".join([*others, names.SPREAD]), c.name)] or free


def metric_column(table: Table, request: TableRequest, taken: Sequence[str] = ()) -> str:
    """The name of the column of scores, in a table whose methods do not each have their own."""
    if request.metric is not None and (table.has_header or request.metric.isdigit()):
        return table.column(request.metric).name
    candidates = _candidates(table, [*taken, request.select or ""])
    candidates = named(candidates, "score", "value") or candidates
    if len(candidates) != 1:
        colon = ": " if candidates else ""
        raise InputError(
            f"{table.source} has {len(candidates)} columns that could hold the score"
            f"{colon}{listing(column.name for column in candidates)}. Use --metric."
        )
    return candidates[0].name


def method_column(table: Table, request: TableRequest, seeds: Sequence[Column]) -> Column | None:
    """The column that names each row's method; None if the table is wide."""
    if request.method_column is not None:
        return table.column(request.method_column)
    asked = [name for name in (request.baseline, request.idea) if name is not None]
    if asked and all(table.find(name) for name in asked):
        return None
    taken = [*seeds, *([table.column(request.across)] if request.across else [])]
    free = [column for column in table.columns if all(column is not other for other in taken)]
    holders = [c for c in free if asked and all(matches(c, name).any() for name in asked)]
    words = [c for c in free if not c.is_numeric or names.is_a(names.METHOD, c.name)]
    words += [c for c in named(free, names.LABEL) if c.unit.isalpha()]  # Such as 7B and 13B.
    varied = [c for c in words if 1 < len(c.distinct()) < len(table.lines)]
    varied = [c for c in varied if not names.is_a(f"{names.DATA_SET}|{names.ITEM}", c.name)]
    repeats = not seeds or len(seeds[0].distinct()) < len(table.lines)
    kinds = names.METHOD, names.LABEL
    candidates = named(holders, *kinds) or holders or named(varied, *kinds)
    if not candidates and repeats:
        candidates = varied
    candidates = candidates or named(words, names.METHOD)
    if len(candidates) > 1:
        raise InputError(
            f"{table.source}: any of {listing(column.name for column in candidates)} could name "
            "the method. Choose one with --method-column, and filter the others with --where."
        )
    return candidates[0] if candidates else None


def method_columns(table: Table, taken: Sequence[str]) -> list[str]:
    """The columns of a wide table that hold methods' scores. It raises if that is in doubt."""
    candidates = _candidates(table, taken)
    settings = [
        c for c in named(table.columns, names.SETTING) if c.is_numeric and c.name not in taken
    ]
    chosen = {c.name for c in (*candidates, *(c for c in settings if resembles(c, candidates[0])))}
    offered = [column.name for column in table.columns if column.name in chosen]
    methods = [name for name in offered if not names.is_only_a_metric(name)]
    likely = methods if methods[1:] else offered
    if offered[1:] and (not methods or {True, False} <= set(map(direction.says_higher, likely))):
        raise InputError(
            f"{' and '.join(offered)} look like two metrics, not two methods. "
            "Give the other method's scores too, and name one metric with --metric."
        )
    in_rows = any(c.distinct()[1:] for c in named(table.columns, f"{names.METHOD}|model"))
    first = table.columns[0]
    in_rows |= not (first.is_numeric or first.name in taken) and _varies_by_column(table, likely)
    if len(likely) > 2 and (in_rows or len(likely) > len(table.lines)):
        raise InputError(
            f"{table.source} may have a method in each row, or in each of {listing(likely, 5)}. "
            "Name two of them with --baseline and --idea, or give it a row for each run."
        )
    return likely
