"""What the kit itself trained, as evidence."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from jaxbench.judge.evidence import ArmEvidence, Cost, Evidence, compare_scores
from jaxbench.protocol.stages import Settings, Tuned
from jaxbench.spec.budget import Budget
from jaxbench.spec.space import log_axes, step_size_in


@dataclasses.dataclass(frozen=True)
class TrainedArm:
    """An arm's tuning and results, with what its model is called and what it costs."""

    name: str
    tuned: Tuned
    model: str
    parameters: int
    step_flops: int

    @property
    def varied(self) -> list[str]:
        """The knobs that have more than one value."""
        space = self.tuned.entrant.space
        return [name for name, axis in space.items() if not isinstance(axis, tuple) or axis[1:]]

    @property
    def not_retuned(self) -> list[str]:
        """Those of them that stayed as located."""
        return [name for name in self.varied if name not in self.tuned.entrant.retuned]

    @property
    def evidence(self) -> ArmEvidence:
        """What the audit reads."""
        entrant, located, confirmed = self.tuned
        scores, axes = confirmed.chosen.test, log_axes(entrant.space)
        runs = sum(len(trial.scores) for trial in located.trials) + sum(map(len, confirmed.windows))
        return ArmEvidence(
            name=self.name,
            scores=tuple(scores.tolist()),
            mean=float(np.mean(scores)),
            best=located.best,
            sweep=located.trials,
            step_size=next(iter(axes), None) or step_size_in(self.varied),
            trials=max(map(len, confirmed.windows)),
            cost=Cost(self.parameters, self.step_flops, runs, located.seconds + confirmed.seconds),
            windows=tuple(confirmed.windows) if entrant.retuned and axes else (),
        )


@dataclasses.dataclass(frozen=True)
class Setup:
    """The track as it was trained on, and the machine."""

    track: str
    metric: str
    higher_is_better: bool
    ideal: float | None
    notes: Sequence[str]
    epochs: int
    budget: Budget
    precision: str
    layout: str
    environment: Mapping[str, str | int]


@dataclasses.dataclass(frozen=True)
class Study:
    """Arms that were tuned and trained alike."""

    setup: Setup
    settings: Settings
    arms: Sequence[TrainedArm]
    references: Mapping[str, Sequence[float]]
    resumed: int

    def evidence(self) -> list[Evidence]:
        """Each later arm as the idea, against the first as the baseline."""
        baseline, *ideas = (arm.evidence for arm in self.arms)
        higher = self.setup.higher_is_better
        return [
            Evidence(
                baseline,
                idea,
                higher,
                compare_scores(baseline.scores, idea.scores, higher, self.settings.alpha),
                self.references,
                self.setup.ideal,
                self.settings.margin,
                tuned_apart=True,
            )
            for idea in ideas
        ]
