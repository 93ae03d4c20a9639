"""An arm whose step size has one value."""

import lookup
import pytest
from helpers import findings, validate
from lookup import TABLE, valley

import jaxbench as jb


def pinned(name, factor=1.0, level=1.0, lr=0.01):
    return lookup.arm(
        lambda lr: level * valley(factor * lr, 0.1), {"lr": [lr]}, name, 0.02, list(name.encode())
    )


@pytest.mark.parametrize("factor", [1.5, 2, 10, 0.3])
def test_rescaling_it_is_no_verdict(factor):
    report = jb.run(jb.Experiment(TABLE, pinned("old"), pinned("new", factor)))
    validate(report.to_dict())
    behind = "baseline" if factor > 1 else "idea"
    assert ("held_back", behind, "blocking") in findings(report)
    assert findings(jb.audit(report)) == findings(report)
    assert report.to_dict()["bench_report"][behind]["per_seed_cfg"] == [{"lr": 0.01}] * 8


def test_a_real_gain_over_a_good_one_stands_and_only_the_arm_behind_pays():
    report = jb.run(jb.Experiment(TABLE, pinned("old", lr=0.08), pinned("new", 1, 0.7, 0.08)))
    body = report.to_dict()["bench_report"]
    assert report.worked
    assert [body[role]["cost"]["runs"] for role in ("baseline", "idea")] == [24, 8]
