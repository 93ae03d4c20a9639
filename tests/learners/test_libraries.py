"""The kit does as flax and optax do."""

import dataclasses
import operator

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
import pytest
from flax import nnx
from helpers import mse

import jaxbench as jb
from jaxbench.learners import optimizers

LINEAR = (lambda key: {"w": jnp.zeros(4), "b": jnp.zeros(1)}, lambda p, x: x @ p["w"] + p["b"])


def draw(rng):
    x = rng.normal(size=(3, 50, 4))
    return jb.Splits(*zip(x, x.sum(axis=-1) + 0.1 * rng.normal(size=(3, 50)), strict=True))


LINE = jb.Track("line", draw, mse, model=LINEAR, epochs=1, batch_size=10)  # Five steps.


def sweep(transform, track=LINE, **options):
    return jb.sweep(track, jb.Arm(lambda: transform), seeds=1, **options)


def score(transform):
    return sweep(transform).test.item()


def outputs(model):
    """The untrained model's outputs on the first batch, in training and in evaluation."""

    def step(problem, weights, batch, key):
        training = problem.loss(weights.params, weights.state, batch)[1].outputs
        return weights, {"training": training, "evaluation": problem.predict(weights, batch.x)}

    learner = jb.Learner(lambda problem, weights, key: weights, step, lambda _, w: (w, {}))
    probes = sweep(learner, model=model).probes
    return probes["training"][0, 0, 0], probes["evaluation"][0, 0, 0]


@pytest.mark.parametrize("stream", ["dropout", "noise"])
def test_a_linen_module_has_any_stream_in_training_only(stream):
    class Asks(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            return 0 * nn.Dense(1)(x) + self.has_rng(stream)

    training, evaluation = outputs(Asks)
    assert training.all()
    assert not evaluation.any()


@pytest.mark.parametrize(("lift", "stream"), [("scan", "dropout"), ("vmap", "noise")])
@pytest.mark.slow
def test_split_streams_give_different_masks(lift, stream):
    class Mask(nn.Module):
        @nn.compact
        def __call__(self, carry, x):
            return carry, nn.Dropout(0.5, deterministic=False, rng_collection=stream)(x)

    class Differences(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            lifted = getattr(nn, lift)(Mask, split_rngs={"params": False, stream: True})
            masks = lifted()(jnp.zeros(2), jnp.ones((2, 64)))[1]
            return 0 * nn.Dense(1)(x) + jnp.sum(masks[0] != masks[1])

    assert outputs(Differences)[0].all()


@pytest.mark.parametrize("deterministic", [None, False])
@pytest.mark.slow
def test_attention_dropout_is_on_in_training_only(deterministic):
    class Dropped(nn.Module):
        @nn.compact
        def __call__(self, x):
            attention = nn.MultiHeadDotProductAttention(
                num_heads=1, dropout_rate=0.5, deterministic=deterministic
            )
            tokens = jnp.ones((len(x), 8, 4)) * x[:, None]
            attended = attention(tokens)  # Without dropout, equal tokens stay equal.
            return jnp.ptp(attended, axis=1).sum(axis=-1)

    training, evaluation = outputs(Dropped)
    assert training.max() > 1e-2
    assert evaluation.max() < 1e-4


@pytest.mark.slow
def test_a_shared_dropout_follows_each_calls_flag():
    class Shared(nn.Module):
        @nn.compact
        def __call__(self, x):
            dropout, ones = nn.Dropout(0.5), jnp.ones((len(x), 64))
            kept = dropout(ones, deterministic=True)
            dropped = dropout(kept, deterministic=False)
            return 0 * nn.Dense(1)(x)[:, 0] + jnp.sum(dropped == 0, axis=-1)

    training, evaluation = outputs(Shared)
    assert training.all()
    assert not evaluation.any()


@pytest.mark.slow
def test_a_value_sown_with_a_reduce_fn_starts_afresh_on_each_step():
    class Sows(nn.Module):
        @nn.compact
        def __call__(self, x):
            self.sow("losses", "extra", 1.0, init_fn=lambda: 0.0, reduce_fn=operator.add)
            return nn.Dense(1)(x)

    def probe(step):
        return {"extra": step.activations.get("losses", {}).get("extra", jnp.nan)}

    probes = sweep(jb.from_optax(optax.sgd(0.1), probe=probe), model=Sows).probes
    assert probes["extra"][0, 0].tolist() == [1.0] * 5


@pytest.mark.parametrize("layer", ["batch_norm", "dropout"])
@pytest.mark.slow
def test_a_frozen_nnx_layer_stays_frozen(layer):
    class Frozen(nnx.Module):
        def __init__(self, rngs):
            if layer == "batch_norm":
                self.frozen = nnx.BatchNorm(4, use_running_average=True, rngs=rngs)
            else:
                self.frozen = nnx.Dropout(0.5, deterministic=True, rngs=rngs)
            self.head = nnx.Linear(4, 1, rngs=rngs)

        def __call__(self, x):
            return self.head(self.frozen(x))

    training, evaluation = outputs(Frozen)
    assert training == pytest.approx(evaluation, abs=1e-5)


def test_an_optional_extra_argument_is_passed():
    def update(updates, state, params=None, *, value=None):
        return jax.tree.map(lambda u: -0.1 * u, updates), state if value is None else value

    transform = optax.GradientTransformationExtraArgs(lambda params: jnp.float32(0), update)
    probes = sweep(jb.from_optax(transform, probe=lambda step: {"seen": step.opt_state})).probes
    assert probes["seen"] == pytest.approx(probes["loss"])


def sam(optimizer, **options):
    ascent = optax.chain(optax.contrib.normalize(), optax.sgd(0.5))
    return optax.contrib.sam(optimizer, ascent, **options)


def lookahead(optimizer):
    return optax.lookahead(optimizer, sync_period=2, slow_step_size=0.5)


@pytest.mark.parametrize("chained", [False, True], ids=["alone", "chained"])
@pytest.mark.slow
def test_transparent_sam_is_scored_at_its_outer_parameters(chained):
    still = sam(optax.set_to_zero())
    transform = optax.chain(optax.clip(1e6), still) if chained else still
    assert score(transform) == pytest.approx(score(optax.set_to_zero()), rel=1e-4)


def test_sam_beside_a_transform_that_needs_the_loss_is_refused():
    opaque = sam(optax.sgd(0.1), opaque_mode=True)
    with pytest.raises(jb.InputError, match="SAM takes no extra argument"):
        score(optax.chain(opaque, optax.contrib.reduce_on_plateau(patience=100)))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: optax.chain(optax.add_decayed_weights(1e-9), inner),
        lambda inner: optax.apply_if_finite(inner, max_consecutive_errors=3),
    ],
    ids=["after_weight_decay", "apply_if_finite"],
)
def test_a_wrapper_that_optax_cannot_put_around_lookahead_is_refused(wrap):
    with pytest.raises(jb.InputError, match="Put it outermost"):
        score(wrap(lookahead(optax.sgd(0.1))))


