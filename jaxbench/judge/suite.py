"""One verdict over many cells: the same two arms and seeds, on other tracks, widths or lengths."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxbench import stats
from jaxbench.judge import verdict
from jaxbench.judge.decisions import Decision, decide
from jaxbench.judge.evidence import Evidence, Finding, compare_scores
from jaxbench.judge.looks import Look
from jaxbench.judge.study import Study
from jaxbench.spec.errors import listing
from jaxbench.stats import rows
from jaxbench.stats.family import step_down
from jaxbench.stats.power import fewest_pairs
from jaxbench.stats.significance import RowLuck

MIXED = "mixed"
_DIVERGED = 2.0
"""The gain over a run that diverged: the limit as that run's error grows."""


class Place(NamedTuple):
    """Where a cell is. A width of None is the model's own."""

    track: str
    width: int | None = None
    epochs: int | None = None

    def sizes(self, width: str, epochs: str) -> list[str]:
        """The width and the epochs, where they are known, in these two formats."""
        return [form.format(n) for form, n in ((width, self.width), (epochs, self.epochs)) if n]

    def __str__(self) -> str:
        return ", ".join([self.track, *self.sizes("width {}", "{} epochs")])


class Cell(NamedTuple):
    """A whole experiment, audited by itself."""

    place: Place
    evidence: Evidence
    findings: Sequence[Finding]

    @classmethod
    def audited(cls, place: Place, evidence: Evidence) -> "Cell":
        """The cell, with what the audit finds in it."""
        return cls(place, evidence, decide([evidence])[0].findings)

    @property
    def blocked(self) -> bool:
        """Whether a finding withholds its verdict."""
        return Decision(self.evidence, self.findings).blocked


class Pooled(NamedTuple):
    """A suite's verdict.

    Attributes:
        decisions: Each cell's, corrected for their number.
        gains: `[cell, seed]`.
        weights: `[cell]`: each one's share of the pooled gain; zero if it is blocked.
        test: On the pooled gain of each seed; None if every cell is blocked.
        dissent: The cells that go against the verdict, but not after the correction.
    """

    cells: Sequence[Cell]
    decisions: Sequence[Decision]
    gains: np.ndarray
    weights: np.ndarray
    test: stats.Comparison | None
    practical: str
    dissent: Sequence[Place]
    findings: Sequence[Finding]

    @property
    def decided(self) -> bool:
        """Whether there is a verdict that no cell goes against, or every cell stays blocked."""
        if self.practical == verdict.NOT_JUDGED:
            return not any(cell.needs_seeds for cell in self.decisions)
        if all(verdict.needs_rows(cell.evidence) for cell in self.cells):
            return True
        return self.practical != "inconclusive" and not self.dissent


def _scale(evidence: Evidence) -> float:
    scores = np.array([evidence.baseline.scores, evidence.idea.scores], float)
    finite = scores[np.isfinite(scores)]
    return float(evidence.left_to_gain(finite).mean() if len(finite) else 0) or 1.0


def gains(evidence: Evidence) -> np.ndarray:
    """`[seed]`: how much better the idea is, as a share of what both arms have left to gain.

    Swapping the arms on a seed only changes its sign, which a sign-flip test needs. A seed that
    was lost to a failure says nothing either way.
    """
    scores = np.array([evidence.baseline.scores, evidence.idea.scores], float)
    failed = ~np.isfinite(scores)
    gap = evidence.sign * np.subtract(*np.where(failed, 0, scores)) / _scale(evidence)
    seed_gains = np.where(failed.any(axis=0), _DIVERGED * np.subtract(*failed.astype(float)), gap)
    seed_gains[evidence.lost] = 0
    return seed_gains


def row_luck(cells: Sequence[Evidence], shares: Sequence[float] | np.ndarray) -> RowLuck | None:
    """What shared test rows add to a weighted sum of the cells' gains.

    Cells on one table have the same blocks, and those of different tables do not vary together. A
    stored report has only each cell's own error, and those are taken to add up.
    """
    parts = []
    errors = []
    for evidence, share in zip(cells, shares, strict=True):
        unit = evidence.sign * share / _scale(evidence)
        blocks = evidence.block_differences
        if blocks is not None:
            parts.append(unit * np.nan_to_num(blocks))
        elif evidence.row_luck:
            errors.append(evidence.row_luck._replace(error=abs(unit) * evidence.row_luck.error))
    if errors:
        return RowLuck(sum(luck.error for luck in errors), min(luck.blocks for luck in errors))
    return rows.luck_of(np.sum(parts, axis=0)) if parts else None


