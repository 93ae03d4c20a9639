"""The protocol, carried out by the engine."""

import dataclasses
import functools
import importlib.metadata
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import jax
import numpy as np

from jaxbench.engine.tracing import Traced
from jaxbench.engine.trainer import Trainer
from jaxbench.judge.study import Setup, Study, TrainedArm
from jaxbench.protocol import locate, search, stages
from jaxbench.protocol.search import Goal
from jaxbench.report.document import CheckRecord
from jaxbench.report.report import documents_in
from jaxbench.spec import experiment, model
from jaxbench.spec.seeds import Seed
from jaxbench.tracks.source import VALIDATION
from jaxbench.tracks.track import score_references


def _goal(trainer: Trainer, root: int, usual: bool) -> Goal:
    track, draws = trainer.track, map(trainer.data.draw, locate.tuning_seeds(root).each())
    floors = [score_references(track, draw, VALIDATION, "constant", usual) for draw in draws]
    constant = float(np.mean([floor["constant"] for floor in floors])) if floors[0] else None
    return Goal(track.higher_is_better, constant)


def _trained(name: str, tuned: stages.Tuned, trainer: Trainer) -> TrainedArm:
    method, run, _, feed = traced = trainer.tracer(tuned.entrant.arm, tuned.located.best)
    takers = {k: [r for r, own in method.routes.items() if k in own] for k in tuned.located.best}
    called = model.name_of(method.model_spec)
    return TrainedArm(name, tuned, called, run.parameters, traced.step_flops, takers, feed.budget)


def _setup(trainer: Trainer) -> Setup:
    track, backend = trainer.track, trainer.backend
    return Setup(
        track=track.name,
        metric=track.metric_name,
        higher_is_better=track.higher_is_better,
        ideal=track.ideal,
        notes=track.notes,
        epochs=track.epochs,
        budget=trainer.budget,
        precision=trainer.precision,
        layout="wide" if backend.wide else "loop",
        environment={
            **{name: importlib.metadata.version(name) for name in ("jax", "flax", "optax")},
            "device": backend.devices[0].device_kind,
            "devices": jax.device_count(),
            "processes": jax.process_count(),
        },
    )


def first_run(arm: experiment.Arm, trainer: Trainer) -> Traced:
    """The arm at the first configuration that will be tried."""
    return trainer.tracer(arm, search.start(experiment.search_space(arm, trainer.track.model))[0])


def growing(
    arms: Mapping[str, experiment.Arm],
    settings: stages.Settings,
    trainer: Trainer,
    out: str | os.PathLike[str] | None,
    math: CheckRecord | None = None,
    *,
    every_batch: bool = False,
    references: bool = True,
    flops: float | None = None,
) -> Iterator[Study]:
    """The study at each look, with the reference predictors scored on the same seeds.

    At equal compute each run gets `flops`, by default those of the first arm.
    """
    track, setup = trainer.track, _setup(trainer)
    trained, scores = list[TrainedArm](), list[dict[str, float]]()
    first = first_run(next(iter(arms.values())), trainer)
    usual = first.written.validate.result.layout is None
    if settings.budget == "compute":
        trainer.tracer.equalise(flops or first.step_flops * first.feed.budget.steps)
    for tuned in stages.conduct(
        list(arms.values()),
        [experiment.search_space(arm, track.model) for arm in arms.values()],
        settings,
        _goal(trainer, settings.seed, usual),
        functools.partial(trainer.train, "tuning"),
        functools.partial(trainer.train, "confirming", keep_weights=True),
        every_batch,
    ):
        trained = trained or [_trained(*pair, trainer) for pair in zip(arms, tuned, strict=True)]
        trained = [
            dataclasses.replace(arm, tuned=now) for arm, now in zip(trained, tuned, strict=True)
        ]
        new = range(len(scores), len(tuned[0].confirmed.chosen) * references)
        draws = (trainer.data.draw(Seed(settings.seed, n)) for n in new)
        scores += [score_references(track, draw, usual=usual) for draw in draws]
        by_name = {name: [own[name] for own in scores] for one in scores[:1] for name in one}
        study = Study(
            setup, settings, trained, by_name, trainer.resumed, math.passed if math else None
        )
        yield study if out is None else dataclasses.replace(study, seen=_seen(study, Path(out)))


def _seen(study: Study, folder: Path) -> list[int]:
    """The numbers of seeds of the folder's reports whose scores are the first of the study's."""
    ours = np.array([arm.evidence.scores for arm in study.arms])
    counts = set()
    for document in documents_in(folder):
        if document.training and document.training.seed == study.settings.seed:
            count = document.training.n_seeds
            theirs = np.array([arm.full.per_seed for arm in document.arms], float)
            if count < study.seeds and len(theirs) == len(ours):
                alike = np.isclose(theirs, ours[:, :count], rtol=1e-6, equal_nan=True)
                counts |= {count} if alike.all() else set()
    return sorted(counts)
