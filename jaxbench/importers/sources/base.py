"""What the readers of logs share."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxbench.spec.errors import InputError
from jaxbench.tables.columns import Column
from jaxbench.tables.table import Table, require_shape

MAX_ROWS = 5_000_000


class LogRows(NamedTuple):
    """One file's rows, in the order written. A blank is NaN, and a logged NaN is infinite.

    Attributes:
        names: The scores that it offers, of which `rows` need hold only those that were asked for.
        purges_from: The first step that a restart has struck from the run's earlier logs.
    """

    rows: "pd.DataFrame"
    names: Sequence[str]
    notes: Sequence[str] = ()
    purges_from: float = np.inf


@dataclasses.dataclass(frozen=True, eq=False)
class Logs(Table):
    """The rows of many logs, each in the order written. `lines` names each row's log.

    Attributes:
        settings: The columns that are known to be settings, whatever they are called.
        origin: Where the seeds were found, in a few words.
        metric: The column of scores.
    """

    settings: Collection[str] = ()
    origin: str = ""
    metric: str = ""

    @classmethod
    def of_rows(
        cls,
        rows: "pd.DataFrame",
        source: str,
        lines: np.ndarray,
        notes: Sequence[str],
        settings: Collection[str],
        origin: str,
        metric: str,
    ) -> "Logs":
        """Interpret each column of `rows`."""
        require_shape(source, *rows.shape)
        columns = [Column.read(str(name), rows[name], ".") for name in rows]
        return cls(source, columns, lines, True, notes, settings, origin, metric)


def require_rows(source: object, count: int) -> None:
    """Refuse this many rows if they are past the limit."""
    if count > MAX_ROWS:
        raise InputError(
            f"{source} holds over {MAX_ROWS:,} logged values. Give fewer runs, or a table of "
            "their final scores."
        )


def of_series(series: Mapping[str, Sequence[tuple[float, float]]]) -> "pd.DataFrame":
    """Rows from each name's `(step, value)` pairs."""
    frames = [pd.DataFrame(list(points), columns=["step", name]) for name, points in series.items()]
    marked = [frame.astype(float).fillna(np.inf) for frame in frames]
    return pd.concat(marked, ignore_index=True) if marked else pd.DataFrame()


def cut_short(source: object) -> str:
    """The note for a file whose last record was being written."""
    return f"{source} is cut short. Its last record was left out."
