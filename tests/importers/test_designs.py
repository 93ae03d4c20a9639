"""What people bring to `compare`, beyond one column for each of two methods."""

import bz2
import gzip
import json
import lzma
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import findings, validate
from scipy import stats

import jaxbench as jb
from jaxbench.tables import files

RNG = np.random.default_rng(0)
OLD = (1 + RNG.normal(size=8) / 20).round(4)
NEW = (OLD - 0.04 + RNG.normal(size=8) / 40).round(4)
WIDE = pd.DataFrame({"seed": range(8), "old": OLD, "new": NEW})
LONG = WIDE.melt("seed", var_name="method", value_name="loss")
BY_SEED = {name: dict(enumerate(WIDE[name])) for name in ("old", "new")}


def result(*sources, **options):
    report = jb.compare(*sources, higher_is_better=False, **options)
    validate(document := report.to_dict())
    assert findings(jb.audit(report)) == findings(report)
    return document


def assert_usual(document):
    assert document["comparison"]["per_seed_diffs"] == pytest.approx(NEW - OLD)
    assert document["worked"]


FORMS = {
    "seed, then method": {f"seed{k}": {"old": OLD[k], "new": NEW[k]} for k in range(8)},
    "method, then metric": {m: {"loss": list(WIDE[m])} for m in BY_SEED},
    "wrapped": {"config": {"lr": 0.1}, "results": BY_SEED},
    "records by method": {
        m: own.drop(columns="method").to_dict("records")
        for m, own in LONG.groupby("method", sort=False)
    },
    "seed, method, metric": {k: {m: {"loss": WIDE[m][k]} for m in BY_SEED} for k in range(8)},
    "rows by index": LONG.to_json(orient="index"),
    "columns": LONG.to_json(),
    "python": f"old = np.array({OLD.tolist()})\nnew = {list(NEW)}\n",
    "a printed dict": str({m: WIDE[m].tolist() for m in BY_SEED}),
    "markdown": "## Results\n\n| seed | old | new |\n|:-|--:|--:|\n"
    + "".join(f"| {k} | {OLD[k]} | **{NEW[k]}** |\n" for k in range(8))
    + "\nBold is best.\n",
    "seeds across": WIDE.set_index("seed").T.add_prefix("run ").rename_axis("model").to_csv(),
    "seeds across, and their mean": WIDE.set_index("seed")
    .T.add_prefix("seed")
    .assign(mean=1.0)
    .to_csv(),
    "a column for each run": pd.DataFrame(
        [{f"{m}_seed{k}": WIDE[m][k] for m in BY_SEED for k in range(8)}]
    ).to_csv(index=False),
    "seeds in names": LONG.assign(run=LONG.method + "/s" + LONG.seed.astype(str))[
        ["run", "loss"]
    ].to_csv(index=False),
    "numbers in names": LONG.assign(name=LONG.method + "-" + LONG.seed.astype(str))[
        ["name", "loss"]
    ].to_csv(index=False),
    "a row for each method": WIDE[["old", "new"]].T.to_csv(header=False),
    "columns of spreads": WIDE.assign(old_std=OLD / 9, new_std=NEW / 9).to_csv(index=False),
    "a method named like a setting": WIDE.rename(columns={"new": "dropout"}).to_csv(index=False),
    "methods that are numbers": LONG.assign(method=[0.1] * 8 + [0.01] * 8).to_csv(index=False),
    "records that hold lists": [{**row, "layers": [64, 64]} for row in LONG.to_dict("records")],
    "a third column of seconds": WIDE.assign(seconds=range(40, 48)).to_csv(index=False),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_test(write, form):
    assert_usual(result(write(FORMS[form], "scores.txt")))


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_of_one_file_is_read_and_one_of_two_is_refused(kind, tmp_path):
    (inside := tmp_path / "inside").mkdir()
    WIDE.to_csv(inside / "a.csv")
    assert_usual(result(shutil.make_archive(tmp_path / "one", kind, inside, "a.csv")))
    WIDE.to_csv(inside / "b.csv")
    with pytest.raises(jb.InputError, match="should hold one"):
        jb.compare(shutil.make_archive(tmp_path / "two", kind, inside))


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_a_compressed_file_within_the_limit_and_past_it(write, module, monkeypatch):
    suffix = {gzip: "gz", bz2: "bz2", lzma: "xz"}[module]
    assert_usual(result(write(module.compress(WIDE.to_csv().encode("utf-16")), f"a.csv.{suffix}")))
    with pytest.raises(jb.InputError, match="Cannot read"):
        jb.compare(write(module.compress(WIDE.to_csv().encode())[:-9], f"cut.csv.{suffix}"))
    monkeypatch.setattr(files, "MAX_BYTES", 10_000)
    with pytest.raises(jb.InputError, match="limit"):
        jb.compare(write(module.compress(b"1,2\n" * 10**5), f"b.csv.{suffix}"))


def test_typed_files_that_would_expand_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 100_000)
    pd.DataFrame({"a": np.zeros(10**6)}).to_parquet(tmp_path / "a.parquet")
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/sheet1.xml", " " * 10**6)
    for path in tmp_path.iterdir():
        with pytest.raises(jb.InputError, match="limit"):
            jb.compare(path)


