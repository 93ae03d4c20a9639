"""Finding each arm's runs in a wide table, a long table, or a table of its own."""

import dataclasses
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxbench.spec.errors import InputError, listing, unknown
from jaxbench.tables import names, reshape
from jaxbench.tables.cells import folded
from jaxbench.tables.columns import Column
from jaxbench.tables.table import Table


class Request(NamedTuple):
    """What the user said about their table."""

    baseline: str | None = None
    idea: str | None = None
    metric: str | None = None
    seed_column: str | None = None
    method_column: str | None = None
    pair_on: Sequence[str] = ()
    across: str | None = None
    take: str | None = None

    @property
    def named(self) -> set[str]:
        """The arms and the metric, as far as they were given."""
        return {folded(name) for name in (self.baseline, self.idea, self.metric) if name}


class Runs(NamedTuple):
    """One arm's rows.

    Attributes:
        scores: The name of the column that holds them.
        keys: The columns that tell one run from another; none if only the order of rows does.
        used: The other columns that have a role: the method's, and other arms' scores.
    """

    name: str
    table: Table
    scores: str
    keys: Sequence[str] = ()
    used: Sequence[str] = ()

    def select(self, rows: np.ndarray) -> "Runs":
        """The rows that a mask or indices pick."""
        return self._replace(table=self.table.select(rows))

    def values(self) -> np.ndarray:
        """The scores, NaN where blank."""
        return self.table.numbers(self.table.column(self.scores))

    def labels(self) -> list[str]:
        """What its keys call each run. `seed_03` and `3` are the same seed."""
        parts = []
        for name in self.keys:
            if (absent := pd.isna(own := self.table.column(name).labels())).any():
                place = f"{self.table.source}, {self.table.where(absent)}"
                raise InputError(f"{place}: the {name} is empty. Fill it in.")
            parts.append([re.sub(r"(?i)^(?:seed[\W_]*)?0*(\d+)$", r"\1", label) for label in own])
        return list(map(" / ".join, zip(*parts, strict=True)))


def filtered(table: Table, where: Mapping[str, object]) -> Table:
    """The rows that have the given value in each given column."""
    for name, value in where.items():
        column = table.column(name)
        keep = _matches(column, value)
        if not keep.any():
            raise unknown(f"{column.name} in {table.source}:", value, column.distinct())
        table = table.select(keep)
    return table


def _matches(column: Column, value: object) -> np.ndarray:
    found = np.zeros(len(column.given), bool)
    if column.numbers is not None and re.fullmatch(
        r"[-+]?[\d.]{1,15}(e[-+]?\d+)?", str(value), re.I
    ):
        found = column.numbers == pd.to_numeric(str(value), errors="coerce")
    if not found.any() and (column.numbers is None or column.given.dtype.kind != "f"):
        found = (labels := column.labels()) == str(value)
        if not found.any():
            found = np.array(
                [label is not None and folded(label) == folded(value) for label in labels]
            )
    return np.asarray(found)


def _named(among: Sequence[Column], *roles: str) -> list[Column]:
    """The columns that are named for the first of `roles` that any is."""
    return next(filter(None, ([c for c in among if names.is_a(r, c.name)] for r in roles)), [])


def _seed_columns(table: Table, request: Request) -> list[Column]:
    if given := list(filter(None, [*request.pair_on, request.seed_column])):
        return list({column.name: column for column in map(table.column, given)}.values())
    if not table.has_header and len(table.columns) > 1:
        numeric = [(c, c.numbers) for c in table.columns[:-1] if c.numbers is not None]
        wholes = [
            c for c, own in numeric if np.all(own == own.round()) and c.name not in request.named
        ]
        counts = len(table.columns) > 2 or (
            numeric and np.all(np.diff(np.sort(numeric[0][1])) == 1)
        )
        return wholes[:1] if counts else []
    free = [column for column in table.columns if folded(column.name) not in request.named]
    if len(found := _named(free, names.SEED, names.PAIR)) > 1 and not _named(found, names.FOLD):
        raise InputError(
            f"{table.source} has several seed columns: {listing(c.name for c in found)}. "
            "Choose one with --seed-column, or give each to --pair-on."
        )
    return found


def _keys(table: Table, request: Request) -> list[str]:
    """The seeds of one arm's rows, and its data sets or folds if they tell the runs apart."""
    seeds = _seed_columns(table, request)
    wider = _named(table.columns, f"{names.DATA_SET}|{names.FOLD}|{names.REPEAT}")
    wider = [c for c in wider if c.distinct()[1:] and all(c is not seed for seed in seeds)]
    steps = [c for c in _named(table.columns, names.PROGRESS) if request.take]

    def count(own: Sequence[Column]) -> int:
        return len(set(zip(*(column.labels() for column in own), strict=True)))

    if not request.pair_on and count([*seeds, *steps]) < count([*wider, *seeds, *steps]) == len(
        table.lines
    ):
        seeds = [*wider, *seeds]
    return [column.name for column in seeds]


