"""Tracks over a user's table."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxbench.spec.encoding import Encoding
from jaxbench.spec.errors import InputError, listing
from jaxbench.tables import copies, features, reader, totals
from jaxbench.tables.reader import Notation
from jaxbench.tables.table import Table
from jaxbench.tracks import arrays
from jaxbench.tracks.source import TrackFields

_FEW_REPEATS = 0.02
"""So small a share of rows with a repeated identifier cannot sway a verdict."""


class Roles(NamedTuple):
    """The columns that are not features."""

    target: str | int
    group: str | int | None
    time: str | int | None
    drop: Sequence[str | int]


def _with_target(table: Table, target: str, notes: list[str]) -> Table:
    summary = totals.find(table, target)
    if summary.any():
        where = f"{table.source}, {table.where(summary)}"
        table = table.select(~summary).noting(f"{where} sums up other rows, and was left out.")
    column = table.column(target)
    missing = pd.isna(column.numbers if column.is_clean else column.labels())
    notes += table.notes
    if missing.all():
        raise InputError(
            f"{table.source}: {target!r} is empty in every row. Choose another target."
        )
    if missing.any():
        where = f"{table.source}, {table.where(missing)}"
        notes.append(f"Rows with no target were left out: {missing.sum()} ({where}).")
    return table.select(~missing)


def _complete(table: Table, name: str, values: np.ndarray) -> np.ndarray:
    if pd.isna(values).any():
        raise InputError(
            f"{table.source}, {table.where(pd.isna(values))}: {name!r} is empty, so the row cannot "
            "be put in a split. Fill it in or remove the row."
        )
    return values


def _test_table(source: object, notation: Notation, needed: Sequence[str]) -> Table:
    table = reader.read(source, notation, "the test data")
    if absent := [name for name in needed if not table.find(name)]:
        raise InputError(
            f"{table.source} lacks the column {listing(absent)}. "
            "Give the test file the same columns as the data."
        )
    return table


def _of_target(table: Table, target: str, y: np.ndarray, task: str | None) -> list[str]:
    """Notes on how the target was read.

    Text that looks like quantities is an error, unless it has few values or classes were asked for.
    """
    column = table.column(target)
    if y.dtype.kind == "f" or task == "classification":
        if column.unit:
            return [f"{target!r} was read as numbers, without its {column.unit!r}."]
        return []
    examples = features.quantities(y)
    if examples and (task == "regression" or len(column.distinct()) > 10):
        raise InputError(
            f"{table.source}: {target!r} holds {listing(examples, 4)}, which are not numbers in "
            "one unit. Give it one, or set the task to classification."
        )
    if task == "regression":
        raise InputError(
            f"{target!r} holds text, such as {y[0]!s}. Set the task to classification."
        )
    return [f"The classes are text, such as {listing(examples, 4)}."] if examples else []


def _require_no_groups(table: Table, left_out: Sequence[str], rows: np.ndarray | None) -> None:
    """Raise if an identifier repeats, as that marks rows that belong together, like one patient's.

    In different splits, such rows would reward a model that learns them by heart. `rows` numbers
    the plain copies, which do not count.
    """
    count = len(table.lines)
    is_first = np.ones(count, bool) if rows is None else ~pd.Series(rows[:count]).duplicated()
    for name in left_out:
        cells = table.column(name).given[np.asarray(is_first)].dropna()
        repeats = int(cells[cells != ""].duplicated().sum())
        if repeats > _FEW_REPEATS * count:
            raise InputError(
                f"{table.source}: {name!r} looks like an identifier, but {repeats:,} rows repeat "
                f"one. If such rows belong together, pass --group {shlex.quote(name)} (group=). "
                f"Otherwise pass --drop {shlex.quote(name)}."
            )


def _groups(tables: Sequence[Table], name: str) -> tuple[np.ndarray, np.ndarray | None]:
    """The group of each row, and of each row of the test file if that has the column."""
    main, *tested = tables
    groups = pd.factorize(_complete(main, name, main.column(name).labels()))[0]
    column = tested[0].find(name) if tested else None
    if not column:
        return groups, None
    return groups, pd.factorize(column.labels(), use_na_sentinel=False)[0]


def _without_tested_groups(tables: Sequence[Table], name: str, notes: list[str]) -> Table:
    """The training table, less the rows of each group that the test file has too."""
    main, *tested = tables
    column = tested[0].find(name) if tested else None
    if not column:
        return main
    is_tested = pd.Series(main.column(name).labels()).isin(column.distinct()).to_numpy()
    if is_tested.all():
        raise InputError(
            f"Every {name} of {main.source} is in the test file too. Give a test file of other "
            "groups, or leave out one of --group and --test."
        )
    if is_tested.any():
        notes.append(f"{is_tested.sum()} rows are of groups in the test file, and were left out.")
    return main.select(~is_tested)


def from_table(
    source: object, roles: Roles, asked: arrays.Asked, test: object, notation: Notation
) -> TrackFields:
    """The fields of `Track.from_table`."""
    if roles.group is not None and roles.time is not None:
        raise InputError("Give a group column or a time column, not both.")
    whole = reader.read(source, notation)
    notes = list[str]()
    target = whole.column(roles.target).name
    others = [name for name in (roles.group, roles.time, *roles.drop) if name is not None]
    set_aside = {target, *(whole.column(name).name for name in others)}
    names = [column.name for column in whole.columns if column.name not in set_aside]
    tables = [_with_target(whole, target, notes)]
    if test is not None:
        tables.append(_with_target(_test_table(test, notation, [*names, target]), target, notes))
    if roles.group is not None:
        tables[0] = _without_tested_groups(tables, whole.column(roles.group).name, notes)
    y = features.target(tables, target, is_class=asked.task == "classification")
    notes += _of_target(tables[0], target, y, asked.task)
    x, scaled, encoding, values, columns = features.encode(tables, names)
    main = tables[0]
    data = arrays.Dataset(x, y, len(x) - len(main.lines), scaled, encoding=Encoding(columns))
    cells = [table.column(target).given.to_numpy(object) for table in tables]
    data = data._replace(cells=np.concatenate(cells))
    if roles.group is not None:
        groups, test_groups = _groups(tables, main.column(roles.group).name)
        data = data._replace(groups=groups, test_groups=test_groups)
    if roles.time is not None:
        column = main.column(roles.time)
        data = data._replace(times=_complete(main, column.name, features.times(main, column)))
    rows = copies.find([*values, y])
    if roles.group is None and roles.time is None:
        used = {column.name for column in columns}
        _require_no_groups(main, [name for name in names if name not in used], rows)
    data, copied = arrays.with_copies(data, rows)
    fields = arrays.track_fields(data, asked)
    called = repr(target) if whole.has_header else f"column {target} (counting from 0)"
    size = f"Predicting {called} from {x.shape[1]} features in {len(data.x):,} rows."
    name = Path(whole.source).stem
    return {**fields, "name": name, "notes": (size, *fields["notes"], *notes, *encoding, *copied)}
