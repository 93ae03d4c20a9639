"""Which of a campaign's ideas earn a confirmation, when one gives up, and what it comes to."""

import math

import numpy as np

from jaxbench.campaign.ledger import Status
from jaxbench.judge import suite
from jaxbench.judge.decisions import Decision
from jaxbench.judge.rules.base import exceeds_noise
from jaxbench.judge.study import Study
from jaxbench.protocol.trials import PER_AXIS
from jaxbench.stats.power import detectable

WAIVED = ("unequal_budget", "underpowered")
"""A screen proves nothing, and its champion was tuned before the idea was known."""


def trials(axes: int) -> int:
    """A screen's trials on each seed: with several axes, half of a confirmation's."""
    return PER_AXIS * max(1, axes)


def screened(decision: Decision) -> Status | None:
    """The status of an idea that goes no further; None if it is a standard error ahead."""
    codes = {finding.code for finding in decision.findings if finding.severity == "blocking"}
    if codes & {"not_learned", "diverged"} or not np.isfinite(decision.evidence.idea.scores).any():
        return "invalid"
    return None if exceeds_noise(suite.gains(decision.evidence).tolist(), 1) else "discarded"


def hopeless(study: Study) -> bool:
    """Whether a gain one standard error above the one seen would probably still be missed."""
    (evidence,), most = study.evidence, max(study.settings.looks())
    gains = suite.gains(evidence)
    sd = float(gains.std(ddof=1))
    needed = detectable(sd / math.sqrt(most), most - 1, evidence.level, power=0.5)
    return bool(gains.mean() + sd / math.sqrt(len(gains)) < needed)


def status(study: Study) -> Status:
    """What a finished confirmation makes of its idea. Only a planned look can keep it."""
    (decision,) = study.decisions
    if decision.worked and study.at_planned_look:
        return "kept"
    if decision.blocked:
        return "invalid"
    return "discarded" if decision.practical in ("harms", "negligible") else "unproven"
