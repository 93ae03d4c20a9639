"""What an experiment measured: the frozen data that the audit judges and the report shows."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np

from jaxbench import stats
from jaxbench.spec.runs import finite_mean
from jaxbench.spec.space import Config
from jaxbench.stats import rounding, rows
from jaxbench.stats.significance import RowLuck
from jaxbench.tuning.pinned import Rescaled
from jaxbench.tuning.search import Trial

FILE_FINDINGS = (
    "failed_runs",
    "sentinel",
    "two_scales",
    "many_scales",
    "repeated_scores",
    "trend",
    "settings_as_seeds",
    "unequal_length",
    "unequal_items",
    "best_of_many",
    "shared_luck",
    "unlike_arms",
    "shared_folds",
    "direction",
    "paired_by_row",
    "best_checkpoints",
    "ambiguous_score",
    "shared_file",
    "changed_inputs",
)
"""The codes of what is found in a file or in a script's runs. An audit sees neither."""

Scale: TypeAlias = Literal["log", "linear", "near one"]

SHARED_ROWS = "shared_rows"
"""Accepting this leaves the rows' luck out of the test, which is then about those rows alone."""


@dataclasses.dataclass(frozen=True)
class Finding:
    """A fault in an experiment. `arm` is None if it concerns neither arm alone."""

    code: str
    severity: Literal["warning", "blocking"]
    arm: str | None
    message: str


@dataclasses.dataclass(frozen=True)
class Cost:
    """What an arm used. `seconds` is training time, summed over the calls in flight.

    A script's parameters and FLOPs are unknown, and its steps are its epochs if it was given any.
    """

    parameters: int | float | None
    flops_per_step: int | float | None
    runs: int | float
    seconds: float
    steps: int | None = None
    batch_size: int | None = None


@dataclasses.dataclass(frozen=True)
class RangeEvidence:
    """How one logarithmic or linear axis was tuned. Each pair is the lower side and the upper.

    Attributes:
        scale: The kind of axis.
        limits: The ends of a linear axis, or the bounds that the user stated.
        walls: The nearest values that were plainly worse, where one was found.
        searched: The smallest and the largest value on the last line that looked for them.
        idle: Whether every value on that line gave the same score.
        winners: The value that each seed chose; None if all its trials diverged. If the final
            seeds did not tune again, these are the tuning seeds'.
        ranks: Where each winner lay among its seed's trials, from 0 for the smallest to 1.
        start: The starting range, as the user wrote it.
    """

    scale: Scale
    limits: tuple[float | None, float | None]
    walls: tuple[float | None, float | None]
    searched: tuple[float, float]
    idle: bool
    winners: Sequence[float | None]
    ranks: Sequence[float | None]
    start: tuple[float, float]


@dataclasses.dataclass(frozen=True)
class ArmEvidence:
    """One arm's results. A report from elsewhere may leave most of them unknown.

    Attributes:
        name: What the user calls it.
        scores: The test score on each seed; NaN if it diverged.
        mean: Their mean, or None if unknown.
        best: The configuration that tuning ended at.
        sweep: Every configuration that was tried to find it.
        step_size: The name of the step-size knob.
        trials: The runs that an average seed chose its own configuration from.
        cost: What it used.
        windows: Those runs' validation scores on each seed, by rising step size.
        curves: The chosen runs' validation scores during training.
        ranges: How each logarithmic or linear axis was tuned.
        lost: The seeds on which a run failed without diverging, or the machine failed a trial.
        blocks: `[seed, block]`: what each block of test rows added, if the seeds share them.
        configs: The knobs that each seed chose.
        validation: The validation scores of those runs.
        rescaled: What came of trying a pinned step size larger and smaller.
    """

    name: str
    scores: tuple[float, ...] = ()
    mean: float | None = None
    best: Config | None = None
    sweep: tuple[Trial, ...] = ()
    step_size: str | None = None
    trials: int | None = None
    cost: Cost | None = None
    windows: Sequence[Sequence[float]] = ()
    curves: Sequence[Sequence[float]] = ()
    ranges: Mapping[str, RangeEvidence] = dataclasses.field(default_factory=dict)
    lost: Sequence[int] = ()
    blocks: np.ndarray | None = dataclasses.field(default=None, compare=False)
    configs: Sequence[Config] = ()
    validation: Sequence[float] = ()
    rescaled: Rescaled | None = None


