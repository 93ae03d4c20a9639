"""Finding each arm's runs in a wide table, a long table, or a table of its own."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxbench.importers import names, reshape, roles, summaries
from jaxbench.importers.roles import TableRequest
from jaxbench.importers.sources.base import Logs
from jaxbench.spec import direction
from jaxbench.spec.errors import InputError, listing, unknown
from jaxbench.tables.cells import folded
from jaxbench.tables.columns import Column
from jaxbench.tables.table import Table


class ArmRows(NamedTuple):
    """One arm's rows.

    Attributes:
        scores: The name of the column that holds them.
        keys: The columns that tell one run from another; none if only the order of rows does.
        used: The other columns that have a role: the method's, and other arms' scores.
        reading: How each run's score was taken from its rows, in a few words.
    """

    name: str
    table: Table
    scores: str
    keys: Sequence[str] = ()
    used: Sequence[str] = ()
    reading: str = ""

    def select(self, rows: np.ndarray) -> "ArmRows":
        """The rows that a mask or indices pick."""
        return self._replace(table=self.table.select(rows))

    def values(self) -> np.ndarray:
        """The scores, NaN where blank."""
        return self.table.numbers(self.table.column(self.scores))

    def labels(self) -> list[str]:
        """Each run's label, made from its key columns. `seed_03` and `3` are the same seed."""
        parts = []
        for name in self.keys:
            cells = self.table.column(name).labels()
            absent = pd.isna(cells)
            if absent.any():
                place = f"{self.table.source}, {self.table.where(absent)}"
                raise InputError(f"{place}: the {name} is empty. Fill it in.")
            plain = {k: re.sub(r"(?i)^(?:seed[\W_]*)?0*(\d+)$", r"\1", k) for k in set(cells)}
            parts.append([plain[label] for label in cells])
        return list(map(" / ".join, zip(*parts, strict=True)))


def filtered(table: Table, where: Mapping[str, object]) -> Table:
    """The rows that have the given value in each given column."""
    for name, value in where.items():
        column = table.column(name)
        keep = roles.matches(column, value)
        if not keep.any():
            raise unknown(f"{column.name} in {table.source}:", value, column.distinct())
        table = table.select(keep)
    return table


def _prepared(table: Table, request: TableRequest) -> Table:
    table = reshape.lists_in_cells(table, request.metric)
    if not (request.seed_column or request.pair_on or isinstance(table, Logs)):
        table = reshape.seeds_across(table, request.named, request.metric or "score")
        table = reshape.seeds_in_names(table, request.named)
    if request.metric is None:
        table = reshape.tasks_across(table, request.named)
    return reshape.steps_in_names(summaries.left_out(table, request))


def _require_runs(runs: ArmRows) -> ArmRows:
    """Return `runs`, unless they have no seed column and another column shows them to be steps."""
    table = runs.table
    for column in [] if runs.keys else roles.named(table.columns, names.PROGRESS):
        rises = column.numbers is not None and np.all(np.diff(column.numbers) > 0)
        if (
            column.name not in (runs.scores, *runs.used)
            and column.distinct()[1:]
            and (rises or names.is_a(names.STEP, column.name))
        ):
            lacks = (
                ""
                if roles.named(table.columns, names.METHOD, names.LABEL)
                else " and no method column"
            )
            raise InputError(
                f"{table.source} has no seed column{lacks}: its rows "
                f"({table.where(np.arange(len(table.lines)))}) count {column.name!r}, and steps or "
                "tuning trials are not independent runs. Give one final score for each method and "
                "seed, or a folder of logs for each method."
            )
    return runs


def _arms(offered: Sequence[str], request: TableRequest, source: str) -> list[str]:
    """The baseline's name and its rivals': as asked, as the names suggest, or in order."""
    baseline = request.baseline
    idea = request.idea
    if baseline is not None and idea is not None:
        if folded(baseline) == folded(idea) and not {baseline} < {baseline, idea} <= set(offered):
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
    given = baseline or idea
    if given is not None:
        matching = [name for name in offered if name == given]
        if not matching:
            matching = [name for name in offered if direction.words(name) == direction.words(given)]
        if not matching:
            raise unknown(f"method in {source}:", given, offered)
        rest = [name for name in offered if name != matching[0]]
        return [matching[0], *rest] if baseline else [*rest, matching[0]]

    def baseline_first(name: str) -> int:
        is_idea = names.is_a("idea|ours", name)
        is_baseline = bool(re.search("baseline|control", folded(name)))
        return is_idea - is_baseline

    return sorted(offered, key=baseline_first)


def _in_wide_table(table: Table, request: TableRequest, seeds: Sequence[Column]) -> list[ArmRows]:
    keys = roles.key_columns(table, request)
    offered = [column.name for column in table.columns]
    if not (request.baseline and request.idea):
        _require_runs(ArmRows("", table, "", keys))
        offered = roles.method_columns(
            table, [*keys, *(c.name for c in seeds), request.across or ""]
        )
    chosen = [table.column(name).name for name in _arms(offered, request, table.source)]
    return [_require_runs(ArmRows(name, table, name, keys, chosen)) for name in chosen]


def in_one_table(table: Table, request: TableRequest) -> list[ArmRows]:
    """The baseline's runs, and then its rivals'."""
    table = _prepared(table, request)
    seeds = roles.seed_columns(table, request)
    methods = roles.method_column(table, request, seeds)
    if methods is None:
        return _in_wide_table(table, request, seeds)
    unnamed = pd.isna(methods.labels())
    if unnamed.any():
        raise InputError(
            f"{table.source}, {table.where(unnamed)}: {methods.name!r} is empty. Name the method "
            "in every row."
        )
    parts = [
        filtered(table, {methods.name: name})
        for name in _arms(methods.distinct(), request, table.source)
    ]
    keys = max((roles.key_columns(part, request) for part in parts), key=len)
    for part in parts:
        _require_runs(ArmRows("", part, request.metric or "", keys))
    scores = roles.metric_column(table, request, [*keys, methods.name, request.across or ""])
    return [
        ArmRows(p.column(methods.name).labels()[0], p, scores, keys, [methods.name]) for p in parts
    ]


def in_own_table(table: Table, name: str, request: TableRequest) -> ArmRows:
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
        table = table.noting(note)
    for column in roles.named([c for c in table.columns if not c.is_numeric], names.METHOD):
        if column.distinct()[1:]:
            raise InputError(
                f"{table.source} holds several methods ({listing(column.distinct())}). "
                "Give it alone, with --baseline and --idea, or keep one with --where."
            )
    keys = roles.key_columns(table, request._replace(baseline=None, idea=None))
    _require_runs(ArmRows(name, table, request.metric or "", keys))
    return ArmRows(
        name, table, roles.metric_column(table, request, [*keys, request.across or ""]), keys
    )


def of_one_method(table: Table, name: str, request: TableRequest) -> ArmRows:
    """The runs of the method that the request names, or of the only one there is."""
    table = _prepared(table, request)
    if request.idea is not None and table.has_header and table.find(request.idea):
        return in_own_table(table, request.idea, request._replace(metric=request.idea))
    methods = roles.method_column(table, request, roles.seed_columns(table, request))
    if request.idea is not None and methods is not None:
        table = filtered(table, {methods.name: request.idea})
    return in_own_table(table, request.idea or name, request)
