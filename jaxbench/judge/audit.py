"""Applying every rule. To add one, write a function and list it here."""

import dataclasses
from collections.abc import Collection, Iterable
from typing import NamedTuple

from jaxbench.judge.evidence import FILE_FINDINGS, Evidence, Finding
from jaxbench.judge.rules import cliffs, ranges, scores, training, tuning
from jaxbench.judge.rules.base import Fault, Rule
from jaxbench.spec.errors import unknown

RULES: tuple[Rule, ...] = (
    scores.math_check_failed,
    tuning.tuned_on_test,
    scores.not_learned,
    scores.below_linear,
    training.undertrained,
    scores.failed_runs,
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
    scores.shared_rows,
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


def require_known(codes: Iterable[str]) -> None:
    """Insist that each of these is the code of a finding."""
    known = dict.fromkeys([*(rule.__name__ for rule in RULES), *FILE_FINDINGS])
    for code in codes:
        if code not in known:
            raise unknown("finding to accept:", code, known)


def _weighed(finding: Finding, accepted: Collection[str]) -> Finding:
    """A blocking finding names the flag that accepts it. Once accepted, it is only a warning."""
    way_on = f" If you know better, pass --accept {finding.code}."
    message = finding.message.removesuffix(way_on)
    if finding.severity != "blocking":
        return finding
    if finding.code in accepted:
        return dataclasses.replace(finding, severity="warning", message=message)
    return dataclasses.replace(finding, message=message + way_on)


class Audit(NamedTuple):
    """The findings, blocking ones first, and a sentence for each check that could not be made."""

    findings: list[Finding]
    not_checked: list[str]


def blocking_first(findings: Iterable[Finding]) -> list[Finding]:
    """Each finding once, with those that block first."""
    return sorted(dict.fromkeys(findings), key=lambda finding: finding.severity != "blocking")


def examine(evidence: Evidence) -> Audit:
    """Apply every rule to one comparison. The findings that it already has are kept."""
    findings = list(evidence.findings)
    not_checked = []
    for rule in RULES:
        may_block = not (evidence.in_campaign and rule in _HOW_AN_ARM_IS_WRITTEN)
        for result in rule(evidence):
            if isinstance(result, Fault):
                severity = "blocking" if result.blocks and may_block else "warning"
                findings.append(Finding(rule.__name__, severity, result.arm, result.message))  # type: ignore[arg-type]
            else:
                not_checked.append(f"{rule.__name__}: {result.reason}.")
    weighed = (_weighed(finding, evidence.accepted) for finding in findings)
    return Audit(blocking_first(weighed), not_checked)
