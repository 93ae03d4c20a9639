"""Scores in a run's own folder, and curves at the steps that a log states."""

from pathlib import Path

import numpy as np
import pytest
from helpers import validate

import jaxbench as jb
from jaxbench.scripts import written


@pytest.mark.parametrize(
    ("name", "text", "curve"),
    [
        ("m.json", '{"lr": 1, "val": {"loss": [3,\n 2]}, "train": {"loss": 9}}', [3, 2]),
        (
            "a/m.jsonl",
            '{"step": 1, "val_loss": 3}\n{"step": 2, "val_loss": null}\n{"st',
            [3, np.nan],
        ),
        ("m.csv", "step,val/loss\n1,3\n2,\n3,nan\n", [3, np.nan]),
        ("m.csv", "epoch,train_loss,val_loss\n1,1,3\n2,nan,\n", [3, np.nan]),
        ("m.json", '{"val_loss": 3, "best": {"val_loss": 1}}', [3]),
        ("m.json", '{"log": [{"step": 1, "val_loss": 3}, {"step": 2, "val_loss": 2}]}', [3, 2]),
        ("m.json", '{"val_loss": 3', []),
    ],
)
def test_each_format(tmp_path, name, text, curve):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text)
    np.testing.assert_equal([one.value for one in written.values(tmp_path, "val_loss")], curve)


def test_a_name_that_fits_two_scores_is_refused(tmp_path):
    (tmp_path / "m.json").write_text('{"train": {"loss": 1}, "test": {"loss": 2}}')
    with pytest.raises(jb.InputError, match=r"train_loss.*test_loss"):
        written.values(tmp_path, "loss")


@pytest.mark.parametrize("text", ["sample_id,loss\n0,1\n1,2\n", "epoch,loss\n2,1\n1,2\n"])
def test_rows_that_are_no_curve_are_refused(tmp_path, text):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(jb.InputError, match="no epoch or step rises"):
        written.values(tmp_path, "loss")


@pytest.mark.slow
def test_a_files_epochs_are_the_runs_length(project):
    Path("train.sh").write_text('printf "epoch,loss\\n10,9\\n$1,$2.$3\\n" > "$4/m.csv"\n')
    arms = [jb.Script(f"sh train.sh {given} {{seed}} {{dir}}") for given in ("20 2", "200 1")]
    report = jb.run(jb.Experiment(jb.Objective("loss"), *arms), seeds=6)
    assert report.to_dict()["headline"].endswith("is faulty (unequal_length).")


def test_arms_that_print_at_other_steps_share_an_axis(project):
    Path("train.sh").write_text(
        'for step in $1; do echo "step $step val_loss: $((100 - step))"; done\n'
        'echo "{\\"test_loss\\": 0.$2}" > "$3/scores.json"\n'
    )
    arms = [
        jb.Script(["sh", "train.sh", steps, "{seed}", "{dir}"], name=steps)
        for steps in ("10 20 30 40", "10 40")
    ]
    objective = jb.Objective("test_loss", select="val_loss")
    document = jb.run(jb.Experiment(objective, *arms), seeds=2).to_dict()
    validate(document)
    body = document["bench_report"]
    assert (body["curve_unit"], body["curve_steps"]) == ("step", [10, 20, 30, 40])
    assert body["baseline"]["curves"] == body["idea"]["curves"] == [[90, 80, 70, 60]] * 2
