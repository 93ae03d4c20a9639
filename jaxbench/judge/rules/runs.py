"""Rules on runs that the kit did not compute itself: a script's, and those in a user's logs."""

import dataclasses
import math
from collections.abc import Callable, Collection, Sequence
from typing import Self

import numpy as np

from jaxbench.judge import verdict
from jaxbench.judge.evidence import ArmEvidence, Evidence, Finding, with_test
from jaxbench.judge.rules.base import Fault, Results
from jaxbench.spec.errors import listing
from jaxbench.spec.runs import Course
from jaxbench.stats.power import fewest_pairs

LONGER = 1.2
"""Lengths of training that differ by this factor are unlike."""

_STAND_INS = [
    0,
    *(sign * n for sign in (1, -1) for k in range(3, 11) for n in (10**k - 1, 10 ** (k + 3))),
    -1,
    -99,
    -100,
]

Masks = Sequence[np.ndarray]
"""For each arm, which of its runs are meant."""


def arm_of(name: str, scores: np.ndarray) -> ArmEvidence:
    """An arm of which only the scores are known."""
    return ArmEvidence(name, tuple(scores.tolist()), float(np.mean(scores)))


@dataclasses.dataclass(frozen=True)
class ScoredRuns:
    """A comparison of runs, which can be tested again on other scores.

    Attributes:
        courses: For each arm, how each of its runs went; empty if that is unknown.
    """

    evidence: Evidence
    alpha: float
    paired: bool = True
    courses: Sequence[Sequence[Course]] = ()

    @property
    def arms(self) -> dict[str, ArmEvidence]:
        """By role, the arms that have runs. A fixed target has none."""
        return {"idea": self.evidence.idea} if self.evidence.target else self.evidence.arms

    @property
    def scores(self) -> list[np.ndarray]:
        """For each arm; NaN where a run failed."""
        return [np.array(arm.scores) for arm in self.arms.values()]

    @property
    def is_decided(self) -> bool:
        """Whether there is a verdict to be wrong."""
        return verdict.practical(self.evidence) != "inconclusive"

    def rescored(self, scores: Sequence[np.ndarray]) -> Self:
        """The same comparison, had the runs scored so."""
        pairs = zip(self.arms.items(), scores, strict=True)
        arms = {role: arm_of(arm.name, values) for (role, arm), values in pairs}
        evidence = dataclasses.replace(self.evidence, **arms)  # type: ignore[arg-type]
        return dataclasses.replace(self, evidence=with_test(evidence, self.alpha, self.paired))

    def failing(self, masks: Masks) -> Self:
        """The same comparison, with the masked runs as the worst."""
        return self.rescored(list(map(np.where, masks, [np.nan] * len(masks), self.scores)))

    def differs_from(self, other: "ScoredRuns") -> bool:
        """Whether `other` has another verdict."""
        return verdict.practical(self.evidence) != verdict.practical(other.evidence)

    def depends_on(self, masks: Masks) -> bool:
        """Whether the verdict would be another without the masked runs, and their partners."""
        if self.paired:
            masks = [np.any(masks, axis=0)] * len(masks)
        rest = [scores[~mask] for scores, mask in zip(self.scores, masks, strict=True)]
        if min(map(len, rest)) < min(fewest_pairs(self.alpha), *map(len, self.scores)):
            return True
        case = self
        if self.evidence.target:
            figure = self.evidence.baseline
            fewer = arm_of(figure.name, np.array(figure.scores)[~masks[0]])
            case = dataclasses.replace(
                self, evidence=dataclasses.replace(self.evidence, baseline=fewer)
            )
        return self.differs_from(case.rescored(rest))

    def where(self, masks: Masks) -> str:
        """Words such as "new, seed 3, 7" for the masked runs."""
        pairs = zip(self.arms.values(), masks, strict=True)
        return "; ".join(
            f"{arm.name}, seed {listing(np.flatnonzero(mask))}" for arm, mask in pairs if mask.any()
        )


def stand_ins(case: ScoredRuns, flattering: bool) -> list[np.ndarray]:
    """Which scores are figures such as 0, -1 or 9999, far beyond the best or else the worst."""
    pooled = np.concatenate(case.scores)
    rest = np.unique(pooled[np.isfinite(pooled) & ~np.isin(pooled, _STAND_INS)])
    figures = []
    candidates = np.intersect1d(pooled, _STAND_INS) if len(rest) > 2 else ()
    for value in candidates:
        gap = max(rest[0] - value, value - rest[-1])
        # Counts and rounded scores come in steps, and their next step is no stand-in.
        apart = gap > max(8 * np.median(np.diff(rest)), (rest[-1] - rest[0]) / 4)
        apart = apart or (value < 0 < rest[0] and gap > 10 and 0 not in pooled)
        if apart and (case.evidence.sign * (value - rest[0]) < 0) == flattering:
            figures.append(value)
    return [np.isin(scores, figures) for scores in case.scores]


