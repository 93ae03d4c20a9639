"""Tracks over a user's table."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbench.spec.errors import InputError, listing
from jaxbench.tables import features, reader
from jaxbench.tables.reader import Table
from jaxbench.tracks import arrays


class Roles(NamedTuple):
    """The columns that are not features."""

    target: str | int
    group: str | int | None
    time: str | int | None
    drop: Sequence[str | int]


def _with_target(table: Table, target: str, notes: list[str]) -> Table:
    column = table.column(target)
    missing = np.isnan(column.numbers) if column.text is None else pd.isna(column.text)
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


def _test_table(source: Any, decimal: str | None, needed: Sequence[str]) -> Table:
    table = reader.read(source, decimal, "the test data")
    if absent := [name for name in needed if not table.find(name)]:
        raise InputError(
            f"{table.source} lacks the column {listing(absent)}. "
            "Give the test file the same columns as the data."
        )
    return table


def from_table(
    source: Any, roles: Roles, task: str | None, test: Any, decimal: str | None
) -> dict[str, Any]:
    """The fields of `Track.from_table`."""
    if roles.group is not None and roles.time is not None:
        raise InputError("Give a group column or a time column, not both.")
    whole, notes = reader.read(source, decimal), list[str]()
    target = whole.column(roles.target).name
    others = [name for name in (roles.group, roles.time, *roles.drop) if name is not None]
    set_aside = {target, *(whole.column(name).name for name in others)}
    names = [column.name for column in whole.columns if column.name not in set_aside]
    tables = [_with_target(whole, target, notes)]
    if test is not None:
        tables.append(_with_target(_test_table(test, decimal, [*names, target]), target, notes))
    y = features.target(tables, target, is_class=task == "classification")
    if task == "regression" and y.dtype.kind != "f":
        raise InputError(
            f"{target!r} holds text, such as {y[0]!s}. Set the task to classification."
        )
    x, scaled, encoding = features.encode(tables, names)
    main = tables[0]
    data = arrays.Dataset(x, y, len(x) - len(main.lines), scaled)
    if roles.group is not None:
        column = main.column(roles.group)
        data = data._replace(groups=pd.factorize(_complete(main, column.name, column.labels()))[0])
    if roles.time is not None:
        column = main.column(roles.time)
        data = data._replace(times=_complete(main, column.name, features.times(main, column)))
    fields = arrays.track_fields(data, task)
    called = repr(target) if whole.has_header else f"column {target} (counting from 0)"
    size = f"Predicting {called} from {x.shape[1]} features in {len(x):,} rows."
    name = Path(whole.source).stem
    return {**fields, "name": name, "notes": (size, *fields["notes"], *notes, *encoding)}