@dataclasses.dataclass(frozen=True)
class Evidence:
    """Two arms and their comparison.

    Attributes:
        references: Each reference predictor's test scores, for each seed or as one figure.
        ideal: The best possible score, if known.
        margin: The share of what the baseline has left to gain within which a difference is
            negligible.
        math_passed: The result of the idea's analytic check, if it has one.
        rivals: How many arms were tested against this baseline, with Holm's correction.
        tuned_apart: Whether tuning is known to have used only validation data and other seeds.
        margin_binds: Whether even a significant difference is negligible inside the margin.
        share: The part of alpha that this look at the seeds was given.
        seen: The seeds of each earlier look at the same question.
        shared_offsets: Whether the arms' trials may have shared their offsets, as in release 0.1.0.
        relative: Whether pairs differ so in scale that each counts by its ratio.
        target: Whether the baseline is a fixed figure, against which the test is one-sided.
        in_campaign: Whether the claim is only about the arms as written, with their limits.
        mechanism_confirmed: The result of the idea's mechanism check, if it has one.
        retuned: Whether every seed tuned both arms again, so that tuning luck is covered.
        findings: What is already known to be wrong, such as faults in a file of scores.
        accepted: The codes of the findings that are not to block.
        rounding: The step to which the scores were rounded, or 0.
        row_luck: What shared test rows add, where that is known but the arms' `blocks` are not.
        as_written: Whether the kit trained both arms and had nothing to tune in either.
    """

    baseline: ArmEvidence
    idea: ArmEvidence
    higher_is_better: bool
    comparison: stats.Comparison | None
    references: Mapping[str, Sequence[float]] = dataclasses.field(default_factory=dict)
    ideal: float | None = None
    margin: float = 0.0
    math_passed: bool | None = None
    rivals: int = 1
    tuned_apart: bool = False
    margin_binds: bool = True
    share: float = 1.0
    seen: Sequence[int] = ()
    shared_offsets: bool = False
    relative: bool = False
    target: bool = False
    in_campaign: bool = False
    mechanism_confirmed: bool | None = None
    retuned: bool = False
    findings: Sequence[Finding] = ()
    accepted: Sequence[str] = ()
    rounding: float = 0.0
    row_luck: RowLuck | None = None
    as_written: bool = False

    @property
    def arms(self) -> dict[str, ArmEvidence]:
        """The arms by role."""
        return {"baseline": self.baseline, "idea": self.idea}

    @property
    def sign(self) -> int:
        """Multiplies a score or a difference so that lower is better."""
        return -1 if self.higher_is_better else 1

    @property
    def scale(self) -> float:
        """The size of the baseline's score, which relative effects are shares of."""
        if self.relative:
            return 1.0
        return abs(finite_mean(self.baseline.scores or [self.baseline.mean or 0.0]))

    def left_to_gain(self, scores: np.ndarray) -> np.ndarray:
        """How far scores are from the ideal: for an accuracy, the error rate.

        With no ideal it is their size, or less if they could be shares or percentages.
        """
        if self.ideal is not None:
            return np.asarray(abs(scores - self.ideal))
        top = max(
            filter(math.isfinite, [*scores, *self.baseline.scores, *self.idea.scores]), default=0
        )
        if top <= 1:
            ceiling = 1.0
        elif top <= 100:
            ceiling = 100.0
        else:
            ceiling = math.inf
        return np.minimum(abs(scores), ceiling - scores if self.higher_is_better else math.inf)

    @property
    def negligible_within(self) -> float:
        """The margin in the metric's units. One wild seed cannot widen it."""
        if self.relative:
            return self.margin
        scores = np.array(self.baseline.scores or [self.baseline.mean or 0.0])
        left = self.left_to_gain(scores[np.isfinite(scores)])
        return self.margin * float(min(left.mean(), np.median(left))) if left.size else 0.0

    @property
    def alpha(self) -> float:
        """The level of the whole experiment; the customary one if there is no test."""
        return self.comparison.alpha if self.comparison else 0.05

    @property
    def level(self) -> float:
        """The level that one test must reach, after the rivals and the looks have had theirs."""
        alpha = 2 * self.alpha if self.target else self.alpha  # A target's test is one-sided.
        return alpha * self.share / self.rivals

    @property
    def lost(self) -> list[int]:
        """The seeds that either arm lost to a failure."""
        return sorted({*self.baseline.lost, *self.idea.lost})

    @property
    def block_differences(self) -> np.ndarray | None:
        """`[seed, block]`: what each block of shared test rows added to each difference."""
        first = self.baseline.blocks
        second = self.idea.blocks
        if first is None or second is None or SHARED_ROWS in self.accepted:
            return None
        return np.asarray(second - first)

    @property
    def in_logs(self) -> bool:
        """Whether the differences are log ratios, which takes scores above zero."""
        return self.relative and not any(s <= 0 for s in (*self.baseline.scores, *self.idea.scores))


