"""Both stages, for any number of arms."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np

from jaxbench.engine.outcome import stacked_probes
from jaxbench.engine.run import curve_steps
from jaxbench.engine.trainer import Trainer
from jaxbench.judge.evidence import ArmEvidence, Cost, Evidence, compare_scores
from jaxbench.models import resolve
from jaxbench.protocol import confirm, locate, search
from jaxbench.spec import experiment, knobs
from jaxbench.spec.errors import require_count, require_fraction, unknown
from jaxbench.spec.experiment import Arm
from jaxbench.spec.seeds import Seed
from jaxbench.spec.space import Config, log_axes, step_size_in
from jaxbench.tracks.data import VALIDATION
from jaxbench.tracks.track import Track, score_references

PROTOCOLS = ("retune", "fixed")


@dataclasses.dataclass(frozen=True)
class Settings:
    """The arguments of `jb.run` that shape an experiment and its verdict."""

    seeds: int
    seed: int
    protocol: str
    alpha: float
    margin: float

    def __post_init__(self) -> None:
        require_count("seeds", self.seeds, least=2)
        require_count("seed", self.seed, least=0)
        require_fraction("alpha", self.alpha)
        require_fraction("margin", self.margin, zero=True)
        if self.protocol not in PROTOCOLS:
            raise unknown("protocol", self.protocol, PROTOCOLS)


@dataclasses.dataclass(frozen=True)
class ArmResult:
    """An arm's evidence, and the details of the run that each seed chose."""

    evidence: ArmEvidence
    model: str
    retuned: tuple[str, ...]
    not_retuned: tuple[str, ...]
    configs: Sequence[Config]
    validation: Sequence[float]
    curves: np.ndarray
    probes: Mapping[str, np.ndarray]
    run_ids: Sequence[str]


@dataclasses.dataclass(frozen=True)
class Study:
    """Arms that were tuned and trained alike."""

    track: Track
    settings: Settings
    arms: Sequence[ArmResult]
    references: Mapping[str, Sequence[float]]
    curve_steps: Sequence[int]
    batch_size: int
    resumed: int

    def evidence(self) -> list[Evidence]:
        """Each later arm as the idea, against the first as the baseline."""
        baseline, *ideas = (arm.evidence for arm in self.arms)
        higher = self.track.higher_is_better
        return [
            Evidence(
                baseline,
                idea,
                higher,
                compare_scores(baseline.scores, idea.scores, higher, self.settings.alpha),
                self.references,
                self.track.ideal,
                self.settings.margin,
                tuned_apart=True,
            )
            for idea in ideas
        ]


def arm_name(arm: Arm, fallback: str) -> str:
    """The arm's own name, or else those of its parts, such as "adam + Residual"."""
    parts = [knobs.name_of(arm.optimizer, fallback)]
    if arm.model is not None:
        parts.append(resolve.name_of(arm.model))
    if arm.penalty is not None:
        parts.append(knobs.name_of(arm.penalty, "penalty"))
    return str(arm.name or " + ".join(parts))


def _result(
    name: str,
    entrant: confirm.Entrant,
    tuned: locate.Located,
    final: confirm.Confirmed,
    trainer: Trainer,
) -> ArmResult:
    _, program = trainer.compiler(entrant.arm, tuned.best)
    runs = len(tuned.trials) * locate.TUNING_SEEDS + sum(map(len, final.windows))
    scores = tuple(run.test for run in final.runs)
    varied = [
        name for name, axis in entrant.space.items() if not isinstance(axis, tuple) or axis[1:]
    ]
    return ArmResult(
        evidence=ArmEvidence(
            name=name,
            scores=scores,
            mean=float(np.mean(scores)),
            best=tuned.best,
            sweep=tuned.trials,
            step_size=next(iter(log_axes(entrant.space)), None) or step_size_in(varied),
            trials=max(map(len, final.windows)),
            cost=Cost(program.parameters, program.step_flops, runs, tuned.seconds + final.seconds),
            windows=tuple(final.windows) if entrant.retuned and log_axes(entrant.space) else (),
        ),
        model=resolve.name_of(experiment.model_of(entrant.arm, trainer.feed.track)),
        retuned=entrant.retuned,
        not_retuned=tuple(knob for knob in varied if knob not in entrant.retuned),
        configs=final.configs,
        validation=[run.validation for run in final.runs],
        curves=np.stack([run.curve for run in final.runs]),
        probes=stacked_probes(final.runs),
        run_ids=[run.run_id for run in final.runs],
    )


def conduct(arms: Mapping[str, Arm], settings: Settings, trainer: Trainer) -> Study:
    """Locate and confirm each of the named arms."""
    feed, track = trainer.feed, trainer.feed.track
    spaces = [experiment.search_space(arm, track) for arm in arms.values()]
    tuning_draws = [feed(seed)[0] for seed in locate.tuning_seeds(settings.seed)]
    floors = [score_references(track, draw, VALIDATION, only="constant") for draw in tuning_draws]
    constant = float(np.mean([floor["constant"] for floor in floors])) if floors[0] else None
    goal = search.Goal(track.higher_is_better, constant)
    tuning = functools.partial(trainer.train, "tuning")
    located = locate.locate(list(arms.values()), spaces, settings.seed, goal, tuning)
    retune = settings.protocol == "retune"
    entrants = [
        confirm.Entrant(arm, space, tuned.best, experiment.retuned_axes(arm, space) * retune)
        for arm, space, tuned in zip(arms.values(), spaces, located, strict=True)
    ]
    seeds = [Seed(settings.seed, number) for number in range(settings.seeds)]
    confirming = functools.partial(trainer.train, "confirming", keep_weights=True)
    confirmed = confirm.confirm(entrants, seeds, track.higher_is_better, confirming)
    references = [score_references(track, feed(seed)[0]) for seed in seeds]
    stages = zip(arms, entrants, located, confirmed, strict=True)
    return Study(
        track,
        settings,
        [_result(*stage, trainer) for stage in stages],
        {name: [scores[name] for scores in references] for name in references[0]},
        curve_steps(feed).tolist(),
        feed.batch_size,
        trainer.resumed,
    )
