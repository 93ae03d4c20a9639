"""Reading any supported source into one kind of table."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxbench.spec.errors import InputError, listing, unknown
from jaxbench.tables import cells, delimited, files, structured
from jaxbench.tables.cells import Column, folded


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """Named columns, and where each row came from.

    Attributes:
        source: What messages call the table.
        columns: In order, without an unnamed index column.
        lines: For each row, its line in the file or its place among the records, from 1.
        has_header: If not, columns are named by position, from 0.
        notes: What was skipped.
    """

    source: str
    columns: Sequence[Column]
    lines: np.ndarray
    has_header: bool
    notes: Sequence[str]

    def find(self, name: str | int) -> Column | None:
        """The column called `name`, in any letter case."""
        close: list[Column] = []
        for form in (str, folded, lambda text: folded(str(text).replace("_", " "))):
            close = close or [c for c in self.columns if form(c.name) == form(name)]
        if len(close) > 1:
            raise InputError(f"{self.source} has {len(close)} columns called {name!r}. Rename one.")
        return close[0] if close else None

    def column(self, name: str | int) -> Column:
        """The column called `name`, or failing that the one at that position."""
        if found := self.find(name):
            return found
        count = len(self.columns)
        if re.fullmatch(r"-?\d+", str(name)):
            if -count <= int(name) < count:
                return self.columns[int(name)]
            raise InputError(
                f"{self.source} has no column {name}. They count from 0 to {count - 1}; -1 is last."
            )
        if not self.has_header:
            raise InputError(
                f"{self.source} has no header, so no column is called {name!r}. "
                f"Give a number from 0 to {count - 1}, or -1 for the last."
            )
        raise unknown(f"column of {self.source}:", name, (column.name for column in self.columns))

    def numbers(self, column: Column) -> np.ndarray:
        """The column's values, NaN where missing. A cell that is no number is an error."""
        if column.text is None:
            return column.numbers
        if column.faults is None:
            raise InputError(f"{self.source}: {column.name!r} holds text where numbers belong.")
        row = np.flatnonzero(column.faults)[0]
        raise InputError(
            f"{self.source}, line {self.lines[row]}, column {column.name!r}: "
            f"{column.text[row]!r} {column.faults[row]}."
        )

    def where(self, rows: np.ndarray) -> str:
        """Words such as "line 3, 7" for the rows that the mask or indices `rows` pick."""
        return f"line {listing(self.lines[rows], 8)}"

    def select(self, keep: np.ndarray) -> "Table":
        """The rows that the mask `keep` picks."""
        if keep.all():
            return self
        columns = [column.subset(keep) for column in self.columns]
        return dataclasses.replace(self, columns=columns, lines=self.lines[keep])


def _parse(path: Path, decimal: str | None) -> delimited.Parsed:
    raw = files.read_bytes(path)
    if raw.startswith(b"PK\x03\x04"):
        return structured.from_workbook(raw, path.name, decimal)
    text = files.decode(raw, path)
    del raw
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or re.match(
        r'\s*(\{\s*["}]|\[\s*([-\d"\[\]{]|null|NaN))', text
    ):
        return structured.from_json(text, path.name, decimal)
    return delimited.parse(text, path.name, decimal)


def _is_index(name: str) -> bool:
    return bool(re.fullmatch(r"|unnamed: \d+(\.\d+)?|\.\.\.1", folded(name)))


def read(source: Any, decimal: str | None = None, called: str = "the data") -> Table:
    """Read a file, or Python data, which messages then refer to as `called`."""
    if decimal not in (None, ".", ","):
        raise unknown("decimal mark", decimal, (".", ","))
    if isinstance(source, str | os.PathLike):
        called, parsed = Path(source).name, _parse(Path(source), decimal)
    else:
        parsed = structured.from_data(source, called, decimal)
    rows, width = parsed.frame.shape
    if not (rows and 0 < width <= delimited.MAX_COLUMNS):
        raise InputError(
            f"{called} has {rows:,} rows and {width:,} columns. It needs some rows, and from 1 to "
            f"{delimited.MAX_COLUMNS:,} columns."
        )
    columns, notes = list[Column](), list(parsed.notes)
    for k, name in enumerate(parsed.header or map(str, range(width))):
        column = cells.column(" ".join(name.split()), parsed.frame.iloc[:, k], parsed.decimal)
        empty = column.text is None and np.isnan(column.numbers).all()
        if empty and (_is_index(name) or (parsed.header is None and 0 < k == width - 1)):
            continue
        if _is_index(name) and not columns and column.text is None and width > 1:
            notes.append(f"{called}: the unnamed first column is an index, and was left out.")
        else:
            columns.append(column._replace(name=column.name or f"column {k}"))
    if not columns:
        raise InputError(f"{called} has no named column with values. Add a header.")
    return Table(called, columns, np.array(parsed.lines), parsed.header is not None, notes)
