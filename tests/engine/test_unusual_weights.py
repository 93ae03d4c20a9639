"""Arrays outside variables, complex and double weights, and weights that are scored elsewhere."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import jaxbench as jb

X = np.random.default_rng(0).normal(size=(100, 3))


class Projected(nnx.Module):
    def __init__(self, rngs):
        self.matrix = jax.random.normal(rngs.params(), (3, 16))
        hidden = jax.random.normal(rngs.params(), (3, 16))
        self.project = lambda x: x @ hidden
        self.constant = jnp.ones(16)
        self.layer = nnx.Linear(16, 1, rngs=rngs)

    def __call__(self, x):
        return self.layer((x @ self.matrix + self.project(x)) * self.constant)


class Enclosing(eqx.Module):
    layer: eqx.nn.Linear
    project: object

    def __init__(self, key):
        hidden = jax.random.normal(jax.random.fold_in(key, 1), (3, 16))
        self.project = lambda x: x @ hidden
        self.layer = eqx.nn.Linear(16, 1, key=key)

    def __call__(self, x):
        return self.layer(self.project(x))


@pytest.mark.parametrize("model", [lambda rngs: Projected(rngs), lambda key: Enclosing(key)])
@pytest.mark.slow
def test_what_a_constructor_drew_stays_as_it_was(model):
    track = jb.Track.from_arrays(X, 2 * X[:, 0], epochs=100)
    grid = jb.sweep(track, jb.Arm(optax.adam, model=model), [{"learning_rate": 0.02}], seeds=1)
    assert grid.test.max() < 0.1  # The target's variance is 4.


def test_a_drawn_array_is_among_the_weights_and_differs_by_seed():
    from jaxbench.models.nnx import adapt

    init = jax.jit(adapt(lambda rngs: Projected(rngs)).init)
    first, second = (init(jax.random.key(seed), X).state for seed in (0, 1))
    assert first.keys() - {"constant"} == {"matrix"}  # Older flax holds constants as state too.
    assert not np.allclose(first["matrix"], second["matrix"])


def test_complex_weights_descend_as_their_two_parts_would():
    x = np.random.default_rng(0).normal(size=(32, 4)).astype("float32")
    y = x @ np.float32([1.0, -0.5, 0.8, 0.3])
    w = np.zeros(4)
    for _ in range(20):
        w -= 0.05 * 2 * x.T @ (x @ w - y) / 32
    model = (
        lambda key: {"w": jnp.zeros(2, jnp.complex64)},
        lambda params, x: ((x[:, :2] - 1j * x[:, 2:]) @ params["w"]).real,
    )
    track = jb.Track(
        "fixed",
        lambda rng: jb.Splits((x, y), (x + 0, y), (2 * x, 2 * y)),
        loss=lambda outputs, y: ((outputs.reshape(y.shape) - y) ** 2).mean(),
        epochs=20,
        batch_size=32,
    )
    grid = jb.sweep(track, jb.Arm(lambda lr: optax.sgd(lr), model=model), [{"lr": 0.05}], seeds=1)
    assert grid.test.item() == pytest.approx(4 * np.mean((x @ w - y) ** 2), rel=1e-3)


@pytest.mark.slow
def test_a_model_in_float64_predicts_whatever_the_readers_mode(tmp_path):
    model = (lambda key: {"w": jax.random.normal(key, (3, 1))}, lambda p, x: x @ p["w"])
    arms = [
        jb.Arm(optax.sgd, {"learning_rate": [lr]}, model=model, name=str(lr)) for lr in (0.01, 0.02)
    ]
    jax.config.update("jax_enable_x64", True)
    try:
        track = jb.Track.from_arrays(X, X[:, 0], epochs=2)
        jb.run(jb.Experiment(track, *arms), seeds=2, out=tmp_path / "run").export(
            tmp_path / "model"
        )
        expected = jb.load(tmp_path / "model").predict(X[:2])
    finally:
        jax.config.update("jax_enable_x64", False)
    np.testing.assert_allclose(jb.load(tmp_path / "model").predict(X[:2]), expected, rtol=1e-12)


@pytest.mark.slow
def test_schedule_free_gets_the_batch_statistics_of_its_averaged_weights():
    class Normed(nn.Module):
        @nn.compact
        def __call__(self, x, train=False):
            x = nn.BatchNorm(use_running_average=not train, momentum=0.8)(nn.Dense(8)(x))
            return nn.Dense(1)(nn.relu(x))

    def checked(lr):
        inner = jb.from_optax(optax.contrib.schedule_free_adamw(lr))

        def finish(problem, state):
            weights = inner.finish(problem, state)[0]
            dense = weights.params["Dense_0"]
            truth = (problem.batch(0).x @ dense["kernel"] + dense["bias"]).mean(axis=0)
            error = weights.state["batch_stats"]["BatchNorm_0"]["mean"] - truth
            return weights, {"error": abs(error).max()}

        return inner._replace(finish=finish)

    track = jb.Track.from_arrays(X, X[:, 0], epochs=10, batch_size=100)
    grid = jb.sweep(track, jb.Arm(checked, model=Normed()), [{"lr": 0.3}], seeds=1)
    assert grid.probes["error"].max() < 1e-3


def in_an_eigenbasis(lr):
    """Signs in the eigenbasis of a matrix of low rank, where rounding picks most directions."""

    def rotated(grad):
        column = grad.reshape(-1)
        basis = jnp.linalg.eigh(jnp.outer(column, column))[1]
        along = basis.T @ column
        return -lr * (basis @ (along / (abs(along) + 1e-8))).reshape(grad.shape)

    return optax.stateless(lambda grads, _: jax.tree.map(rotated, grads))


@pytest.mark.slow
def test_sensitivity_to_rounding_is_told_from_a_fault_under_vmap():
    jb.testing.check_optimizer(in_an_eigenbasis, lr=0.05)

    @jax.custom_batching.custom_vmap
    def scaled(grad):
        return grad

    scaled.def_vmap(lambda size, batched, grad: (grad / jnp.linalg.norm(grad), True))

    def mixing(lr):
        across_runs = optax.stateless(lambda grads, _: jax.tree.map(scaled, grads))
        return optax.chain(in_an_eigenbasis(lr), across_runs)

    with pytest.raises(AssertionError, match="under vmap"):
        jb.testing.check_optimizer(mixing, lr=0.05)
