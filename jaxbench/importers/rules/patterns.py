"""Rules on the scores alone: patterns that independent runs, scored alike, do not show."""

import dataclasses
import math
import re
from collections.abc import Sequence

import numpy as np
from scipy import special

from jaxbench.importers import names
from jaxbench.importers.arms import ArmRows
from jaxbench.importers.rules.base import Case
from jaxbench.judge.evidence import with_test
from jaxbench.judge.rules.base import Fault, Results
from jaxbench.stats.ranks import midranks

_RARELY = 0.001
"""How often independent runs may look like a trend, by each of two tests."""


def spans(scores: Sequence[np.ndarray], factor: float) -> bool:
    """Whether pairs differ in size by this factor, and far more than the two within a pair do."""
    sizes = np.abs(scores)
    logs = np.log(sizes[:, (sizes > 0).all(axis=0)])
    if logs.shape[1] < 2:
        return False
    between = logs.mean(axis=0)
    within = np.median(abs(logs[0] - logs[1]))
    return bool(np.ptp(between) > math.log(factor) and between.std() > 3 * within)


def many_scales(case: Case) -> Results:
    """The pairs differ a hundredfold in size, so the largest decide."""
    if case.paired and case.runs[1:] and not case.evidence.relative and spans(case.scores, 100):
        by_ratio = with_test(dataclasses.replace(case.evidence, relative=True), case.alpha)
        assert by_ratio.comparison
        yield Fault(
            None,
            "The pairs differ over a hundredfold in size, so the largest decide. By their "
            f"ratios, p = {by_ratio.comparison.p_value:.2g}. If they are data sets, name them in "
            "a column and pass it to --across.",
            blocks=not case.is_keyed_by(names.SEED)
            and case.differs_from(dataclasses.replace(case, evidence=by_ratio)),
        )


def _follows_order(series: np.ndarray) -> bool:
    """Whether ranks drift with the order (Spearman), or stay near their neighbours' (Bartels)."""
    n = len(series)
    ranks = midranks(series)
    if n < 6 or not np.ptp(ranks):
        return False
    drift = abs(np.corrcoef(ranks, np.arange(n))[0, 1])
    steps = np.sum(np.diff(ranks) ** 2) / (n * ranks.var())
    shape = 5 * n * (n + 1) * (n - 1) ** 2 / (2 * (n - 2) * (5 * n**2 - 2 * n - 9)) - 0.5
    drifts = drift > 0.4 and special.betainc(n / 2 - 1, 0.5, max(0, 1 - drift**2)) < _RARELY
    return bool(drifts or (steps < 1.2 and special.betainc(shape, shape, steps / 4) < _RARELY))


def _ranks_in_blocks(runs: ArmRows, scores: np.ndarray) -> np.ndarray:
    """Ranks from 0 to 1, within each block of rows if a column of words parts them into a few."""
    starts = np.zeros(0, int)
    for column in (column for column in runs.table.columns if not column.is_numeric):
        labels = column.labels()
        changes = 1 + np.flatnonzero(labels[1:] != labels[:-1])
        if len(starts) < len(changes) == len(set(labels)) - 1 < len(scores) / 3:
            starts = changes
    return np.concatenate(
        [(midranks(block) - 0.5) / len(block) for block in np.split(scores, starts)]
    )


def _is_in_order(series: np.ndarray) -> bool:
    return bool(np.all(np.diff(series) >= 0) or np.all(np.diff(series) <= 0))


def _levels_off(series: np.ndarray) -> bool:
    """Whether it moves less and less, as a learning curve does and a sorted sample does not."""
    if _is_in_order(series):
        gaps = midranks(abs(np.diff(series)).round(12))
        return bool(np.ptp(gaps) and np.corrcoef(gaps, np.arange(len(gaps)))[0, 1] < -0.7)
    moves = [np.ptp(part) for part in np.array_split(series, 3)]
    return bool(moves[0] > max(1.2 * moves[1], 2 * moves[2]))


def _has_named_rows(runs: ArmRows) -> bool:
    """Whether each row has a name of its own, as a task has. Those of steps differ in a number."""
    first = runs.table.columns[0]
    kinds = {re.sub(r"[\d.]+", "", label) for label in first.distinct()}
    return not first.is_numeric and 2 * len(kinds) > len(first.distinct()) == len(first.given)


def trend(case: Case) -> Results:
    """The scores follow the order of the rows, as the steps of one run do."""
    if (
        case.evidence.relative
        or case.runs[-1].keys[1:]
        or case.is_keyed_by(f"{names.DATA_SET}|{names.FOLD}")
        or _has_named_rows(case.runs[-1])
    ):
        return
    finite_scores = [scores[np.isfinite(scores)] for scores in case.scores]
    ranks = list(map(_ranks_in_blocks, case.runs, case.scores))
    if not any(map(_follows_order, [np.sum(ranks, axis=0)] if case.paired else ranks)):
        return
    curved = any(len(scores) > 5 and _levels_off(scores) for scores in finite_scores)
    in_order = list(map(_is_in_order, finite_scores))
    # Rows may have been sorted by one score. Evenly spaced figures were typed in, not trained.
    was_sorted = any(in_order) and not (case.paired and sum(in_order) == 2)
    typed = any(
        np.allclose(np.diff(scores, 2), 0) and np.ptp(scores) > 1e-6
        for scores in finite_scores
        if len(scores) > 2
    )
    yield Fault(
        None,
        "The scores trend down the rows, like the learning curve of one run, or lists that were "
        "sorted. Steps are not independent runs. Give one final score for each seed, or a folder "
        "of logs for each method.",
        blocks=curved or not (case.runs[-1].keys or was_sorted or typed),
    )
