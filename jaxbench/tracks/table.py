"""Tracks over a user's table."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbench.spec.encoding import Encoding
from jaxbench.spec.errors import InputError, listing
from jaxbench.tables import copies, features, reader, totals
from jaxbench.tables.reader import Notation
from jaxbench.tables.table import Table
from jaxbench.tracks import arrays


class Roles(NamedTuple):
    """The columns that are not features."""

    target: str | int
    group: str | int | None
    time: str | int | None
    drop: Sequence[str | int]


def _with_target(table: Table, target: str, notes: list[str]) -> Table:
    if (summary := totals.find(table, target)).any():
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


def _test_table(source: Any, notation: Notation, needed: Sequence[str]) -> Table:
    table = reader.read(source, notation, "the test data")
    if absent := [name for name in needed if not table.find(name)]:
        raise InputError(
            f"{table.source} lacks the column {listing(absent)}. "
            "Give the test file the same columns as the data."
        )
    return table


def _of_target(table: Table, target: str, y: np.ndarray, task: str | None) -> list[str]:
    """A note on its unit. Text that looks like quantities is not taken for classes unasked."""
    column = table.column(target)
    if y.dtype.kind == "f" or task == "classification":
        return [f"{target!r} was read as numbers, without its {column.unit!r}."] * bool(column.unit)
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
    return [f"The classes are text, such as {listing(examples, 4)}."] * bool(examples)


def _with_copies(
    data: arrays.Dataset, values: Sequence[np.ndarray]
) -> tuple[arrays.Dataset, list[str]]:
    """A model can learn a row by heart, so its copies must not be what it is tested on."""
    if (found := copies.find(values)) is None:
        return data, []
    known, notes = len(found) - data.given_test, []
    if leaked := np.isin(found[known:], found[:known]).sum():
        notes.append(
            f"{leaked} test rows are copies of training rows, which flatters a model that "
            "memorises. Remove them."
        )
    if count := known - len(np.unique(found[:known])):
        free = data.groups is None and data.times is None and known - count >= arrays.MIN_ROWS
        fate = (
            "Copies stay in one split."
            if free
            else "Copies may fall in different splits, which flatters a model that memorises."
        )
        notes.append(f"{count} rows repeat an earlier row. {fate}")
        data = data._replace(copies=found) if free else data
    return data, notes


def from_table(
    source: Any, roles: Roles, asked: arrays.Asked, test: Any, notation: Notation
) -> dict[str, Any]:
    """The fields of `Track.from_table`."""
    if roles.group is not None and roles.time is not None:
        raise InputError("Give a group column or a time column, not both.")
    whole, notes = reader.read(source, notation), list[str]()
    target = whole.column(roles.target).name
    others = [name for name in (roles.group, roles.time, *roles.drop) if name is not None]
    set_aside = {target, *(whole.column(name).name for name in others)}
    names = [column.name for column in whole.columns if column.name not in set_aside]
    tables = [_with_target(whole, target, notes)]
    if test is not None:
        tables.append(_with_target(_test_table(test, notation, [*names, target]), target, notes))
    y = features.target(tables, target, is_class=asked.task == "classification")
    notes += _of_target(tables[0], target, y, asked.task)
    x, scaled, encoding, values, columns = features.encode(tables, names)
    main = tables[0]
    data = arrays.Dataset(x, y, len(x) - len(main.lines), scaled, encoding=Encoding(columns))
    cells = [own.column(target).given.to_numpy(object) for own in tables]
    data = data._replace(cells=np.concatenate(cells))
    if roles.group is not None:
        column = main.column(roles.group)
        data = data._replace(groups=pd.factorize(_complete(main, column.name, column.labels()))[0])
    if roles.time is not None:
        column = main.column(roles.time)
        data = data._replace(times=_complete(main, column.name, features.times(main, column)))
    data, copied = _with_copies(data, [*values, y])
    fields = arrays.track_fields(data, asked)
    called = repr(target) if whole.has_header else f"column {target} (counting from 0)"
    size = f"Predicting {called} from {x.shape[1]} features in {len(x):,} rows."
    name = Path(whole.source).stem
    return {**fields, "name": name, "notes": (size, *fields["notes"], *notes, *encoding, *copied)}
