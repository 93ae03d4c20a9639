import dataclasses
import json
import pickle

import numpy as np
import optax
import pytest
from helpers import LINE, parts, validate

import jaxbench as jb

CONFIGS = [
    {"learning_rate": lr, "nesterov": n, "momentum": 0.5}
    for lr in (0.01, 0.1, 1e9)
    for n in (False, True)
]


def sweep(**options):
    return jb.sweep(LINE, jb.Arm(optax.sgd), CONFIGS, **{"seeds": 3, **options})


def test_the_frames_hold_every_score():
    grid = sweep(points=20)
    assert grid.steps.tolist() == list(range(2, 41, 2))
    row = grid.to_frame().query("config == 3 and seed == 2").iloc[0]
    assert (row.cfg_learning_rate, row.cfg_nesterov, row.test) == (0.1, True, grid.test[3, 2])
    point = grid.to_frame(curves=True).query("config == 1 and seed == 2 and step == 8")
    assert point.validation.item() == grid.curves[1, 2, 3]


@pytest.mark.parametrize("saved", [False, True])
def test_weights_give_their_runs_score(saved, tmp_path):
    grid = sweep(out=tmp_path if saved else None)
    x, y = parts(LINE, 2)[2]
    w = (jb.load(tmp_path) if saved else grid).weights(1, 2).params["w"][:, 0]
    assert np.mean((x @ w - y) ** 2) == pytest.approx(grid.test[1, 2], rel=1e-4)
    with pytest.raises(jb.InputError, match="at most 5"):
        grid.weights(6)


def test_a_sweep_reloads_and_another_does_not_replace_it(tmp_path):
    first = sweep(out=tmp_path)
    sweep(out=tmp_path)
    validate(json.loads((tmp_path / "sweep.json").read_text()))
    assert not (tmp_path / "earlier").exists()
    sweep(out=tmp_path, seeds=4)
    assert jb.load(tmp_path).test.shape == (6, 4)
    for again in (jb.load(tmp_path / "earlier/1"), pickle.loads(pickle.dumps(first))):
        assert len(dataclasses.astuple(again)) == 6
        np.testing.assert_equal(dataclasses.astuple(again), dataclasses.astuple(first))
        np.testing.assert_equal(again.weights(), first.weights())
    (tmp_path / "sweep.npz").write_bytes(b"")
    with pytest.raises(jb.InputError, match="damaged"):
        jb.load(tmp_path)


def test_the_plots_show_the_best_curves_and_each_knob_that_varies():
    grid = sweep()
    figures = grid.figures()
    assert list(figures) == ["curves", "knob:learning_rate", "knob:nesterov"]
    best = figures["curves"].axes[0].lines[0].get_ydata()[-1]
    assert best == pytest.approx(np.nanmin(np.median(grid.validation, axis=1)))
