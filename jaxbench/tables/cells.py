"""What a cell means: a number in some notation and unit, a missing value, or text."""

import functools
import re
import statistics
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?")
_NO_NUMBER = (*MISSING, "none", "-", "--", "–", "—", ".", "#div/0!", "#value!", "#num!")
"""Among numbers these are missing values too. Among words, "none" may well be a category."""

_GAPS = " '’"
_MONEY = "$€£¥₹"
_WRAPPED = re.compile(r"\*\*(.+)\*\*|(?:[\w.]*(?:float|int)\d*|tensor|Array)\((.+?)(?:, \w+=.*)?\)")
_SPREAD = re.compile(r"(?<=[\d%]) ?\(?(?:±|\+/-|\$?\\pm\$?) ?\d[\d.,]*(?:e[-+]?\d+)?(%?)\)?")


def _notation(point: str, group: str) -> re.Pattern[str]:
    plain = rf"(?:\d+(?:[{point}]\d*)?|[{point}]\d+)(?:e[-+]?\d+)?"
    digits = rf"{plain}|[1-9]\d{{0,2}}(?:[{group}{_GAPS}]\d{{3}})+(?:[{point}]\d*)?|inf(?:inity)?$"
    unit = rf"[%{_MONEY}]|(?<![.,])(?:°?[^\W\d_]|°)[\w/^]*"
    return re.compile(rf"([-+]?)([{_MONEY}]?) ?([-+]?(?:{digits})) ?({unit}|)", re.IGNORECASE)


_NOTATIONS = {".": _notation(".", ","), ",": _notation(",", ".")}


class Number(NamedTuple):
    """A cell's value under each decimal mark that fits it, and its unit or currency."""

    values: dict[str, float]
    unit: str = ""

    @property
    def is_sure(self) -> bool:
        """Whether it can only be a number. With letters, as in "3a", it may be a code."""
        return bool(self.values) and not any(map(str.isalpha, self.unit))


def _plain(cell: str) -> str:
    """`cell` without code or emphasis around it or a ± after it, and with 10³ as 1e3."""
    if wrapped := _WRAPPED.fullmatch(cell):
        cell = wrapped[1] or wrapped[2]
    cell = _SPREAD.sub(r"\1", cell).replace("%%", "%")
    if not cell.isascii():  # A raised or lowered digit must not join the digits before it.
        marked = re.sub("[⁺⁻]?[⁰¹²³⁴-⁹₀-₉]+", r"^\g<0>", cell)
        cell = unicodedata.normalize("NFKC", marked).replace("−", "-")
    return re.sub(r"(?:^10| ?[x×*·] ?10)\^", "1e" if cell[:3] == "10^" else "e", cell)


@functools.lru_cache(1 << 16)
def number(cell: str) -> Number:
    """The ways to read `cell`; none if it is no number."""
    values = {}
    unit = ""
    cell = _plain(cell)
    for mark, pattern in _NOTATIONS.items():
        match = pattern.fullmatch(cell)
        if match and not (match[1] and match[3][0] in "+-"):
            digits = re.sub(f"[{_GAPS}{',' if mark == '.' else '.'}]", "", match[3])
            values[mark] = float(match[1] + digits.replace(",", "."))
            unit = match[2] + match[4]
    if len(values) == 2 and "," in cell and cell[0] in "$£":
        del values[","]
    return Number(values, unit)


def is_blank(cell: str) -> bool:
    """Whether `cell` says that a number is missing."""
    return _plain(cell).casefold() in _NO_NUMBER


def decimal_mark(sample: Iterable[str], default: str | None) -> str | None:
    """The mark that the sample's unambiguous numbers use; None if they use both."""
    sure = {"".join(n.values) for n in map(number, sample) if len(n.values) == 1}
    if not sure:
        return default
    return sure.pop() if len(sure) == 1 else None


def column_unit(sample: Iterable[str]) -> str | None:
    """The unit of a column of mostly numbers, "" if they are plain; None for a column of text."""
    numbers = [number(cell) for cell in sample if not is_blank(cell)]
    if all(parsed.values and parsed.unit == numbers[0].unit for parsed in numbers):
        return numbers[0].unit if numbers else ""
    sure = [parsed.unit for parsed in numbers if parsed.is_sure]
    return statistics.mode(sure) if 2 * len(sure) >= len(numbers) else None


def folded(name: object) -> str:
    """`name` without its letter case, stray spaces and Unicode spelling."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()


def value(cell: str, mark: str | None, unit: str) -> float | str:
    """The value of `cell` in a column of this notation and unit, or why it has none."""
    parsed = number(cell)
    values = parsed.values
    if not values and is_blank(cell):
        return float("nan")
    if not (parsed.is_sure or (values and parsed.unit == unit)):
        return "is not a number. Correct it or leave it empty"
    if parsed.unit != unit:
        return "has another unit than the rest, such as a percentage. Use one notation"
    if mark is None and len(values) == 2 and "," in cell:
        return "could have a decimal or a thousands comma. Set --decimal to ',' or '.'"
    if mark is not None and mark not in values:
        return f"does not use the decimal mark {mark!r} as the other numbers do. Use one notation"
    return values[mark or next(iter(values))]