def sentinel(case: ScoredRuns) -> Results:
    """A figure stands in for a run that has no score."""
    for flattering in (True, False):
        masks = stand_ins(case, flattering)
        marked = (scores[mask] for scores, mask in zip(case.scores, masks, strict=True))
        values = sorted({f"{value:g}" for arm_values in marked for value in arm_values})
        if not values:
            continue
        remedy = "They count as the best scores. If so, give NaN in their place."
        blocks = case.differs_from(case.failing(masks))
        if not flattering:
            remedy = "If so, give NaN in their place, or train them again."
            blocks = case.is_decided and case.depends_on(masks)
        yield Fault(
            None,
            f"Scores of {listing(values)} lie far from the rest ({case.where(masks)}), and may "
            f"mark runs that failed. {remedy}",
            blocks,
        )


def _began_alike(case: ScoredRuns, large: Masks) -> bool:
    """Whether the runs with large scores and the others began at one level, and so share a unit."""
    firsts = abs(np.array([course.first for arm in case.courses for course in arm]))
    if not (firsts.size and np.all(firsts > 0)):
        return False
    is_large = np.concatenate(large)
    return bool(np.median(firsts[is_large]) < 10 * np.median(firsts[~is_large]))


def two_scales(case: ScoredRuns) -> Results:
    """Some scores are about a hundred or a thousand times the others."""
    sizes = [abs(scores) for scores in case.scores]
    pooled = np.concatenate(case.scores)
    ordered = np.sort(abs(pooled[np.isfinite(pooled) & (pooled != 0)]))
    if case.evidence.relative or len(ordered) < 4 or np.nanmin(pooled) < 0 < np.nanmax(pooled):
        return
    steps = ordered[1:] / ordered[:-1]
    cut = 1 + int(np.argmax(steps))
    ratio = np.median(ordered[cut:]) / np.median(ordered[:cut])
    large = [size >= ordered[cut] for size in sizes]
    by_arm = all(
        mask[size > 0].all() or not mask.any() for mask, size in zip(large, sizes, strict=True)
    )
    factor = 100 if ratio < 316 else 1_000
    near = abs(math.log(ratio / factor)) < math.log(2 if by_arm else 1.25)
    if steps.max() < 20 or not ((by_arm and ratio > 50) or (near and ordered[-1] <= 100)):
        return
    if _began_alike(case, large):
        return
    pairs = zip(case.scores, large, strict=True)
    alike = [np.where(mask, scores / factor, scores) for scores, mask in pairs]
    yield Fault(
        None,
        f"Some scores are about {ratio:.3g} times the others: near {np.median(ordered[cut:]):.4g} "
        f"({case.where(large)}) against {np.median(ordered[:cut]):.4g}. If they are on two "
        "scales, such as percent and fractions, put them on one.",
        blocks=near and case.differs_from(case.rescored(alike)),
    )


def repeated_scores(case: ScoredRuns) -> Results:
    """The seeds changed nothing, or the same runs were listed several times."""
    count = len(case.scores[-1])
    named = zip(case.arms.values(), case.scores, strict=True)
    constant = {arm.name: scores[0] for arm, scores in named if np.ptp(scores) == 0}
    advice = (
        "Check that the seed reaches the data and the model, that rounding does not hide it, and "
        "that each run is listed once."
    )
    if len(constant) == len(case.arms):
        yield Fault(
            None,
            f"Each arm has one score on all its seeds, so they count as one run. {advice}",
            blocks=bool(case.scores[0][0] != case.scores[-1][0] or case.evidence.target),
        )
    elif constant:
        ((name, score),) = constant.items()
        (others,) = (scores[np.isfinite(scores)] for scores in case.scores if np.ptp(scores) != 0)
        # If it is one run of a method as noisy as the other, this gap could be that run's luck.
        could_be_luck = len(others) > 1 and abs(others.mean() - score) < 2.5 * others.std(ddof=1)
        is_perfect = score in (0, 1, 100, case.evidence.ideal)
        yield Fault(
            None,
            f"{name} has one score on all its seeds, so any noise of its own is not covered. "
            f"{advice}",
            blocks=bool(could_be_luck and case.is_decided and not is_perfect),
        )
    elif case.paired and len(case.arms) == 2:
        copies = np.unique(np.transpose(case.scores), axis=0, return_counts=True)[1]
        is_listed_again = 1 < copies.min() == copies.max() and count > 5
        if is_listed_again and len(np.unique(case.scores)) == 2 * len(copies):
            message = f"Every pair of scores appears {copies[0]} times. {advice}"
            yield Fault(None, message, blocks=case.is_decided)


def _lengths(courses: Sequence[Course]) -> np.ndarray:
    return np.array([course.length for course in courses], float)


