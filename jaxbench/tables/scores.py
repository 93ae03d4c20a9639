"""Finding each arm's runs in a wide table, a long table, or a file of its own."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxbench.spec.errors import InputError, listing, unknown
from jaxbench.tables.cells import Column, folded
from jaxbench.tables.reader import Table

_SEED = (
    r"(.*[\W_])?seeds?([\W_]?(id|no|num|number))?|randomseed|random.state",
    "pair|fold|rep(licate)?|run(.?id)?",
)
_METHOD = (
    "method|variant|arm|algo(rithm)?|optimi[sz]er",
    "model|agent|system|condition|config|name|group",
)
_PROGRESS = (r"(.*[\W_])?(time)?(step|epoch|iter|iteration|episode)|trial(.?(id|number))?|number",)
_SUMMARY = r"mean|average|avg|median|std|sd|stdev|sem|min|max|sum|total"


class Request(NamedTuple):
    """What the user said about their table."""

    baseline: str | None = None
    idea: str | None = None
    metric: str | None = None
    seed_column: str | None = None
    method_column: str | None = None


class Runs(NamedTuple):
    """One arm's rows, with the columns that hold their scores and, if there is one, their seeds."""

    name: str
    table: Table
    scores: Column
    seeds: Column | None


def filtered(table: Table, where: Mapping[str, object]) -> Table:
    """The rows that have the given value in each given column."""
    for name, value in where.items():
        column = table.column(name)
        keep = _matches(column, value)
        if not keep.any():
            raise unknown(f"{column.name} in {table.source}:", value, _distinct(column))
        table = table.select(keep)
    return table


def _matches(column: Column, value: object) -> np.ndarray:
    labels = column.labels()
    found = labels == str(value)
    if not found.any():
        found = np.array([label is not None and folded(label) == folded(value) for label in labels])
    try:
        return np.asarray(found | (column.numbers == float(str(value))))
    except ValueError:
        return np.asarray(found)


def _distinct(column: Column) -> list[str]:
    return [label for label in dict.fromkeys(column.labels()) if label is not None]


def _named(columns: Sequence[Column], patterns: Sequence[str]) -> list[Column]:
    """The columns whose names match the first of `patterns` that any does."""
    for pattern in patterns:
        if found := [column for column in columns if re.fullmatch(pattern, folded(column.name))]:
            return found
    return []


def _seed_column(table: Table, request: Request) -> Column | None:
    if request.seed_column is not None:
        return table.column(request.seed_column)
    if not table.has_header and len(table.columns) > 1:
        wholes = [
            c
            for c in table.columns[:-1]
            if c.text is None and np.all(c.numbers == c.numbers.round())
        ]
        counts = len(table.columns) > 2 or np.all(np.diff(np.sort(table.columns[0].numbers)) == 1)
        return wholes[0] if wholes and counts else None
    arms = {folded(name) for name in (request.baseline, request.idea, request.metric) if name}
    found = _named([column for column in table.columns if folded(column.name) not in arms], _SEED)
    if len(found) > 1:
        raise InputError(
            f"{table.source} has several seed columns: {listing(c.name for c in found)}. "
            "Choose one with --seed-column."
        )
    return found[0] if found else None


def _summaries(table: Table, seeds: Column | None) -> np.ndarray:
    """Which rows say "mean", "total" or the like in place of a seed."""

    def says_so(column: Column) -> np.ndarray:
        return np.array([bool(re.fullmatch(_SUMMARY, folded(word))) for word in column.labels()])

    first = table.columns[0]
    if seeds is None:  # In a column of methods, "mean" or "max" may well be one.
        return says_so(first) & first.is_numeric
    return says_so(seeds) | (says_so(first) & ~seeds.labels().astype(bool))


def _prepared(table: Table, request: Request) -> tuple[Table, list[str]]:
    """The table without rows such as "mean", once it is known to hold one row for each run."""
    seeds = _seed_column(table, request)
    progress = [c.name for c in _named(table.columns, _PROGRESS) if len(_distinct(c)) > 1]
    if seeds is None and progress:
        lacks = "" if _named(table.columns, _METHOD) else " and no method column"
        raise InputError(
            f"{table.source} has no seed column{lacks}: its rows "
            f"({table.where(np.arange(len(table.lines)))}) count {progress[0]!r}, and steps or "
            "tuning trials are not independent runs. Give one final score for each method and "
            f"seed. If they are seeds after all, pass --seed-column {shlex.quote(progress[0])}."
        )
    summary = _summaries(table, seeds)
    if not summary.any():
        return table, []
    if summary.all():
        raise InputError(f"{table.source} holds only summaries. Give the score of every seed.")
    note = f"{table.source}: {table.where(summary)} holds a summary, not a run, and was left out."
    return table.select(~summary), [note]


def _candidates(table: Table, *others: Column | None) -> list[Column]:
    """The numeric columns that could hold scores."""
    taken = {column.name for column in (*others, *_named(table.columns, _PROGRESS)) if column}
    return [column for column in table.columns if column.is_numeric and column.name not in taken]


