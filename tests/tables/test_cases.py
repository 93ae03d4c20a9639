"""Files that are easy to misread, each with its right result."""

import io
import json
import shlex
from pathlib import Path

import numpy as np
import optax
import pandas as pd
import pytest
from helpers import parts, validate

import jaxbench as jb

ARMS = "--baseline old --idea new"


@pytest.fixture(autouse=True)
def _among_the_files(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1] / "data/cases")


@pytest.fixture
def compare(cli):
    def call(command):
        status, out, err = cli("compare", *shlex.split(command), "--json")
        assert status == 0, err
        validate(document := json.loads(out))
        again = jb.audit(document).to_dict()
        assert [again[k] for k in ("headline", "findings")] == [
            document[k] for k in ("headline", "findings")
        ]
        return document

    return call


@pytest.mark.parametrize(
    ("command", "verdict", "p", "delta"),
    [
        ("01_semicolon_old.csv 01_semicolon_new.csv", "helps", 2 / 65536, -0.20375),
        (f"01_semicolon_both.csv {ARMS} --metric loss", "helps", 2 / 256, -0.205),
        ("02_spaces_decimal_comma.txt --baseline 0 --idea 2", "harms", 2 / 128, 1.26743e-07),
        (
            f"03_crash_as_zero.tsv {ARMS} --metric val_loss --keep-failed",
            "inconclusive",
            190 / 256,
            None,
        ),
        ("05_neg_mse.csv --higher-is-better", "helps", 2 / 256, 3.08),
        ("06_map50_dice.csv --metric mAP50 --higher-is-better", "helps", 2 / 256, 0.03),
        ("06_map50_dice.csv --metric dice --higher-is-better", "helps", 2 / 256, 0.049875),
        ("11_small_loss_gain.csv", "helps", 2 / 1024, -0.003),
        ("11_accuracy_near_ceiling.csv --higher-is-better", "helps", 2 / 256, 0.69875),
        (f"12_dataset_by_seed.csv {ARMS}", "helps", 4 / 4096, -0.023333),
        ("12_dataset_by_seed.csv --pair-on dataset --pair-on seed", "helps", 4 / 4096, -0.023333),
        (f"13_many_scales.csv {ARMS}", "helps", 4 / 1024, np.log(0.92829)),
        ("13_many_scales.csv --across dataset", "helps", 4 / 1024, np.log(0.92829)),
        ("14_against_target.txt --against 3.28 --alpha 0.01", "helps", 2 / 1024, -0.00141),
        (f"15_table.md {ARMS}", "helps", 12 / 256, -0.016375),
        ("16_logs/old 16_logs/new --metric val_loss", "helps", 2 / 64, -0.034333),
        (f"17_seeds_across.csv {ARMS}", "helps", 4 / 256, -0.034),
        (f"18_method_then_seed.json {ARMS} --metric loss", "helps", 6 / 128, -0.018143),
        ("19_seed_in_name.csv --baseline adam --idea lion", "helps", 4 / 256, -0.015125),
        *(
            (f"20_scores.{kind}", "helps", 2 / 256, -0.051875)
            for kind in ("csv.gz", "parquet", "npz")
        ),
        ("29_large_seeds.csv", "helps", 2 / 256, -0.03325),
        (f"30_first_row_counts.csv {ARMS}", "helps", 4 / 256, -2.5),
        ("33_minus_one.csv --keep-failed", "inconclusive", 26 / 256, None),
        (f"36_milliseconds.csv {ARMS}", "helps", 2 / 256, -951),
        (f"36_numpy_repr.csv {ARMS}", "helps", 2 / 256, -0.04925),
        ("36_list_old.txt 36_list_new.txt", "helps", 2 / 256, -0.04925),
    ],
)
def test_the_right_verdict(compare, command, verdict, p, delta):
    document = compare(command if "-is-better" in command else f"{command} --lower-is-better")
    assert (document["practical_verdict"], document["comparison"]["p_value"]) == (verdict, p)
    assert document["comparison"]["delta_mean"] == (delta and pytest.approx(delta, rel=1e-4))
    assert {one["code"] for one in document["findings"]} <= {"paired_by_row", "diverged"}


@pytest.mark.parametrize(
    ("command", "code", "words"),
    [
        (
            f"03_crash_as_zero.tsv {ARMS} --metric val_loss",
            "failed_runs",
            "'crash' (new, line 11, 14, 16)",
        ),
        ("04_seed_changes_nothing.csv", "repeated_scores", "one score on all its seeds"),
        ("07_history_old.csv 07_history_new.csv --metric val_loss", "trend", "one run"),
        (
            "07_episodes_old.csv 07_episodes_new.csv --metric r --higher-is-better",
            "trend",
            "one run",
        ),
        ("07_history_old.csv 07_history_new.csv --metric val_loss --unpaired", "trend", "one run"),
        (f"08_grid.csv {ARMS}", "settings_as_seeds", "lr, weight_decay"),
        ("08_grid.csv", "settings_as_seeds", "lr, weight_decay"),
        ("09_curves.json", "trend", "learning curve"),
        (
            f"10_repeated_cv.csv {ARMS} --higher-is-better",
            "shared_folds",
            "t = 1.4746 on 14 degrees of freedom and p = 0.16244",
        ),
        ("32_percent_and_fraction.csv --higher-is-better", "two_scales", "percent and fractions"),
        ("33_minus_one.csv", "sentinel", "Scores of -1"),
        ("34_unequal_length.csv --metric val_loss", "unequal_length", "epoch is about"),
    ],
)
def test_a_finding_blocks_until_it_is_accepted(compare, command, code, words):
    document = compare(command)
    assert document["practical_verdict"] == "not judged"
    blocking = {
        f["code"]: f["message"] for f in document["findings"] if f["severity"] == "blocking"
    }
    assert words in blocking[code]
    accepted = compare(command + "".join(f" --accept {code}" for code in blocking))
    assert accepted["practical_verdict"] != "not judged"
    assert code in [one["code"] for one in accepted["findings"]]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (f"07_epochs_plural.csv {ARMS}", "count 'epochs'"),
        (f"09_curves_by_tokens.csv {ARMS}", "count 'tokens'"),
        (f"35_summary_rows.csv {ARMS}", "summaries"),
        ("14_against_target.txt", "--against"),
        ("16_logs/old/seed_0/metrics.csv 16_logs/new/seed_0/metrics.csv", "folder of logs"),
        ("16_logs", "a folder of logs for each method"),
    ],
)
def test_a_refusal_names_the_cause(cli, command, words):
    status, _, err = cli("compare", *command.split())
    assert (status, words in err) == (2, True), err


