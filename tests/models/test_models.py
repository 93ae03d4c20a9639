import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import LINE, mse, seed_data, toy

import jaxbench as jb
from jaxbench.models import resolve

TRACK = dataclasses.replace(LINE, epochs=2)


class Flagged(nn.Module):
    rate: float = 0.5

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.9)(x)
        return nn.Dense(1)(nn.Dropout(self.rate, deterministic=not train)(x))


class Flagless(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.BatchNorm(use_running_average=False, momentum=0.9)(x)
        return nn.Dense(1)(nn.Dropout(0.5)(x))


def nnx_model(rngs, inputs):
    from flax import nnx

    norm = nnx.BatchNorm(inputs, momentum=0.9, rngs=rngs)
    return nnx.Sequential(norm, nnx.Dropout(0.5, rngs=rngs), nnx.Linear(inputs, 1, rngs=rngs))


def plain_init(key, x):
    return jax.random.normal(key, (3,)), {"mean": jnp.zeros(3)}


def plain_apply(w, state, key, x, train):
    if not train:
        return (x - state["mean"]) @ w, state
    kept = jax.random.bernoulli(key, 0.5, x.shape) * 2.0
    return (x - x.mean(0)) * kept @ w, {"mean": 0.9 * state["mean"] + 0.1 * x.mean(0)}


KINDS = {
    "linen": Flagged(),
    "flagless": Flagless,
    "nnx": nnx_model,
    "plain": (plain_init, plain_apply),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_dropout_and_batch_statistics(kind):
    def learner():
        inner = jb.from_optax(optax.set_to_zero())

        def step(problem, state, batch, key):
            fixed = problem.batch(0)._replace(key=batch.key)
            noisy = problem.loss(state.params, state.model, fixed)[0]
            return inner.step(problem, state, batch, key)[0], {"noisy": noisy}

        def finish(problem, state):
            weights, x = inner.finish(problem, state)[0], problem.validation[0]
            means = [v for p, v in jax.tree.leaves_with_path(weights.state) if "mean" in str(p)]
            return weights, {
                "mean": means[0],
                "all": problem.predict(weights, x),
                "few": problem.predict(weights, x[::-1][:5]),
            }

        return jb.Learner(inner.init, step, finish)

    probes = jb.sweep(TRACK, jb.Arm(learner, model=KINDS[kind]), seeds=1).probes
    assert len(np.unique(probes["noisy"])) == 8, "Training draws a new mask at each step."
    # Evaluation depends on neither a mask nor the other examples.
    np.testing.assert_allclose(probes["few"][0, 0], probes["all"][0, 0, ::-1][:5], atol=1e-5)
    expected = np.zeros(3)
    for x, _ in seed_data(TRACK)[0]:
        expected = 0.9 * expected + 0.1 * x.mean(0)
    np.testing.assert_allclose(probes["mean"][0, 0], expected, atol=1e-5)


@pytest.mark.slow
def test_sam_updates_batch_statistics_once_and_saved_weights_reproduce_the_score(tmp_path):
    from jaxbench.learners.optimizers import available

    arm = jb.Arm(available()["sam"], {"learning_rate": [0.05]}, model=Flagged())
    report = jb.run(toy(arm, arm, TRACK), seeds=2, out=tmp_path)
    weights, (batches, _, (x, y), _, _) = report.weights("idea"), seed_data(TRACK)
    expected = sum(0.1 * 0.9**age * b[0].mean(0) for age, b in enumerate(reversed(batches)))
    np.testing.assert_allclose(
        weights.state["batch_stats"]["BatchNorm_0"]["mean"], expected, atol=1e-5
    )
    outputs = Flagged().apply({"params": weights.params, **weights.state}, x, train=False)
    assert mse(outputs[:, 0], y) == pytest.approx(report.to_frame().score[2], rel=1e-4)


@pytest.mark.slow
def test_an_nnx_model_learns():
    grid = jb.sweep(LINE, jb.Arm(optax.adam, model=nnx_model), [{"learning_rate": 0.1}], seeds=8)
    assert grid.test.mean() < LINE.reference_scores(seeds=8)["constant"] * 0.6


@pytest.mark.slow
def test_knobs_reach_the_model():
    configs = [{"learning_rate": 0.05, "rate": rate} for rate in (0.0, 0.8)]
    calm, noisy = jb.sweep(LINE, jb.Arm(optax.sgd, model=Flagged()), configs, seeds=1).test[:, 0]
    assert calm < noisy / 3


@pytest.mark.parametrize("shape", [(-1, 2), (1, -1), (-1, 1, 1)])
def test_outputs_are_never_broadcast(shape):
    model = (lambda key: jnp.ones(3), lambda w, x: (x @ w).reshape(shape))
    with pytest.raises(jb.InputError, match=r"The model returned shape .* needs \(10, 1\)"):
        jb.sweep(LINE, jb.Arm(optax.sgd, model=model))


def test_a_built_nnx_module_is_refused():
    from flax import nnx

    with pytest.raises(jb.InputError, match="constructor"):
        jb.Arm(optax.sgd, model=nnx.Dropout(0.1))


@pytest.mark.slow
def test_the_transformer_cannot_see_the_future():
    model = resolve.build("transformer_tiny", {"outputs": 6})
    tokens = np.random.default_rng(0).integers(6, size=(2, 16))
    changed = tokens.copy()
    changed[0, 9:] = (changed[0, 9:] + 1) % 6

    @jax.jit
    def logits(x):
        key = jax.random.key(0)
        return model.apply(model.init(key, x), key, x, False).outputs

    moved = np.abs(logits(changed) - logits(tokens)).max(axis=-1) > 0
    assert moved.tolist() == [[False] * 9 + [True] * 7, [False] * 16]


@pytest.mark.slow
def test_an_nnx_class_gets_its_sizes_and_knobs():
    from flax import nnx

    class Net(nnx.Module):
        def __init__(self, inputs, outputs, *, rngs, gain=1.0):
            self.layer, self.gain = nnx.Linear(inputs, outputs, rngs=rngs), gain

        def __call__(self, x):
            return self.gain * self.layer(x)

    configs = [{"learning_rate": 0.1, "gain": gain} for gain in (0.0, 1.0)]
    deaf, own = jb.sweep(LINE, jb.Arm(optax.sgd, model=Net), configs, seeds=1).test[:, 0]
    stock = jb.Arm(optax.sgd, model=functools.partial(nnx.Linear, 3, 1))
    assert jb.sweep(LINE, stock, [{"learning_rate": 0.1}], seeds=1).test[0, 0] == pytest.approx(own)
    assert own < deaf / 10


@pytest.mark.slow
def test_a_penalty_reads_what_the_model_sows():
    class Sower(nn.Module):
        @nn.compact
        def __call__(self, x):
            self.sow("intermediates", "three", 3.0)
            self.sow("losses", "four", 4.0)
            return nn.Dense(1)(x)

    def penalty(params, activations):
        return activations["three"][0] * activations["losses"]["four"][0]

    plain, penalised = (
        jb.sweep(TRACK, jb.Arm(optax.sgd, model=Sower(), penalty=p), seeds=1).probes["loss"]
        for p in (None, penalty)
    )
    np.testing.assert_allclose(penalised - plain, 12, rtol=1e-5)


@pytest.mark.slow
def test_a_callers_strict_and_double_precision_settings_are_respected():
    x = np.random.default_rng(0).normal(size=(50, 3))
    track = jb.Track.from_arrays(x, x[:, :2], epochs=1)
    arm = jb.Arm(optax.sgd, model=nn.Dense(2, param_dtype=np.float64))
    x64 = jax.enable_x64 if hasattr(jax, "enable_x64") else jax.experimental.enable_x64
    with x64(True), jax.numpy_rank_promotion("raise"):
        assert jb.sweep(track, arm, seeds=1).probes["loss"].dtype == np.float64


@pytest.mark.slow
def test_an_arm_is_named_after_its_parts():
    def ridge(params):
        return 0.0

    arm = jb.Arm(optax.sgd, model=nn.Dense(1), penalty=ridge)
    assert jb.run(toy(arm, track=TRACK), seeds=2).to_dict()["name"] == "sgd + Dense + ridge"
