"""Runs that are ended early, and what `--tune` can say."""

import json
import time

import pytest
from scripted import OBJECTIVE, PYTHON, calls, command, experiment, write_script

import jaxbench as jb
from jaxbench.scripts import hopeless

pytestmark = pytest.mark.usefixtures("project")


def test_a_script_is_ended_when_its_score_is_nan():
    write_script("if size < 1: print('val_loss 3\\nval_loss nan', flush=True); time.sleep(60)")
    started = time.monotonic()
    report = jb.run(experiment(), seeds=2, executor=jb.Local(2)).to_dict()["bench_report"]
    assert time.monotonic() - started < 50, "It waited for the sleep."
    assert (report["idea"]["per_seed"], report["idea"]["lost_seeds"]) == ([None, None], [])


@pytest.mark.slow
def test_a_nan_before_the_first_evaluation_ends_nothing():
    write_script("if size < 1: print('val_loss nan', flush=True); time.sleep(1.3)")
    report = jb.run(experiment(), seeds=2).to_dict()["bench_report"]
    assert None not in report["idea"]["per_seed"]


@pytest.mark.slow
def test_a_run_that_seeks_a_wall_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(hopeless, "PATIENCE", 1.5)
    write_script("if lr < 1e-3 and size < 1: time.sleep(200)")
    report = jb.run(experiment(tuned=True), seeds=2, executor=jb.Local(2)).to_dict()
    assert "times as long as any that finished" in report["limitations"]
    assert report["bench_report"]["idea"]["mean"] < 0.55


@pytest.mark.slow
def test_an_empty_value_drops_its_word():
    write_script("assert sys.argv[4:] in ([], ['--slow']); loss += len(sys.argv[4:])")
    space = {"switch": ["--slow", ""]}
    arms = [jb.Script(f"{command(size, 0.1)} {{switch}}", space) for size in (1, 2)]
    assert (
        jb.run(jb.Experiment(OBJECTIVE, *arms), seeds=2).to_frame().cfg_switch.tolist() == [""] * 4
    )


@pytest.mark.slow
def test_tune_takes_bounds(cli):
    scores = ["--metric", "val_loss", "--seeds", 2, "--workers", 2, "--json"]
    cli("script", command(1), command(2), "--tune", "lr=1e-3..1e-2:min=1e-4:max=0.02", *scores)
    tried = [float(call.split()[1]) for call in calls()]
    assert (min(tried), max(tried)) == (1e-4, 0.02)
    said = cli("script", command(1), f"{PYTHON} x", "--tune", "lr=1e-3..1e-2:max=big", *scores)[1]
    assert "1e-4..1e-2:max=1" in json.loads(said)["error"]["message"]
