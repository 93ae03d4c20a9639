"""Frozen weights, gradient accumulation, the best checkpoint and a length in steps."""

import dataclasses
import json

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import (
    LINE,
    PEAK_KILOBYTES,
    dispatches,
    findings,
    mse,
    python,
    seed_data,
    toy,
    validate,
    with_choices,
)

import jaxbench as jb
from jaxbench.engine import batching
from jaxbench.learners.accumulation import in_slices
from jaxbench.models.base import Forward

BASE = np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32)
HEAD = np.zeros((5, 1), np.float32)
RATE = [{"learning_rate": 0.05}]


def net(params, x):
    return jnp.tanh(x @ params["base"]) @ params["head"]


NET = (lambda key: {"base": jax.random.normal(key, (3, 5)), "head": jnp.zeros((5, 1))}, net)


def checkpoints(optimizer, track=LINE, seed=0, trained=("head",)):
    """The validation and test scores after each step of a plain loop."""
    batches, validation, test, *_ = seed_data(track, seed)
    start = {"base": BASE, "head": HEAD}
    params = {name: start[name] for name in trained}

    def loss(params, x, y):
        return mse(net(start | params, x)[:, 0], y)

    @jax.jit
    def step(params, state, batch):
        updates, state = optimizer.update(jax.grad(loss)(params, *batch), state, params)
        params = optax.apply_updates(params, updates)
        return params, state, [loss(params, *split) for split in (validation, test)]

    state, scores = optimizer.init(params), []
    for batch in batches:
        params, state, both = step(params, state, batch)
        scores.append(both)
    return np.array(scores)


def test_frozen_weights_are_not_trained_and_come_back_bit_for_bit(layout, tmp_path):
    def decayed(learning_rate):
        return optax.adamw(learning_rate, weight_decay=0.5)

    arm = jb.Arm(decayed, model=NET, frozen={"base": BASE})
    grid = jb.sweep(LINE, arm, RATE, seeds=2, out=tmp_path)
    assert grid.test[0, 1] == pytest.approx(checkpoints(decayed(0.05), seed=1)[-1, 1], rel=1e-4)
    assert jb.load(tmp_path).weights(0, 1).params["base"].tobytes() == BASE.tobytes()
    other = dataclasses.replace(arm, frozen={"base": 2 * BASE})
    assert (jb.sweep(LINE, other, RATE, seeds=2, out=tmp_path).test != grid.test).all()


def linen_model():
    model = nn.Sequential(
        [
            nn.Dense(5, use_bias=False),
            jnp.tanh,
            nn.Dense(1, use_bias=False, kernel_init=nn.initializers.zeros),
        ]
    )
    return model, {"layers_0": {"kernel": BASE}}


def nnx_model():
    from flax import nnx

    class Net(nnx.Module):
        def __init__(self, rngs, base=None):
            self.base = nnx.Param(jax.random.normal(rngs(), (3, 5)) if base is None else base)
            self.head = nnx.Param(jnp.zeros((5, 1)))

        def __call__(self, x):
            return jnp.tanh(x @ self.base[...]) @ self.head[...]

    return Net, nnx.state(Net(nnx.Rngs(0), jnp.asarray(BASE)), nnx.PathContains("base"))


def equinox_model():
    class Net(eqx.Module):
        base: jax.Array
        head: jax.Array

        def __call__(self, x):
            return jnp.tanh(x @ self.base) @ self.head

    return lambda key: Net(jax.random.normal(key, (3, 5)), jnp.zeros((5, 1))), Net(BASE, None)


@pytest.mark.parametrize("make", [linen_model, nnx_model, equinox_model])
@pytest.mark.slow
def test_each_library_freezes_accumulates_and_keeps_the_best(make):
    model, frozen = make()
    arm = jb.Arm(optax.sgd, model=model, frozen=frozen, accumulate=3, keep="best")
    grid = jb.sweep(LINE, arm, [{"learning_rate": 0.4}], seeds=1)
    scores = checkpoints(optax.sgd(0.4))[grid.steps - 1]
    assert [grid.validation.item(), grid.test.item()] == pytest.approx(
        scores[scores[:, 0].argmin()], rel=1e-3
    )
    assert BASE.tobytes() in [leaf.tobytes() for leaf in jax.tree.leaves(grid.weights().params)]


