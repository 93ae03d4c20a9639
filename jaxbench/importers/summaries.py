"""Rows that sum up other rows, and so are neither runs nor steps."""

import re

import numpy as np
import pandas as pd

from jaxbench.importers import names, roles
from jaxbench.importers.roles import TableRequest
from jaxbench.spec import direction
from jaxbench.spec.errors import InputError, listing
from jaxbench.tables.columns import Column
from jaxbench.tables.table import Table

_IN_A_LABEL = rf"\b({names.STATISTIC}|best|worst|ci|stddev|standard (deviation|error))\b"


def _by_label(column: Column, pattern: str) -> np.ndarray:
    """The rows in whose label `pattern` is found."""
    codes, labels = pd.factorize(column.labels())
    return np.array([*(bool(re.search(pattern, direction.words(k))) for k in labels), False])[codes]


def _among_numbers(table: Table, column: Column) -> np.ndarray:
    """The summary rows of a column that counts seeds or steps. Any other word in it is an error."""
    counts = _by_label(column, r"^\D*\d+( \d+)?$") & ~_by_label(column, _IN_A_LABEL)
    summary = _by_label(column, _IN_A_LABEL) | (column.labels() == column.name)  # A header again.
    strays = ~counts & ~summary & pd.notna(column.labels())
    strays &= ~_by_label(column, r"^(final|last|end|infinity)$|\d")
    if strays.any() and counts.sum() > 2 * strays.sum():
        raise InputError(
            f"{table.source}, {table.where(strays)}: {column.labels()[strays][0]!r} stands among "
            f"the numbers of {column.name!r}. Remove the row if it is a summary, or else number it."
        )
    return summary


def _ends_in_a_mean(table: Table) -> bool:
    """Whether the last of some named rows is the others' mean in every column, as it is rounded."""
    first, *rest = table.columns
    columns = [np.array(column.numbers) for column in rest if column.is_numeric]
    if first.is_numeric or not len(first.distinct()) == len(table.lines) > 3:
        return False

    def is_mean(values: np.ndarray) -> bool:
        digit = next((10.0**-k for k in range(8) if np.allclose(values.round(k), values)), 1e-8)
        stands_out = is_called_so or values[:-1].std() > 10 * digit
        return bool(stands_out and abs(values[-1] - values[:-1].mean()) <= 0.51 * digit)

    is_called_so = bool(_by_label(first, _IN_A_LABEL)[-1])
    return len(columns) > (not is_called_so) and all(map(is_mean, columns))


def left_out(table: Table, request: TableRequest, is_log: bool = False) -> Table:
    """The table without summary rows such as "mean". It raises if there are no other rows."""
    seeds = [] if is_log else roles.seed_columns(table, request)
    first = table.columns[0]
    summary = np.zeros(len(table.lines), bool)
    exactly = rf"^({names.STATISTIC})( (of|over|across) .*| (score|value)s?)?$"
    for column in table.columns:
        if column.given.dtype.kind in "iuf":
            continue
        if any(column is seed for seed in seeds) or names.is_a(names.STEP, column.name):
            summary |= _among_numbers(table, column)
        elif names.is_a(f"{names.DATA_SET}|{names.ITEM}|{names.FOLD}", column.name):
            is_statistic = _by_label(column, exactly)
            summary |= is_statistic & ~is_statistic.all()
        elif column is first and column.is_numeric:
            summary |= _by_label(column, exactly)
        elif seeds:  # In a column of methods, "mean" or "max" may well be one.
            labels = pd.Series(column.labels())
            is_lone = ~labels.duplicated(keep=False).to_numpy() & (labels.duplicated().mean() > 0.5)
            summary |= _by_label(column, exactly) & (pd.isna(seeds[0].labels()) | is_lone)
        elif column is first and not is_log and len(column.distinct()) == len(table.lines):
            loose = _by_label(column, _IN_A_LABEL)
            loose |= np.array([names.is_only_a_metric(label) for label in column.labels()])
            summary |= _by_label(column, exactly) | (loose.mean() > 0.5)
    if seeds:  # A row of units for columns that have none is all dashes.
        summary |= np.all([pd.isna(column.labels()) for column in table.columns], axis=0)
    summary[-1] |= not (seeds or is_log) and _ends_in_a_mean(table)
    if summary.all():
        raise InputError(
            f"{table.source} holds only summaries or different metrics "
            f"({listing(first.distinct(), 5)}), not runs. Give the score of every seed."
        )
    note = f"{table.source}: {table.where(summary)} holds a summary, not a run, and was left out."
    notes = [note] if summary.any() else []
    return table.noting(*notes).select(~summary)
