"""Finding rows that were copied, as opposed to rows that happen to agree."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd


def _agreement(codes: np.ndarray) -> float:
    """The chance that two different rows have the same code."""
    counts = np.bincount(codes).astype(float)
    return float(counts @ (counts - 1)) / (len(codes) * max(1, len(codes) - 1))


def among(hashes: np.ndarray, columns: Iterable[np.ndarray]) -> np.ndarray | None:
    """A number for each row, which its copies share; None if there are none.

    Rows of a few categories agree by chance, and new rows would too. They are copies only if their
    `hashes` agree ten times as often as independent `columns` would.
    """
    rows = pd.factorize(hashes)[0]
    agreement = _agreement(rows)
    chance = 1.0
    for column in columns if agreement else ():
        chance *= _agreement(pd.factorize(column, use_na_sentinel=False)[0])
        if agreement > 10 * chance:
            return np.asarray(rows)
    return None


def find(columns: Sequence[np.ndarray]) -> np.ndarray | None:
    """The copies among the rows of a table."""
    frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
    return among(pd.util.hash_pandas_object(frame, index=False).to_numpy(), columns)