@pytest.mark.parametrize(
    "command",
    ["05_neg_mse.csv", "06_map50_dice.csv --metric mAP50", "06_map50_dice.csv --metric dice"],
)
def test_a_direction_against_the_name_is_in_the_headline(compare, command):
    assert compare(command)["metric_direction"] == "higher is better"
    document = compare(f"{command} --lower-is-better")
    assert "takes lower to be better" in document["headline"]
    assert "suggests otherwise" in document["findings"][0]["message"]


def test_a_target_gets_a_t_test_too(compare):
    notes = compare("14_against_target.txt --against 3.28")["notes"]
    assert "3.27859. A one-sided t-test gives t = -3.7463 and p = 0.0022904" in " ".join(notes)


def test_an_open_file():
    raw = Path("20_scores.csv").read_bytes()
    for opened in (io.StringIO(raw.decode()), io.BytesIO(raw)):
        assert jb.compare(opened).to_dict()["comparison"]["p_value"] == 2 / 256


def test_a_small_noisy_sample_is_not_significant(compare):
    document = compare("21_unequal_spread.csv --unpaired")
    assert document["comparison"]["p_value"] == pytest.approx(0.26020, abs=1e-5)
    assert "unequal_spread" in [one["code"] for one in document["findings"]]


def targets(track):
    draw = track.draw
    return draw.pool["y"] * draw.scale**0.5 + draw.shift


@pytest.mark.parametrize(
    ("name", "target", "mean", "words"),
    [
        ("24_price_with_symbol.csv", "price", 149_940, "'$'"),
        ("24_weight_with_unit.csv", "weight", 74.94, "'kg'"),
        ("26_typed_and_text.xlsx", "load", 1.379, "regression"),
        ("27_superscript.csv", "count", 3_700, "regression"),
        ("31_tabs_and_spaces.tsv", "price", 56.5, "'ml'"),
    ],
)
def test_the_targets_of_a_table(name, target, mean, words):
    track = jb.Track.from_table(name, target, task="regression" if name[:2] == "27" else None)
    assert targets(track).mean() == pytest.approx(mean, rel=1e-5)
    assert words in " ".join(track.notes)


def test_a_hidden_sheet_is_not_read():
    notes = " ".join(jb.Track.from_table("26_hidden_sheet.xlsx", "load").notes)
    assert "in 30 rows" in notes
    assert "'final'" in notes


def test_dates_become_days_or_are_named():
    track = jb.Track.from_table("25_dates.csv", "sales")
    notes, days = " ".join(track.notes), track.draw.pool["x"][:, 0]
    np.testing.assert_allclose(np.diff(days) / np.diff(days)[0], 1, rtol=1e-4)
    assert "3 features" in notes
    assert "'2023-02-30' is no date (line 13)" in notes
    assert "In 'first_of_month', day and month are unclear" in notes
    assert "identifiers" not in notes


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_copies_of_a_row_stay_in_one_split(task):
    frame = pd.read_csv("23_duplicates.csv").assign(id=range(300))
    frame["y"] = frame.y if task == "regression" else frame.y > frame.y.quantile(0.8)
    track = jb.Track.from_table(frame, "y")
    assert "240 rows repeat an earlier row. Copies stay in one split." in track.notes
    for seed in range(5):
        own = parts(track, seed)
        seen = [{row.tobytes() for row in x} for x, _ in own]
        assert sum(map(len, seen)) == len(set.union(*seen)) == 60
        assert task == "regression" or all(0.15 < y.mean() < 0.26 for _, y in own)


def test_rows_that_agree_by_chance_are_not_copies():
    frame = pd.DataFrame(np.random.default_rng(0).integers(3, size=(500, 4))).add_prefix("c")
    assert "repeat" not in " ".join(jb.Track.from_table(frame, "c3").notes)


def test_large_whole_numbers_do_not_wrap():
    table = np.loadtxt("29_large_integers.csv", delimiter=",", skiprows=1, dtype=np.int64)
    x, y = table[:, :1], table[:, 1].astype(float)
    splits = jb.Splits((x[:18], y[:18]), (x[18:24], y[18:24]), (x[24:], y[24:]))
    track = jb.Track("large", lambda rng: splits, lambda o, y: optax.squared_error(o, y).mean())
    assert track.reference_scores()["linear"] == pytest.approx(0.00095, rel=0.02)
