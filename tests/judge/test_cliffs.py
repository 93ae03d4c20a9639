"""A placebo that fooled the test in release 0.1.0, whose arms shared their grids' offsets."""

from pathlib import Path

from helpers import findings

import jaxbench as jb

STORED = Path(__file__).parents[1] / "data/format_1/cliff"
LUCK = ("tuning_luck", None, "blocking")


def test_an_audit_still_withholds_that_verdict():
    report, audit = jb.load(STORED), jb.audit(STORED)
    assert LUCK in findings(report) & findings(audit)
    assert audit.to_dict()["comparison"]["p_value"] < 0.05
    assert audit.to_dict()["practical_verdict"] == "not judged"


def test_the_rule_is_not_applied_where_each_arm_drew_its_own_trials():
    stored = jb.load(STORED).to_dict()
    stored["bench_report"]["looks"] = [{"seeds": 8, "alpha": 0.05, "p_value": 0.01, "verdicts": []}]
    assert LUCK not in findings(jb.audit(stored))
