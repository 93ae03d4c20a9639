"""An idea against the champions, as it stands after some batch of seeds."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from jaxbench.judge import suite
from jaxbench.judge.decisions import Decision, decide
from jaxbench.judge.evidence import ArmEvidence, Evidence, with_test
from jaxbench.judge.looks import Look
from jaxbench.judge.study import Study
from jaxbench.spec.experiment import told_apart


def _eased(evidence: Evidence, margin: float) -> Evidence:
    """`evidence` as if the champion had that share more left to gain, on every seed."""
    scores = np.array(evidence.baseline.scores)
    worse = scores + evidence.sign * margin * evidence.left_to_gain(scores)
    baseline = dataclasses.replace(evidence.baseline, scores=tuple(worse.tolist()))
    return dataclasses.replace(evidence, baseline=baseline, margin=0.0)


@dataclasses.dataclass(frozen=True)
class Matchup:
    """A study of the present champion, of any others that no idea has beaten, and of the idea.

    Attributes:
        no_worse: If given, the idea has to be no more than this share behind each champion.
            Otherwise it has to beat the present one.
    """

    study: Study
    no_worse: float | None = None
    looks: Sequence[Look] = ()

    @property
    def seeds(self) -> int:
        """How many seeds have been trained."""
        return self.study.seeds

    @property
    def at_planned_look(self) -> bool:
        """Whether a verdict may be given on this many seeds."""
        return self.study.at_planned_look

    @functools.cached_property
    def pairs(self) -> list[Study]:
        """Each champion with the idea."""
        *champions, idea = self.study.arms
        pairs = []
        for champion in champions:
            first, second = told_apart(champion.name, idea.name)
            arms = [champion._replace(name=first), idea._replace(name=second)]
            pairs.append(dataclasses.replace(self.study, arms=arms, looks=self.looks))
        return pairs

    @property
    def _required(self) -> list[Study]:
        return self.pairs if self.no_worse else self.pairs[:1]

    @functools.cached_property
    def gains(self) -> np.ndarray:
        """`[seed]`: the idea's gain over the champion that it leads by least.

        The margin of `no_worse` is added to it.
        """
        setup = self.study.setup
        by_champion = []
        for pair in self._required:
            a, b = (
                ArmEvidence("", tuple(runs.test.tolist()), lost=list(runs.errors))
                for runs in (arm.confirmed.chosen for arm in pair.arms)
            )
            untested = Evidence(a, b, setup.higher_is_better, None, ideal=setup.ideal)
            by_champion.append(suite.gains(_eased(untested, self.no_worse or 0.0)))
        return min(by_champion, key=np.mean)

    @property
    def summary(self) -> tuple[float, float, int]:
        """The mean and the standard deviation of `gains`, and their number."""
        return float(self.gains.mean()), float(self.gains.std(ddof=1)), self.seeds

    @functools.cached_property
    def claims(self) -> list[Decision]:
        """The verdict on each thing that the idea has to show."""
        if not self.no_worse:
            return self.pairs[0].decisions
        decisions = []
        for pair in self.pairs:
            eased = _eased(pair.evidence[0], self.no_worse)
            decisions += decide([with_test(eased, eased.alpha)])
        return decisions

    @property
    def won(self) -> bool:
        """Whether the idea has shown all that it has to."""
        return self.at_planned_look and all(claim.worked for claim in self.claims)

    @property
    def beats_all(self) -> bool:
        """Whether it has also beaten every champion outright."""
        return self.won and all(pair.decisions[0].worked for pair in self.pairs)

    @property
    def decided(self) -> bool:
        """Whether every claim is shown, or one can no longer be."""
        return self.won or not all(claim.worked or claim.needs_seeds for claim in self.claims)

    @property
    def p_value(self) -> float:
        """One-sided, for the weakest claim, and allowing for the looks."""
        tests = [(claim.evidence.sign, claim.evidence.comparison) for claim in self.claims]
        return max(
            test.p_value / 2 if sign * test.estimate < 0 else 1 - test.p_value / 2
            for sign, test in tests
            if test
        )

    def look(self) -> Look:
        """What the seeds so far say of the idea against the present champion."""
        return self.pairs[0].look()