def _metric_column(table: Table, request: Request, *others: Column | None) -> Column:
    if request.metric is not None and (table.has_header or request.metric.isdigit()):
        return table.column(request.metric)
    found = _candidates(table, *others)
    found = _named(found, ["score"]) or found
    if len(found) != 1:
        raise InputError(
            f"{table.source} has {len(found)} columns that could hold the score"
            f"{': ' * bool(found)}{listing(column.name for column in found)}. Use --metric."
        )
    return found[0]


def _method_column(table: Table, request: Request, seeds: Column | None) -> Column | None:
    """The column that names each row's method; None if the table is wide."""
    if request.method_column is not None:
        return table.column(request.method_column)
    asked = [name for name in (request.baseline, request.idea) if name is not None]
    if asked and all(table.find(name) for name in asked):
        return None
    columns = [column for column in table.columns if column is not seeds]
    holders = [c for c in columns if asked and all(_matches(c, name).any() for name in asked)]
    words = [column for column in columns if not column.is_numeric]
    varied = [column for column in words if len(_distinct(column)) > 1]
    repeats = seeds is None or len(_distinct(seeds)) < len(table.lines)
    found = _named(holders, _METHOD) or holders or _named(varied, _METHOD) or varied * repeats
    found = found or _named(words, _METHOD[:1])
    if len(found) > 1:
        raise InputError(
            f"{table.source}: any of {listing(column.name for column in found)} could name the "
            "method. Choose one with --method-column, and filter the others with --where."
        )
    return found[0] if found else None


def _two_of(names: Sequence[str], request: Request, source: str) -> tuple[str, str]:
    """The baseline's and the idea's name: as asked, as their names suggest, or in order."""
    baseline, idea = request.baseline, request.idea
    if baseline is None or idea is None:
        if len(names) != 2:
            raise InputError(
                f"{source} offers {listing(names) or 'no method'}, and a comparison needs two "
                "methods. Name them with --baseline and --idea, or give a second file."
            )
        first, second = map(folded, names)
        swap = (baseline and folded(baseline) == second) or (idea and folded(idea) == first)
        if baseline is None and idea is None:
            swap = bool(re.search("baseline|control", second) or re.fullmatch("idea|ours", first))
        ordered = names[::-1] if swap else names
        baseline, idea = baseline or ordered[0], idea or ordered[1]
    if folded(baseline) == folded(idea) and not {baseline, idea} == set(names):
        raise InputError(
            f"The baseline and the idea are both {idea!r}. Name two different methods."
        )
    return baseline, idea


def _runs(name: str, table: Table, scores: Column, seeds: Column | None) -> Runs:
    """Runs with the like-named columns of `table`, which may have lost rows since."""
    return Runs(name, table, table.column(scores.name), seeds and table.column(seeds.name))


def in_one_table(table: Table, request: Request) -> tuple[Runs, Runs, list[str]]:
    """The baseline's and the idea's runs, and notes on what was left out."""
    table, notes = _prepared(table, request)
    seeds = _seed_column(table, request)
    methods = _method_column(table, request, seeds)
    if methods is None:
        names = _two_of([c.name for c in _candidates(table, seeds)], request, table.source)
        baseline, idea = (_runs(c.name, table, c, seeds) for c in map(table.column, names))
        return baseline, idea, notes
    if (unnamed := np.equal(methods.labels(), None)).any():  # type: ignore[call-overload]
        raise InputError(
            f"{table.source}, {table.where(unnamed)}: {methods.name!r} is empty. Name the method "
            "in every row."
        )
    names = _two_of(_distinct(methods), request, table.source)
    scores = _metric_column(table, request, seeds, methods)
    parts = [filtered(table, {methods.name: name}) for name in names]
    baseline, idea = (_runs(p.column(methods.name).labels()[0], p, scores, seeds) for p in parts)
    return baseline, idea, notes


def in_own_table(table: Table, name: str, request: Request) -> tuple[Runs, list[str]]:
    """The runs of one arm, from a table that holds no other."""
    if not table.has_header and len(table.lines) == 1:  # All the scores are on one line.
        values = np.concatenate([table.numbers(column) for column in table.columns])
        lines = np.repeat(table.lines, len(values))
        table = Table(table.source, [Column("0", values)], lines, False, table.notes)
    table, notes = _prepared(table, request)
    if table.has_header and len(table.columns) == 1:
        notes.append(f"{table.source}: {table.columns[0].name!r} was read as a header.")
    seeds = _seed_column(table, request)
    for column in _named([c for c in table.columns if not c.is_numeric], _METHOD[:1]):
        if len(_distinct(column)) > 1:
            raise InputError(
                f"{table.source} holds several methods ({listing(_distinct(column))}). "
                "Give it alone, with --baseline and --idea."
            )
    return _runs(name, table, _metric_column(table, request, seeds), seeds), notes
