"""A column of cells, read as numbers or as names."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxbench.tables import cells


def _is_typed(cell: object) -> bool:
    return isinstance(cell, int | float | np.number) and not isinstance(cell, bool)


def _words(given: "pd.Series") -> list[str]:
    """The cells as text. One that is already a number stands as 0, and is never parsed again."""
    return ["0" if _is_typed(cell) else " ".join(str(cell).split()) for cell in given.tolist()]


class Column(NamedTuple):
    """A column, with its header or else its position as its name.

    Attributes:
        given: The cells as they came.
        numbers: NaN where a cell is missing or is no number; None for a column of text.
        faults: If some of its numbers cannot be read, the reason in each such row.
        unit: What was written with every number, such as "kg".
    """

    name: str
    given: "pd.Series"
    numbers: np.ndarray | None = None
    faults: np.ndarray | None = None
    unit: str = ""

    @classmethod
    def read(cls, name: str, given: "pd.Series", mark: str | None = None) -> "Column":
        """Interpret `given`, in the file's decimal mark if that is known."""
        if given.dtype.kind in "iuf":
            return cls(name, given, given.to_numpy(np.float64, na_value=np.nan))
        if given.dtype == object and pd.api.types.infer_dtype(given) != "string":
            given = given.mask(given.map(pd.api.types.is_list_like), given.map(str))
        sample = given.iloc[:: 1 + len(given) // 2_000].dropna()
        unit = cells.column_unit(_words(sample if len(sample) > 99 else given.dropna()))
        if unit is None:
            return cls(name, given)
        codes, distinct = pd.factorize(given)
        mark = mark or cells.decimal_mark(_words(distinct), None)
        pairs = zip(distinct.tolist(), _words(distinct), strict=True)
        values = [
            cell if _is_typed(cell) else cells.value(word, mark, unit) for cell, word in pairs
        ]
        numbers = np.array([np.nan if isinstance(v, str) else v for v in [*values, ""]], float)
        faults = np.array([v if isinstance(v, str) else "" for v in [*values, ""]], dtype=object)
        return cls(name, given, numbers[codes], faults[codes] if faults.any() else None, unit)

    @property
    def is_numeric(self) -> bool:
        """Whether it is meant to hold numbers."""
        return self.numbers is not None

    @property
    def is_clean(self) -> bool:
        """Whether it holds nothing but numbers and blanks."""
        return self.is_numeric and self.faults is None

    def subset(self, rows: np.ndarray) -> "Column":
        """The rows that a mask or indices pick."""
        if self.numbers is None:
            return Column(self.name, self.given.iloc[rows])
        faults = self.faults[rows] if self.faults is not None and self.faults[rows].any() else None
        return Column(self.name, self.given.iloc[rows], self.numbers[rows], faults, self.unit)

    def labels(self) -> np.ndarray:
        """The cells as names, None if missing. 0.0 reads "0", and case follows the first use."""
        codes, values = pd.factorize(self.given)
        spelt = dict[str, str]()
        names = list[str | None]()
        for cell in (" ".join(str(value).split()) for value in values.tolist()):
            cell = re.sub(r"^(-?\d+)[.,]0*$", r"\1", cell)
            missing = cells.is_blank(cell) if self.is_numeric else cell.casefold() in cells.MISSING
            # A single letter is more likely a code, in which case may matter.
            key = cells.folded(cell) if len(cell) > 1 else cell
            names.append(None if missing else spelt.setdefault(key, cell))
        return np.array([*names, None], dtype=object)[codes]

    def distinct(self) -> list[str]:
        """Each of its names once, in order."""
        return list(filter(None, dict.fromkeys(self.labels())))
