"""A table's columns as a matrix of numbers, with a note of every choice that was made."""

import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxbench.spec.errors import InputError, listing
from jaxbench.tables.cells import Column
from jaxbench.tables.reader import Table

MAX_CATEGORIES = 1_000
MAX_CELLS = 200_000_000


class Features(NamedTuple):
    """`x` is NaN where a number is missing. `scaled` is false for the columns that encode text."""

    x: np.ndarray
    scaled: np.ndarray
    notes: list[str]


class _Feature(NamedTuple):
    """Numbers, or category codes from 0 to `categories - 1`."""

    name: str
    values: np.ndarray
    categories: int = 0


def _days(labels: np.ndarray, **notation: object) -> np.ndarray | None:
    """Dates as days, NaN where missing; None unless every label is a date in that notation."""
    with warnings.catch_warnings(action="ignore"):
        dates = pd.to_datetime(pd.Series(labels), errors="coerce", utc=True, **notation)
    if (dates.isna() != pd.isna(labels)).any():
        return None
    return np.asarray((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1), np.float64)


def _dates(labels: np.ndarray) -> np.ndarray | None:
    """Dates as days; None if the labels are not dates, or if day and month could be swapped."""
    first = next(filter(None, labels), "")
    if not re.search(r"\d+([-/.])\d+\1\d+|^\d{4}-\d\d$|\d.*\b\d{4}\b", first):
        return None
    orders = [False] if re.match(r"\d{4}", first) else [True, False]
    found = [days for order in orders if (days := _days(labels, dayfirst=order)) is not None]
    if not found:
        return _days(labels, format="ISO8601")
    return found[0] if np.array_equal(found[0], found[-1], equal_nan=True) else None


def times(table: Table, column: Column) -> np.ndarray:
    """A time column as numbers."""
    days = table.numbers(column) if column.is_numeric else _dates(column.labels())
    if days is None:
        raise InputError(
            f"{table.source}: the order of {column.name!r} is not clear from values such as "
            f"{column.labels()[0]!r}. Use numbers, or dates written as 2024-01-31."
        )
    return days


def _is_identifier(column: Column, values: np.ndarray) -> bool:
    distinct = len(pd.unique(values))
    named = re.search(r"(?i:(^|[\W_])(id|uuid|guid)|^(index|idx|row))$|[a-z](Id|ID)$", column.name)
    if named and distinct > min(20, len(values) / 2):
        return True
    if not column.is_numeric:
        return distinct == len(values) or distinct > max(20, len(values) / 2)
    return bool(values[0] in (0, 1) and np.all(np.diff(values) == 1))


def _values(tables: Sequence[Table], name: str) -> tuple[Column, np.ndarray]:
    """The column `name` of all tables, end to end, as numbers or as labels."""
    columns = [table.column(name) for table in tables]
    if columns[0].is_numeric:
        parts = [table.numbers(column) for table, column in zip(tables, columns, strict=True)]
        for table, part in zip(tables, parts, strict=True):
            if np.isinf(part).any():
                raise InputError(
                    f"{table.source}, {table.where(np.isinf(part))}, column {name!r}: the value is "
                    "infinite. Correct it or leave it empty."
                )
        return columns[0], np.concatenate(parts)
    labels = np.concatenate([column.labels() for column in columns])
    return columns[0], Column(name, np.empty(0), labels).labels()


def target(tables: Sequence[Table], name: str, is_class: bool) -> np.ndarray:
    """The values to predict. Only if `is_class` may they be a mix of numbers and words."""
    if is_class and tables[0].column(name).faults is not None:
        return np.concatenate([table.column(name).labels() for table in tables]).astype(str)
    column, values = _values(tables, name)
    return values if column.is_numeric else values.astype(str)


def _feature(tables: Sequence[Table], name: str) -> _Feature | None:
    """The encoded column; None if it looks like an identifier."""
    try:
        column, values = _values(tables, name)
    except InputError as error:
        raise InputError(f"{error} Or leave the column out with --drop.") from None
    if not column.is_numeric and (days := _dates(values)) is not None:
        return _Feature(name, days)
    if _is_identifier(column, values[: len(tables[0].lines)]):
        return None
    if column.is_numeric:
        return _Feature(name, values)
    codes, categories = pd.factorize(values, use_na_sentinel=False)
    if len(categories) > MAX_CATEGORIES:
        raise InputError(
            f"{tables[0].source}: {name!r} has {len(categories):,} categories; the limit is "
            f"{MAX_CATEGORIES:,}. Merge the rare ones, or leave the column out with --drop."
        )
    return _Feature(name, codes, len(categories))


def encode(tables: Sequence[Table], names: Sequence[str]) -> Features:
    """The columns `names`, over the rows of all `tables`."""
    encoded = {name: _feature(tables, name) for name in names}
    used = [feature for feature in encoded.values() if feature]
    rows, width = sum(len(t.lines) for t in tables), sum(f.categories or 1 for f in used)
    if not 0 < rows * width <= MAX_CELLS:
        raise InputError(
            f"{tables[0].source} encodes to {rows:,} rows of {width:,} features. It needs at least "
            f"one feature besides identifiers, and at most {MAX_CELLS:,} cells."
        )
    x, scaled, start = np.zeros((rows, width), np.float32), np.zeros(width, bool), 0
    for feature in used:
        if feature.categories:
            x[np.arange(rows), start + feature.values] = 1
        else:
            # Subtracting one value first keeps the digits of features such as timestamps.
            known = feature.values[~np.isnan(feature.values)]
            with np.errstate(over="ignore"):
                x[:, start] = feature.values - (np.median(known[:99]) if len(known) else 0)
            scaled[start] = True
        start += feature.categories or 1
    groups = {
        "Left out, as they look like identifiers": [n for n, f in encoded.items() if not f],
        "Text, one-hot encoded": [f"{f.name} ({f.categories})" for f in used if f.categories],
        "Missing values, filled with the training mean": [
            f"{f.name} ({count})" for f in used if (count := np.isnan(f.values).sum())
        ],
    }
    return Features(x, scaled, [f"{what}: {listing(n, 30)}." for what, n in groups.items() if n])
