import itertools

import jax
import jax.numpy as jnp
import optax
import pytest

import jaxbench as jb
from jaxbench.learners import optimizers

USUAL = ["sgd", "adamw", "adafactor", "lion", "lamb", "muon", "sam", "lookahead", "schedule_free"]


@pytest.mark.parametrize("name", USUAL)
@pytest.mark.slow
def test_the_usual_optimizers_keep_the_contract(name):
    assert jb.testing.check_optimizer(optimizers.available()[name], learning_rate=0.01) is None


def stateless(change):
    return lambda: optax.stateless(lambda grads, _: jax.tree.map(change, grads))


def counting(change):
    def make():
        calls = itertools.count()
        return optax.stateless(lambda g, _: optax.tree.scale(change(next(calls)), g))

    return make


def drifting_state():
    return optax.GradientTransformation(
        lambda params: {"count": jnp.zeros((), jnp.int32)},
        lambda g, state, _: (optax.tree.scale(-0.1, g), {"count": state["count"] + 0.5}),
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (stateless(lambda g: 0.01 * g), r"Descends on a quadratic: .* from \d.* to \d.*/\w+ moved"),
        (
            stateless(lambda g: -0.01 * g / jnp.linalg.norm(g)),
            "zero gradients.*hidden/bias is nan in 4 of 4",
        ),
        (
            stateless(lambda g: -0.1 * g.astype(jnp.bfloat16)),
            r"hidden/bias is bfloat16\[4\], not float32",
        ),
        (
            stateless(lambda g: -0.1 * g.mean(axis=0)),
            r"shapes and types.*float32\[\], not float32\[4\]",
        ),
        (drifting_state, r"in its state.*count is float32\[\], not int32"),
        (
            counting(lambda n: -0.1 / (1 + n)),
            r"Python state at step 1: .*hidden/bias is off by 0\.\d",
        ),
        (counting(lambda n: -0.1 if n < 9 else -0.01), r"(under jit|Python state) at step [345]"),
        (stateless(lambda g: -0.1 * g if g.sum() < 1e9 else g), "under jit: it cannot be traced"),
    ],
)
def test_a_broken_optimizer_fails_by_name(make, message):
    with pytest.raises(AssertionError, match=message):
        jb.testing.check_optimizer(make)


def test_same_updates():
    jb.testing.assert_same_updates(optax.adamw(0.01, weight_decay=0.0), optax.adam(0.01))
    late = optax.sgd(optax.piecewise_constant_schedule(0.1, {20: 1.01}))
    with pytest.raises(AssertionError, match=r"same updates at step 2[12]: hidden/bias is off by"):
        jb.testing.assert_same_updates(late, optax.sgd(0.1))
    with pytest.raises(jb.InputError, match="built transform"):
        jb.testing.assert_same_updates(optax.sgd, optax.sgd)


def by_position():
    return stateless(lambda g: -0.01 * g * (1 + jnp.arange(g.size).reshape(g.shape)))()


@pytest.mark.parametrize(
    ("under", "keeps", "breaks"),
    [
        ("scale", optax.adam(0.01), optax.sgd(0.001)),
        ("rotation", optax.sgd(0.1, 0.9), optax.lion(0.01)),
        ("permutation", optax.adam(0.01), by_position()),
    ],
)
def test_a_symmetry(under, keeps, breaks):
    jb.testing.assert_invariant(keeps, under=under)
    with pytest.raises(
        AssertionError, match=f"Invariant under {under} at step 1: hidden/bias is off"
    ):
        jb.testing.assert_invariant(breaks, under=under)


def test_muon_follows_a_rotation_of_a_matrix():
    params = {"w": jax.random.normal(jax.random.key(0), (5, 3))}
    assert jb.testing.assert_invariant(optax.contrib.muon(0.02), "rotation", params=params) is None
