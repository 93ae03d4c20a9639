"""The protocol, carried out by the engine."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import jax
import numpy as np

from jaxbench.engine.tracing import Traced
from jaxbench.engine.trainer import Trainer
from jaxbench.judge.study import Setup, Study, TrainedArm
from jaxbench.protocol import search, stages
from jaxbench.protocol.rejections import first_accepted
from jaxbench.protocol.walls import Found
from jaxbench.report.document import CheckRecord
from jaxbench.report.report import documents_in
from jaxbench.spec import experiment, model
from jaxbench.spec.seeds import Seed
from jaxbench.spec.space import Config
from jaxbench.tracks.track import score_references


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


def accepted(arm: experiment.Arm, trainer: Trainer, config: Config) -> Config:
    """`config`, or if the arm's code rejects its ranges' values, some that it takes."""

    def traces(other: Config) -> Config:
        trainer.tracer(arm, other)
        return other

    with contextlib.suppress(Exception):
        return traces(config)
    return first_accepted(traces, experiment.search_space(arm, trainer.track.model), config)


def first_run(arm: experiment.Arm, trainer: Trainer) -> Traced:
    """The arm at the middle of its space."""
    middle = search.middle(experiment.search_space(arm, trainer.track.model))
    return trainer.tracer(arm, accepted(arm, trainer, middle))


def most_flops(arm: experiment.Arm, trainer: Trainer) -> float:
    """The FLOPs of a run at the arm's dearest listed values, at which it gets the usual steps."""
    space = search.in_order(experiment.search_space(arm, trainer.track.model))
    lists = {name: axis for name, axis in space.items() if isinstance(axis, tuple)}

    def flops(config: Config) -> float:
        traced = trainer.tracer(arm, accepted(arm, trainer, config))
        return float(traced.step_flops * traced.feed.budget.steps)

    dearest = search.middle(space)
    for name, values in lists.items():
        dearest = max(({**dearest, name: value} for value in values), key=flops)
    return flops(dearest)


def _has_usual_references(arms: Sequence[experiment.Arm], trainer: Trainer) -> bool:
    """They suit a model with one array of outputs, unless every arm's is a constant by design."""
    runs = [first_run(arm, trainer) for arm in arms]
    plain = runs[0].written.validate.result.layout is None
    return plain and any(map(trainer.tracer.reads_inputs, runs))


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
    starts: Mapping[str, Found] | None = None,
) -> Iterator[Study]:
    """The study at each look, with the reference predictors scored on the same seeds.

    At equal compute each run gets `flops`, by default those of the first arm. An arm that is named
    in `starts` begins its search there.
    """
    track, setup, methods = trainer.track, _setup(trainer), list(arms.values())
    trained, scores = list[TrainedArm](), list[dict[str, float]]()
    if settings.budget == "compute":
        trainer.tracer.equalise(flops or most_flops(methods[0], trainer))
    usual = references and _has_usual_references(methods, trainer)
    for tuned in stages.conduct(
        methods,
        [experiment.search_space(arm, track.model) for arm in methods],
        settings,
        track.higher_is_better,
        functools.partial(trainer.train, "tuning"),
        functools.partial(trainer.train, "confirming", keep_weights=True),
        every_batch,
        [(starts or {}).get(name) for name in arms],
    ):
        trained = trained or [_trained(*pair, trainer) for pair in zip(arms, tuned, strict=True)]
        trained = [
            dataclasses.replace(arm, tuned=now) for arm, now in zip(trained, tuned, strict=True)
        ]
        new = range(len(scores), len(tuned[0].confirmed.chosen) * references)
        draws = (trainer.data.draw(Seed(settings.seed, n)) for n in new)
        scores += [score_references(track, draw, built_in_too=usual) for draw in draws]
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
