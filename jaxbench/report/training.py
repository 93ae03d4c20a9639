"""The parts of a document that describe real training: what `run` and `race` share."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np

from jaxbench.judge.evidence import Evidence, Finding
from jaxbench.judge.study import Study, TrainedArm
from jaxbench.protocol.locate import TUNING_SEEDS
from jaxbench.report import document as d
from jaxbench.report import records
from jaxbench.spec.errors import listing
from jaxbench.spec.space import Axis, Log, describe

_PROBE_POINTS = 60
_PROBE_VALUES = 16


def _probe(values: np.ndarray, steps: int) -> d.Probe:
    """A probe small enough to store: quartiles over seeds by step, or each seed's final value."""
    values = values.real.astype(np.float64).reshape(len(values), *values.shape[1:] or (1,))
    if not values.size:
        return d.Probe(per_seed=[])
    with np.errstate(invalid="ignore"):
        if values.shape[1] != steps:
            flat = values.reshape(len(values), -1)
            small = flat.shape[1] <= _PROBE_VALUES
            return d.Probe(per_seed=(flat if small else flat.mean(axis=1, keepdims=True)).tolist())
        bins = np.array_split(np.arange(steps), min(steps, _PROBE_POINTS))
        binned = np.array([values[:, rows].reshape(len(values), -1).mean(axis=1) for rows in bins])
    finite = binned[:, np.isfinite(binned).all(axis=0)]
    if not finite.size:
        return d.Probe(per_seed=[])
    low, median, high = np.quantile(finite, [0.25, 0.5, 0.75], axis=1)
    return d.Probe([int(rows[-1]) + 1 for rows in bins], low, median, high)


def _kind(axis: Axis) -> Literal["log", "linear", "list"]:
    return "list" if isinstance(axis, tuple) else "log" if isinstance(axis, Log) else "linear"


def _extra(values: np.ndarray, baseline: np.ndarray, alpha: float) -> d.Extra:
    own, gap = (records.mean_interval(each, alpha) for each in (values, values - baseline))
    return d.Extra(values.tolist(), values.mean(), own, (values - baseline).mean(), gap)


def _arm(arm: TrainedArm, study: Study) -> d.ArmRecord:
    entrant, located, confirmed, _ = arm.tuned
    runs, winners = confirmed.chosen, confirmed.winners()
    baseline, alpha = study.arms[0].tuned.confirmed.chosen.metrics, study.settings.alpha
    chosen = d.Chosen(
        model=arm.model,
        retuned=entrant.retuned,
        per_seed_cfg=[
            {**entrant.located, **{name: values.item(k) for name, values in winners.items()}}
            for k in range(len(runs))
        ],
        per_seed_validation=runs.validation.tolist(),
        curves=runs.curves.tolist(),
        probes={name: _probe(values, arm.budget.steps) for name, values in runs.probes.items()},
        run_ids=runs.ids.tolist(),
        knobs={name: d.Knob(_kind(axis), arm.takers[name]) for name, axis in entrant.space.items()},
        trial_knobs={k: arm.by_step_size(values).tolist() for k, values in confirmed.knobs.items()},
        extra_metrics={k: _extra(values, baseline[k], alpha) for k, values in runs.metrics.items()},
        began=located.began,
    )
    return records.arm(arm.evidence, chosen)


def basis(study: Study, evidence: Evidence, findings: Sequence[Finding]) -> d.Basis:
    """How a study's scores were judged, and on what machine."""
    plain = records.basis(evidence, findings, study.setup.metric, study.settings.alpha)
    environment = {**plain.environment, **study.setup.environment}
    return dataclasses.replace(
        plain, environment=environment, notes=study.setup.notes, looks=study.looks
    )


def with_training(document: d.Document, study: Study, seconds: float) -> d.Document:
    """`document` with what was trained and how, and the run that each seed chose."""
    setup, settings = study.setup, study.settings
    training = d.Training(
        track=setup.track,
        model=study.arms[0].model,
        n_seeds=study.seeds,
        seed=settings.seed,
        protocol=settings.protocol,
        tuned_on="validation",
        tuning_seeds=TUNING_SEEDS,
        epochs=setup.epochs,
        batch_size=setup.budget.batch,
        curve_steps=setup.budget.marks,
        runtime_sec=seconds,
        resumed_runs=study.resumed,
        precision=setup.precision,
        layout=setup.layout,
        budget=settings.budget,
    )
    arms = [_arm(arm, study) for arm in study.arms]
    return dataclasses.replace(document, training=training, arms=arms)


def advice(study: Study) -> str:
    """What to do about an inconclusive result. Adding to seeds that were seen would be unsound."""
    if "inconclusive" not in study.looks[-1].verdicts:
        return ""
    more = f" --max-seeds {4 * study.seeds}" if study.settings.seeds == "auto" else ""
    flags = f"--seeds auto{more} --seed {study.settings.seed + 1}"
    return f" To settle it, add seeds until it is decided, from a new root seed: {flags}."


def limitations(study: Study) -> list[str]:
    """What the verdict does not cover, given what was really run."""
    models = listing(dict.fromkeys(result.model for result in study.arms))
    setup, own = study.setup, study.arms[0].budget
    lines = [
        f"Only {setup.track} with {models} was tested, for {own.steps} steps at "
        f"batch size {own.batch}. Other data, models or lengths may change the ranking."
    ]
    if study.settings.protocol == "fixed":
        lines.append(
            "Each arm trained only its located configuration, so tuning luck is not covered: the "
            "test compares two configurations, not two methods."
        )
    else:
        lines += [
            f"For {arm.name}, {listing(arm.not_retuned)} stayed as located, so tuning luck there "
            "is not covered. Name a list in retune=, or make it a jb.log or jb.linear axis."
            for arm in study.arms
            if arm.not_retuned
        ]
    lines += [
        f"For {arm.name}, {len(rejections)} of the runs raised an error, and ranked last. The "
        f"first was at {describe(rejections[0].config)}: {' '.join(rejections[0].reason.split())}"
        for arm in study.arms
        if (rejections := arm.tuned.rejections)
    ]
    if study.settings.budget == "compute":
        lines.append(
            "Equal compute counts matrix products, convolutions and factorisations. A loop of "
            "unknown length, as in a line search, counts once."
        )
    lines.append("The p-values do not allow for other ideas or settings tried before this one.")
    return lines
