"""Applying every rule. To add one, write a function and list it here."""

import dataclasses
from collections.abc import Sequence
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
    tuning.edge_optimum,
    ranges.held_back,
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


class Audit(NamedTuple):
    """The findings, blocking ones first, and a sentence for each check that could not be made."""

    findings: list[Finding]
    not_checked: list[str]


def _blocking_first(findings: Sequence[Finding]) -> list[Finding]:
    return sorted(dict.fromkeys(findings), key=lambda finding: finding.severity != "blocking")


def examine(evidence: Evidence, known: Sequence[Finding] = ()) -> Audit:
    """Apply every rule to one comparison, of which some findings may be `known` already."""
    findings, not_checked = list(known), []
    for rule in RULES:
        for result in rule(evidence):
            if isinstance(result, Fault):
                severity = "blocking" if result.blocks else "warning"
                findings.append(Finding(rule.__name__, severity, result.arm, result.message))  # type: ignore[arg-type]
            else:
                not_checked.append(f"{rule.__name__}: {result.reason}.")
    return Audit(_blocking_first(findings), not_checked)


def by_name(family: Sequence[Evidence], audits: Sequence[Audit]) -> list[Finding]:
    """The findings of a race, each under its arm's name, and the baseline's only once."""
    named = [
        dataclasses.replace(finding, arm=evidence.arms[_concerned(finding)].name)
        for evidence, audit in zip(family, audits, strict=True)
        for finding in audit.findings
    ]
    return _blocking_first(named)


def _concerned(finding: Finding) -> str:
    """A finding about the pair belongs with the rival, as the baseline is in every pair."""
    return "idea" if finding.arm is None or finding.code == "unequal_budget" else finding.arm
