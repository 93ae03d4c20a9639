"""What `run` and `race` share: the protocol, carried out by the engine."""

import functools
import importlib.metadata
from collections.abc import Mapping

import jax
import numpy as np

from jaxbench.engine.trainer import Trainer
from jaxbench.judge.study import Setup, Study, TrainedArm
from jaxbench.protocol import locate, stages
from jaxbench.protocol.search import Goal
from jaxbench.spec import experiment, model
from jaxbench.spec.seeds import Seed
from jaxbench.tracks.source import VALIDATION
from jaxbench.tracks.track import score_references


def _goal(trainer: Trainer, root: int) -> Goal:
    track, draws = trainer.track, map(trainer.feed.draw, locate.tuning_seeds(root).each())
    floors = [score_references(track, draw, VALIDATION, only="constant") for draw in draws]
    constant = float(np.mean([floor["constant"] for floor in floors])) if floors[0] else None
    return Goal(track.higher_is_better, constant)


def _trained(name: str, tuned: stages.Tuned, trainer: Trainer) -> TrainedArm:
    method, run, _ = trainer.tracer(tuned.entrant.arm, tuned.located.best)
    return TrainedArm(name, tuned, model.name_of(method.model_spec), run.parameters, run.step_flops)


def _setup(trainer: Trainer) -> Setup:
    track, backend = trainer.track, trainer.backend
    return Setup(
        track=track.name,
        metric=track.metric_name,
        higher_is_better=track.higher_is_better,
        ideal=track.ideal,
        notes=track.notes,
        epochs=track.epochs,
        budget=trainer.feed.budget,
        precision=trainer.precision,
        layout="wide" if backend.wide else "loop",
        environment={
            **{name: importlib.metadata.version(name) for name in ("jax", "flax", "optax")},
            "device": backend.devices[0].device_kind,
            "devices": jax.device_count(),
            "processes": jax.process_count(),
        },
    )


def conduct(
    arms: Mapping[str, experiment.Arm], settings: stages.Settings, trainer: Trainer
) -> Study:
    """Tune and train each of the named arms, and score the reference predictors beside them."""
    track = trainer.track
    tuned = stages.conduct(
        list(arms.values()),
        [experiment.search_space(arm, track.model) for arm in arms.values()],
        settings,
        _goal(trainer, settings.seed),
        functools.partial(trainer.train, "tuning"),
        functools.partial(trainer.train, "confirming", keep_weights=True),
    )
    seeds = (Seed(settings.seed, number) for number in range(settings.seeds))
    references = [score_references(track, trainer.feed.draw(seed)) for seed in seeds]
    return Study(
        _setup(trainer),
        settings,
        [_trained(name, one, trainer) for name, one in zip(arms, tuned, strict=True)],
        {name: [scores[name] for scores in references] for name in references[0]},
        trainer.resumed,
    )
