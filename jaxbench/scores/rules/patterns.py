"""Rules on the scores alone: patterns that independent runs, scored alike, do not show."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from jaxbench.judge.evidence import with_test
from jaxbench.judge.rules.base import Fault, Results
from jaxbench.scores import names
from jaxbench.scores.arms import ArmRows
from jaxbench.scores.rules.base import Case
from jaxbench.spec.errors import listing
from jaxbench.stats.ranks import midranks

_STAND_INS = [
    0,
    *(sign * n for sign in (1, -1) for k in range(3, 11) for n in (10**k - 1, 10 ** (k + 3))),
    -1,
    -99,
    -100,
]
_RARELY = 0.001
"""How often independent runs may look like a trend, by each of two tests."""


def stand_ins(case: Case, flattering: bool) -> list[np.ndarray]:
    """Which scores are figures such as 0, -1 or 9999, far beyond the best or else the worst."""
    pooled = np.concatenate(case.scores)
    rest = np.unique(pooled[np.isfinite(pooled) & ~np.isin(pooled, _STAND_INS)])
    found = []
    for value in np.intersect1d(pooled, _STAND_INS) if len(rest) > 2 else ():
        gap = max(rest[0] - value, value - rest[-1])
        # Counts and rounded scores come in steps, and their next step is no stand-in.
        apart = gap > max(8 * np.median(np.diff(rest)), (rest[-1] - rest[0]) / 4)
        apart = apart or (value < 0 < rest[0] and gap > 10 and 0 not in pooled)
        if apart and (case.evidence.sign * (value - rest[0]) < 0) == flattering:
            found.append(value)
    return [np.isin(scores, found) for scores in case.scores]


def sentinel(case: Case) -> Results:
    """A figure stands in for a run that has no score."""
    for flattering in (True, False):
        masks = stand_ins(case, flattering)
        if values := sorted(
            {f"{v:g}" for s, m in zip(case.scores, masks, strict=True) for v in s[m]}
        ):
            remedy = (
                "They count as the best scores. If so, pass --keep-failed to count them as the "
                "worst."
                if flattering
                else (
                    "If so, leave them blank and pass --keep-failed, so that their size plays no "
                    "part."
                )
            )
            yield Fault(
                None,
                f"Scores of {listing(values)} lie far from the rest ({case.where(masks)}), and "
                f"may mark runs that failed. {remedy}",
                blocks=flattering and case.differs_from(case.failing(masks)),
            )


def two_scales(case: Case) -> Results:
    """Some scores are about a hundred or a thousand times the others."""
    sizes = [abs(scores) for scores in case.scores]
    pooled = np.concatenate(case.scores)
    ordered = np.sort(abs(pooled[np.isfinite(pooled) & (pooled != 0)]))
    if case.evidence.relative or len(ordered) < 4 or np.nanmin(pooled) < 0 < np.nanmax(pooled):
        return
    cut = 1 + int(np.argmax(steps := ordered[1:] / ordered[:-1]))
    ratio, large = (
        np.median(ordered[cut:]) / np.median(ordered[:cut]),
        [own >= ordered[cut] for own in sizes],
    )
    by_arm = all(
        mask[own > 0].all() or not mask.any() for mask, own in zip(large, sizes, strict=True)
    )
    factor = 100 if ratio < 316 else 1_000
    near = abs(math.log(ratio / factor)) < math.log(2 if by_arm else 1.25)
    if steps.max() < 20 or not ((by_arm and ratio > 50) or (near and ordered[-1] <= 100)):
        return
    alike = [
        np.where(mask, own / factor, own) for own, mask in zip(case.scores, large, strict=True)
    ]
    yield Fault(
        None,
        f"Some scores are about {ratio:.3g} times the others: near {np.median(ordered[cut:]):.4g} "
        f"({case.where(large)}) against {np.median(ordered[:cut]):.4g}. If they are on two "
        "scales, such as percent and fractions, put them on one.",
        blocks=near and case.differs_from(case.rescored(alike)),
    )


def spans(scores: Sequence[np.ndarray], factor: float) -> bool:
    """Whether pairs differ in size by this factor, and far more than the two within a pair do."""
    sizes = np.abs(scores)
    logs = np.log(sizes[:, (sizes > 0).all(axis=0)])
    if logs.shape[1] < 2:
        return False
    between, within = logs.mean(axis=0), np.median(abs(logs[0] - logs[1]))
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
            and case.differs_from(case._replace(evidence=by_ratio)),
        )


def repeated_scores(case: Case) -> Results:
    """The seeds changed nothing, or the same runs were listed several times."""
    count = len(case.scores[-1])
    same = [runs.name for runs, own in zip(case.runs, case.scores, strict=True) if np.ptp(own) == 0]
    advice = "Check that the seed reaches the data and the model, and list each run once."
    if len(same) == len(case.runs):
        yield Fault(
            None,
            f"Each arm has one score on all its seeds, so they count as one run. {advice}",
            blocks=bool(case.scores[0][0] != case.scores[-1][0] or not case.runs[1:]),
        )
    elif same:
        yield Fault(
            None,
            f"{same[0]} has one score on all its seeds, so any noise of its own is not covered. "
            f"{advice}",
        )
    elif case.paired and len(case.runs) == 2:
        copies = np.unique(np.transpose(case.scores), axis=0, return_counts=True)[1]
        if (
            1 < copies.min() == copies.max()
            and count > 5
            and len(np.unique(case.scores)) == 2 * len(copies)
        ):
            yield Fault(
                None,
                f"Every pair of scores appears {copies[0]} times. {advice}",
                blocks=case.is_decided,
            )


def _follows_order(series: np.ndarray) -> bool:
    """Whether ranks drift with the order (Spearman), or stay near their neighbours' (Bartels)."""
    n, ranks = len(series), midranks(series)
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
        changes = 1 + np.flatnonzero((labels := column.labels())[1:] != labels[:-1])
        if len(starts) < len(changes) == len(set(labels)) - 1 < len(scores) / 3:
            starts = changes
    return np.concatenate([(midranks(own) - 0.5) / len(own) for own in np.split(scores, starts)])