@pytest.mark.slow
def test_flattened_schedule_free_is_scored_at_its_evaluation_parameters():
    inner = optax.contrib.schedule_free_sgd(0.1)
    assert score(optax.flatten(inner)) == pytest.approx(score(inner), rel=1e-4)


@pytest.mark.slow
def test_dpsgd_gets_a_gradient_for_each_example():
    track = dataclasses.replace(LINE, model=(lambda key: jnp.zeros(4), lambda w, x: x @ w))
    private = optax.contrib.dpsgd(0.1, 1e6, 0.0, 0)  # No clipping, and no noise.
    scores = [sweep(transform, track).test for transform in (private, optax.sgd(0.1))]
    assert scores[0] == pytest.approx(scores[1], rel=1e-3)


def test_optimizers_that_optax_defines_as_partials_have_names():
    assert {"nadam", "nadamw"} <= set(optimizers.available())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_nnx_value_sown_as_any_type_starts_afresh_on_each_step():
    class Aside(nnx.Variable):
        pass

    class Sows(nnx.Module):
        def __init__(self, rngs):
            self.head = nnx.Linear(4, 1, rngs=rngs)

        def __call__(self, x):
            self.sow(Aside, "extra", jnp.ones(()), operator.add, lambda: 0.0)
            return self.head(x)

    learner = jb.from_optax(optax.sgd(0.1), probe=lambda step: step.activations)
    assert sweep(learner, model=Sows).probes["extra"][0, 0].tolist() == [1.0] * 5
