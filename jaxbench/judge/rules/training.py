"""Rules about how long the arms were trained, and how many seeds were looked at."""

import numpy as np

from jaxbench.judge.evidence import Evidence
from jaxbench.judge.rules.base import Fault, Results, Unchecked, exceeds_noise
from jaxbench.spec.errors import listing

STEEP = 0.4
"""An undertrained baseline closed this share of what it had left to gain in its second half."""


def undertrained(evidence: Evidence) -> Results:
    """The baseline's validation score is still improving fast when training ends."""
    curves = np.array(evidence.baseline.curves, float)
    if curves.ndim != 2 or curves.shape[1] < 4:
        yield Unchecked("it needs the baseline's learning curves")
        return
    curves, points = curves[np.isfinite(curves).all(axis=1)], curves.shape[1]
    if not len(curves):
        return
    halfway, late, end = curves[:, [points // 2 - 1, points * 4 // 5 - 1, -1]].T
    closed = np.median(evidence.sign * (halfway - end))
    # Validation scores are noisy, and the end was chosen for its score, so most seeds must agree.
    still = exceeds_noise(np.sign(evidence.sign * (late - end)).tolist(), 2)
    if still and closed > STEEP * np.median(evidence.left_to_gain(halfway)):
        yield Fault(
            "baseline",
            f"Its validation score went from {np.median(halfway):.4g} halfway to "
            f"{np.median(end):.4g} at the end, and was still improving. The verdict is about "
            "early progress, and may not hold once both arms converge. Train for more epochs.",
        )


def optional_stopping(evidence: Evidence) -> Results:
    """Seeds were added after a verdict on the earlier ones had been seen."""
    if evidence.seen and evidence.comparison:
        times, alpha = len(evidence.seen) + 1, evidence.comparison.alpha
        yield Fault(
            None,
            f"A verdict on the first {listing(evidence.seen)} of these seeds was already seen. "
            f"Adding seeds after looking makes the p-value too small, by up to {times} times: a "
            f"useless idea can then be significant {min(1, times * alpha):.0%} of the time, not "
            f'{alpha:.0%}. For a sound verdict, use seeds="auto" with a new root seed.',
        )
