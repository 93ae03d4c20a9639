"""Logs and tables as tools and papers really lay them out."""

import json
import uuid
from pathlib import Path

import numpy as np
import pytest

import jaxbench as jb

LUCK = np.array([0.03, -0.11, 0.08, 0.0, -0.05, 0.12, -0.02, 0.06])


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def codes(report):
    return [finding["code"] for finding in report["findings"]]


def mlflow_run(experiment, params, loss, parent=None):
    run = uuid.uuid4().hex
    for name in ("metrics", "params", "tags"):
        (experiment / run / name).mkdir(parents=True)
    (experiment / run / "meta.yaml").write_text(
        f"run_id: {run}\nlifecycle_stage: active\nstatus: 3\n"
    )
    for name, value in params.items():
        (experiment / run / "params" / name).write_text(str(value))
    (experiment / run / "metrics" / "loss").write_text(f"1700000000000 {loss} 0\n")
    if parent:
        (experiment / run / "tags" / "mlflow.parentRunId").write_text(parent)
    return run


@pytest.mark.parametrize("stated", [{"seed": 42}, {}], ids=["with_a_seed", "without"])
def test_an_mlflow_parent_that_sums_up_its_nested_runs_is_no_run(stated):
    for number, gain in ((1, 0), (2, 0.05)):
        (experiment := Path("mlruns", str(number))).mkdir(parents=True)
        (experiment / "meta.yaml").write_text(f"name: arm{number}\nexperiment_id: '{number}'\n")
        losses = 1 + LUCK[:5] - gain * (1 + LUCK[3:])
        parent = mlflow_run(experiment, stated, losses.mean())
        for seed, loss in enumerate(losses):
            mlflow_run(experiment, {"seed": seed}, loss, parent)
    found = jb.compare("mlruns/1", "mlruns/2", metric="loss").to_dict()["comparison"]
    assert len(found["per_seed_diffs"]) == 5


def test_tensorboard_steps_that_a_restart_purged_do_not_count():
    from tensorboardX import SummaryWriter

    def log(folder, points, **options):
        with SummaryWriter(folder, **options) as writer:
            for step, value in points:
                writer.add_scalar("loss", value, step)

    for seed in (0, 1):
        log(f"old/seed_{seed}", [(101, 2), (995, 1 + seed)])
    log("new/seed_1", [(101, 2), (995, 1.9)])
    log("new/seed_0", [(103, 2), (517, 1.5), (1009, 50)], filename_suffix=".1")
    log("new/seed_0", [(702, 1.2), (998, 0.9)], filename_suffix=".2", purge_step=600)
    found = jb.compare("old", "new", metric="loss").to_dict()["comparison"]
    assert np.allclose(found["per_seed_diffs"], -0.1, atol=1e-6)


def test_a_hydra_interpolation_is_no_seed():
    for arm, gain in (("old", 0), ("new", 0.1)):
        for job, luck in enumerate(LUCK[:6]):
            (home := Path(arm, str(job), ".hydra")).mkdir(parents=True)
            (home / "config.yaml").write_text("lr: 0.1\nseed: ${hydra:job.num}\n")
            (home.parent / "main.log").write_text(f"epoch 1: loss={1 + luck - gain}\n")
    assert (
        len(jb.compare("old", "new", metric="loss").to_dict()["comparison"]["per_seed_diffs"]) == 6
    )


def test_tasks_with_mean_and_sd_in_each_cell(tmp_path):
    means = [812.5, 95.2, 3310.0, 21.4, 1540.7, 260.3, 7020.9, 48.8]
    gains = [1.21, 1.05, 1.34, 1.12, 1.02, 1.27, 1.09, 1.16]
    rows = [
        f"{name}-v1,{mean:.2f} ± {mean / 9:.2f},{mean * gain:.2f} ± {mean / 7:.2f}"
        for name, mean, gain in zip(
            ["Arc", "Bog", "Cliff", "Dune", "Elm", "Fen", "Glen", "Hill"],
            means,
            gains,
            strict=False,
        )
    ]
    path = tmp_path / "returns.csv"
    path.write_text("\n".join([",old_ppo,new_ppo", *rows]) + "\n", encoding="utf-8")
    comparison = jb.compare(path, higher_is_better=True).to_dict()["comparison"]
    assert (comparison["n_pairs"], comparison["p_value"]) == (8, pytest.approx(2 / 256))


