"""Folders that release 0.2.0 wrote. They must never be regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import optax
import pytest
from helpers import LINE, parts, validate

import jaxbench as jb


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "data/stored", tmp_path / "stored")


def score_of(weights, seed):
    x, y = parts(LINE, seed)[2]
    return pytest.approx(np.mean(((x @ weights.params["w"])[:, 0] - y) ** 2), rel=1e-5)


def test_a_suite_opens_with_its_cells_weights(stored):
    report = jb.load(stored / "suite")
    validate(document := report.to_dict())
    assert document["cells"][1]["idea"]["full"]["per_seed"][1] == score_of(
        report.cells[1].weights("idea", 1), 1
    )
    assert document["headline"] in str(report)
    assert "An open end or a bound" in report.to_markdown()


def test_a_sweep_opens_with_its_weights(stored):
    grid = jb.load(stored / "sweep")
    assert grid.test[0, 1] == score_of(grid.weights(config=0, seed=1), 1)


def test_a_campaign_opens_with_its_attempts(stored):
    campaign = jb.Campaign(stored / "campaign")
    validate(campaign.to_dict())
    first, second = campaign.to_frame().itertuples()
    assert (campaign.champion, first.note, second.status) == ("sgd", "a note", "invalid")
    assert jb.load(first.report).to_dict()["bench_report"]["idea"]["mean"] == first.score


@pytest.mark.slow
def test_a_campaign_carries_on_in_python(stored):
    before = (stored / "campaign/ledger.jsonl").read_bytes()
    with pytest.warns(UserWarning, match="software has changed"):
        campaign = jb.Campaign(stored / "campaign", LINE, jb.Arm(optax.sgd))
    attempt = campaign.attempt(jb.Arm(optax.sgd, {"learning_rate": [1e-4]}))
    assert (attempt.number, attempt.status, attempt.champion) == (3, "discarded", "sgd")
    after = (stored / "campaign/ledger.jsonl").read_bytes()
    assert json.loads(after.removeprefix(before).splitlines()[0])["format_version"] == 3


def test_a_campaign_from_the_command_line_opens_with_all_that_its_status_held(stored):
    old = json.loads((stored / "command_campaign.json").read_text())
    new = jb.load(stored / "command_campaign").to_dict()
    for was, now in [
        (old["total"], new["total"]),
        *zip(old["attempts"], new["attempts"], strict=True),
    ]:
        assert {**now, **was, "report": None} == {**now, "report": None}
    for key in ("champion", "baseline", "alpha_left", "confirmations", "counts", "notes"):
        assert old[key] == new[key]


@pytest.mark.slow
def test_a_campaign_from_the_command_line_carries_on_with_its_champion_alpha_and_seeds(stored, cli):
    night, mine = stored / "command_campaign", stored / "mine"
    assert cli("campaign", "champion", night, "--out", mine)[0] == 0
    assert (mine / "helper.py").read_text() == "RATE = 0.01\n"
    (mine / "helper.py").write_text("RATE = 0.03\n")
    said = json.loads(cli("campaign", "try", night, mine / "faster.py", "--json")[1])
    assert (said["number"], said["status"], said["against"], said["alpha"]) == (3, "kept", 2, 0.025)
    lines = map(json.loads, (night / "ledger.jsonl").read_text().splitlines())
    assert [line["seed"] - 10**12 for line in lines if line.get("seed")] == [2, 3, 4, 5]
