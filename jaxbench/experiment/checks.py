"""Running an idea's own math check and mechanism check."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

from jaxbench.judge.study import Study
from jaxbench.report.document import CheckRecord
from jaxbench.spec.errors import mistake
from jaxbench.spec.experiment import Check
from jaxbench.spec.runner import Task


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


def math_check(function: Callable[[], Check | bool] | None, task: Task) -> CheckRecord | None:
    """What an idea's analytic check finds at full precision, if it has one."""
    with task.can.full_precision():
        return function and _checked("math_check", function)


def mechanism_check(
    function: Callable[..., Check | bool] | None, study: Study
) -> tuple[Study, CheckRecord | None]:
    """What an idea's check finds in the chosen runs' probes, and the study with that result."""
    if function is None:
        return study, None
    baseline, idea = (arm.confirmed.chosen.probes for arm in study.arms)
    record = _checked("mechanism_check", function, idea, baseline)
    return dataclasses.replace(study, mechanism_confirmed=record.passed), record
