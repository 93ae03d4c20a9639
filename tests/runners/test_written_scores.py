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
        ("a/m.jsonl", '{"val_loss": 3}\n{"loss": 7}\n{"val_loss": null}\n', [3, np.nan]),
        ("m.csv", "step,val/loss\n1,3\n2,\n3,nan\n", [3, np.nan]),
        ("m.json", '{"val_loss": 3', []),
    ],
)
def test_each_format(tmp_path, name, text, curve):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text)
    np.testing.assert_equal([one.value for one in written.values(tmp_path, "val_loss")], curve)


def test_a_name_that_fits_two_scores_is_refused(tmp_path):
    (tmp_path / "m.json").write_text('{"train": {"loss": 1}, "test": {"loss": 2}}')
    with pytest.raises(jb.InputError, match=r"train\.loss.*test\.loss"):
        written.values(tmp_path, "loss")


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
