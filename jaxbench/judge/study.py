"""What the kit itself trained, as evidence."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from jaxbench.judge import audit, verdict
from jaxbench.judge.evidence import (
    ArmEvidence,
    Cost,
    Evidence,
    RangeEvidence,
    compare_scores,
    corrected,
)
from jaxbench.protocol.stages import Settings, Tuned
from jaxbench.spec.budget import Budget
from jaxbench.spec.space import Log, Range, ranges, step_size_in, step_size_of


@dataclasses.dataclass(frozen=True)
class TrainedArm:
    """An arm's tuning and results, with its model's name, its cost and who took each knob."""

    name: str
    tuned: Tuned
    model: str
    parameters: int
    step_flops: int
    takers: Mapping[str, Sequence[str]]
    budget: Budget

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
    def runs(self) -> int:
        """How many it trained, in both stages."""
        return self.tuned.located.runs + self.tuned.confirmed.validation.size

    def by_step_size(self, trials: np.ndarray) -> np.ndarray:
        """`[seed, trial]` values, with each seed's in order of its first re-tuned axis."""
        first = next(iter(self.tuned.confirmed.knobs.values()), None)
        if first is None or first.dtype == object:
            return trials
        return np.take_along_axis(trials, np.argsort(first, axis=1), axis=1)

    def _range(self, name: str, axis: Range) -> RangeEvidence:
        _, located, confirmed, _ = self.tuned
        seeds = confirmed if name in confirmed.knobs else located.centring
        assert seeds
        trials, winners = seeds.knobs[name], seeds.winners()[name]
        sound, walls = np.isfinite(seeds.chosen.validation), located.walls[name]
        rivals = trials.shape[1] - 1
        ranks = (trials < winners[:, None]).sum(axis=1) / rivals if rivals else 0 * winners + 0.5
        return RangeEvidence(
            scale="log" if isinstance(axis, Log) else "linear",
            limits=axis.limits,
            walls=(walls.low, walls.high),
            searched=walls.searched,
            idle=walls.idle,
            winners=[v if ok else None for v, ok in zip(winners.tolist(), sound, strict=True)],
            ranks=[v if ok else None for v, ok in zip(ranks.tolist(), sound, strict=True)],
        )

    @functools.cached_property
    def evidence(self) -> ArmEvidence:
        """What the audit reads."""
        entrant, located, confirmed, _ = self.tuned
        seconds, steps, batch = (
            located.seconds + confirmed.seconds,
            self.budget.steps,
            self.budget.batch,
        )
        return ArmEvidence(
            name=self.name,
            scores=tuple(confirmed.chosen.test.tolist()),
            mean=float(np.mean(confirmed.chosen.test)),
            best=located.best,
            sweep=located.trials,
            step_size=step_size_of(entrant.space) or step_size_in(self.varied),
            trials=confirmed.validation.shape[1],
            cost=Cost(self.parameters, self.step_flops, self.runs, seconds, steps, batch),
            windows=self.by_step_size(confirmed.validation).tolist() if entrant.retuned else (),
            curves=confirmed.chosen.curves.tolist(),
            ranges={name: self._range(name, axis) for name, axis in ranges(entrant.space).items()},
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
class Look:
    """One look at the seeds so far: the alpha that it spent, and what it said of each rival.

    `p_value` is the smallest of the rivals', and allows for the looks and for the other rivals.
    """

    seeds: int
    alpha: float
    p_value: float
    verdicts: Sequence[str]


@dataclasses.dataclass(frozen=True)
class Study:
    """Arms that were tuned and trained alike.

    Attributes:
        math_passed: The result of the idea's math check, if it has one.
        seen: The smaller numbers of these seeds on which a verdict had been seen before.
        looks: Every look up to this one.
        in_campaign: Whether the claim is only about the arms as written, with their limits.
    """

    setup: Setup
    settings: Settings
    arms: Sequence[TrainedArm]
    references: Mapping[str, Sequence[float]]
    resumed: int = 0
    math_passed: bool | None = None
    seen: Sequence[int] = ()
    looks: Sequence[Look] = ()
    in_campaign: bool = False

    @property
    def seeds(self) -> int:
        """How many seeds have been trained."""
        return len(self.arms[0].tuned.confirmed.chosen)

    @property
    def seconds(self) -> float:
        """The time spent training, summed over the calls in flight."""
        return sum(arm.tuned.located.seconds + arm.tuned.confirmed.seconds for arm in self.arms)

    def looked(self, earlier: Sequence[Look] = ()) -> "Study":
        """The study with a look at its seeds so far, after the `earlier` ones."""
        family = corrected(self.evidence())
        verdicts = [verdict.judge(one, audit.examine(one).findings).practical for one in family]
        least = min(one.comparison.p_value for one in family if one.comparison)
        spent = self.settings.alpha / len(self.settings.looks(len(family)))
        return dataclasses.replace(self, looks=[*earlier, Look(self.seeds, spent, least, verdicts)])

    def evidence(self) -> list[Evidence]:
        """Each later arm as the idea, against the first as the baseline."""
        baseline, *ideas = (arm.evidence for arm in self.arms)
        higher, alpha = self.setup.higher_is_better, self.settings.alpha
        share = 1 / len(self.settings.looks(len(ideas)))
        return [
            Evidence(
                baseline,
                idea,
                higher,
                compare_scores(baseline.scores, idea.scores, higher, alpha, share=share),
                self.references,
                self.setup.ideal,
                self.settings.margin,
                self.math_passed,
                tuned_apart=True,
                share=share,
                seen=self.seen,
                in_campaign=self.in_campaign,
            )
            for idea in ideas
        ]


def until_decided(studies: Iterable[Study]) -> Study:
    """The first of a growing study's looks that leaves no rival inconclusive, or else the last.

    A blocking finding ends it too, as more seeds would only be spent on a faulty experiment.
    """
    looks: Sequence[Look] = ()
    for study in studies:
        study = study.looked(looks)
        if "inconclusive" not in (looks := study.looks)[-1].verdicts:
            break
    return study
