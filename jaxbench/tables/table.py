"""A table that has been read: its columns by name, and its rows by where they came from."""

import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from jaxbench.spec.errors import InputError, listing, unknown
from jaxbench.tables.cells import folded, number
from jaxbench.tables.columns import Column

MAX_COLUMNS = 2_000
_AFFIX = r"^(params|metrics|config)[./]|,none$"


class Parsed(NamedTuple):
    """Cells by position, with the header if there is one and the line that each row starts on."""

    frame: "pd.DataFrame"
    header: Sequence[str] | None
    lines: Sequence[int]
    decimal: str | None = None
    notes: Sequence[str] = ()


def require_shape(source: str, rows: int, width: int) -> None:
    """Refuse a table that is empty or too wide."""
    if not rows * width:
        raise InputError(f"{source} has no rows of data. Check that it is the right file.")
    if width > MAX_COLUMNS:
        raise InputError(f"{source} has {width:,} columns; the limit is 2,000. Drop some.")


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """Named columns, and where each row came from.

    Attributes:
        source: What messages call the table.
        columns: In order, without an unnamed index column.
        lines: For each row, its line in the file, its place among the records, or its own file.
        has_header: If not, columns are named by position, from 0.
        notes: What was skipped.
    """

    source: str
    columns: Sequence[Column]
    lines: np.ndarray
    has_header: bool
    notes: Sequence[str]

    @classmethod
    def of(cls, parsed: Parsed, source: str, decimal: str | None = None) -> "Table":
        """Interpret the cells, and leave out columns that have neither a name nor a use."""
        require_shape(source, *parsed.frame.shape)
        kept = list[Column]()
        notes = list(parsed.notes)
        width = parsed.frame.shape[1]
        for k, name in enumerate(parsed.header or map(str, range(width))):
            called = " ".join(name.split()) or f"column {k}"
            column = Column.read(called, parsed.frame.iloc[:, k], decimal or parsed.decimal)
            unnamed = re.fullmatch(r"|unnamed: \d+(\.\d+)?|\.\.\.1", folded(name))
            edge = not parsed.header and 0 < k == width - 1
            if (unnamed or edge) and column.is_clean and np.isnan(np.array(column.numbers)).all():
                continue
            if unnamed and column.is_clean and not kept and width > 1:
                notes.append(f"{source}: the unnamed first column is an index, and was left out.")
            else:
                kept.append(column)
        if not kept:
            raise InputError(f"{source} has no named column with values. Add a header.")
        return cls(source, kept, pd.Index(parsed.lines).to_numpy(), bool(parsed.header), notes)

    def find(self, name: str | int) -> Column | None:
        """The column called `name`, in any letter case."""
        close: list[Column] = []
        for form in (str, folded, lambda text: folded(str(text).replace("_", " "))):
            close = close or [c for c in self.columns if form(c.name) == form(name)]
        # MLflow and Ray write `params.lr` and `config/lr`, and the evaluation harness `acc,none`.
        close = close or [c for c in self.columns if re.sub(_AFFIX, "", c.name) == name]
        if len(close) > 1:
            raise InputError(f"{self.source} has {len(close)} columns called {name!r}. Rename one.")
        return close[0] if close else None

    def column(self, name: str | int) -> Column:
        """The column called `name`, or failing that the one at that position."""
        if named := self.find(name):
            return named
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
        if column.numbers is None:
            is_text = [not (cell is None or number(cell).is_sure) for cell in column.labels()]
            row = int(np.argmax(is_text))
            fault = "is text where numbers belong. Give plain numbers, in one unit"
        elif column.faults is None:
            return column.numbers
        else:
            row = np.flatnonzero(column.faults)[0]
            fault = column.faults[row]
        raise InputError(
            f"{self.source}, {self.where([row])}, column {column.name!r}: "
            f"{column.labels()[row]!r} {fault}."
        )

    def where(self, rows: np.ndarray | list[int]) -> str:
        """Words such as "line 3, 7" for the rows that the mask or indices `rows` pick."""
        kind = "line" if self.lines.dtype.kind == "i" else "log"
        return f"{kind} {listing(dict.fromkeys(self.lines[rows]), 8)}"

    def noting(self, *notes: str) -> Self:
        """The same table, with more notes."""
        return dataclasses.replace(self, notes=[*self.notes, *notes])

    def select(self, rows: np.ndarray) -> "Table":
        """The rows that a mask or indices pick."""
        if rows.dtype == bool and rows.all():
            return self
        columns = [column.subset(rows) for column in self.columns]
        return dataclasses.replace(self, columns=columns, lines=self.lines[rows])