@pytest.mark.parametrize(
    ("frozen", "message"),
    [
        ({"bass": BASE}, "Did you mean 'base'"),
        ({"base": BASE.T}, r"shape \(5, 3\)"),
        ({}, "no arrays"),
    ],
)
def test_frozen_weights_that_do_not_fit_are_refused(frozen, message):
    with pytest.raises(jb.InputError, match=message):
        jb.sweep(LINE, jb.Arm(optax.sgd, model=NET, frozen=frozen), RATE)


@pytest.mark.slow
def test_many_runs_hold_and_save_one_copy_of_a_large_base(layout, tmp_path):
    code = """
import sys, jax.numpy as jnp, numpy as np, optax, jaxbench as jb
from helpers import LINE
base = np.full((8192, 8192), 1e-4, np.float32)
ends = {"in": np.ones((3, 8192), np.float32), "out": np.zeros((8192, 1), np.float32)}
init = lambda key: {"base": jnp.zeros(base.shape), **ends}
model = init, lambda p, x: jnp.tanh(x @ p["in"] @ p["base"]) @ p["out"]
arm = jb.Arm(optax.adam, model=model, frozen={"base": base})
grid = jb.sweep(LINE, arm, [{"learning_rate": 1e-5}], seeds=64, steps=1, out=sys.argv[1])
peak = PEAK / 1e6
print(peak, np.array_equal(grid.weights(0, 63).params["base"], base))
"""
    gigabytes, same = python("-c", code.replace("PEAK", PEAK_KILOBYTES), tmp_path).split()
    assert (float(gigabytes) < 2, same) == (True, "True")
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < 1.1 * 2**28