def _without_summaries(table: Table, request: Request) -> Table:
    """The table less its rows such as "mean", which is refused if that is what most rows are."""
    seeds, first = _seed_columns(table, request), table.columns[0]
    summary = np.zeros(len(table.lines), bool)
    for column in {c.name: c for c in (first, *seeds) if c.given.dtype.kind not in "iuf"}.values():
        said = [names.words(label or "") for label in column.labels()]
        exact = np.array([names.is_a(names.STATISTIC, label) for label in said])
        if column.is_numeric or any(column is seed for seed in seeds):
            summary |= exact
        elif seeds:  # In a column of methods, "mean" or "max" may well be one.
            summary |= exact & pd.isna(seeds[0].labels())
        elif len(set(said)) == len(said):
            loose = [
                re.search(rf"\b({names.STATISTIC})\b", s) or names.is_only_a_metric(s) for s in said
            ]
            summary |= exact | (2 * sum(map(bool, loose)) > len(loose))
    if summary.all():
        raise InputError(
            f"{table.source} holds only summaries or different metrics "
            f"({listing(first.distinct(), 5)}), not runs. Give the score of every seed."
        )
    note = f"{table.source}: {table.where(summary)} holds a summary, not a run, and was left out."
    return dataclasses.replace(table, notes=[*table.notes, *[note] * bool(summary.any())]).select(
        ~summary
    )


def _prepared(table: Table, request: Request) -> Table:
    if not (request.seed_column or request.pair_on):
        table = reshape.seeds_in_names(reshape.seeds_across(table, request.named), request.named)
    return _without_summaries(table, request)


def _require_runs(runs: Runs) -> Runs:
    """With no seeds, a column that counts steps shows that the rows are not runs."""
    table = runs.table
    for column in [] if runs.keys else _named(table.columns, names.PROGRESS):
        rises = column.numbers is not None and np.all(np.diff(column.numbers) > 0)
        if (
            column.name not in (runs.scores, *runs.used)
            and column.distinct()[1:]
            and (rises or names.is_a(names.STEP, column.name))
        ):
            lacks = (
                "" if _named(table.columns, names.METHOD, names.LABEL) else " and no method column"
            )
            raise InputError(
                f"{table.source} has no seed column{lacks}: its rows "
                f"({table.where(np.arange(len(table.lines)))}) count {column.name!r}, and steps or "
                "tuning trials are not independent runs. Give one final score for each method and "
                "seed, or a folder of logs for each method. If they are seeds after all, pass "
                f"--seed-column {shlex.quote(column.name)}."
            )
    return runs


def _candidates(table: Table, taken: Sequence[str]) -> list[Column]:
    """The numeric columns that could hold scores."""
    free = [column for column in table.columns if column.is_numeric and column.name not in taken]
    roles = "|".join(
        [names.PROGRESS, names.SETTING, names.SIZE, names.FOLD, names.REPEAT, names.DATA_SET]
    )
    return [column for column in free if not names.is_a(roles, column.name)] or free


def metric_column(table: Table, request: Request, taken: Sequence[str] = ()) -> str:
    """The name of the column of scores, in a table whose methods do not each have their own."""
    if request.metric is not None and (table.has_header or request.metric.isdigit()):
        found = (
            [table.column(request.metric)]
            if table.find(request.metric) or not table.find("score")
            else [table.column("score")]
        )
        return found[0].name
    found = _candidates(table, taken)
    found = _named(found, "score", "value") or found
    if len(found) != 1:
        raise InputError(
            f"{table.source} has {len(found)} columns that could hold the score"
            f"{': ' * bool(found)}{listing(column.name for column in found)}. Use --metric."
        )
    return found[0].name


def _method_column(table: Table, request: Request, seeds: Sequence[Column]) -> Column | None:
    """The column that names each row's method; None if the table is wide."""
    if request.method_column is not None:
        return table.column(request.method_column)
    asked = [name for name in (request.baseline, request.idea) if name is not None]
    if asked and all(table.find(name) for name in asked):
        return None
    taken = [column.name for column in seeds] + (
        [table.column(request.across).name] if request.across else []
    )
    free = [column for column in table.columns if column.name not in taken]
    holders = [c for c in free if asked and all(_matches(c, name).any() for name in asked)]
    words = [
        c
        for c in free
        if not c.is_numeric
        or (c.unit.isalpha() and names.is_a(f"{names.METHOD}|{names.LABEL}", c.name))
    ]
    varied = [
        c
        for c in words
        if 1 < len(c.distinct()) < len(table.lines) and not names.is_a(names.DATA_SET, c.name)
    ]
    repeats = not seeds or len(seeds[0].distinct()) < len(table.lines)
    roles = names.METHOD, names.LABEL
    found = _named(holders, *roles) or holders or _named(varied, *roles) or varied * repeats
    found = found or _named(words, names.METHOD)
    if len(found) > 1:
        raise InputError(
            f"{table.source}: any of {listing(column.name for column in found)} could name the "
            "method. Choose one with --method-column, and filter the others with --where."
        )
    return found[0] if found else None


