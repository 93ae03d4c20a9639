"""Applying every rule. To add one, write a function and list it here."""

from collections.abc import Iterable
from typing import NamedTuple

from jaxbench.judge.evidence import Evidence, Finding
from jaxbench.judge.rules import cliffs, ranges, scores, training, tuning
from jaxbench.judge.rules.base import Fault, Rule

RULES: tuple[Rule, ...] = (
    scores.math_check_failed,
    tuning.tuned_on_test,
    scores.not_learned,
    scores.below_linear,
    training.undertrained,
    scores.diverged,
    scores.diverged_later,
    tuning.edge_optimum,
    ranges.held_back,
    ranges.coarse_axis,
    ranges.unsettled,
    tuning.inert_knob,
    tuning.unequal_budget,
    tuning.duplicate_config,
    cliffs.tuning_luck,
    scores.identical_arms,
    scores.capacity_mismatch,
    scores.unequal_batch,
    scores.unequal_spread,
    scores.underpowered,
    training.optional_stopping,
)

_HOW_AN_ARM_IS_WRITTEN = (
    scores.not_learned,
    scores.diverged,
    tuning.edge_optimum,
    ranges.held_back,
    ranges.coarse_axis,
    tuning.inert_knob,
    tuning.unequal_budget,
)
"""A campaign only claims that an idea beats the champion as written, so there these only warn."""


class Audit(NamedTuple):
    """The findings, blocking ones first, and a sentence for each check that could not be made."""

    findings: list[Finding]
    not_checked: list[str]


def blocking_first(findings: Iterable[Finding]) -> list[Finding]:
    """Each finding once, with those that block first."""
    return sorted(dict.fromkeys(findings), key=lambda finding: finding.severity != "blocking")


def examine(evidence: Evidence) -> Audit:
    """Apply every rule to one comparison. The findings that it already has are kept."""
    findings, not_checked = list(evidence.findings), []
    for rule in RULES:
        may_block = not (evidence.in_campaign and rule in _HOW_AN_ARM_IS_WRITTEN)
        for result in rule(evidence):
            if isinstance(result, Fault):
                severity = "blocking" if result.blocks and may_block else "warning"
                findings.append(Finding(rule.__name__, severity, result.arm, result.message))  # type: ignore[arg-type]
            else:
                not_checked.append(f"{rule.__name__}: {result.reason}.")
    return Audit(blocking_first(findings), not_checked)