def log(final):
    return pd.DataFrame({"epoch": [0, 1, 2], "val_loss": [2.0, final / 2, final], "lr": [3, 2, 1]})


@pytest.fixture
def logs(tmp_path):
    for name, seed, final in LONG[["method", "seed", "loss"]].itertuples(index=False):
        (folder := tmp_path / name / f"{name}-lr0.1-seed{seed}").mkdir(parents=True)
        log(final).to_json(folder / "log.jsonl", orient="records", lines=True)
        (folder / "config.json").write_text(json.dumps({"width": 32}))
    return tmp_path / "old", tmp_path / "new"


def test_the_last_or_the_best_of_each_log(logs):
    assert_usual(result(*logs, metric="val_loss"))
    table = pd.concat(
        log(row.loss).assign(method=row.method, seed=row.seed) for row in LONG.itertuples()
    )
    assert_usual(result(table[::-1], baseline="old", metric="val_loss", take="last"))
    for sources in (logs, [table]):
        best = result(*sources, metric="val_loss", take="best")
        assert best["comparison"]["per_seed_diffs"] == pytest.approx((NEW - OLD) / 2)
    with pytest.raises(jb.InputError, match="--take last"):
        jb.compare(table, metric="val_loss")


@pytest.mark.parametrize("ending", ["nan", "empty", "no file", "no score"])
def test_a_run_that_crashed_is_not_dropped_from_its_folder(logs, ending):
    path = logs[1] / "new-lr0.1-seed3/log.jsonl"
    diverged = path.read_text() + '{"epoch": 3, "val_loss": NaN}'
    path.write_text({"nan": diverged, "no score": '{"epoch": 0}'}.get(ending, ""))
    if ending == "no file":
        path.unlink()
    with pytest.raises(jb.InputError, match=r"seed3.*--keep-failed"):
        jb.compare(*logs, metric="val_loss", unpaired=True)
    assert result(*logs, metric="val_loss", keep_failed=True)["idea"]["full"]["per_seed"][3] is None


def test_a_log_may_write_nan_for_steps_that_were_not_scored(logs):
    sparse = pd.DataFrame({"val_loss": [np.nan, np.nan, 2, np.nan, np.nan, NEW[3], np.nan]})
    (logs[1] / "new-lr0.1-seed3/log.jsonl").write_text(json.dumps(sparse.to_dict("records")))
    assert_usual(result(*logs, metric="val_loss"))


def test_a_log_that_stops_early_is_named(logs):
    log(1.0)[:2].to_json(logs[1] / "new-lr0.1-seed3/log.jsonl", orient="records", lines=True)
    (found,) = result(*logs, metric="val_loss")["findings"]
    assert "stop early (new, log new-lr0.1-seed3" in found["message"]


