"""The one place where a verdict is decided: from evidence, through the audit, to its words."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import NamedTuple

from jaxbench.judge import audit, verdict
from jaxbench.judge.evidence import Evidence, Finding, corrected


class Decision(NamedTuple):
    """A verdict, with the evidence and the findings behind it.

    Attributes:
        evidence: Its p-value is corrected for the other comparisons of its family.
        not_checked: A sentence for each audit rule that lacked what it needs.
        uncorrected: The p-value before that correction; None if there was no test.
    """

    evidence: Evidence
    findings: Sequence[Finding]
    not_checked: Sequence[str] = ()
    uncorrected: float | None = None

    @property
    def blocked(self) -> bool:
        """Whether a finding withholds the verdict."""
        return any(finding.severity == "blocking" for finding in self.findings)

    @property
    def practical(self) -> str:
        """A report's `practical_verdict`."""
        return verdict.NOT_JUDGED if self.blocked else verdict.practical(self.evidence)

    @property
    def needs_seeds(self) -> bool:
        """Whether the test is inconclusive, and nothing blocks that more seeds cannot mend.

        They mend only `unsettled`, by giving the tuning time to settle. A difference that is
        already significant stays blocked, since the unsettled seeds would go on counting in it.
        """
        blocking = {finding.code for finding in self.findings if finding.severity == "blocking"}
        is_open = verdict.practical(self.evidence) == "inconclusive"
        return blocking <= {"unsettled"} and is_open and not verdict.needs_rows(self.evidence)

    @property
    def worked(self) -> bool:
        """Whether the idea won."""
        return self.practical == "helps"

    @property
    def system(self) -> str:
        """A report's `system_verdict`, which also weighs the mechanism check."""
        mechanism = self.evidence.mechanism_confirmed
        if self.practical == verdict.NOT_JUDGED:
            return "invalid"
        if self.worked:
            return "partial" if mechanism is False else "worked"
        return "partial" if mechanism else "failed"

    @property
    def confidence(self) -> int:
        """10, less a few points for each reason to doubt; 1 only if there is no verdict."""
        test = self.evidence.comparison
        outcome = self.practical
        if test is None or outcome == verdict.NOT_JUDGED:
            return 1
        narrowly = outcome in ("helps", "harms") and test.p_value > test.alpha / 5
        doubts = 0
        if outcome == "inconclusive":
            doubts += 4
        if narrowly:
            doubts += 1
        if not self.evidence.retuned:
            doubts += 2
        return max(2, 10 - doubts - len(self.findings))


def decide(family: Sequence[Evidence], waived: Collection[str] = ()) -> list[Decision]:
    """Correct comparisons with one baseline for their number, and audit each.

    Findings whose code is `waived` are left out.
    """
    decisions = []
    for alone, evidence in zip(family, corrected(family), strict=True):
        findings, not_checked = audit.examine(evidence)
        findings = [finding for finding in findings if finding.code not in waived]
        uncorrected = alone.comparison.p_value if alone.comparison else None
        decisions.append(Decision(evidence, findings, not_checked, uncorrected))
    return decisions


def findings_by_name(decisions: Sequence[Decision]) -> list[Finding]:
    """The findings of a race, each under its arm's name, and the baseline's only once."""
    return audit.blocking_first(
        dataclasses.replace(finding, arm=decision.evidence.arms[_concerned(finding)].name)
        for decision in decisions
        for finding in decision.findings
    )


def _concerned(finding: Finding) -> str:
    """A finding about the pair belongs with the rival, as the baseline is in every pair."""
    return "idea" if finding.arm is None or finding.code == "unequal_budget" else finding.arm