def weights(cell_gains: np.ndarray, least: float) -> np.ndarray:
    """Equal shares, less for a cell that is noisier than the median one and would drown it.

    Noise is the spread of the gains' sizes. Their signs play no part, so the test stays exact.
    """
    noise = np.std(abs(cell_gains), axis=1)
    shares = 1 / np.maximum(noise, max(np.quantile(noise, 0.5, method="lower"), least, 1e-12))
    return np.asarray(shares / shares.sum())


def flip_test(
    seed_gains: np.ndarray, evidence: Evidence, luck: RowLuck | None, looks: bool = True
) -> stats.Comparison:
    """The sign-flip test on one gain for each seed, at the level of `evidence`."""
    share = evidence.share if looks else 1.0
    return compare_scores(
        [0.0] * len(seed_gains), seed_gains.tolist(), True, evidence.alpha, True, share, luck
    )


def cell_test(evidence: Evidence, looks: bool = True) -> stats.Comparison:
    """The test on one cell's gains, by itself."""
    return flip_test(gains(evidence), evidence, row_luck([evidence], [1.0]), looks)


def _side(test: stats.Comparison) -> str:
    if not test.significant:
        return "inconclusive"
    return "helps" if test.estimate > 0 else "harms"


def corrected_together(
    seed_gains: np.ndarray, tests: Sequence[stats.Comparison | None], share: float
) -> list[float]:
    """The p-values of tests on `[test, seed]` gains, corrected for their number.

    Args:
        share: The part of alpha that this look at the seeds has, which the p-values allow for.
    """
    alone = np.array([test.p_value if test else 1.0 for test in tests])
    together = np.minimum(1, step_down(seed_gains, alone * share) / share)
    return list(np.maximum(alone, together).tolist())


def corrected(cells: Sequence[Cell]) -> list[Decision]:
    """Each cell's verdict, corrected for the number of cells."""
    tests = [cell.evidence.comparison for cell in cells]
    cell_gains = np.array([gains(cell.evidence) for cell in cells])
    p_values = corrected_together(cell_gains, tests, cells[0].evidence.share)
    decisions = []
    for cell, test, p in zip(cells, tests, p_values, strict=True):
        adjusted = test and dataclasses.replace(test, p_value=p)
        evidence = dataclasses.replace(cell.evidence, comparison=adjusted)
        decisions.append(Decision(evidence, cell.findings))
    return decisions


def _gathered(cells: Sequence[Cell]) -> Iterator[Finding]:
    """Each kind of finding once, with the cells that have it. One cell's own report says more."""
    kinds: dict[tuple[str, str, str | None], list[tuple[Place, Finding]]] = {}
    for cell in cells:
        for finding in cell.findings:
            kind = (finding.severity, finding.code, finding.arm)
            kinds.setdefault(kind, []).append((cell.place, finding))
    for _, alike in sorted(kinds.items(), key=lambda item: item[0][0]):  # Blocking ones first.
        (place, first), *repeats = alike
        others = [f"[{other}]" for other, _ in repeats]
        most = len(others) if first.severity == "blocking" else 4
        also = f" Also in {listing(others, most)}." if others else ""
        yield dataclasses.replace(first, message=f"[{place}] {first.message}{also}")


