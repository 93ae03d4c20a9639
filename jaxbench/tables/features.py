"""A table's columns as a matrix of numbers, with a note of every choice that was made."""

import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxbench.spec.encoding import Feature
from jaxbench.spec.errors import InputError, listing
from jaxbench.tables import dates
from jaxbench.tables.cells import folded, number
from jaxbench.tables.columns import Column
from jaxbench.tables.table import Table

MAX_CATEGORIES = 1_000
MAX_CELLS = 200_000_000


class Features(NamedTuple):
    """`x` is NaN where a number is missing. `scaled` is false for the columns that encode text.

    `values` and `columns` have one entry for each column that was used.
    """

    x: np.ndarray
    scaled: np.ndarray
    notes: list[str]
    values: list[np.ndarray]
    columns: list[Feature]


class _EncodedColumn(NamedTuple):
    """Numbers, or category codes from 0 to `categories - 1`."""

    name: str
    values: np.ndarray
    labels: Sequence[str | None] = ()
    form: str = ""

    @property
    def categories(self) -> int:
        return len(self.labels)


def times(table: Table, column: Column) -> np.ndarray:
    """A time column as numbers."""
    if column.is_numeric and not dates.may_be_misordered(table.numbers(column)):
        return table.numbers(column)
    labels = column.labels()
    as_dates = None if column.is_numeric else dates.read(labels)
    if as_dates is None or as_dates.days is None or as_dates.faulty.any():
        row = 0 if as_dates is None else int(np.argmax(as_dates.faulty))
        raise InputError(
            f"{table.source}, {table.where([row])}: the order of {column.name!r} is not clear "
            "from values such as "
            f"{labels[row]!r}. Use numbers, or dates written as 2024-01-31."
        )
    return as_dates.days


def quantities(labels: np.ndarray) -> list[str]:
    """Examples of each notation, if most of these words begin like numbers, as "2 kg" does."""
    sample = list(filter(None, labels[:1_000]))
    numeric_labels = [label for label in sample if re.match(r"\W{0,2}\d", label)]
    examples = {re.sub(r"[\d.,]", "", label): repr(label) for label in numeric_labels[::-1]}
    return list(examples.values())[::-1] if 2 * len(numeric_labels) > len(sample) else []


def _is_identifier(column: Column, values: np.ndarray) -> bool:
    named = re.search(r"(?i:(^|[\W_])(id|uuid|guid)|^(index|idx|row))$|[a-z](Id|ID)$", column.name)
    distinct = len(pd.unique(values)) if named or not column.is_numeric else 0
    if named and distinct > min(20, len(values) / 2):
        return True
    if not column.is_numeric:
        return distinct == len(values) or distinct > max(20, len(values) / 2)
    return bool(values[0] in (0, 1) and np.all(np.diff(values) == 1))


def _is_mostly_distinct_text(column: Column) -> bool:
    """Whether nearly every cell is another text. This spares tidying a million identifiers."""
    if column.is_numeric or len(column.given) < 10 * MAX_CATEGORIES:
        return False
    sample = column.subset(np.arange(MAX_CATEGORIES)).labels()
    if dates.read(sample) or quantities(sample):
        return False
    return bool(column.given.nunique() > 0.9 * len(column.given))


def _values(tables: Sequence[Table], name: str) -> tuple[Column, np.ndarray]:
    """The column `name` of all tables, end to end, as numbers or as labels."""
    columns = [table.column(name) for table in tables]
    if columns[0].is_numeric:
        parts = [table.numbers(column) for table, column in zip(tables, columns, strict=True)]
        units = {column.unit for column in columns} - {""}
        if len(units) > 1:
            raise InputError(
                f"{name!r} is in {' and '.join(sorted(units))}. Give both files one unit."
            )
        for table, part in zip(tables, parts, strict=True):
            if np.isinf(part).any():
                raise InputError(
                    f"{table.source}, {table.where(np.isinf(part))}, column {name!r}: the value is "
                    "infinite. Correct it or leave it empty."
                )
        return columns[0], np.concatenate(parts)
    return columns[0], Column(name, pd.concat([column.given for column in columns])).labels()


def target(tables: Sequence[Table], name: str, is_class: bool) -> np.ndarray:
    """The values to predict. Only if `is_class` may they be a mix of numbers and words."""
    if is_class and tables[0].column(name).faults is not None:
        return np.concatenate([table.column(name).labels() for table in tables]).astype(str)
    column, values = _values(tables, name)
    return values if column.is_numeric else values.astype(str)