def _arms(offered: Sequence[str], request: Request, source: str) -> list[str]:
    """The baseline's name and its rivals': as asked, as the names suggest, or in order."""
    baseline, idea = request.baseline, request.idea
    if baseline is not None and idea is not None:
        if folded(baseline) == folded(idea) and {baseline, idea} != set(offered):
            raise InputError(
                f"The baseline and the idea are both {idea!r}. Name two different methods."
            )
        return [baseline, idea]
    if len(offered) < 2 or (idea is not None and len(offered) > 2):
        raise InputError(
            f"{source} offers {listing(offered) or 'no method'}, and a comparison needs two "
            "methods. Name them with --baseline and --idea, or give a second file, or give a "
            "fixed target with --against."
        )
    if (given := baseline or idea) is not None:
        own = [n for n in offered if n == given] or [
            n for n in offered if names.words(n) == names.words(given)
        ]
        if not own:
            raise unknown(f"method in {source}:", given, offered)
        rest = [name for name in offered if name != own[0]]
        return [own[0], *rest] if baseline else [*rest, own[0]]
    return sorted(
        offered,
        key=lambda n: names.is_a("idea|ours", n) - bool(re.search("baseline|control", folded(n))),
    )


def _in_wide_table(table: Table, request: Request, seeds: Sequence[Column]) -> list[Runs]:
    keys = _keys(table, request)
    offered = [
        c.name for c in _candidates(table, [*keys, *(c.name for c in seeds), request.across or ""])
    ]
    methods = [name for name in offered if not names.is_only_a_metric(name)]
    if not (request.baseline and request.idea):
        _require_runs(Runs("", table, "", keys))
        opposed = {True, False} <= set(map(names.says_higher, methods if methods[1:] else offered))
        if offered[1:] and (opposed or not methods):
            raise InputError(
                f"{' and '.join(offered)} look like two metrics, not two methods. "
                "Give the other method's scores too, and name one metric with --metric."
            )
    chosen = _arms(methods if methods[1:] else offered, request, table.source)
    chosen = [table.column(name).name for name in chosen]
    return [_require_runs(Runs(name, table, name, keys, chosen)) for name in chosen]


def in_one_table(table: Table, request: Request) -> list[Runs]:
    """The baseline's runs, and then its rivals'."""
    table = _prepared(table, request)
    seeds = _seed_columns(table, request)
    methods = _method_column(table, request, seeds)
    if methods is None:
        return _in_wide_table(table, request, seeds)
    if (unnamed := pd.isna(methods.labels())).any():
        raise InputError(
            f"{table.source}, {table.where(unnamed)}: {methods.name!r} is empty. Name the method "
            "in every row."
        )
    parts = [
        filtered(table, {methods.name: name})
        for name in _arms(methods.distinct(), request, table.source)
    ]
    keys = max((_keys(part, request) for part in parts), key=len)
    for part in parts:
        _require_runs(Runs("", part, request.metric or "", keys))
    scores = metric_column(table, request, [*keys, methods.name, request.across or ""])
    return [
        Runs(p.column(methods.name).labels()[0], p, scores, keys, [methods.name]) for p in parts
    ]


def in_own_table(table: Table, name: str, request: Request) -> Runs:
    """The runs of one arm, from a table that holds no other, or from the rows that `name` has."""
    if not table.has_header and len(table.lines) == 1:  # All the scores are on one line.
        values = np.concatenate([table.numbers(column) for column in table.columns])
        lines = np.repeat(table.lines, len(values))
        table = Table(
            table.source, [Column.read("0", pd.Series(values))], lines, False, table.notes
        )
    table = _prepared(table, request._replace(baseline=None, idea=None))
    if table.has_header and len(table.columns) == 1:
        note = f"{table.source}: {table.columns[0].name!r} was read as a header."
        table = dataclasses.replace(table, notes=[*table.notes, note])
    for column in _named([c for c in table.columns if not c.is_numeric], names.METHOD):
        if column.distinct()[1:]:
            raise InputError(
                f"{table.source} holds several methods ({listing(column.distinct())}). "
                "Give it alone, with --baseline and --idea, or keep one with --where."
            )
    keys = _keys(table, request._replace(baseline=None, idea=None))
    _require_runs(Runs(name, table, request.metric or "", keys))
    return Runs(name, table, metric_column(table, request, [*keys, request.across or ""]), keys)


def of_one_method(table: Table, name: str, request: Request) -> Runs:
    """The runs of the method that the request names, or of the only one there is."""
    table = _prepared(table, request)
    if request.idea is not None and table.has_header and table.find(request.idea):
        return in_own_table(table, request.idea, request._replace(metric=request.idea))
    methods = _method_column(table, request, _seed_columns(table, request))
    if request.idea is not None and methods is not None:
        table = filtered(table, {methods.name: request.idea})
    return in_own_table(table, request.idea or name, request)
