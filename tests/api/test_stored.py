"""Folders that release 0.2.0 wrote. They must never be regenerated."""

import shutil
from pathlib import Path

import numpy as np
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


def test_a_sweep_opens_with_its_weights(stored):
    grid = jb.load(stored / "sweep")
    assert grid.test[0, 1] == score_of(grid.weights(config=0, seed=1), 1)


def test_a_campaign_opens_with_its_attempts(stored):
    campaign = jb.Campaign(stored / "campaign")
    validate(campaign.to_dict())
    first, second = campaign.to_frame().itertuples()
    assert (campaign.champion, first.note, second.status) == ("sgd", "a note", "invalid")
    assert jb.load(first.report).to_dict()["bench_report"]["idea"]["mean"] == first.score
