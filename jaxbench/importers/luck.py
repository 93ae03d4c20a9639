"""Whether rows that share a seed also share its luck, as one model's scores on many tasks do."""

import dataclasses

import numpy as np
import pandas as pd
from scipy import special

from jaxbench.importers import names, pairing
from jaxbench.importers.arms import ArmRows
from jaxbench.importers.runs import BEST, ITEMS, LAST
from jaxbench.tables.columns import Column

_MANY_TASKS = 20
_LEVELS = 0.1, 0.5
"""The test's level for a few tasks, and for so many that they are likely one model's items.

With few seeds the test is weak, and shared luck that it misses makes the p-value too small.
"""


def seed_keys(runs: ArmRows, across: str | None) -> list[str]:
    """The keys that name a seed, if others name a task. Folds have a finding of their own."""
    if any(names.is_a(names.FOLD, key) for key in runs.keys):
        return []
    others = [key for key in runs.keys if across is None or key != runs.table.column(across).name]
    seeds = [key for key in others if names.is_a(names.SEED, key)]
    seeds = seeds or [key for key in others if names.is_a(f"{names.PAIR}|.* rep|.*repeat", key)]
    seeds = seeds or (others if across else others[-1:])
    return seeds if len(seeds) < len(runs.keys) else []


def _grid(runs: ArmRows, seeds: list[str]) -> "pd.DataFrame":
    """The scores as a frame with a row for each task and a column for each seed."""
    pairing.seeds_of(runs)
    tasks = [key for key in runs.keys if key not in seeds]
    index = pd.MultiIndex.from_arrays([runs._replace(keys=k).labels() for k in (tasks, seeds)])
    return pd.Series(runs.values(), index).replace([np.inf, -np.inf], np.nan).unstack()


def is_shared(baseline: ArmRows, idea: ArmRows, seeds: list[str]) -> bool:
    """Whether the seeds' mean differences vary more than the rest of the noise explains.

    It is the F-test of a two-way analysis of variance, with each task's differences in units of
    that task's own spread.
    """
    diffs = (_grid(idea, seeds) - _grid(baseline, seeds)).dropna().to_numpy()
    if min(diffs.shape) < 2:
        return False
    diffs = diffs - diffs.mean(axis=1, keepdims=True)
    spread = diffs.std(axis=1, keepdims=True)
    diffs = (diffs / np.where(spread > 1e-12, spread, 1))[spread[:, 0] > 1e-12]
    tasks, count = diffs.shape
    luck = diffs.sum(axis=0) / max(1, len(diffs))
    if tasks < 2:
        return False
    between = tasks * np.sum(luck**2) / (count - 1)
    within = np.sum((diffs - luck) ** 2) / ((tasks - 1) * (count - 1))
    p = special.fdtrc(count - 1, (tasks - 1) * (count - 1), between / max(within, 1e-300))
    level = _LEVELS[1] if tasks > _MANY_TASKS else _LEVELS[0]
    return bool(p < level)


def by_seed(runs: ArmRows, seeds: list[str], geometric: bool) -> ArmRows:
    """A row for each seed, with its mean over the tasks. It has failed if any of its runs has."""
    codes = pd.factorize(np.array(runs._replace(keys=seeds).labels(), object))[0]
    table = runs.table.select(np.unique(codes, return_index=True)[1])

    def averaged(column: Column) -> Column:
        values = runs.table.numbers(runs.table.column(column.name))
        means = np.bincount(codes, np.log(values) if geometric else values) / np.bincount(codes)
        means = np.exp(means) if geometric else means
        return column._replace(given=pd.Series(means), numbers=means, faults=None)

    gone = {*runs.keys, ITEMS} - set(seeds)
    columns = [averaged(c) if c.name in (runs.scores, LAST, BEST) else c for c in table.columns]
    kept = [column for column in columns if column.name not in gone]
    return runs._replace(table=dataclasses.replace(table, columns=kept), keys=seeds)
