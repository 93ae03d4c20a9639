"""Every entry point on the table runner."""

import numpy as np
import pytest
from helpers import findings, python, validate
from lookup import LR, TABLE, scaled, valley

import jaxbench as jb
from jaxbench.runners.table import TableArm
from jaxbench.spec import events
from jaxbench.spec.runner import RunnerOptions
from jaxbench.spec.runs import Configs, Jobs, Runs
from jaxbench.spec.seeds import Seeds

EVERYTHING = """
import sys, jaxbench as jb
from lookup import TABLE, scaled
out, slow, fast = sys.argv[1], scaled(1.0), scaled(0.5)
experiment = jb.Experiment(TABLE, slow, fast)
assert jb.run(experiment, out=f"{out}/run").worked
assert jb.load(f"{out}/run").worked and jb.audit(f"{out}/run").worked
assert jb.race([slow, scaled(2.0), fast], TABLE).to_dict()["ranking"][0]["name"] == "times 0.5"
assert jb.suite(experiment, epochs=[1, 2]).worked
assert jb.sweep(TABLE, slow, [{"lr": 0.1}], out=f"{out}/sweep").test.shape == (1, 8)
campaign = jb.Campaign(f"{out}/night", TABLE, slow)
assert [campaign.attempt(idea).status for idea in (scaled(2.0), fast)] == ["discarded", "kept"]
print("jax" in sys.modules)
"""


@pytest.mark.slow
def test_every_entry_point_works_in_a_process_that_never_imports_jax(tmp_path):
    assert python("-c", EVERYTHING, tmp_path) == "False\n"


def test_tuning_seeds_and_test_seeds_share_no_row_and_progress_is_reported():
    rows, heard = TableArm(lambda knobs, rows: (rows, rows)), []
    runner = TABLE.runner(RunnerOptions(listener=heard.append))
    requests = [
        Jobs.grid(rows, Configs.of([{}]), Seeds.of(3, range(100), t)) for t in (False, True)
    ]
    assert len({*np.concatenate([runs.test for runs in runner.train("both", requests)])}) == 200
    progress = [event for event in heard if not isinstance(event, events.RunsEnded)]
    assert progress == [events.StageStarted("both", 200), *[events.RunsTrained(100)] * 2]


def test_a_runs_status_and_reason_follow_it():
    scores = np.array([1.0, np.nan])
    runs = Runs(scores[:, None], scores, scores, scores, np.array(["", ""]), {})
    moved = Runs.join([runs, runs.failed("why")]).take(np.array([3, 1, 0]))
    assert [moved.status(k) for k in range(3)] == ["failed", "diverged", "finished"]
    assert moved.errors == {0: "why"}


@pytest.mark.slow
def test_a_new_report_shows_what_a_loaded_one_does(tmp_path):
    def fragile(knobs, rows):
        return [np.where(rows % 4, valley(knobs["lr"], 0.1), np.nan)] * 2

    idea = TableArm(fragile, {"lr": LR, "betas": [(0.9, 0.99)]}, "fragile")
    new = jb.run(jb.Experiment(TABLE, scaled(1.0), idea), out=tmp_path)
    loaded = jb.load(tmp_path)
    assert "diverged" in str(new)
    assert (new.to_dict(), new.to_html(), new.to_csv()) == (
        loaded.to_dict(),
        loaded.to_html(),
        loaded.to_csv(),
    )


def test_an_arm_of_another_kind_is_refused():
    with pytest.raises(jb.InputError, match="needs a TableArm"):
        jb.run(jb.Experiment(TABLE, scaled(1.0), jb.Arm(abs)))


def test_a_race_ranks_corrects_and_takes_enough_seeds():
    def handicapped(share):
        return scaled(1 + share, f"decay {share}")

    report = jb.race([scaled(1, "sgd"), *(handicapped(k / 2) for k in range(8, 0, -1))], TABLE)
    document = report.to_dict()
    validate(document)
    first, *rest = document["ranking"]
    assert [entry["name"] for entry in rest] == [f"decay {k / 2}" for k in range(1, 9)]
    assert (first["name"], document["n_seeds"]) == ("sgd", 11)
    assert first["ci"][0] < first["mean"] < first["ci"][1]
    assert {(e["p_value"], e["p_holm"], e["practical_verdict"]) for e in rest} == {
        (2**-10, 2**-7, "harms")
    }
    assert len({len(arm["sweep"]) for arm in document["arms"]}) == 1
    assert findings(jb.audit(report)) == findings(report)

    few = jb.race([scaled(1, "sgd"), *(handicapped(k / 2) for k in range(1, 8))], TABLE, seeds=8)
    assert "8 pairs cannot reach p <= 0.05 after correcting for 7" in " ".join(str(few).split())
