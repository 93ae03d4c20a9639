"""Finding rows that were copied, as opposed to rows that happen to agree."""

from collections.abc import Sequence

import numpy as np
import pandas as pd


def _agreement(codes: np.ndarray) -> float:
    """The chance that two different rows have the same code."""
    counts = np.bincount(codes).astype(float)
    return float(counts @ (counts - 1)) / (len(codes) * max(1, len(codes) - 1))


def find(columns: Sequence[np.ndarray]) -> np.ndarray | None:
    """A number for each row, which its copies share; None if there are none.

    Rows of a few categories agree by chance, and new rows would too. They are copies only if they
    agree ten times as often as independent columns would.
    """
    hashes = pd.util.hash_pandas_object(
        pd.DataFrame(dict(enumerate(columns)), copy=False), index=False
    )
    if hashes.is_unique:
        return None
    rows, chance = pd.factorize(hashes)[0], 1.0
    for column in columns:
        chance *= _agreement(pd.factorize(column, use_na_sentinel=False)[0])
        if _agreement(rows) > 10 * chance:
            return np.asarray(rows)
    return None
