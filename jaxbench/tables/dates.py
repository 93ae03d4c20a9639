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
    return [guess if whole == label else guess.replace("%Y", "%y") for guess in guesses]


def read(labels: np.ndarray) -> Dates | None:
    """None unless the labels are dates."""
    codes, distinct = pd.factorize(labels)
    readings = []
    with warnings.catch_warnings(action="ignore"):
        for form in dict.fromkeys(form for label in distinct[:5] for form in _formats(label)):
            moments = pd.to_datetime(pd.Series(distinct), format=form, errors="coerce", utc=True)
            days = (moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
            readings.append(np.append(days.to_numpy(np.float64, na_value=np.nan), np.nan)[codes])
    faults = [np.isnan(days) & (codes >= 0) for days in readings]
    fewest = min(map(np.count_nonzero, faults), default=len(labels))
    if fewest > _STRAY * np.count_nonzero(codes >= 0):
        return None
    best = [k for k, own in enumerate(faults) if own.sum() == fewest]
    agreed = all(np.array_equal(readings[best[0]], readings[k], equal_nan=True) for k in best)
    return Dates(readings[best[0]] if agreed else None, faults[best[0]])
