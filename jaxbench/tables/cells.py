"""What a cell means: a number in some notation, a missing value, or text."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?")
_NO_NUMBER = (*MISSING, "none", "-", "--", "–", "—", ".", "#div/0!", "#value!", "#num!")
"""Among numbers these are missing values too. Among words, "none" may well be a category."""

_TAIL = r"(?:e[-+]?\d+)?%?"
_GAPS = " '\u00a0\u202f\u2019"


def _notation(point: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_GAPS}]\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)"
    return re.compile(rf"[-+−]?(?:{digits}{_TAIL}|inf(?:inity)?)", re.IGNORECASE)


_NOTATIONS = {".": _notation(".", ","), ",": _notation(",", ".")}


def readings(cell: str) -> str:
    """The decimal marks under which `cell` is a number: "", ".", "," or both."""
    return "".join(mark for mark, pattern in _NOTATIONS.items() if pattern.fullmatch(cell))


def is_blank(cell: str) -> bool:
    """Whether `cell` says that a number is missing."""
    return cell.casefold() in _NO_NUMBER


def decimal_mark(sample: Iterable[str], default: str | None) -> str | None:
    """The mark that the sample's unambiguous numbers use; None if they use both."""
    sure = {marks for cell in sample if len(marks := readings(cell)) == 1}
    return default if not sure else sure.pop() if len(sure) == 1 else None


def folded(name: object) -> str:
    """`name` without its letter case, stray spaces and Unicode spelling."""
    return _tidy(str(name)).casefold()


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).split())


class Column(NamedTuple):
    """A column, read both as numbers and as text.

    Attributes:
        name: Its header, or its position if there is none.
        numbers: NaN where a cell is missing or is no number.
        text: Each cell, with None for missing ones; None itself if the column is cleanly numeric.
        faults: For a column of mostly numbers, why each other cell is not one; else None.
    """

    name: str
    numbers: np.ndarray
    text: np.ndarray | None = None
    faults: np.ndarray | None = None

    @property
    def is_numeric(self) -> bool:
        """Whether it is meant to hold numbers."""
        return self.text is None or self.faults is not None

    def subset(self, keep: np.ndarray) -> "Column":
        """The rows that the mask `keep` picks."""
        if self.text is None or (self.faults is not None and not self.faults[keep].any()):
            return Column(self.name, self.numbers[keep])
        faults = None if self.faults is None else self.faults[keep]
        return Column(self.name, self.numbers[keep], self.text[keep], faults)

    def labels(self) -> np.ndarray:
        """The cells as names: 0.0 reads "0", and spellings that differ in case become the first."""
        codes, values = pd.factorize(self.numbers if self.text is None else self.text)
        spelt: dict[str, str] = {}
        names = []
        for value in values:
            cell = str(value)
            if self.text is None or re.fullmatch(r"-?\d+[.,]0*", cell):
                cell = re.sub(r"[.,]0*$", "", cell)
            # A single letter is more likely a code, in which case may matter.
            names.append(spelt.setdefault(folded(cell) if len(cell) > 1 else cell, cell))
        return np.array([*names, None], dtype=object)[codes]


def _value(cell: str, mark: str) -> float:
    digits = re.sub(f"[%{_GAPS}{',' if mark == '.' else '.'}]", "", cell)
    return float(digits.replace(",", ".").replace("−", "-"))


def _number(cell: str, mark: str | None) -> float | str:
    """The value of `cell`, or why it has none."""
    marks = readings(cell)
    if is_blank(cell):
        return np.nan
    if not marks:
        return "is not a number. Correct it or leave it empty"
    if mark is None and len(marks) == 2 and "," in cell:
        return "could have a decimal or a thousands comma. Set --decimal to ',' or '.'"
    if mark is not None and mark not in marks:
        return f"does not use the decimal mark {mark!r} as the other numbers do. Use one notation"
    return _value(cell, mark or marks[0])


def column(name: str, cells: "pd.Series", mark: str | None) -> Column:
    """Interpret `cells`, given the file's decimal mark if that is known."""
    if cells.dtype.kind in "iuf":
        return Column(name, cells.to_numpy(np.float64, na_value=np.nan))
    codes, distinct = pd.factorize(cells.astype(str).where(cells.notna()))
    words = [_tidy(word) for word in distinct]
    mark = mark or decimal_mark(words, None)
    values = [_number(word, mark) for word in words]
    in_percent = {word.endswith("%") for word in words if readings(word)}
    if len(in_percent) > 1:
        mixed = "is a percentage among plain numbers. Use one notation"
        values = [mixed if w.endswith("%") else v for w, v in zip(words, values, strict=True)]
    numbers = np.array([np.nan if isinstance(v, str) else v for v in values] + [np.nan])[codes]
    unread = np.array([isinstance(value, str) for value in values] + [False])[codes]
    if not unread.any():
        return Column(name, numbers)
    text = np.array([None if w.casefold() in MISSING else w for w in words] + [None], dtype=object)
    numeric = np.array([bool(readings(word)) for word in words] + [False])[codes]
    if numeric.sum() < (unread & ~numeric).sum():
        return Column(name, numbers, text[codes])
    faults = np.array([v if isinstance(v, str) else "" for v in values] + [""], dtype=object)
    return Column(name, numbers, text[codes], faults[codes])
