"""Logs where people keep them. `scripts/check_readers.py` has the real tools write them too."""

import json
import re
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import findings, validate

import jaxbench as jb
from jaxbench.importers.sources import base, folder

LOGS = Path(__file__).parents[1] / "data/logs"
SCORES = 1 + np.random.default_rng(0).normal(size=(2, 6, 4)) / 50 - [[[0]], [[0.1]]]
ARMS = ("old", "new")


def diffs(report):
    return report.to_dict()["comparison"]["per_seed_diffs"]


def holds(expect, status, text, report):
    if "any_of" in expect:
        return any(holds(one, status, text, report) for one in expect["any_of"])
    if status:
        return (
            status == 2
            and expect.get("refused", "--take last" if "not_verdict" in expect else "\0") in text
        )
    test, verdict = report.get("comparison") or {}, report.get("practical_verdict")
    checks = {
        "verdict": lambda right: verdict == right,
        "not_verdict": lambda wrong: verdict not in wrong,
        "p_value": lambda right: test["p_value"] == pytest.approx(right),
        "n": lambda right: test["n_pairs"] == right,
        "delta": lambda right: test["delta_mean"] == pytest.approx(right, rel=1e-3),
        "output_holds": lambda words: words in text,
        "output_lacks": lambda words: words not in text,
    }
    return all(key in checks and checks[key](value) for key, value in expect.items())


@pytest.mark.parametrize(
    "case", json.loads((LOGS / "cases.json").read_text()), ids=lambda c: c["kind"]
)
def test_each_kind_of_log(case, cli, monkeypatch):
    monkeypatch.chdir(LOGS)
    status, out, err = cli(*case["args"])
    report = json.loads(cli(*case["args"], "--json")[1])
    assert holds(case["expect"], status, " ".join((out + err).split()), report), out + err
    if not status:
        validate(report)
        assert err.startswith("Read as ")
        assert jb.audit(report).to_dict()["findings"] == report["findings"]


@pytest.mark.parametrize(
    ("kind", "file", "metric", "cut"),
    [
        ("tensorboard", "new/seed_0/events*", "eval/loss", 5),
        ("checkpoints_in_seeds", "new/seed_1/checkpoint-1200/*", "eval_loss", 6),
        ("tune_trials", "new/*00000*/result.json", "loss", 20),
        ("two_logs_a_run", "new/study_0/*/full_log.csv", "validation/loss", 21),
    ],
)
def test_a_last_record_that_is_cut_short_loses_only_itself(kind, file, metric, cut, tmp_path):
    copy = shutil.copytree(LOGS / kind, tmp_path / kind)
    whole = diffs(jb.compare(copy / "old", copy / "new", metric=metric))
    (path,) = copy.glob(file)
    path.write_bytes(path.read_bytes().rstrip()[:-cut])
    report = jb.compare(copy / "old", copy / "new", metric=metric)
    assert diffs(report)[1:] == pytest.approx(whole[1:], abs=1e-6)
    assert abs(diffs(report)[0] - whole[0]) < 0.3
    assert f"{path.name} is cut short" in " ".join(report.to_dict()["notes"])


def test_an_event_file_that_is_damaged_in_the_middle_is_refused(tmp_path):
    copy = shutil.copytree(LOGS / "tensorboard", tmp_path / "logs")
    (path,) = copy.glob("new/seed_0/events*")
    path.write_bytes(path.read_bytes().replace(b"eval/loss", b"eval/lost", 1))
    with pytest.raises(jb.InputError, match="damaged"):
        jb.compare(copy / "old", copy / "new", metric="eval/loss")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_printed_logs_saved_on_windows(encoding, tmp_path):
    copy = shutil.copytree(LOGS / "text_logs", tmp_path / "logs")
    whole = diffs(jb.compare(copy / "old", copy / "new", metric="val_loss"))
    for path in copy.glob("*/*.txt"):
        path.write_text("café\n" + path.read_text(), encoding, newline="\r\n")
    assert diffs(jb.compare(copy / "old", copy / "new", metric="val_loss")) == whole


def test_an_mlflow_database_leaves_out_deleted_runs_and_sees_nan(tmp_path):
    runs = [(f"{k}-{seed}", k, seed) for k in range(2) for seed in range(6)]
    tables = {
        "experiments": [
            {"experiment_id": k, "name": arm, "lifecycle_stage": "active"}
            for k, arm in enumerate(ARMS)
        ],
        "runs": [
            {
                "run_uuid": run,
                "experiment_id": k,
                "name": run,
                "status": "FINISHED",
                "start_time": 0,
                "lifecycle_stage": "deleted" if seed == 5 else "active",
            }
            for run, k, seed in runs
        ],
        "params": [{"run_uuid": run, "key": "seed", "value": str(seed)} for run, _, seed in runs],
        "tags": [{"run_uuid": runs[0][0], "key": "mlflow.user", "value": "user"}],
        "metrics": [
            {
                "run_uuid": run,
                "key": "loss",
                "value": value,
                "step": step,
                "timestamp": step,
                "is_nan": (run, step) == ("1-0", 3),
            }
            for run, k, seed in runs
            for step, value in enumerate(SCORES[k, seed])
        ],
    }
    database = sqlite3.connect(tmp_path / "mlflow.db")
    for name, rows in tables.items():
        pd.DataFrame(rows).to_sql(name, database)
    database.close()
    found = jb.compare(tmp_path / "mlflow.db", baseline="old", idea="new", keep_failed=True)
    assert found.to_dict()["idea"]["full"]["per_seed"] == [None, *SCORES[1, 1:5, -1]]


