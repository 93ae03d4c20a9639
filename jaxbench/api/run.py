"""`jb.run`: from an experiment to a report."""

import dataclasses
import os
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxbench.api.invocation import how_to_run
from jaxbench.api.workspace import publish, workspace
from jaxbench.judge import audit as rules
from jaxbench.judge import verdict
from jaxbench.judge.evidence import Check
from jaxbench.protocol.study import Settings, Study, arm_name, conduct
from jaxbench.report import prose, records, training
from jaxbench.report.report import Report
from jaxbench.spec.errors import InputError
from jaxbench.spec.experiment import Experiment, prepare


def _as_check(name: str, result: Any) -> Check:
    check = result if isinstance(result, Check) else Check(result)
    passed = np.asarray(check.passed)
    if passed.dtype != bool or passed.ndim or not isinstance(check.observed, Mapping | None):
        raise InputError(
            f"{name} returned {result!r}. Return True, False or jb.Check(passed, claim, observed), "
            "where observed is a dict."
        )
    return check._replace(passed=bool(passed))


def _check_record(check: Check | None, key: str) -> dict[str, Any]:
    if check is None:
        return {key: None}
    return {key: check.passed, "claim": check.claim, "observed": check.observed or {}}


def _document(
    study: Study, name: str | None, math: Check | None, mechanism: Check | None, seconds: float
) -> dict[str, Any]:
    settings = study.settings
    evidence = dataclasses.replace(
        study.evidence()[0], math_passed=bool(math.passed) if math else None
    )
    findings = rules.examine(evidence).findings
    confirmed = None if mechanism is None else bool(mechanism.passed)
    retuned = all(arm.retuned or not arm.not_retuned for arm in study.arms)
    judged = verdict.judge(evidence, findings, confirmed, retuned and settings.protocol != "fixed")
    baseline, idea = (training.arm(arm, study) for arm in study.arms)
    return {
        "kind": "run",
        "name": name or evidence.idea.name,
        **prose.sentences(evidence, judged, findings, study.track.metric_name),
        **records.outcome(judged),
        "mechanism_ok": None if confirmed is None else int(confirmed),
        "how_to_run": how_to_run("run", "experiment", **dataclasses.asdict(settings)),
        "limitations": "\n".join(training.limitations(study)),
        "bench_report": {
            "bench_version": 1,
            **training.setup(study, seconds),
            **records.standard(evidence, settings.alpha, findings),
            "comparison": records.comparison(evidence, judged),
            "mechanism_signature": _check_record(mechanism, "confirmed")
            | {"math_check": _check_record(math, "pass")},
            "baseline": baseline,
            "idea": idea | idea["full"],
        },
    }


def run(
    experiment: Experiment,
    *,
    seeds: int = 8,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    protocol: str = "retune",
    alpha: float = 0.05,
    margin: float = 0.01,
) -> Report:
    """Tune both arms alike, train them on paired seeds, test, audit and report.

    Args:
        experiment: What to compare.
        seeds: The number of pairs. Raising it keeps the earlier ones.
        seed: The root of every random stream.
        out: A folder for the report and for checkpoints, from which the same call carries on.
        protocol: "retune" tunes again in every seed. "fixed" trains only the located
            configuration, which is cheaper but does not cover tuning luck.
        alpha: The level of the test.
        margin: The share of the baseline's score within which a difference is negligible.
    """
    if not isinstance(experiment, Experiment):
        raise InputError(
            f"Expected a jb.Experiment(track, baseline, idea), not a {type(experiment).__name__}."
        )
    started = time.perf_counter()
    settings = Settings(seeds, seed, protocol, alpha, margin)
    track = prepare(experiment.track, experiment.model, experiment.epochs)
    names = [arm_name(experiment.baseline, "baseline"), arm_name(experiment.idea, "idea")]
    if names[0] == names[1]:
        names = [f"{names[0]} (baseline)", f"{names[1]} (idea)"]
    arms = dict(zip(names, (experiment.baseline, experiment.idea), strict=True))
    math = mechanism = None
    with workspace(track, seed, out) as trainer:
        if experiment.math_check:
            math = _as_check("math_check", experiment.math_check())
        study = conduct(arms, settings, trainer)
        if experiment.mechanism_check:
            observed = experiment.mechanism_check(study.arms[1].probes, study.arms[0].probes)
            mechanism = _as_check("mechanism_check", observed)
        document = _document(study, experiment.name, math, mechanism, time.perf_counter() - started)
        return publish(document, out)