@pytest.mark.parametrize(
    "optimizer", [optax.adam, pytest.param(optax.contrib.sophia, marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_slices_match_whole_batches(layout, optimizer):
    def trained(slices):
        arm = jb.Arm(
            optimizer, model=NET, accumulate=slices, penalty=lambda p: 0.01 * (p["head"] ** 2).sum()
        )
        return jb.sweep(LINE, arm, RATE, seeds=2, epochs=2)

    whole, sliced = trained(1), trained(4)
    np.testing.assert_allclose(sliced.curves, whole.curves, rtol=1e-4)
    np.testing.assert_allclose(sliced.probes["loss"], whole.probes["loss"], rtol=1e-4)


def test_slices_give_every_derivative_and_lower_the_peak_memory():
    def loss(params, state, batch):
        outputs = jnp.tanh(jnp.tanh(batch.x @ params["a"]) @ params["b"]).sum(axis=1)
        return mse(outputs, batch.y), Forward(
            outputs, state + len(outputs), {"mean": params["a"].mean()}
        )

    def gradients(loss):
        def total(params, x):
            value, forward = loss(params, 0, jb.Batch(x, jnp.ones(len(x)), jax.random.key(0)))
            return value + forward.outputs[3], forward

        return jax.jit(jax.grad(total, (0, 1), has_aux=True))

    rng = np.random.default_rng(0)
    params = {"a": rng.normal(size=(3, 64)) / 2, "b": rng.normal(size=(64, 64)) / 8}
    x = rng.normal(size=(4001, 3))
    whole, sliced = (gradients(f).lower(params, x).compile() for f in (loss, in_slices(loss, 8)))
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4),
        whole(params, x),
        sliced(params, x),
    )
    assert (
        sliced.memory_analysis().temp_size_in_bytes < whole.memory_analysis().temp_size_in_bytes / 3
    )


@pytest.mark.slow
def test_slices_are_charged_the_same_flops():
    arms = (jb.Arm(optax.sgd, {"learning_rate": [0.05]}, model=NET, accumulate=n) for n in (1, 4))
    body = jb.run(toy(*arms), seeds=2).to_dict()["bench_report"]
    assert body["idea"]["cost"]["flops_per_step"] == body["baseline"]["cost"]["flops_per_step"]


def blows_up(lr):
    return optax.sgd(lambda step: jnp.where(step < 20, lr, jnp.nan))


@pytest.mark.slow
def test_the_best_point_is_scored_through_a_kill_and_a_later_divergence_is_reported(
    layout, tmp_path, monkeypatch
):
    arm = jb.Arm(
        blows_up, {"lr": [0.4]}, model=NET, frozen={"base": BASE}, keep="best", accumulate=2
    )
    call, calls = batching.Executable.__call__, []

    def dies(executable, *arguments):
        calls.append(executable.name)
        if calls.count("advance") > 3:
            raise KeyboardInterrupt
        return call(executable, *arguments)

    with monkeypatch.context() as patch, with_choices(save_every=0):
        patch.setattr(batching.Executable, "__call__", dies)
        with pytest.raises(KeyboardInterrupt):
            jb.sweep(LINE, arm, seeds=1, out=tmp_path)
    with dispatches() as seen:
        grid = jb.sweep(LINE, arm, seeds=1, out=tmp_path)
    assert "start" not in [name for name, *_ in seen]
    scores = checkpoints(blows_up(0.4))[grid.steps - 1]
    np.testing.assert_allclose(grid.curves[0, 0], scores[:, 0], rtol=1e-3)
    assert grid.test.item() == pytest.approx(scores[np.nanargmin(scores[:, 0]), 1], rel=1e-3)
    report = jb.run(toy(arm), seeds=2)
    assert ("diverged_later", "idea", "warning") in findings(report) == findings(jb.audit(report))


@pytest.mark.slow
def test_steps_take_the_place_of_epochs(cli, write):
    arm = jb.Arm(optax.sgd, model=NET, init=lambda key, _: {"base": BASE, "head": HEAD})
    grid = jb.sweep(LINE, arm, RATE, seeds=1, steps=7)
    assert grid.test.item() == pytest.approx(
        checkpoints(optax.sgd(0.05), trained=("base", "head"))[6, 1], rel=1e-4
    )
    source = "import optax, jaxbench as jb\nfrom helpers import toy\n"
    file = write(source + "experiment = toy(jb.Arm(optax.adam), epochs=3)", "idea.py")
    validate(report := json.loads(cli("run", file, "--steps", 7, "--seeds", 2, "--json")[1]))
    assert report["bench_report"]["idea"]["cost"]["steps"] == 7
    with pytest.raises(jb.InputError, match="not both"):
        toy(arm, epochs=1, steps=1)


@pytest.mark.parametrize("library", ["linen", "nnx"])
@pytest.mark.slow
def test_frozen_batch_statistics_are_used_in_training_too(library):
    import flax.linen as nn
    from flax import nnx

    class Linen(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            return nn.Dense(1)(nn.BatchNorm(use_running_average=not train, name="norm")(x))

    class Nnx(nnx.Module):
        def __init__(self, rngs):
            self.norm, self.out = nnx.BatchNorm(4, rngs=rngs), nnx.Linear(4, 1, rngs=rngs)

        def __call__(self, x):
            return self.out(self.norm(x))

    def draw(rng):
        return jb.Splits(*((x, x.sum(axis=1)) for x in rng.normal(size=(3, 200, 4))))

    state = {"norm": {"mean": np.full(4, 0.5), "var": np.full(4, 2.0)}}
    model, state = (Linen(), {"batch_stats": state}) if library == "linen" else (Nnx, state)
    track = jb.Track("sum", draw, lambda outputs, y: ((outputs - y) ** 2).mean(), steps=600)
    arm = jb.Arm(optax.adam, model=model, frozen=jb.Weights({}, state))
    assert jb.sweep(track, arm, [{"learning_rate": 0.02}], seeds=1).test[0, 0] < 1e-6
