"""Giving seeds a column of their own, when they are in the header or inside the runs' names."""

import dataclasses
import itertools
import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from jaxbench.importers import names
from jaxbench.tables.cells import folded
from jaxbench.tables.columns import Column
from jaxbench.tables.table import Table

_MARKS = (
    r"(?<![a-z])(?P<kind>seed|fold|split)[\W_]*(?P<number>\d+)",
    r"(?P<kind>seed)[\W_]*(?P<number>\d+)",
    r"(?<![a-z])(?P<kind>run|rep|trial|s)[\W_]?(?P<number>\d+)",
    r"(?<![^-_/ ])(?P<kind>)(?P<number>\d+)$",
)


def split_off_seeds(labels: list[str]) -> tuple[str, list[str], list[str]] | None:
    """The word that marks a number in every label, those numbers, and what is left of each."""
    for mark in _MARKS:
        searches = [re.search(mark, label, re.IGNORECASE) for label in labels]
        marks = [match for match in searches if match]
        if marks and len(marks) == len(labels):
            rest = [m.string[: m.start()].rstrip("-_/ .,(") + m.string[m.end() :] for m in marks]
            numbers = [str(int(match["number"])) for match in marks]
            kind = marks[0]["kind"].lower().replace("split", "fold")
            return kind, numbers, [left.strip("-_/ .,)") for left in rest]
    return None


def _column(name: str, cells: object) -> Column:
    return Column.read(name, pd.Series(cells, dtype=object))


def _by_row(table: Table, others: list[Column], marked: int) -> bool:
    """Whether each row may be a method's."""
    labels = [column for column in others if not column.is_numeric]
    named = any(names.is_a(f"{names.METHOD}|{names.LABEL}|column 0", c.name) for c in labels)
    return (
        named
        or (table.has_header and len(table.lines) == 1)
        or (bool(labels) and marked > len(table.lines))
    )


def seeds_across(table: Table, asked: Collection[str], metric: str) -> Table:
    """One row for each seed, if three or more columns are named like `seed_0`, `seed_1`."""
    # A chart from Weights & Biases has the range and the step of each run beside it.
    plain = [c for c in table.columns if not re.search(r"__M(IN|AX)$| - _step$", c.name)]
    table = dataclasses.replace(table, columns=plain) if plain else table
    numeric = [c for c in table.columns if c.is_numeric and folded(c.name) not in asked]
    marks = [split_off_seeds([column.name]) for column in numeric]
    marked = [
        c for c, mark in zip(numeric, marks, strict=True) if mark and (mark[0] or not mark[2][0])
    ]
    seeded = table.find(metric) or any(names.is_a(names.SEED, c.name) for c in table.columns)
    if seeded or len(marked) < 3:
        return table
    split_names = split_off_seeds([column.name for column in marked])
    if not split_names:
        return table
    kind, seeds, rest = split_names
    others = [c for c in table.columns if all(c is not seed_column for seed_column in marked)]
    # Unless they say `seed`, or each row is a method's, `run1`, `run2` and `run3` are methods.
    if not (kind == "seed" or len(set(rest)) > 1 or _by_row(table, others, len(marked))):
        return table
    count = len(table.lines)
    long = dataclasses.replace(table, columns=others).select(np.tile(np.arange(count), len(marked)))
    made = [_column("fold" if kind == "fold" else "seed", np.repeat(seeds, count))]
    if len(set(rest)) > 1:
        made.append(_column("method", np.repeat(rest, count)))
    made.append(Column.read(metric, pd.Series(np.concatenate(list(map(table.numbers, marked))))))
    kept = np.ones((len(marked), count), bool)
    if any(names.is_a(names.STEP, column.name) for column in others):  # Short runs are padded.
        blank = np.isnan(np.array(made[-1].numbers)).reshape(kept.shape)
        kept = ~blank | blank.all(axis=1, keepdims=True)
    return dataclasses.replace(long, columns=[*long.columns, *made]).select(kept.ravel())


