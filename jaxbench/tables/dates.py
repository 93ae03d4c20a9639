"""Dates as days. One format must explain a whole column."""

import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

_STRAY = 0.1
"""Up to this share of a column may be no date."""


class Dates(NamedTuple):
    """`days` is None if day and month could be swapped. `faulty` marks what is no date."""

    days: np.ndarray | None
    faulty: np.ndarray
    form: str


def _formats(label: str) -> list[str]:
    """How `label` may be written. pandas guesses only formats with a whole year."""
    if not re.search(r"\w+([-/. ])\w+\1\d+|^\d{4}-\d\d$|\d.*\b\d{4}\b", label):
        return []
    if re.match(r"\d{4}", label):
        return list(filter(None, ["ISO8601", guess_datetime_format(label)]))
    whole = re.sub(r"^(\w+([-/. ])\w+,?\2)(\d\d)\b", r"\g<1>20\3", label)
    guesses = filter(
        None, (guess_datetime_format(whole, dayfirst=first) for first in (True, False))
    )
    forms = [guess if whole == label else guess.replace("%Y", "%y") for guess in guesses]
    year_first = whole != label and guess_datetime_format(f"20{label}")
    return [*forms, year_first.replace("%Y", "%y")] if year_first else forms


def may_be_misordered(numbers: np.ndarray) -> bool:
    """Whether numbers look like dates that sort wrongly, such as 03.2021, 31012021 or 2021.10."""
    whole, part = np.divmod(numbers[np.isfinite(numbers)], 1)
    months = set((100 * part).round(6))
    is_whole = not part.any()
    first, year = np.divmod(whole, 10_000) if is_whole else (whole, (10_000 * part).round(6))
    ends_in_year = np.all((year % 1 == 0) & (year >= 1950) & (year <= 2100) & (first >= 1))
    begins_with_year = np.all((whole >= 1900) & (whole <= 2100))
    is_year_last = (
        ends_in_year and first.max(initial=0) <= (3112 if is_whole else 12) and len(set(first)) > 1
    )
    has_unpadded_months = {11, 20} <= months <= {11, 12, *range(10, 99, 10)}
    return bool(is_year_last or (begins_with_year and has_unpadded_months))


def days_in(labels: np.ndarray, form: str) -> np.ndarray:
    """The days since 1970 of dates in this format; NaN for anything else."""
    moments = pd.to_datetime(pd.Series(labels), format=form, errors="coerce", utc=True)
    days = (moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    return np.asarray(days.to_numpy(np.float64, na_value=np.nan))


def read(labels: np.ndarray) -> Dates | None:
    """None unless the labels are dates."""
    codes, distinct = pd.factorize(labels)
    with warnings.catch_warnings(action="ignore"):
        forms = list(dict.fromkeys(form for label in distinct[:5] for form in _formats(label)))
        readings = [np.append(days_in(distinct, form), np.nan)[codes] for form in forms]
    faults = [np.isnan(days) & (codes >= 0) for days in readings]
    fewest = min(map(np.count_nonzero, faults), default=len(labels))
    if fewest > _STRAY * np.count_nonzero(codes >= 0):
        return None
    best = [k for k, faulty in enumerate(faults) if faulty.sum() == fewest]
    # Where the year could be the first or the last number, the wrong reading spreads over decades.
    spans = {k: np.nanmax(readings[k]) - np.nanmin(readings[k]) for k in best}
    best = [k for k in best if spans[k] <= max(3 * min(spans.values()), 3_650)]
    agreed = all(np.array_equal(readings[best[0]], readings[k], equal_nan=True) for k in best)
    return Dates(readings[best[0]] if agreed else None, faults[best[0]], forms[best[0]])
