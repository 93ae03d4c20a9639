"""Which of a campaign's ideas earn a confirmation, when one gives up, and what it comes to."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from jaxbench.campaign.ledger import Status
from jaxbench.judge import audit, suite, verdict
from jaxbench.judge.evidence import Evidence, Finding
from jaxbench.judge.rules.base import exceeds_noise
from jaxbench.judge.study import Look, Study
from jaxbench.protocol.trials import PER_AXIS
from jaxbench.stats.power import detectable

WAIVED = ("unequal_budget", "underpowered")
"""A screen proves nothing, and its champion was tuned before the idea was known."""


def trials(axes: int) -> int:
    """A screen's trials on each seed: with several axes, half of a confirmation's."""
    return PER_AXIS * max(1, axes)


def _hopelessly_diverged(evidence: Evidence) -> bool:
    return not np.isfinite(evidence.idea.scores).any()


def screened(evidence: Evidence, findings: Sequence[Finding]) -> Status | None:
    """The status of an idea that goes no further; None if it is a standard error ahead."""
    faulty = any(
        f.severity == "blocking" and f.code in ("not_learned", "diverged") for f in findings
    )
    if faulty or _hopelessly_diverged(evidence):
        return "invalid"
    return None if exceeds_noise(suite.gains(evidence).tolist(), 1) else "discarded"


def _hopeless(evidence: Evidence, most: int) -> bool:
    """Whether a gain one standard error above the one seen would probably still be missed."""
    gains = suite.gains(evidence)
    sd = float(gains.std(ddof=1))
    needed = detectable(sd / math.sqrt(most), most - 1, evidence.level, power=0.5)
    return bool(gains.mean() + sd / math.sqrt(len(gains)) < needed)


def confirmed(batches: Iterable[Study]) -> Study:
    """A study that grows until a look decides it, or until it is hopeless after any batch.

    Giving up can only take wins away, so it costs no alpha.
    """
    looks: Sequence[Look] = ()
    for study in batches:
        planned = study.settings.looks()
        if study.seeds in planned:
            looks = study.looked(looks).looks
            if looks[-1].verdicts != ["inconclusive"]:
                break
        if _hopeless(study.evidence()[0], max(planned)):
            break
    return study.looked([look for look in looks if look.seeds < study.seeds])


def status(study: Study) -> Status:
    """What a finished confirmation makes of its idea. Only a planned look can keep it."""
    evidence = study.evidence()[0]
    outcome = verdict.judge(evidence, audit.examine(evidence).findings).practical
    if outcome == "helps" and study.seeds in study.settings.looks():
        return "kept"
    if outcome == verdict.NOT_JUDGED:
        return "invalid"
    return "discarded" if outcome in ("harms", "negligible") else "unproven"
