"""What each part of an arm gains, from variants that were tuned alike on the same seeds."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxbench.judge import audit
from jaxbench.judge.decisions import Decision
from jaxbench.judge.evidence import ArmEvidence, Evidence, Finding, corrected, with_test
from jaxbench.judge.looks import Look
from jaxbench.judge.study import Study


class Parts(NamedTuple):
    """The parts, and whether they are switched off in every combination or one at a time."""

    parts: Sequence[str]
    factorial: bool

    @property
    def variants(self) -> list[frozenset[str]]:
        """What each arm lacks. The first lacks nothing."""
        sizes = range(1 + len(self.parts) if self.factorial else 2)
        return [
            frozenset(parts_off)
            for size in sizes
            for parts_off in itertools.combinations(self.parts, size)
        ]

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The pairs whose interaction can be tested."""
        return list(itertools.combinations(self.parts, 2)) if self.factorial else []


@dataclasses.dataclass(frozen=True)
class Ablation:
    """A study of a design's variants, in their order."""

    design: Parts
    study: Study
    looks: Sequence[Look] = ()

    @functools.cached_property
    def _arms(self) -> dict[frozenset[str], ArmEvidence]:
        family = self.study.evidence
        arms = [family[0].baseline, *(evidence.idea for evidence in family)]
        return dict(zip(self.design.variants, arms, strict=True))

    def _between(self, without: ArmEvidence, including: ArmEvidence) -> Evidence:
        pair = dataclasses.replace(self.study.evidence[0], baseline=without, idea=including)
        return with_test(dataclasses.replace(pair, findings=()), self.study.settings.alpha)

    def _variants(self, without: frozenset[str], including: frozenset[str]) -> Evidence:
        """Two of the arms that were trained, with what was found in their runs."""
        trained = dict(zip(self.design.variants, self.study.arms, strict=True))
        return self.study.between(trained[without], trained[including])

    def _mean(self, is_counted: Callable[[frozenset[str]], bool]) -> ArmEvidence:
        """Each seed's mean over some variants. It has diverged if any of them has."""
        arms = [arm for off, arm in self._arms.items() if is_counted(off)]
        scores = np.mean([arm.scores for arm in arms], axis=0)
        known = [arm.blocks for arm in arms if arm.blocks is not None]
        blocks = np.mean(known, axis=0) if known else None
        return ArmEvidence("", tuple(scores.tolist()), float(scores.mean()), blocks=blocks)

    def _findings(self, part: str) -> list[Finding]:
        """What the audit finds in each two variants that differ in this part alone."""
        findings = []
        for off in self._arms:
            if part in off or off | {part} not in self._arms:
                continue
            pair = self._variants(off | {part}, off)
            for finding in audit.examine(pair).findings:
                if finding.arm or finding.severity == "blocking" or not self.design.factorial:
                    name = pair.arms[finding.arm or "baseline"].name
                    findings.append(dataclasses.replace(finding, arm=name))
        return audit.blocking_first(findings)

    def _gain(self, part: str) -> Evidence:
        if not self.design.factorial:
            return self._variants(frozenset({part}), frozenset())
        return self._between(
            self._mean(lambda off: part in off), self._mean(lambda off: part not in off)
        )

    def _interaction(self, a: str, b: str) -> Evidence:
        """Its difference is half of what `a` gains with `b` on, less what it gains with `b` off."""
        return self._between(
            self._mean(lambda off: (a in off) != (b in off)),
            self._mean(lambda off: (a in off) == (b in off)),
        )

    @staticmethod
    def _decided(
        family: Sequence[Evidence], findings_by_test: Sequence[list[Finding]]
    ) -> list[Decision]:
        decisions = []
        for alone, evidence, findings in zip(
            family, corrected(family), findings_by_test, strict=True
        ):
            uncorrected = alone.comparison.p_value if alone.comparison else None
            decisions.append(Decision(evidence, findings, (), uncorrected))
        return decisions

    @functools.cached_property
    def parts(self) -> list[Decision]:
        """The verdict on each part, with the arm that has it as the idea."""
        parts = self.design.parts
        return self._decided(list(map(self._gain, parts)), list(map(self._findings, parts)))

    @functools.cached_property
    def interactions(self) -> list[Decision]:
        """The verdict on each pair. They are a family of their own."""
        by_part = dict(zip(self.design.parts, self.parts, strict=True))
        findings = [[*by_part[a].findings, *by_part[b].findings] for a, b in self.design.pairs]
        family = list(itertools.starmap(self._interaction, self.design.pairs))
        return self._decided(family, findings) if family else []

    @property
    def seeds(self) -> int:
        """How many seeds have been trained."""
        return self.study.seeds

    @property
    def at_planned_look(self) -> bool:
        """Whether a verdict may be given on this many seeds."""
        return self.study.at_planned_look

    @property
    def decided(self) -> bool:
        """Whether no part needs more seeds."""
        return not any(part.needs_seeds for part in self.parts)

    def look(self) -> Look:
        """What the seeds so far say of the parts."""
        tests = [part.evidence.comparison for part in self.parts]
        least = min(test.p_value for test in tests if test)
        spent = self.study.settings.alpha * self.study.evidence[0].share
        return Look(self.seeds, spent, least, [part.practical for part in self.parts])