def test_several_methods_are_ranked_with_holms_correction(tmp_path):
    frame = WIDE.assign(worse=OLD + 0.1 + RNG.normal(size=8) / 99, same=OLD[::-1])
    document = result(frame, out=tmp_path)
    ranking = {entry["name"]: entry for entry in document["ranking"]}
    assert list(ranking)[::3] == ["new", "worse"]
    own = [jb.stats.paired_test(OLD, frame[name]).p_value for name in ("new", "worse", "same")]
    assert [ranking[name]["p_holm"] for name in ("new", "worse", "same")] == jb.stats.holm(own)
    assert ranking["worse"]["practical_verdict"] == "harms"
    assert jb.load(tmp_path).to_dict() == document
    assert result(frame.melt("seed"), baseline="same")["arms"][0]["name"] == "same"


def data_sets(factors, seeds=8):
    rng = np.random.default_rng(1)
    return pd.concat(
        pd.DataFrame(
            {
                "dataset": f"d{k}",
                "seed": range(seeds),
                "old": old,
                "new": old * factor * rng.normal(1, 0.01, seeds),
            }
        )
        for k, factor in enumerate(factors)
        for old in [10.0**k * rng.normal(1, 0.05, seeds)]
    )


def test_one_verdict_across_data_sets(tmp_path):
    report = jb.compare(
        data_sets([0.9, 0.9, 1.1]), across="dataset", out=tmp_path, higher_is_better=False
    )
    document = report.to_dict()
    assert document["practical_verdict"] == "mixed"
    assert [cell["practical_verdict"] for cell in document["cells"]] == ["helps", "helps", "harms"]
    assert jb.audit(tmp_path).to_dict()["headline"] == document["headline"]
    assert list(jb.load(tmp_path).figures()) == ["effect"]


def test_with_few_seeds_the_data_set_is_the_unit():
    frame = data_sets([0.9] * 6 + [1.02], seeds=3)
    means = frame.groupby("dataset").mean()
    document = result(frame, across="dataset")
    assert document["comparison"]["per_seed_diffs"] == pytest.approx(np.log(means.new / means.old))
    assert document["comparison"]["p_value"] == 4 / 128
    with pytest.raises(jb.InputError, match="Only old has d6"):
        jb.compare(frame.melt(["dataset", "seed"])[:-3], across="dataset")


@pytest.mark.parametrize("target", [1.2, 1.07, 1.02, 0.8])
def test_a_target_is_tested_on_one_side(target):
    document = result(WIDE, idea="old", against=target)
    side = "two-sided" if target == 0.8 else "less"
    expected = stats.permutation_test(
        [OLD - target], np.mean, permutation_type="samples", alternative=side
    )
    assert document["comparison"]["p_value"] == pytest.approx(expected.pvalue, abs=1 / 250)
    assert document["practical_verdict"] == {1.02: "inconclusive", 0.8: "harms"}.get(
        target, "helps"
    )


def test_folds_that_survive_the_correction_only_warn():
    frame = WIDE.rename(columns={"seed": "fold"}).assign(new=NEW - 0.1)
    assert findings(jb.compare(frame, higher_is_better=False)) == {
        ("shared_folds", None, "warning")
    }


STEPS = np.arange(20)
NOISE = RNG.normal(size=(2, 20))
SIZES = np.array([1, 30, 0.1, 9e3, 5, 0.02, 200, 2])
FAULTS = [
    (
        "failed_runs",
        LONG.assign(loss=[*OLD, *NEW[:6], 0.6, 0.7], diverged=[False] * 14 + [True] * 2),
    ),
    ("failed_runs", WIDE.assign(new_exit_code=[0, 137, 137] + [0] * 5)),
    ("sentinel", WIDE.assign(new=[0, 0, 0, *NEW[3:]])),
    ("two_scales", WIDE.assign(old=1000 * OLD, new=NEW + 0.2)),
    ("many_scales", {"old": OLD * SIZES, "new": OLD * SIZES * np.where(SIZES > 1e3, 1.01, 0.9)}),
    ("repeated_scores", pd.concat([WIDE[:3]] * 3).assign(seed=range(9))),
    ("trend", {"old": STEPS + 2 * NOISE[0], "new": STEPS - 3 + 2 * NOISE[1]}),
    ("trend", {"old": 1 + (STEPS - 9) ** 2 / 50, "new": 0.9 + (STEPS - 9.5) ** 2 / 51}),
    ("trend", {"old": np.sort(OLD), "new": np.sort(NEW)}),
    ("settings_as_seeds", WIDE.drop(columns="seed").assign(k=[1, 2] * 4)),
    ("settings_as_seeds", WIDE.rename(columns={"seed": "run"}).assign(lr=np.geomspace(1e-4, 1, 8))),
    ("settings_as_seeds", WIDE.drop(columns="seed").assign(config=[f"lr={k}" for k in range(8)])),
    ("trend", {"at": [f"step {k}" for k in STEPS], "old": 0.8**STEPS, "new": 0.9 * 0.8**STEPS}),
    ("unequal_length", WIDE.assign(old_steps=1000, new_steps=4000)),
    ("unlike_arms", LONG.assign(split=["test"] * 8 + ["train"] * 8)),
]