def _feature(tables: Sequence[Table], name: str, notes: list[str]) -> _EncodedColumn | None:
    """The encoded column; None if it is left out, as an identifier unless `notes` say otherwise."""
    if _is_mostly_distinct_text(tables[0].column(name)):
        return None
    try:
        column, values = _values(tables, name)
    except InputError as error:
        raise InputError(f"{error} Or leave the column out with --drop.") from None
    as_dates = None
    examples = []
    if column.unit:
        notes.append(f"{name!r} was read as numbers, without its {column.unit!r}.")
    elif not column.is_numeric:
        as_dates = dates.read(values)
        examples = [] if as_dates else quantities(values)
    if as_dates and as_dates.days is not None:
        if as_dates.faulty.any():
            in_training = as_dates.faulty[: len(tables[0].lines)]
            place = f" ({tables[0].where(in_training)})" if in_training.any() else ""
            notes.append(
                f"In {name!r}, {listing(map(repr, values[as_dates.faulty]), 3)} is no date{place}, "
                "and counts as missing."
            )
        return _EncodedColumn(name, as_dates.days, form=as_dates.form)
    if as_dates:
        notes.append(
            f"In {name!r}, day and month are unclear, so it was not read as dates. Write them "
            "as 2024-01-31."
        )
    if examples:
        notes.append(
            f"{name!r} was read as text, for cells such as {listing(examples, 3)}. If it is a "
            "quantity, give it one unit."
        )
    if _is_identifier(column, values[: len(tables[0].lines)]):
        return None
    if column.is_numeric:
        return _EncodedColumn(name, values)
    codes, categories = pd.factorize(values, use_na_sentinel=False)
    if len(categories) > MAX_CATEGORIES:
        raise InputError(
            f"{tables[0].source}: {name!r} has {len(categories):,} categories; the limit is "
            f"{MAX_CATEGORIES:,}. Merge the rare ones, or leave the column out with --drop."
        )
    return _EncodedColumn(
        name, codes, [label if isinstance(label, str) else None for label in categories]
    )


def encode(tables: Sequence[Table], names: Sequence[str]) -> Features:
    """The columns `names`, over the rows of all `tables`."""
    notes = list[str]()
    encoded = {name: _feature(tables, name, notes) for name in names}
    used = [feature for feature in encoded.values() if feature]
    rows = sum(len(t.lines) for t in tables)
    width = sum(f.categories or 1 for f in used)
    if not 0 < rows * width <= MAX_CELLS:
        raise InputError(
            f"{tables[0].source} encodes to {rows:,} rows of {width:,} features. It needs at least "
            f"one feature besides identifiers, and at most {MAX_CELLS:,} cells."
        )
    x = np.zeros((rows, width), np.float32)
    scaled = np.zeros(width, bool)
    start = 0
    columns = []
    for feature in used:
        if feature.categories:
            x[np.arange(rows), start + feature.values] = 1
            columns.append(Feature(feature.name, "text", categories=feature.labels))
        else:
            # Subtracting one value first keeps the digits of features such as timestamps.
            known = feature.values[~np.isnan(feature.values)]
            offset = float(np.median(known[:99])) if len(known) else 0.0
            with np.errstate(over="ignore"):
                x[:, start] = feature.values - offset
            columns.append(
                Feature(feature.name, "date" if feature.form else "number", offset, feature.form)
            )
            scaled[start] = True
        start += feature.categories or 1
    left_out = [name for name, feature in encoded.items() if not feature]
    explained = [name for name in left_out if any(repr(name) in note for note in notes)]
    missing = [(feature.name, np.isnan(feature.values).sum()) for feature in used]
    groups = {
        "Left out, as they look like identifiers": [n for n in left_out if n not in explained],
        "Left out, for the reason given": explained,
        "Text, one-hot encoded": [f"{f.name} ({f.categories})" for f in used if f.categories],
        "Missing values, filled with the training mean": [
            f"{name} ({count})" for name, count in missing if count
        ],
    }
    notes += [f"{what}: {listing(members, 30)}." for what, members in groups.items() if members]
    return Features(x, scaled, notes, [feature.values for feature in used], columns)


def _indicators(labels: np.ndarray, feature: Feature) -> np.ndarray:
    """The labels in one-hot form. A category that training never had is a row of zeros."""

    def as_parsed(label: str | None) -> object:
        """Among nothing but numbers, a file's `01` is read as 1."""
        plain = folded(label or "")
        return number({"true": "1", "false": "0"}.get(plain, plain)).values.get(".", plain)

    exact = {label: k for k, label in enumerate(feature.categories)}
    loose = [as_parsed(label) for label in feature.categories]
    places = {}
    for label in set(labels):
        parsed = as_parsed(label)
        if loose.count(parsed) == 1:
            places[label] = loose.index(parsed)
    codes = np.array([exact.get(label, places.get(label, -1)) for label in labels])
    if unseen := [repr(label) for label in dict.fromkeys(labels[codes < 0]) if label]:
        warnings.warn(
            f"In {feature.name!r}, training never had {listing(unseen, 4)}.", stacklevel=1
        )
    return np.asarray(codes[:, None] == np.arange(len(feature.categories)), float)


def encoded_as(table: Table, columns: Sequence[Feature]) -> np.ndarray:
    """New rows, encoded as the rows that gave `columns` were."""
    if absent := [repr(feature.name) for feature in columns if not table.find(feature.name)]:
        raise InputError(
            f"{table.source} lack the column {listing(absent)}, which the model takes."
        )
    blocks = []
    for feature in columns:
        column = table.column(feature.name)
        labels = Column(column.name, column.given).labels() if feature.kind != "number" else None
        if labels is None:
            blocks.append(table.numbers(column)[:, None] - feature.offset)
        elif feature.kind == "text":
            blocks.append(_indicators(labels, feature))
        else:
            days = dates.days_in(labels, feature.form)
            days = np.where(np.isnan(days), dates.days_in(labels, "ISO8601"), days)
            odd = np.isnan(days) & pd.notna(labels)
            if odd.any():
                warnings.warn(
                    f"In {feature.name!r}, {labels[odd][0]!r} is no date like training's, and "
                    "counts as missing.",
                    stacklevel=1,
                )
            blocks.append(days[:, None] - feature.offset)
    return np.hstack(blocks)