def _is_in_order(series: np.ndarray) -> bool:
    return bool(np.all(np.diff(series) >= 0) or np.all(np.diff(series) <= 0))


def _levels_off(series: np.ndarray) -> bool:
    """Whether it moves less and less, as a learning curve does and a sorted sample does not."""
    if _is_in_order(series):
        gaps = midranks(abs(np.diff(series)).round(12))
        return bool(np.ptp(gaps) and np.corrcoef(gaps, np.arange(len(gaps)))[0, 1] < -0.7)
    moves = [np.ptp(part) for part in np.array_split(series, 3)]
    return bool(moves[0] > max(1.2 * moves[1], 2 * moves[2]))


def trend(case: Case) -> Results:
    """The scores follow the order of the rows, as the steps of one run do."""
    if (
        case.evidence.relative
        or case.runs[-1].keys[1:]
        or case.is_keyed_by(f"{names.DATA_SET}|{names.FOLD}")
    ):
        return
    each = [own[np.isfinite(own)] for own in case.scores]
    ranks = list(map(_ranks_in_blocks, case.runs, case.scores))
    if not any(map(_follows_order, [np.sum(ranks, axis=0)] if case.paired else ranks)):
        return
    curved = any(len(own) > 5 and _levels_off(own) for own in each)
    in_order = list(map(_is_in_order, each))
    # ArmRows may have been sorted by one score. Evenly spaced figures were typed in, not trained.
    was_sorted = any(in_order) and not (case.paired and sum(in_order) == 2)
    typed = any(
        np.allclose(np.diff(own, 2), 0) and np.ptp(own) > 1e-6 for own in each if len(own) > 2
    )
    yield Fault(
        None,
        "The scores trend down the rows, like the learning curve of one run, or lists that were "
        "sorted. Steps are not independent runs. Give one final score for each seed, or a folder "
        "of logs for each method.",
        blocks=curved or not (case.runs[-1].keys or was_sorted or typed),
    )
