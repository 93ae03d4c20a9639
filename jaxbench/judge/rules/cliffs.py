"""The rule for step sizes that are best just short of a cliff, in reports from release 0.1.0.

Its arms shared one grid offset. At a cliff, a score improves steadily as a seed's grid shifts, and
jumps back when a trial falls over. An arm whose grid sits a little nearer the cliff wins on most
seeds and loses heavily on a few. The differences average zero but are not symmetric, so the
sign-flip test is fooled whenever no seed happens to be one of the few.
"""

import math

import numpy as np

from jaxbench import stats
from jaxbench.judge import verdict
from jaxbench.judge.evidence import ArmEvidence, Evidence
from jaxbench.judge.rules.base import Fault, Results, Unchecked
from jaxbench.stats.power import detectable

CLIFF = 3.0
"""How many times steeper one side of the best trial must be than the other."""


def _grid_noise(arm: ArmEvidence, sign: int) -> float:
    """The sd that the grid's shift gives the arm's scores at a cliff; 0 if there is no cliff."""
    sides: dict[int, list[float]] = {-1: [], 1: []}
    for window in arm.windows:
        errors = np.where(np.isfinite(window), sign * np.array(window), np.inf)
        if np.isfinite(errors).any():
            best = int(np.argmin(errors))
            for side, gaps in sides.items():
                if 0 <= best + side < len(errors):
                    gaps.append(errors[best + side] - errors[best])
    if not all(sides.values()):
        return 0.0
    gentle, steep = sorted(float(np.median(gaps)) for gaps in sides.values())
    if steep < CLIFF * gentle:
        return 0.0
    # A uniform shift spreads scores over one step of the gentle side, but no more than was seen.
    return min(gentle / math.sqrt(12), float(np.std(arm.scores, ddof=1)))


def tuning_luck(evidence: Evidence) -> Results:
    """Both arms are tuned against a cliff, and where their grids fall could explain the result."""
    test = evidence.comparison
    if not (evidence.shared_offsets and test and test.diffs) or test.on_ranks:
        return
    if verdict.practical(evidence) not in ("helps", "harms"):
        return
    if not all(arm.windows and arm.scores for arm in evidence.arms.values()):
        yield Unchecked("it needs both arms' step sizes to be tuned again on every seed")
        return
    # What the differences would vary by, had each arm's grid been shifted independently.
    sd = math.sqrt(2) * min(_grid_noise(arm, evidence.sign) for arm in evidence.arms.values())
    count = len(test.diffs)
    alpha = test.alpha / evidence.rivals
    luck = detectable(sd / math.sqrt(count), count - 1, alpha, power=0.5)
    if abs(test.delta_mean) < luck:
        yield Fault(
            None,
            "Both arms do best just short of a far worse step size, where merely rescaling the "
            f"step size can make a difference of {luck:.3g} on {count} seeds. The observed one is "
            f"{abs(test.delta_mean):.3g}. About "
            f"{stats.seeds_needed(sd, test.delta_mean, alpha=alpha)} seeds would tell them apart.",
            blocks=True,
        )
