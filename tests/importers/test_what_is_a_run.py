"""Logs and tables whose rows are easy to take for runs, or for a run's last score."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import jaxbench as jb

FINAL = {"adam": 1 + 0.05 * np.random.default_rng(0).normal(size=8)}
FINAL["mine"] = FINAL["adam"] - 0.1 + 0.01 * np.random.default_rng(1).normal(size=8)


def curve(method, seed):
    return FINAL[method][seed] + np.linspace(1, 0, 10) ** 2


def logs(folder, text):
    for method in FINAL:
        (folder / method).mkdir()
        for seed in range(8):
            (folder / method / f"seed_{seed}.csv").write_text(text(method, seed))
    return (folder / "adam", folder / "mine")


ARMS, SEEDS = (("adam", "mine"), range(8))


def _curve(arm, seed):
    """Ten validation losses. `mine` is clearly lower on every seed."""
    noise = np.random.default_rng([ARMS.index(arm), seed]).normal(scale=0.005, size=10)
    return (1 / np.arange(1, 11) + 0.3 - 0.05 * (arm == "mine") + noise).round(5).tolist()


def _folders(root, write):
    for arm in ARMS:
        for seed in SEEDS:
            (folder := (root / arm / f"seed_{seed}")).mkdir(parents=True)
            write(folder, arm, seed)
    return [root / arm for arm in ARMS]


def _diverging(arm, seed):
    values = _curve(arm, seed)
    return [*values[:-1], np.nan] if arm == "mine" and seed < 2 else values


def test_take_last_sees_that_a_run_ended_in_nan(tmp_path):
    rows = [
        f"{method},{seed},{step},{np.nan if method == 'mine' and seed < 3 < step else value}\n"
        for method in FINAL
        for seed in range(8)
        for step, value in enumerate(curve(method, seed))
    ]
    (path := (tmp_path / "steps.csv")).write_text("method,seed,step,val_loss\n" + "".join(rows))
    found = jb.compare(path, take="last", keep_failed=True).to_dict()
    assert [score is None for score in found["idea"]["full"]["per_seed"]] == [True] * 3 + [
        False
    ] * 5


def test_a_log_with_train_and_val_rows_is_not_judged_on_whichever_comes_last(tmp_path):

    def text(method, seed):
        fit = 5 if method == "adam" else 2
        rows = (f"{k},val,{v}\n{k},train,{v / fit}\n" for k, v in enumerate(curve(method, seed)))
        return "epoch,split,loss\n" + "".join(rows)

    folders = logs(tmp_path, text)
    with pytest.raises(jb.InputError, match="--where split=val"):
        jb.compare(*folders)
    assert jb.compare(*folders, where={"split": "val"}).worked


@pytest.mark.parametrize("label", ["Overall", "Average score", "Geomean", "All"])
def test_a_summary_row_is_no_sixth_seed(tmp_path, label):
    a, b = (FINAL["adam"][:5], FINAL["mine"][:5])
    rows = [*zip(range(5), a, b, strict=True), (label, a.mean(), b.mean())]
    (path := (tmp_path / "scores.csv")).write_text(
        "seed,adam,mine\n" + "".join((f"{seed},{x:.3f},{y:.3f}\n" for seed, x, y in rows))
    )
    assert jb.compare(path).to_dict()["comparison"]["n_pairs"] == 5


def test_a_logs_mean_row_is_not_its_last_score(tmp_path):

    def text(method, seed):
        values = curve(method, seed)
        rows = [*enumerate(values), ("mean", values.mean())]
        return "epoch,val_loss\n" + "".join((f"{k},{v}\n" for k, v in rows))

    found = jb.compare(*logs(tmp_path, text)).to_dict()
    assert found["baseline"]["full"]["mean"] == pytest.approx(FINAL["adam"].mean())


def test_a_log_that_was_appended_to_after_a_restart_gives_its_last_run(tmp_path):

    def text(method, seed):
        aborted = [(k, 9.0 + k) for k in range(12)] * ((method, seed) == ("adam", 2))
        rows = [*aborted, *enumerate(curve(method, seed))]
        return "epoch,val_loss\n" + "".join((f"{k},{v}\n" for k, v in rows))

    found = jb.compare(*logs(tmp_path, text)).to_dict()
    assert found["baseline"]["full"]["mean"] == pytest.approx(FINAL["adam"].mean())
    assert "adam logs some steps again (seed 2)" in " ".join(found["notes"])


def test_a_row_of_units_is_skipped(tmp_path):
    rows = "".join(
        (f"{k},{a:.3f},{b:.3f}\n" for k, (a, b) in enumerate(zip(*FINAL.values(), strict=True)))
    )
    (path := (tmp_path / "scores.csv")).write_text("seed,adam,mine\n,ms,ms\n" + rows)
    assert jb.compare(path, metric="latency").worked


def test_json_past_the_column_limit_is_refused_before_it_is_spread_out(tmp_path):
    (path := (tmp_path / "keys.json")).write_text(
        json.dumps([{f"c{k}": 1.5} for k in range(30000)])
    )
    code = "import resource, sys; resource.setrlimit(resource.RLIMIT_AS, (3 * 10**9,) * 2)\n"
    code += "import jaxbench as jb; jb.compare(sys.argv[1])"
    said = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True).stderr
    assert "30,000 columns; the limit is 2,000" in said


def test_a_final_nan_in_a_table_of_steps_is_a_failure(tmp_path):
    rows = [
        f"{arm},{seed},{step},{value}\n"
        for arm in ARMS
        for seed in SEEDS
        for step, value in enumerate(_diverging(arm, seed))
    ]
    (path := (tmp_path / "steps.csv")).write_text("method,seed,step,val_loss\n" + "".join(rows))
    with pytest.raises(jb.InputError, match="NaN"):
        jb.compare(path, baseline="adam", idea="mine", metric="val_loss", take="last")


def test_a_final_nan_in_a_parquet_log_is_a_failure(tmp_path):
    import pyarrow
    from pyarrow import parquet

    def write(folder, arm, seed):
        table = pyarrow.table({"step": list(range(10)), "val_loss": _diverging(arm, seed)})
        parquet.write_table(table, folder / "log.parquet")

    with pytest.raises(jb.InputError, match="NaN"):
        jb.compare(*_folders(tmp_path, write), metric="val_loss")


def test_lightnings_epoch_suffix_is_no_training_length(tmp_path):

    def write(folder, arm, seed):
        rows = []
        for epoch, value in enumerate(_curve(arm, seed)):
            place, fit = ({"epoch": epoch, "step": 50 * epoch + 49}, 0.8 if arm == "mine" else 0.3)
            rows += [{**place, "val_loss": value}, {**place, "train_loss_epoch": fit * value}]
        rows.append({"epoch": 10, "step": 500, "test_loss": value})
        pd.DataFrame(rows).to_csv(folder / "metrics.csv", index=False)

    report = jb.compare(*_folders(tmp_path, write), metric="test_loss")
    assert "unequal_length" not in str(report)


def test_a_hugging_face_trainers_output_folder_is_one_run(tmp_path):

    def write(folder, arm, seed):
        history = [
            {"epoch": k + 1.0, "eval_loss": value, "step": 500 * (k + 1)}
            for k, value in enumerate(_curve(arm, seed))
        ]
        for epochs in (9, 10):
            state = {"global_step": 500 * epochs, "log_history": history[:epochs]}
            (home := (folder / f"checkpoint-{500 * epochs}")).mkdir()
            (home / "trainer_state.json").write_text(json.dumps(state))

    report = jb.compare(*_folders(tmp_path, write), metric="eval_loss", take="last")
    assert str(report).startswith("Helps")


def test_a_wandb_charts_min_and_max_columns_are_no_methods(tmp_path):
    columns = {
        f"{arm}_seed{seed} - val_loss{suffix}": _curve(arm, seed)
        for arm in ARMS
        for seed in SEEDS
        for suffix in ("", "__MIN", "__MAX")
    }
    pd.DataFrame({"Step": range(10), **columns}).to_csv(tmp_path / "chart.csv", index=False)
    assert str(jb.compare(tmp_path / "chart.csv", take="last")).startswith("Helps")


def test_mlflows_params_seed_is_a_seed_and_no_setting():
    rows = [
        {"params.optimizer": arm, "params.seed": str(s), "metrics.val_loss": _curve(arm, s)[-1]}
        for arm in ARMS
        for s in SEEDS
    ]
    report = jb.compare(pd.DataFrame(rows), baseline="adam", idea="mine", metric="metrics.val_loss")
    assert "settings_as_seeds" not in str(report)


def test_choosing_each_runs_best_test_score_is_no_win(tmp_path):
    rng = np.random.default_rng(0)

    def text(method, seed):
        val, test = 1 + (0.2 if method == "mine" else 0.01) * rng.normal(size=(2, 30))
        return pd.DataFrame({"epoch": range(30), "val_loss": val, "test_loss": test}).to_csv(
            index=False
        )

    assert not jb.compare(*logs(tmp_path, text), metric="test_loss", take="best").worked


def test_a_folders_name_keeps_what_follows_a_dot(tmp_path):
    old, new = logs(tmp_path, lambda method, seed: f"epoch,val_loss\n1,{FINAL[method][seed]}\n")
    assert "beats adam_lr0.03" in str(jb.compare(old.rename(tmp_path / "adam_lr0.03"), new))


@pytest.mark.slow
def test_the_kits_own_csv_is_read_without_findings(tmp_path):
    jb.race(["sgd", "adam"], epochs=2, out=tmp_path)
    assert not jb.compare(tmp_path / "report.csv", higher_is_better=False).to_dict()["findings"]
