"""A second idea against an unchanged baseline."""

import json
import subprocess
from pathlib import Path

import optax
import pytest
from helpers import toy
from scripted import OBJECTIVE, calls, command, experiment, write_script

import jaxbench as jb


@pytest.mark.parametrize("out", [None, "second"])
@pytest.mark.slow
def test_the_engine_trains_only_the_new_arm(tmp_path, out):
    first = jb.run(toy(jb.Arm(optax.adam)), out=tmp_path / "first", standard=False)
    options = {"start_from": tmp_path / "first", "out": out and tmp_path / out, "standard": False}
    second = jb.run(toy(jb.Arm(optax.lion)), **options)
    before, after = (report.to_dict()["bench_report"] for report in (first, second))
    assert after["baseline"]["full"] == before["baseline"]["full"]
    assert after["resumed_runs"] == before["baseline"]["cost"]["runs"]
    if out:
        assert second.weights("baseline").params["w"].shape == (3, 1)


@pytest.mark.slow
def test_a_script_that_was_edited_since_is_met_as_it_was(project, cli):
    options = {"seeds": 2, "executor": jb.Local(2)}
    first = jb.run(experiment(tuned=True), out="runs/first", **options).to_dict()["bench_report"]
    count = len(calls())
    write_script("loss *= 3")
    Path("helper.py").write_text("NEW = 1")
    flags = "--metric test_loss --select val_loss --tune lr=1e-2..1 --seeds 2 --workers 2 --json"
    words = [command(0.7), *flags.split(), "--baseline", "runs/first", "--out", "runs/second"]
    second = json.loads(cli("script", *words)[1])["bench_report"]
    assert {call.split()[0] for call in calls()[count:]} == {"0.7"}
    assert second["baseline"]["full"] == first["baseline"]["full"]
    assert second["idea"]["mean"] > 2
    count = len(calls())
    third = jb.Experiment(OBJECTIVE, jb.load("runs/second").baseline, jb.Script(command(0.6, 0.1)))
    jb.run(third, **options)
    assert {call.split()[0] for call in calls()[count:]} == {"0.6"}


@pytest.mark.parametrize("is_tracked", [False, True])
@pytest.mark.slow
def test_a_kept_baseline_is_trained_again_on_other_data(project, is_tracked):
    Path("rows.csv").write_text("a,b\n1,2\n")
    if is_tracked:
        subprocess.run("git init -q && git add .", shell=True, check=True)
    jb.run(experiment(), seeds=2, out="runs/first")
    Path("rows.csv").write_text("a,b\n1,2\n3,4\n")
    write_script("loss *= 3")
    kept = jb.load("runs/first").baseline
    again = jb.run(jb.Experiment(OBJECTIVE, kept, jb.Script(command(0.7, 0.1))), seeds=2)
    assert [call.split()[0] for call in calls()].count("1.0") == 4
    assert again.to_dict()["bench_report"]["baseline"]["full"]["mean"] < 1.1


def test_a_folder_with_no_baseline_script_says_so(tmp_path):
    report = jb.compare({"a": [1, 2, 3], "b": [2, 3, 5]}, metric="loss", out=tmp_path / "scores")
    with pytest.raises(jb.InputError, match="keeps no baseline script"):
        _ = report.baseline
