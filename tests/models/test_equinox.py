import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import LINE, mse, seed_data

import jaxbench as jb

SHORT = dataclasses.replace(LINE, epochs=2)


def mlp(key):
    return eqx.nn.MLP(3, "scalar", 8, 1, activation=lambda x: jnp.tanh(x), key=key)


def sweep(model, lr=0.05):
    return jb.sweep(SHORT, jb.Arm(optax.sgd, model=model), [{"learning_rate": lr}], seeds=1)


@pytest.mark.parametrize(
    "model", [mlp, (mlp, lambda net, x: jax.vmap(net)(x))], ids=["constructor", "pair"]
)
@pytest.mark.slow
def test_a_module_trains_as_in_a_plain_equinox_loop(model):
    batches, _, test, _, key = seed_data(SHORT)
    net = mlp(key)
    for x, y in batches:
        grads = eqx.filter_grad(lambda net, x, y: mse(jax.vmap(net)(x), y))(net, x, y)
        net = eqx.apply_updates(net, jax.tree.map(lambda g: -0.05 * g, grads))
    assert sweep(model).test.item() == pytest.approx(
        float(mse(jax.vmap(net)(test[0]), test[1])), rel=1e-4
    )


class Layers(eqx.Module):
    norm: eqx.nn.BatchNorm
    drop: eqx.nn.Dropout
    head: eqx.nn.Linear
    order: jax.Array
    gain: float

    def __init__(self, key, inputs, rate=0.5, gain=1.0):
        self.norm = eqx.nn.BatchNorm(inputs, axis_name="rows", mode="batch")
        self.drop, self.head = eqx.nn.Dropout(rate), eqx.nn.Linear(inputs, 1, key=key)
        self.order, self.gain = jax.random.permutation(key, inputs), 2 * gain

    def __call__(self, x, state, *, key):
        x, state = self.norm(x[self.order], state)
        return self.gain * self.head(self.drop(x, key=key)), state


@pytest.mark.slow
def test_state_and_dropout_work_and_a_knob_in_a_field_is_not_trained():
    batches, _, test, _, key = seed_data(SHORT)
    net, state = eqx.nn.make_with_state(Layers)(key, 3, 0.0, 0.5)

    def loss(net, state, x, y):
        call = jax.vmap(lambda x: net(x, state, key=key), out_axes=(0, None), axis_name="rows")
        outputs, state = call(x)
        return mse(outputs[:, 0], y), state

    gradient = eqx.filter_jit(eqx.filter_grad(loss, has_aux=True))
    for batch in batches:
        grads, state = gradient(net, state, *batch)
        net = eqx.apply_updates(net, jax.tree.map(lambda g: -0.05 * g, grads))
    configs = [
        {"learning_rate": lr, "rate": r, "gain": 0.5} for lr in (0.05, 0.0) for r in (0.0, 0.5)
    ]
    grid = jb.sweep(SHORT, jb.Arm(optax.sgd, model=Layers), configs, seeds=1)
    assert grid.test[0, 0] == pytest.approx(
        float(loss(eqx.nn.inference_mode(net), state, *test)[0]), rel=1e-4
    )
    assert grid.test[2] == grid.test[3]
    assert not np.allclose(*grid.probes["loss"][2:])


@pytest.mark.slow
def test_saved_weights_and_built_modules_can_start_a_run():
    trained = sweep(mlp)
    given = mlp(jax.random.key(7))
    x, y = seed_data(SHORT)[2]
    for start, score in [(trained.weights(), trained.test), (given, mse(jax.vmap(given)(x), y))]:
        arm = jb.Arm(optax.sgd, model=mlp, init=lambda key, params, start=start: start)
        again = jb.sweep(SHORT, arm, [{"learning_rate": 0.0}], seeds=1)
        assert again.test.item() == pytest.approx(score.item(), rel=1e-5)


def test_a_built_module_is_refused():
    with pytest.raises(jb.InputError, match="built Equinox module"):
        jb.Arm(optax.sgd, model=mlp(jax.random.key(0)))
