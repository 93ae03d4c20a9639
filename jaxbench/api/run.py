"""`jb.run`: from an experiment to a report."""

import dataclasses
import os
import time
from collections.abc import Mapping
from typing import Literal

import numpy as np

from jaxbench.api.invocation import how_to_run
from jaxbench.api.study import conduct
from jaxbench.api.workspace import publish, workspace
from jaxbench.engine.precision import products_in
from jaxbench.judge import audit, verdict
from jaxbench.judge.study import Study
from jaxbench.protocol.stages import Settings
from jaxbench.report import records, training
from jaxbench.report.document import CheckRecord, Document
from jaxbench.report.report import Report
from jaxbench.spec.errors import InputError
from jaxbench.spec.experiment import Check, Experiment, arm_name
from jaxbench.tracks.track import prepare


def _as_check(name: str, result: Check | bool) -> CheckRecord:
    check = result if isinstance(result, Check) else Check(result)
    passed = np.asarray(check.passed)
    if passed.dtype != bool or passed.ndim or not isinstance(check.observed, Mapping | None):
        raise InputError(
            f"{name} returned {result!r}. Return True, False or jb.Check(passed, claim, observed), "
            "where observed is a dict."
        )
    return CheckRecord(bool(passed), check.claim, check.observed or {})


def _document(
    study: Study,
    name: str | None,
    math: CheckRecord | None,
    mechanism: CheckRecord | None,
    call: str,
) -> Document:
    evidence = study.evidence()[0]
    findings = audit.examine(evidence).findings
    retuned = all(arm.tuned.entrant.retuned or not arm.not_retuned for arm in study.arms)
    covered = retuned and study.settings.protocol != "fixed"
    decision = verdict.judge(evidence, findings, mechanism.passed if mechanism else None, covered)
    basis, limits = (
        training.basis(study, evidence, findings),
        "\n".join(training.limitations(study)),
    )
    document = records.of_pair(
        "run", name or evidence.idea.name, decision, basis, call, limits, training.advice(study)
    )
    return dataclasses.replace(document, math_check=math, mechanism_check=mechanism)


def run(
    experiment: Experiment,
    *,
    seeds: int | Literal["auto"] = 8,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    protocol: str = "retune",
    alpha: float = 0.05,
    margin: float = 0.01,
    precision: str | None = None,
    max_seeds: int | None = None,
    trials: int | None = None,
) -> Report:
    """Tune both arms alike, train them on paired seeds, test, audit and report.

    Args:
        experiment: What to compare.
        seeds: The number of pairs, or "auto" to add them until the verdict is decided. Raising
            a number keeps the earlier pairs, but is unsound once their verdict has been seen.
        seed: The root of every random stream.
        out: A folder for the report and for checkpoints, from which the same call carries on.
        protocol: "retune" tunes again in every seed. "fixed" trains only the located
            configuration, which is cheaper but does not cover tuning luck.
        alpha: The level of the test.
        margin: The share of what the baseline has left to gain within which a difference is
            negligible.
        precision: Of the products in training: "float32", "tensorfloat32", or "bfloat16" with
            float32 weights and optimizer. By default "tensorfloat32" where the device has it.
        max_seeds: Where "auto" gives up; 128 by default.
        trials: The runs that each seed tunes each arm on. By default 5 if no arm has more than one
            axis, and else 10 for each axis. Fewer make the tuning coarser, not narrower.

    >>> report = jb.run(jb.Experiment("tabular", jb.Arm(optax.sgd), jb.Arm(optax.adam)))
    >>> report
    <Report: Helps: adam beats sgd, with ...% lower MSE (p = ...).>
    """
    if not isinstance(experiment, Experiment):
        raise InputError(
            f"Expected a jb.Experiment(track, baseline, idea), not a {type(experiment).__name__}."
        )
    started = time.perf_counter()
    settings = Settings(seeds, seed, protocol, alpha, margin, max_seeds, trials)
    track = prepare(experiment.track, experiment.model, experiment.epochs)
    names = [arm_name(experiment.baseline, "baseline"), arm_name(experiment.idea, "idea")]
    if names[0] == names[1]:
        names = [f"{names[0]} (baseline)", f"{names[1]} (idea)"]
    arms = dict(zip(names, (experiment.baseline, experiment.idea), strict=True))
    math = mechanism = None
    with workspace(track, seed, precision, out) as trainer:
        if experiment.math_check:
            with products_in("float32"):
                math = _as_check("math_check", experiment.math_check())
        study = conduct(arms, settings, trainer, out, math.passed if math else None)
        if experiment.mechanism_check:
            baseline, idea = (arm.tuned.confirmed.chosen.probes for arm in study.arms)
            mechanism = _as_check("mechanism_check", experiment.mechanism_check(idea, baseline))
        call = how_to_run("run", "experiment", **dataclasses.asdict(settings), precision=precision)
        document = _document(study, experiment.name, math, mechanism, call)
        return publish(training.with_training(document, study, time.perf_counter() - started), out)