def compare_scores(
    baseline: Sequence[float],
    idea: Sequence[float],
    higher_is_better: bool,
    alpha: float,
    paired: bool = True,
    share: float = 1.0,
    luck: RowLuck | None = None,
) -> stats.Comparison:
    """Test two arms' scores, counting any that is not finite as the worst possible.

    One of several looks is tested at its `share` of alpha, and its p-value is scaled to match.
    With the `luck` of test rows that the seeds share, the difference must stand out from that too.
    """
    worst = -math.inf if higher_is_better else math.inf
    a, b = (np.where(np.isfinite(scores), scores, worst) for scores in (baseline, idea))
    test = (stats.paired_test if paired else stats.unpaired_test)(a, b, alpha=alpha * share)
    test = rows.with_rows(test, luck)
    p = min(test.p_value / share, alpha if test.significant else 1.0)
    return dataclasses.replace(test, p_value=p, alpha=alpha)


def with_test(evidence: Evidence, alpha: float, paired: bool = True) -> Evidence:
    """`evidence` with the comparison that its scores give."""
    a, b = (np.array(arm.scores) for arm in evidence.arms.values())
    if evidence.in_logs:
        a = np.log(a)
        b = np.log(b)
    elif evidence.relative:
        size = np.nan_to_num((abs(a) + abs(b)) / 2)
        a, b = (scores / np.where(size > 0, size, 1) for scores in (a, b))
    share = 2 * evidence.share if evidence.target else evidence.share
    parts = evidence.block_differences
    luck = evidence.row_luck if parts is None else rows.luck_of(parts)
    higher = evidence.higher_is_better
    test = compare_scores(a.tolist(), b.tolist(), higher, alpha, paired, share, luck)
    if not evidence.relative:
        test = rounding.with_rounding(test, evidence.rounding)
    if evidence.target and evidence.sign * test.estimate > 0:  # Only a two-sided test shows harm.
        harms = 2 * test.p_value <= alpha
        test = dataclasses.replace(test, p_value=2 * test.p_value if harms else 1 - test.p_value)
    return dataclasses.replace(evidence, comparison=test)


def corrected(family: Sequence[Evidence]) -> list[Evidence]:
    """Comparisons with one baseline, with Holm's p-values in place of their own."""
    tests = [evidence.comparison for evidence in family if evidence.comparison]
    if len(tests) < len(family):
        return list(family)
    adjusted = stats.holm([test.p_value for test in tests])
    return [
        dataclasses.replace(
            evidence, comparison=dataclasses.replace(test, p_value=p_value), rivals=len(family)
        )
        for evidence, test, p_value in zip(family, tests, adjusted, strict=True)
    ]