def test_task_names_under_a_blank_header(tmp_path):
    rng = np.random.default_rng(1)
    old = 130 + np.repeat(rng.normal(0, 8, 8), 5) + rng.normal(0, 5, 40)
    new = 45 + rng.normal(0, 4, 40)
    names = [f"{letter}{vowel}land-v2" for letter in "BCDFGHJKLMNPQRSTVWXZ" for vowel in "ao"]
    table = ",old,new\n" + "".join(
        f"{n},{a:.2f},{b:.2f}\n" for n, a, b in zip(names, old, new, strict=False)
    )
    (tmp_path / "named.csv").write_text("game" + table)
    (tmp_path / "blank.csv").write_text(table)
    assert jb.compare(tmp_path / "named.csv", higher_is_better=False).worked
    report = jb.compare(tmp_path / "blank.csv", higher_is_better=False).to_dict()
    assert (report["practical_verdict"], codes(report)) == ("helps", [])


def test_evaluation_harness_results(tmp_path):
    tasks = {
        "riddles": 0.61,
        "maps": 0.34,
        "recipes": 0.72,
        "poems": 0.45,
        "sums": 0.28,
        "laws": 0.53,
        "birds": 0.66,
    }
    for model, gain in (("old", 0.0), ("new", 0.01)):
        results = {
            task: {"acc": acc + gain * (1 + i % 3), "acc_stderr": 0.012, "acc_norm": acc - 0.02}
            for i, (task, acc) in enumerate(tasks.items())
        }
        whole = {
            "results": results,
            "versions": dict.fromkeys(tasks, 0),
            "config": {"model": model, "num_fewshot": 0, "limit": None},
        }
        (tmp_path / f"{model}.json").write_text(json.dumps(whole, indent=2))
    report = jb.compare(
        tmp_path / "old.json", tmp_path / "new.json", metric="acc", higher_is_better=True
    )
    comparison = report.to_dict()["comparison"]
    assert (comparison["n_pairs"], comparison["p_value"]) == (7, pytest.approx(2 / 128))


def test_unlearned_task_is_not_another_scale(tmp_path):
    rng = np.random.default_rng(0)
    for arm, level in (("old", 600), ("new", 800)):
        (tmp_path / arm).mkdir()
        for task in ["climb", "crawl", "dive", "glide", "hop", "roll", "slide", "swim"]:
            end = 8 if (arm, task) == ("old", "dive") else level
            rows = [
                f"{step * 1000},{(7 + (end - 7) * step / 4) * rng.uniform(0.95, 1.05):.1f},{seed}"
                for seed in (1, 2, 3)
                for step in range(5)
            ]
            (tmp_path / arm / f"{task}.csv").write_text(
                "\n".join(["step,reward,seed", *rows]) + "\n"
            )
    report = jb.compare(
        tmp_path / "old", tmp_path / "new", metric="reward", higher_is_better=True, across="path"
    ).to_dict()
    assert "two_scales" not in codes(report)


def test_curve_as_a_list_in_each_record(tmp_path):
    finals = {"old": [410, 395, 430, 402, 388, 421], "new": [455, 431, 452, 460, 419, 470]}
    for method, ends in finals.items():
        records = [
            {"method": method, "seed": seed, "xs": [0, 500, 1000], "ys": [3.5, end / 2, end]}
            for seed, end in enumerate(ends)
        ]
        (tmp_path / f"{method}.json").write_text(json.dumps(records))
    report = jb.compare(
        tmp_path / "old.json",
        tmp_path / "new.json",
        metric="ys",
        take="last",
        higher_is_better=True,
    )
    comparison = report.to_dict()["comparison"]
    assert comparison["delta_mean"] == pytest.approx(
        np.mean(finals["new"]) - np.mean(finals["old"])
    )
    assert comparison["p_value"] == pytest.approx(2 / 64)


