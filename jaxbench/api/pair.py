"""What every entry point that sets an idea against a baseline shares: names, checks, document."""

import dataclasses
from collections.abc import Callable, Collection, Mapping

import numpy as np

from jaxbench.engine.precision import products_in
from jaxbench.judge import audit, verdict
from jaxbench.judge.study import Study
from jaxbench.report import records, training
from jaxbench.report.document import CheckRecord, Document
from jaxbench.spec.errors import InputError, mistake
from jaxbench.spec.experiment import Arm, Check, Experiment, arm_name


def require_experiment(experiment: object) -> Experiment:
    """Insist on an `Experiment`."""
    if not isinstance(experiment, Experiment):
        raise InputError(
            f"Expected a jb.Experiment(track, baseline, idea), not a {type(experiment).__name__}."
        )
    return experiment


def told_apart(baseline: str, idea: str) -> tuple[str, str]:
    """Two arms' names, made different."""
    return (f"{baseline} (baseline)", f"{idea} (idea)") if baseline == idea else (baseline, idea)


def named_arms(experiment: Experiment) -> dict[str, Arm]:
    """The baseline and the idea, by name."""
    names = told_apart(arm_name(experiment.baseline, "baseline"), arm_name(experiment.idea, "idea"))
    return dict(zip(names, (experiment.baseline, experiment.idea), strict=True))


def _checked(role: str, function: Callable[..., Check | bool], *given: object) -> CheckRecord:
    result = function(*given)
    check = result if isinstance(result, Check) else Check(result)
    passed = np.asarray(check.passed)
    if passed.dtype != bool or passed.ndim or not isinstance(check.observed, Mapping | None):
        expected = (
            "Return True, False or jb.Check(passed, claim, observed), where observed is a dict."
        )
        raise mistake(role, function, repr(result), expected)
    return CheckRecord(bool(passed), check.claim, check.observed or {})


def math_check(function: Callable[[], Check | bool] | None) -> CheckRecord | None:
    """What an idea's analytic check finds at full precision, if it has one."""
    with products_in("float32"):
        return function and _checked("math_check", function)


def document(
    study: Study,
    name: str | None,
    mechanism_check: Callable[..., Check | bool] | None,
    math: CheckRecord | None,
    call: str,
    caveat: str | None = None,
    seconds: float | None = None,
    waived: Collection[str] = (),
) -> Document:
    """The document of a study of two arms, without the findings that are `waived`."""
    baseline, idea = (arm.tuned.confirmed.chosen.probes for arm in study.arms)
    mechanism = mechanism_check and _checked("mechanism_check", mechanism_check, idea, baseline)
    evidence = study.evidence()[0]
    findings = [one for one in audit.examine(evidence).findings if one.code not in waived]
    retuned = all(arm.tuned.entrant.retuned or not arm.not_retuned for arm in study.arms)
    covered = retuned and study.settings.protocol != "fixed"
    decision = verdict.judge(evidence, findings, mechanism.passed if mechanism else None, covered)
    limits = "\n".join(filter(None, [caveat, *training.limitations(study)]))
    basis, advice = (
        training.basis(study, evidence, findings),
        "" if caveat else training.advice(study),
    )
    made = records.of_pair("run", name or evidence.idea.name, decision, basis, call, limits, advice)
    made = dataclasses.replace(made, math_check=math, mechanism_check=mechanism)
    return training.with_training(made, study, study.seconds if seconds is None else seconds)