def judge(
    cells: Sequence[Cell], stated_luck: RowLuck | None = None, decisions: Sequence[Decision] = ()
) -> Pooled:
    """The verdict on these cells.

    Args:
        stated_luck: The luck of the rows, as a stored report states it.
        decisions: The cells' own, if they were corrected as part of a larger family.
    """
    first = cells[0].evidence
    cell_gains = np.array([gains(cell.evidence) for cell in cells])
    decisions = decisions or corrected(cells)
    findings = list(_gathered(cells))
    sound = np.array([not cell.blocked for cell in cells])
    shares = np.zeros(len(cells))
    if not sound.any():
        return Pooled(cells, decisions, cell_gains, shares, None, verdict.NOT_JUDGED, (), findings)
    shares[sound] = weights(cell_gains[sound], first.margin)

    def pooled_test(shares: np.ndarray) -> stats.Comparison:
        luck = stated_luck or row_luck([cell.evidence for cell in cells], shares)
        return flip_test(shares @ cell_gains, first, luck)

    test = pooled_test(shares)
    outcome = _side(test)
    verdicts = {decision.practical for decision in decisions}

    def warn(code: str, message: str) -> None:
        findings.append(Finding(code, "warning", None, message))

    if {"helps", "harms"} <= verdicts:
        outcome = MIXED
    elif verdicts <= {"negligible", verdict.NOT_JUDGED}:
        outcome = "negligible"
    elif test.significant and _side(pooled_test(weights(cell_gains, first.margin))) != outcome:
        # Some rules block only the arm that is behind, so leaving those cells out would take sides.
        warn(
            "blocked_cells", "The verdict would depend on leaving out the blocked cells. Mend them."
        )
        outcome = "inconclusive"
    opposite = {"helps": "harms", "harms": "helps"}.get(outcome)
    dissent = [
        cell.place
        for cell in cells
        if opposite
        and not cell.blocked
        and _side(cell_test(cell.evidence, looks=False)) == opposite
    ]
    if dissent:
        warn(
            "cell_disagrees",
            f"Taken alone, the idea {opposite} in {listing(f'[{place}]' for place in dissent)}. "
            "More seeds may show that the result is mixed.",
        )
    if cell_gains.shape[1] < fewest_pairs(test.alpha * first.share):
        findings = [finding for finding in findings if finding.code != "underpowered"]
        warn(
            "underpowered",
            f"{cell_gains.shape[1]} seeds cannot reach p <= {test.alpha:g}. Use more.",
        )
    return Pooled(cells, decisions, cell_gains, shares, test, outcome, dissent, findings)


@dataclasses.dataclass(frozen=True)
class GridStudy:
    """The study in every cell, after the same seeds."""

    places: Sequence[Place]
    studies: Sequence[Study]
    looks: Sequence[Look] = ()

    @property
    def seeds(self) -> int:
        """How many seeds have been trained."""
        return self.studies[0].seeds

    @property
    def at_planned_look(self) -> bool:
        """Whether a verdict may be given on this many seeds."""
        return self.studies[0].at_planned_look

    def _look_at(self, rivals: Sequence[Pooled]) -> Look:
        first = self.studies[0]
        spent = first.settings.alpha * first.evidence[0].share
        least = min(rival.test.p_value if rival.test else 1.0 for rival in rivals)
        return Look(self.seeds, spent, least, [rival.practical for rival in rivals])


@dataclasses.dataclass(frozen=True)
class SuiteStudy(GridStudy):
    """One pair of arms in every cell."""

    @functools.cached_property
    def pooled(self) -> Pooled:
        """The verdict on all the cells."""
        return judge(list(map(Cell.audited, self.places, (s.evidence[0] for s in self.studies))))

    @property
    def decided(self) -> bool:
        """Whether more seeds would be wasted."""
        return self.pooled.decided

    def look(self) -> Look:
        """What the seeds so far say."""
        return self._look_at([self.pooled])


def slope(
    cells: Sequence[Cell],
    values: np.ndarray,
    axis: Callable[[Place], tuple[int | None, object]],
    of_gains: bool = False,
) -> stats.Comparison | None:
    """How `[cell, seed]` values change for each doubling, among cells that are otherwise alike.

    `axis` gives a place's size, and the rest of it. Each seed gives one least-squares slope.
    """
    lines: dict[object, list[tuple[int, float]]] = {}
    for k, cell in enumerate(cells):
        size, rest = axis(cell.place)
        if size and not cell.blocked and np.isfinite(values[k]).all():
            lines.setdefault(rest, []).append((k, math.log2(size)))
    centred = np.zeros(len(cells))
    for line in lines.values():
        rows, logs = zip(*line, strict=True)
        centred[list(rows)] = np.subtract(logs, np.mean(logs))
    if not centred.any():
        return None
    shares = centred / (centred @ centred)
    luck = row_luck([cell.evidence for cell in cells], shares) if of_gains else None
    return flip_test(shares @ np.nan_to_num(values), cells[0].evidence, luck)


def by_width(place: Place) -> tuple[int | None, object]:
    """An axis for `slope`."""
    return place.width, (place.track, place.epochs)


def by_length(place: Place) -> tuple[int | None, object]:
    """An axis for `slope`."""
    return place.epochs, (place.track, place.width)