def test_arrays_of_seeds_and_steps():
    expected = pytest.approx(np.subtract(*SCORES[::-1, :, -1]))
    assert diffs(jb.compare(*SCORES, take="last")) == expected
    assert diffs(jb.compare(dict(zip(ARMS, SCORES, strict=True)), take="last")) == expected
    with pytest.raises(jb.InputError, match="--take last"):
        jb.compare(*SCORES[..., None])


def grid():
    index = pd.MultiIndex.from_product(
        [ARMS, range(6), [1, 0.1, 0.01, 0.001]], names=["method", "seed", "lr"]
    )
    noise = np.random.default_rng(1).random(SCORES.size)
    return pd.DataFrame({"test_loss": SCORES.ravel(), "val_acc": noise}, index).reset_index()


def test_a_grid_is_judged_by_each_seeds_choice_on_validation():
    chosen = (frame := grid()).loc[frame.groupby(["method", "seed"], sort=False).val_acc.idxmax()]
    report = jb.compare(frame, metric="test_loss", select="val_acc")
    assert diffs(report) == pytest.approx(
        np.diff(chosen.test_loss.to_numpy().reshape(2, -1), axis=0)[0]
    )
    assert not findings(report)
    assert "the best of 4 settings, by the highest val_acc" in report.to_dict()["notes"][0]
    with pytest.raises(jb.InputError, match="pass --select val_acc"):
        jb.compare(frame, metric="test_loss")
    assert not jb.compare(frame, metric="test_loss", pair_on=["lr", "seed"]).worked


def test_the_unit_of_a_claim_over_tasks():
    frame = grid().rename(columns={"lr": "task"}).drop(columns="val_acc")
    assert jb.compare(frame, across="task").to_dict()["n_seeds"] == 6
    assert len(diffs(jb.compare(frame, across="task", unit="task"))) == 4
    few = frame[frame.seed < 3]
    assert jb.compare(few, across="task", unit="seed").to_dict()["n_seeds"] == 3


def test_tasks_that_share_a_seeds_luck_are_not_the_unit():
    frame = grid().rename(columns={"lr": "task"}).drop(columns="val_acc")
    frame["test_loss"] += np.repeat(np.random.default_rng(2).normal(size=12) / 5, 4)
    report = jb.compare(frame)
    assert (len(diffs(report)), findings(report) & {("shared_luck", None, "warning")}) == (
        6,
        {("shared_luck", None, "warning")},
    )
    assert len(diffs(jb.compare(frame, accept="shared_luck"))) == 24
    assert jb.compare(frame, across="task", unit="task").to_dict()["n_seeds"] == 6


def test_an_arm_that_skips_items_is_not_judged():
    frame = grid().rename(columns={"lr": "question"}).drop(columns="val_acc")
    assert jb.compare(frame).worked
    assert ("unequal_items", None, "blocking") in findings(jb.compare(frame[:-1]))


def test_advice_names_every_flag_that_is_needed_and_none_that_fails():
    frame = grid().rename(columns={"lr": "epoch"}).drop(columns="val_acc").sort_values("epoch")
    frame.iloc[-1, -1] = np.nan
    with pytest.raises(jb.InputError, match="pass --take last --keep-failed"):
        jb.compare(frame)
    with pytest.raises(jb.InputError, match="Only old has seed 2") as refusal:
        jb.compare(frame.dropna().query("method == 'old' or seed != 2"))
    assert not re.search("pass --take", str(refusal.value))


@pytest.mark.parametrize(("module", "limit"), [(folder, "MAX_FILES"), (base, "MAX_ROWS")])
def test_folders_past_a_limit_are_refused(module, limit, monkeypatch):
    monkeypatch.setattr(module, limit, 10)
    with pytest.raises(jb.InputError, match="holds over 10 "):
        jb.compare(LOGS / "tensorboard/old", LOGS / "tensorboard/new", metric="eval/loss")


def printed_logs(root, text):
    for k, seed in np.ndindex(2, 6):
        (root / ARMS[k]).mkdir(exist_ok=True)
        (root / ARMS[k] / f"slurm-{81 + 7 * seed % 6 + 9 * k}.out").write_text(
            f"Seed set to {5 - seed if k else seed}\n" + text(SCORES[k, 5 - seed if k else seed])
        )
    return root / "old", root / "new"


def test_a_seed_that_a_log_prints_pairs_it(tmp_path):
    logs = printed_logs(tmp_path, lambda own: f"loss {own[0]}\n")
    assert diffs(jb.compare(*logs, metric="loss")) == pytest.approx(
        np.diff(SCORES, axis=0)[0, :, 0]
    )


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["[val] epoch 1", "[train] epoch 1", "[val] epoch 2", "[train] epoch 2"], "split=val"),
        (["cola:", "mnli:", "rte:", "qqp:"], "--across line"),
    ],
)
def test_printed_lines_that_are_no_steps(lines, words, tmp_path):
    logs = printed_logs(tmp_path, lambda own: "".join(map("{} loss {}\n".format, lines, own)))
    with pytest.raises(jb.InputError, match=words):
        jb.compare(*logs, metric="loss")


def test_scores_that_are_logged_a_step_after_their_validation_are_still_selected():
    frame = grid().assign(step=np.tile([1, 3, 5, 7], 12)).drop(columns="lr")
    options = {"metric": "test_loss", "select": "val_acc"}
    apart = pd.concat(
        [frame.drop(columns="val_acc"), frame.drop(columns="test_loss").assign(step=frame.step - 1)]
    )
    assert diffs(jb.compare(apart, **options)) == diffs(jb.compare(frame, **options))
    with pytest.raises(jb.InputError, match="which belong together"):
        jb.compare(apart.query("step > 0"), **options)
