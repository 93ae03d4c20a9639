"""Pytrees, missing targets, losses that call the model, and extra metrics."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from helpers import LINE, draw_line, mse, parts, toy, validate

import jaxbench as jb

SGD, CONFIGS = jb.Arm(optax.sgd), [{"learning_rate": 0.05}]


def scores(track):
    return jb.sweep(track, SGD, CONFIGS, seeds=2).test


def mae(outputs, y):
    return jnp.mean(abs(outputs - y))


def recast(change, **fields):
    return dataclasses.replace(
        LINE, draw=lambda rng: jb.Splits(*(change(*pair) for pair in draw_line(rng)[:3])), **fields
    )


@pytest.mark.slow
def test_pytrees_train_as_the_same_numbers_in_one_array_do(layout):
    track = recast(
        lambda x, y: ({"a": x[:, :1], "rest": (x[:, 1], x[:, 2])}, {"y": y}),
        model=(
            lambda key: jnp.zeros(3),
            lambda w, x: {"out": w[0] * x["a"][:, 0] + w[1:] @ jnp.stack(x["rest"])},
        ),
        loss=lambda outputs, y: mse(outputs["out"], y["y"]),
    )
    np.testing.assert_allclose(scores(track), scores(LINE), rtol=1e-4)


def test_a_tuple_of_rows_is_still_one_array():
    np.testing.assert_allclose(scores(recast(lambda x, y: (tuple(x), tuple(y)))), scores(LINE))


def test_a_loss_may_call_the_model_and_have_no_targets(layout):
    track = recast(
        lambda x, y: (np.column_stack([x, y]), None),
        model=(lambda key: jnp.zeros(3), lambda w, x: x[:, :3] @ w),
        loss=lambda model, x: mse(model(x), x[:, 3]),
    )
    np.testing.assert_allclose(scores(track), scores(LINE), rtol=1e-4)


def test_a_losses_key_is_new_at_each_step_and_the_same_at_each_scoring():
    track = dataclasses.replace(LINE, loss=lambda o, y, key: 0 * o.sum() + jax.random.uniform(key))
    grid = jb.sweep(track, SGD, CONFIGS, seeds=2)
    assert (len(np.unique(grid.probes["loss"])), len(np.unique(grid.curves))) == (80, 2)


@pytest.mark.slow
def test_outputs_that_are_a_tuple_get_a_verdict_and_no_reference():
    model = (lambda key: jnp.zeros((2, 3)), lambda w, x: (x @ w[0], x @ w[1]))
    track = dataclasses.replace(LINE, model=model, loss=lambda o, y: mse(o[0] + o[1], y))
    report = jb.run(toy(jb.Arm(optax.adam), track=track), seeds=2).to_dict()
    assert report["bench_report"]["references"] == {}
    assert report["bench_report"]["baseline"]["full"]["mean"] < 0.2


def test_in_a_dict_measurements_are_standardised_and_ids_are_not():
    x = {"size": 50 + np.arange(100.0), "shop": np.arange(100) % 7}
    track = jb.Track.from_arrays(x, x["size"] / 10 + x["shop"] + 0.5)
    train = parts(track)[0][0]
    assert (train["size"].mean(), train["size"].std()) == pytest.approx((0, 1), abs=1e-5)
    assert set(train["shop"].tolist()) == set(range(7))
    assert track.reference_scores(seeds=1)["linear"] < 1e-6


def test_targets_with_no_usual_loss_need_one():
    with pytest.raises(jb.InputError, match="Give loss="):
        jb.Track.from_arrays(np.eye(20), None)
    with pytest.raises(jb.InputError, match="20, 19 inputs"):
        jb.Track.from_arrays({"a": np.ones(20), "b": np.ones(19)}, np.arange(20.0))


@pytest.mark.slow
def test_extra_metrics_are_reported_and_decide_nothing(tmp_path):
    track = dataclasses.replace(LINE, metrics={"mae": mae, "upside down": lambda o, y: -mse(o, y)})
    plain = jb.run(toy(jb.Arm(optax.adam))).to_dict()
    for _ in range(2):  # The second time, from checkpoints.
        report = jb.run(toy(jb.Arm(optax.adam), track=track), out=tmp_path)
        body = report.to_dict()["bench_report"]
        assert body["comparison"] == plain["bench_report"]["comparison"]
        negated = body["idea"]["extra_metrics"]["upside down"]
        assert negated["delta_ci"] == pytest.approx(
            [-end for end in body["comparison"]["ci"][::-1]]
        )
    validate(report.to_dict())
    x, y = parts(track, 3)[2]
    wanted = np.mean(abs(x @ report.weights("idea", 3).params["w"][:, 0] - y))
    assert report.to_frame().test_mae.iloc[8 + 3] == pytest.approx(wanted, rel=1e-5)
    assert "mae of adam" in str(report)


@pytest.mark.parametrize("group", [None, "g"])
@pytest.mark.slow
def test_an_extra_metric_sees_the_targets_own_units(group):
    x = np.random.default_rng(0).normal(size=90)
    frame = pd.DataFrame({"x": x, "y": 1000 * x**2, "g": np.sqrt(np.arange(90)).astype(int)})
    track = jb.Track.from_table(frame, "y", group=group, epochs=1, metrics={"mine": mse})
    grid = jb.sweep(track, SGD, CONFIGS, seeds=2)
    np.testing.assert_allclose(grid.metrics["mine"], grid.test, rtol=1e-4)