def test_numbered_runs_in_one_log(tmp_path):
    finals = {
        "old": [71.2, 70.8, 71.5, 71.0, 70.6, 71.3],
        "new": [72.0, 71.9, 72.1, 71.4, 71.7, 72.2],
    }
    for method, ends in finals.items():
        lines = ["Loading the graph"]
        for run, end in enumerate(ends, 1):
            for epoch in (1, 2, 3):
                score = end - 4 * (3 - epoch)
                lines.append(
                    f"Run: {run:02d}, Epoch: {epoch:02d}, Loss: {1 / epoch:.4f}, Test: {score:.2f}"
                )
            lines.append("Resetting the weights")
        (tmp_path / method).mkdir()
        (tmp_path / method / "train.log").write_text("\n".join(lines) + "\n")
    report = jb.compare(tmp_path / "old", tmp_path / "new", metric="Test", higher_is_better=True)
    comparison = report.to_dict()["comparison"]
    assert comparison["delta_mean"] == pytest.approx(
        np.mean(finals["new"]) - np.mean(finals["old"])
    )
    assert comparison["p_value"] == pytest.approx(2 / 64)


@pytest.mark.parametrize(("above", "below"), [(",-,-\n", ""), ("", "Total,56,19.2\n")])
def test_a_long_table_may_have_a_row_of_units_or_a_total(tmp_path, above, below):
    luck = np.random.default_rng(0).normal(0, 0.03, 8)
    rows = [
        f"{method},{seed},{level + sign * luck[seed]:.4f}\n"
        for method, level, sign in (("adam", 1.25, 1), ("mine", 1.15, -1))
        for seed in range(8)
    ]
    (tmp_path / "scores.csv").write_text("method,seed,test loss\n" + above + "".join(rows) + below)
    assert jb.compare(tmp_path / "scores.csv").to_dict()["comparison"]["n_pairs"] == 8


@pytest.mark.parametrize("heading", ["=== Run {} ===", "Training with seed {}"])
def test_runs_under_headings_in_one_log_and_their_summary(heading):
    for method, level in (("old", 70), ("new", 72)):
        lines = []
        for run, luck in enumerate(LUCK):
            lines += [
                heading.format(run),
                "epoch 1 acc: 50",
                f"epoch 2 acc: {level + luck * level}",
            ]
        Path(method).mkdir()
        Path(method, "train.log").write_text("\n".join([*lines, "Final acc: 99.0 ± 0.3", ""]))
    comparison = jb.compare("old", "new", metric="acc").to_dict()["comparison"]
    np.testing.assert_allclose(comparison["per_seed_diffs"], 2 * (1 + LUCK))


def numbered(scores, ending=""):
    return "".join(f"Run {k}\ntest_acc: {score}\n" for k, score in enumerate(scores, 1)) + ending


OLD = [80, 81, 79, 82, 78, 83]


@pytest.mark.parametrize(
    "ending", ["test_acc: 90 (std 1.9)\n", "Summary\ntest_acc: 90\n", "Ensemble test_acc: 90\n"]
)
def test_a_summary_is_not_the_last_runs_score(ending):
    Path("old.log").write_text(numbered(OLD, ending))
    Path("new.log").write_text(numbered([81, 82, 80, 83, 79, 82], ending))
    comparison = jb.compare("old.log", "new.log", metric="test_acc").to_dict()["comparison"]
    assert comparison["per_seed_diffs"] == [1, 1, 1, 1, 1, -1]
    Path("new.log").write_text(numbered(OLD[:5], "Run 6\nOut of memory\nMean test_acc: 90\n"))
    with pytest.raises(jb.InputError, match="blank or NaN"):
        jb.compare("old.log", "new.log", metric="test_acc")


def test_one_run_that_mentions_seeds_is_one_run():
    for gain, name in enumerate(("old.log", "new.log")):
        lines = [f"Epoch {k}: seed {42 + k}\ntest_acc: {v + gain}\n" for k, v in enumerate(OLD)]
        Path(name).write_text("".join(lines))
    with pytest.raises(jb.InputError, match="single run"):
        jb.compare("old.log", "new.log", metric="test_acc")


@pytest.mark.parametrize("label", ["Average (5 tasks)", "GLUE score"])
def test_the_tasks_mean_is_no_task(label):
    rows = f"a,80,81\nb,70,72\nc,60,61\nd,90,92\ne,50,54\n{label},70,72\n"
    Path("tasks.csv").write_text("task,old,new\n" + rows)
    assert jb.compare("tasks.csv", higher_is_better=True).to_dict()["comparison"]["n_pairs"] == 5