def tasks_across(table: Table, methods: Collection[str]) -> Table:
    """One row for each method and task, if the rows are the named methods and the columns tasks."""
    first = table.columns[0]
    numeric = [c for c in table.columns[1:] if c.is_numeric]
    labels = list(map(folded, first.distinct()))
    rows_are_methods = methods and set(methods) <= set(labels) and len(labels) == len(table.lines)
    numeric = [c for c in numeric if not names.is_a(f"{names.STATISTIC}|{names.SPREAD}", c.name)]
    kinds = "|".join([names.SEED, names.PROGRESS, names.SETTING])
    if (
        not rows_are_methods
        or len(numeric) < 3
        or any(names.is_only_a_metric(c.name) or names.is_a(kinds, c.name) for c in numeric)
    ):
        return table
    rows = np.tile(np.arange(len(labels)), len(numeric))
    long = dataclasses.replace(table, columns=[first]).select(rows)
    tasks = _column("task", np.repeat([column.name for column in numeric], len(labels)))
    scores = Column.read("score", pd.Series(np.concatenate(list(map(table.numbers, numeric)))))
    return dataclasses.replace(long, columns=[*long.columns, tasks, scores])


def seeds_in_names(table: Table, asked: Collection[str]) -> Table:
    """A column of names such as `adam_seed3`, as a method and a seed."""
    seeded = any(names.is_a(names.SEED, c.name) and c.is_numeric for c in table.columns)
    for k, column in enumerate(table.columns):
        if column.is_numeric or names.is_a(names.DATA_SET, column.name):
            continue
        labels = column.labels().tolist()
        if None in labels or any(folded(label) in asked for label in set(labels)):
            continue
        kind, seeds, rest = split_off_seeds(labels) or ("", [], [])
        # A bare number may be a size, as in `resnet_50`, unless every method has the same ones.
        regular = len(set(rest)) > 1 and len(set(rest)) * len(set(seeds)) == len(set(labels))
        if kind in ("seed", "fold") or (regular and not seeded and len(set(seeds)) > 2):
            taken = names.is_a(f"{names.SEED}|{names.PAIR}", column.name)
            methods = []
            if len(set(rest)) > 1:
                methods.append(_column("method" if taken else column.name, rest))
            seed_columns = [] if seeded else [_column("fold" if kind == "fold" else "seed", seeds)]
            kept = [*table.columns[:k], *methods, *table.columns[k + 1 :], *seed_columns]
            return dataclasses.replace(table, columns=kept)
    return table


def lists_in_cells(table: Table, metric: str | None) -> Table:
    """A row for each value, if every run's score is a list, such as its curve."""

    def lists_of(column: Column) -> list[list[str]] | None:
        labels: list[object] = (
            [] if column.is_numeric else [cell or "[]" for cell in column.labels()]
        )
        is_lists = labels and all(re.fullmatch(r"\[[^][{]*\]", str(cell)) for cell in labels)
        return (
            [re.findall(r"(?:\([^)]*\)|[^\s,])+", str(cell)[1:-1]) or [""] for cell in labels]
            if is_lists
            else None
        )

    scores = table.find(metric) if metric else None
    if not (scores and (curves := lists_of(scores))):
        return table
    lengths = list(map(len, curves))
    long = table.select(np.repeat(np.arange(len(lengths)), lengths))
    columns = []
    listed = []
    for column, repeated in zip(table.columns, long.columns, strict=True):
        lists = lists_of(column)
        if lists is None:
            columns.append(repeated)
        elif list(map(len, lists)) == lengths:
            listed.append(_column(column.name, list(itertools.chain(*lists))))
    if not any(names.is_a(f"{names.SEED}|{names.PROGRESS}", column.name) for column in listed):
        has_steps = any(names.is_a(names.STEP, c.name) and c.distinct()[1:] for c in columns)
        name = "item" if has_steps or table.find("step") else "step"
        listed.append(_column(name, np.concatenate(list(map(np.arange, lengths)))))
    return dataclasses.replace(long, columns=[*columns, *listed])


def steps_in_names(table: Table) -> Table:
    """A column of steps with names such as `checkpoint-500`, as those numbers."""

    def counted(column: Column) -> Column:
        if column.is_numeric or not names.is_a(names.STEP, column.name):
            return column
        numbers = pd.Series(column.labels(), dtype=object).str.extract(r"^\D*(\d+)\D*$")[0]
        return _column(column.name, numbers) if numbers.notna().mean() > 0.5 else column

    return dataclasses.replace(table, columns=list(map(counted, table.columns)))
