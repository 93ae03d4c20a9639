"""What the rules for files share."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxbench.judge import verdict
from jaxbench.judge.evidence import ArmEvidence, Evidence, with_test
from jaxbench.scores import names
from jaxbench.scores.arms import ArmRows


def arm_of(name: str, scores: np.ndarray) -> ArmEvidence:
    """An arm of which only the scores are known."""
    return ArmEvidence(name, tuple(scores.tolist()), float(np.mean(scores)))


class Case(NamedTuple):
    """A comparison, and the rows behind it. A fixed target has no rows, so `runs` may be one."""

    evidence: Evidence
    runs: Sequence[ArmRows]
    alpha: float
    paired: bool

    @property
    def scores(self) -> list[np.ndarray]:
        """For each of `runs`; NaN where one failed."""
        return [np.array(arm.scores) for arm in self.evidence.arms.values()][-len(self.runs) :]

    @property
    def is_decided(self) -> bool:
        """Whether there is a verdict to be wrong."""
        return verdict.practical(self.evidence) != "inconclusive"

    @property
    def is_wide(self) -> bool:
        """Whether each arm has a column of its own."""
        return self.runs[0].scores != self.runs[-1].scores

    def is_keyed_by(self, role: str) -> bool:
        """Whether a column with a name of this kind tells the runs apart."""
        return any(names.is_a(role, key) for key in self.runs[-1].keys)

    def rescored(self, scores: Sequence[np.ndarray]) -> "Case":
        """The same comparison, had `runs` scored so."""
        roles = list(self.evidence.arms)[-len(self.runs) :]
        arms = {
            role: arm_of(runs.name, own)
            for role, runs, own in zip(roles, self.runs, scores, strict=True)
        }
        evidence = dataclasses.replace(self.evidence, **arms)  # type: ignore[arg-type]
        return self._replace(evidence=with_test(evidence, self.alpha, self.paired))

    def failing(self, masks: Sequence[np.ndarray]) -> "Case":
        """The same comparison, with the masked runs as failures."""
        return self.rescored(list(map(np.where, masks, [np.nan] * len(masks), self.scores)))

    def differs_from(self, other: "Case") -> bool:
        """Whether `other` has another verdict."""
        return verdict.practical(self.evidence) != verdict.practical(other.evidence)

    def where(self, masks: Sequence[np.ndarray]) -> str:
        """Words such as "new, line 3, 7" for the masked runs."""
        pairs = zip(self.runs, masks, strict=True)
        return "; ".join(
            f"{runs.name}, {runs.table.where(own)}" for runs, own in pairs if own.any()
        )
