"""What a comparison says by itself, before the audit."""

import math

import numpy as np

from jaxbench import stats
from jaxbench.judge.evidence import ArmEvidence, Evidence
from jaxbench.spec.runs import badness

BETTER = "idea better (significant)"
WORSE = "idea worse (significant)"
NO_DIFFERENCE = "no significant difference"
NOT_JUDGED = "not judged"

_FOUND_MOSTLY = 2.8
"""An effect of this many standard errors is significant four times in five."""


def leader(evidence: Evidence) -> str | None:
    """The role that is ahead, significantly or not; None if neither is known to be."""
    test = evidence.comparison
    if test and (test.ci[0] > 0 or test.ci[1] < 0):
        return "idea" if evidence.sign * test.ci[0] < 0 else "baseline"

    def arm_badness(arm: ArmEvidence) -> tuple[int, float]:
        scores = arm.scores or [math.nan if arm.mean is None else arm.mean]
        return badness(scores, evidence.higher_is_better)

    baseline = arm_badness(evidence.baseline)
    idea = arm_badness(evidence.idea)
    if baseline == idea:
        return None
    return "idea" if idea < baseline else "baseline"


def statistical(evidence: Evidence) -> str:
    """What the test alone says."""
    if not (evidence.comparison and evidence.comparison.significant):
        return NO_DIFFERENCE
    return BETTER if leader(evidence) == "idea" else WORSE


def within_margin(evidence: Evidence) -> bool:
    """Whether the whole interval lies inside the margin. It never does if a run diverged."""
    test = evidence.comparison
    has_margin = evidence.margin > 0
    return bool(
        has_margin
        and test
        and not test.on_ranks
        and max(map(abs, test.ci)) <= evidence.negligible_within
    )


def practical(evidence: Evidence) -> str:
    """What the test says once the margin is taken into account, were nothing blocking."""
    if evidence.comparison is None:
        return NOT_JUDGED
    if within_margin(evidence) and (evidence.margin_binds or not evidence.comparison.significant):
        return "negligible"
    return {BETTER: "helps", WORSE: "harms", NO_DIFFERENCE: "inconclusive"}[statistical(evidence)]


def needs_rows(evidence: Evidence) -> bool:
    """Whether the luck of shared test rows hides the difference, however many seeds are added."""
    test = evidence.comparison
    if not (test and test.row_luck) or test.significant or test.on_ranks:
        return False
    of_seeds = float(np.std(test.diffs, ddof=1)) / math.sqrt(len(test.diffs))
    reachable = 2 * test.row_luck.error
    return abs(test.estimate) + 2 * of_seeds < reachable and reachable > evidence.negligible_within


def seeds_to_settle(evidence: Evidence) -> tuple[int, float] | None:
    """The paired seeds that would detect the observed effect, or the margin if that is larger.

    Also returns that effect. None if the spread of the differences is unknown, or if the luck
    of shared rows hides it.
    """
    test = evidence.comparison
    if test is None or test.on_ranks or not test.diffs:
        return None
    effect = max(abs(test.delta_mean), evidence.negligible_within)
    if not effect > 0:
        return None
    # What the rows' luck leaves of the effect is what the seeds must detect.
    clear = effect**2 - (_FOUND_MOSTLY * test.row_luck.error) ** 2 if test.row_luck else effect**2
    if not clear > 0:
        return None
    sd = float(np.std(test.diffs, ddof=1))
    alpha = test.alpha / evidence.rivals
    return max(len(test.diffs) + 1, stats.seeds_needed(sd, clear**0.5, alpha=alpha)), effect