@pytest.mark.parametrize(("code", "table"), FAULTS)
def test_other_files_of_each_faulty_kind(code, table):
    report = jb.compare(table, baseline="old", idea="new")
    assert (code, None, "blocking") in findings(report)
    assert not report.worked


def test_sorted_runs_may_be_tested_unpaired():
    scores = {"old": np.sort(NOISE[0]), "new": np.sort(NOISE[1]) - 2}
    assert findings(report := jb.compare(scores, unpaired=True, metric="loss")) == {
        ("trend", None, "warning")
    }
    assert report.worked


def test_every_other_column_is_named():
    frame = LONG.assign(gpu=["a", "b"] * 8, batch_size=[32] * 8 + [64] * 8, note="same")
    said = str(jb.compare(frame, baseline="old", idea="new"))
    assert "batch_size (32 against 64)" in said
    assert "no part of the test: gpu, batch_size." in said


@pytest.mark.parametrize(
    ("name", "higher"),
    [
        ("top1_error", False),
        ("val/mIoU", True),
        ("neg_log_loss", True),
        ("NegativeLogLikelihood", False),
    ],
)
def test_the_direction_that_a_name_suggests(name, higher):
    frame = LONG.rename(columns={"loss": name})
    assert not findings(jb.compare(frame, higher_is_better=higher))
    assert findings(jb.compare(frame, higher_is_better=not higher)) == {
        ("direction", None, "warning")
    }


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (
            WIDE.assign(old=WIDE.old.astype(str) + " s", new=WIDE.new.astype(str) + " ms"),
            "different units",
        ),
        (WIDE.assign(new=WIDE.new.astype(str) + " or so"), "line 1, column 'new': .* or so"),
        (WIDE[["old", "new"]].describe().reset_index(), "summaries"),
        (WIDE[:3].assign(seed=["accuracy", "f1", "auc"]).rename(columns={"seed": "x"}), "metrics"),
    ],
)
def test_what_is_not_a_score_is_shown(table, words):
    with pytest.raises(jb.InputError, match=words):
        jb.compare(table, baseline="old", idea="new")


def test_rows_that_may_be_methods_are_not_ranked_as_seeds():
    with pytest.raises(jb.InputError, match="a method in each row"):
        jb.compare(pd.DataFrame([["old", *OLD], ["new", *NEW]], columns=["model", *"abcdefgh"]))


def test_blocks_of_rows_are_no_trend():
    table = {
        "site": np.repeat(["a", "b"], 10),
        "old": NOISE[0] + 9 * (STEPS > 9),
        "new": NOISE[1] + 9 * (STEPS > 9) - 2,
    }
    assert jb.compare(table, baseline="old", idea="new", metric="loss").worked


def test_rows_with_the_same_names_are_paired_by_them():
    old, new = (pd.DataFrame({"subject": list("abcdefgh"), "loss": own}) for own in (OLD, NEW))
    assert_usual(document := result(old, new[::-1]))
    assert not document["findings"]


def test_two_logs_of_one_run_are_not_two_runs(logs):
    for path in [path for folder in logs for path in folder.glob("*/log.jsonl")]:
        log(9.0).to_csv(path.with_name("probe.csv"))
    with pytest.raises(jb.InputError, match=r"differ in path .log, probe.*--where path=log"):
        jb.compare(*logs, metric="val_loss")
