"""Finding a spreadsheet's totals and averages among its rows of examples."""

import re

import numpy as np
import pandas as pd

from jaxbench.tables.table import Table

_LABEL = r"(?i)\b((sub)?totals?|sum|average|avg|mean|median|overall|min(imum)?|max(imum)?|count)\b"
_LAST_ROWS = 8


def _is_close(value: float, figure: float) -> bool:
    """Whether `value` is `figure`, or that as a spreadsheet shows it."""
    rounded = (round(figure, digits) for digits in range(4))
    return abs(value - figure) <= 1e-5 * abs(figure) or value in rounded


def _is_labelled(table: Table, rows: np.ndarray) -> np.ndarray:
    labelled = np.zeros(len(rows), bool)
    for column in table.columns:
        if column.given.dtype.kind not in "iuf":
            cells = column.given.iloc[rows]
            labelled |= [isinstance(c, str) and bool(re.search(_LABEL, c)) for c in cells.tolist()]
    return labelled


def _subtotals(table: Table, values: np.ndarray) -> np.ndarray:
    """The rows called a total that are the sum of those since the last one."""
    called = np.zeros(len(values), bool)
    for column in table.columns:
        if column.given.dtype.kind not in "iuf":
            codes, labels = pd.factorize(column.given)
            has = pd.Series(labels, dtype=object).astype(str).str.contains("total", case=False)
            called |= np.append(has.to_numpy(bool), False)[codes]
    rows = np.flatnonzero(called)
    for start, row in zip([0, *(rows + 1)], rows, strict=False):
        called[row] = row > start + 1 and _is_close(values[row], np.nansum(values[start:row]))
    return called


def find(table: Table, target: str) -> np.ndarray:
    """The rows whose label and target both say that they sum up others.

    A last row needs no label if it is the sum of the rest. One with no target is left out anyway.
    """
    values = table.column(target).numbers
    if values is None or len(values) < 2 * _LAST_ROWS or not np.isfinite(values).any():
        return np.zeros(len(table.lines), bool)
    is_summary = _subtotals(table, values)
    edge = np.array([0, *range(len(values) - _LAST_ROWS, len(values))])
    labelled = _is_labelled(table, edge)
    candidates = [*edge[labelled], *([] if labelled[-1] else edge[-1:])]
    rest = np.delete(values, [*edge[labelled], *np.flatnonzero(is_summary)])
    rest = rest[np.isfinite(rest)]
    for row in candidates if len(rest) > 1 else ():
        if row in edge[labelled]:
            figures = [f(rest) for f in (np.sum, np.mean, np.median, np.min, np.max, len)]
        else:
            stands_out = abs(values[row]) > 2 * abs(rest[:-1]).max()
            figures = [rest[:-1].sum()] if stands_out else []
        # In a column of few values, an example may equal a summary by chance.
        is_rare = np.count_nonzero(rest == values[row]) <= 1
        is_summary[row] |= is_rare and any(
            _is_close(values[row], float(figure)) for figure in figures
        )
    return is_summary