def cut_short(courses: Sequence[Course], others: Sequence[Course] = ()) -> np.ndarray:
    """Which of an arm's runs ended well short of its longest, if that is a usual length.

    It is if a fifth of the runs reach it, or most come near, the `others` included. A run that had
    stopped improving is taken to have been stopped early on purpose.
    """
    lengths = _lengths(courses)
    if not np.isfinite(lengths).any():
        return np.zeros(len(courses), bool)
    full = np.nanmax(lengths)
    gaps = abs(_lengths([*courses, *others]) - full)
    reaching = np.count_nonzero(gaps <= full / 200)
    is_usual = reaching >= max(2, len(gaps) / 5) or np.mean(gaps <= full / 20) > 0.5
    has_settled = np.array([course.has_settled for course in courses])
    return np.asarray(is_usual & (lengths * LONGER < full) & ~has_settled)


def _at_best(case: ScoredRuns) -> ScoredRuns | None:
    """The comparison of each run's best checkpoint; None if no run has another than its last."""
    if not case.courses:
        return None
    best = [np.array([course.best for course in courses], float) for courses in case.courses]
    best = list(map(np.where, map(np.isfinite, best), best, case.scores))
    best = list(map(np.where, map(np.isfinite, case.scores), best, case.scores))
    return None if all(map(np.array_equal, best, case.scores)) else case.rescored(best)


def unequal_length(case: ScoredRuns) -> Results:
    """One arm trained for longer, or a few runs were cut short."""
    if not (case.courses and all(np.isfinite(_lengths(courses)).any() for courses in case.courses)):
        return
    unit = case.courses[0][0].unit
    finished = [np.isfinite(scores) for scores in case.scores]
    lengths = [_lengths(courses) for courses in case.courses]
    usual = [float(np.nanmedian(arm_lengths)) for arm_lengths in lengths]
    short, long = np.argsort(usual, kind="stable")[[0, -1]]
    names = [arm.name for arm in case.arms.values()]
    # Lengths that were set, and not reached, differ on purpose. Counting may start at 0 or 1.
    are_set = all(np.nanmin(arm_lengths) == np.nanmax(arm_lengths) for arm_lengths in lengths)
    allowed = 1.02 * usual[short] + 1 if are_set else math.inf
    if usual[long] > min(LONGER * usual[short], allowed) and unit == case.courses[-1][0].unit:
        apart = np.nanquantile(lengths[short], 0.9) < np.nanquantile(lengths[long], 0.1)
        has_settled = np.mean([course.has_settled for course in case.courses[short]]) > 0.5
        if verdict.leader(case.evidence) == list(case.arms)[long]:
            could_be_length = not has_settled
        else:  # The shorter arm may only have stopped before both would overfit.
            best = _at_best(case)
            could_be_length = best is not None and case.differs_from(best)
        yield Fault(
            None,
            f"The arms trained for unequal lengths: {unit} is about {usual[short]:g} for "
            f"{names[short]} and {usual[long]:g} for {names[long]}. Compare them at the same "
            "length, unless each was stopped at its best.",
            blocks=bool(apart and could_be_length and case.is_decided),
        )
        if apart:
            return
    cut = [
        cut_short(courses, case.courses[k - 1]) & finished[k]
        for k, courses in enumerate(case.courses)
    ]
    if any(map(np.any, cut)):
        yield Fault(
            None,
            f"Runs reach {unit} {max(map(np.nanmax, lengths)):g}, but some stop early "
            f"({case.where(cut)}), and have no final score. Train those again.",
            blocks=case.depends_on(cut),
        )


def best_checkpoints(case: ScoredRuns) -> Results:
    """The arm that is behind at the end was ahead at its best, so the verdict is about stopping."""
    opposite = {"helps": "harms", "harms": "helps"}.get(verdict.practical(case.evidence))
    best = _at_best(case) if opposite else None
    has_turned = any(course.has_turned for courses in case.courses for course in courses)
    if best and has_turned and verdict.practical(best.evidence) == opposite:
        yield Fault(
            None,
            f"At each run's best checkpoint the verdict would be that the idea {opposite}, so one "
            "arm gets worse towards the end. Pass --take last to judge the ends. If the score is "
            "given at each checkpoint, there is also --take best.",
            blocks=True,
        )


RULES: tuple[Callable[[ScoredRuns], Results], ...] = (
    sentinel,
    two_scales,
    repeated_scores,
    unequal_length,
    best_checkpoints,
)


def findings(
    case: ScoredRuns, rules: Sequence[Callable[..., Results]] = RULES, skipped: Collection[str] = ()
) -> list[Finding]:
    """What these rules find."""
    return [
        Finding(rule.__name__, "blocking" if fault.blocks else "warning", None, fault.message)
        for rule in rules
        if rule.__name__ not in skipped
        for fault in rule(case)
        if isinstance(fault, Fault)
    ]
