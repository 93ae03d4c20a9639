"""A small quadratic problem, and a transform's steps on it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbench.learners.learner import Batch, Learner, Probes, Problem
from jaxbench.models.base import Forward, Tree, Weights

Loss = Callable[[Tree, Tree], jax.Array]
"""From parameters and a step's noise, which is shaped like them."""


def random_like(tree: Tree, seed: int, *rows: int) -> Tree:
    """Standard normal arrays of the shapes and types of `tree`, behind any leading axes."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda a: jnp.asarray(rng.normal(size=(*rows, *a.shape)), a.dtype), tree)


def starting(params: Tree | None) -> Tree:
    """The user's parameters, or two layers whose biases start at zero, as real ones do."""
    if params is not None:
        return jax.tree.map(jnp.asarray, params)
    shapes = {"hidden": (6, 4), "output": (4, 3)}
    kernels = random_like({name: np.empty(shape, np.float32) for name, shape in shapes.items()}, 0)
    return {
        k: {"kernel": w / 2, "bias": jnp.zeros(w.shape[1], w.dtype)} for k, w in kernels.items()
    }


def loss_on(params: Tree) -> Loss:
    """A quadratic with another curvature on each axis, whose centre the noise moves a little."""
    centre = random_like(params, 1)
    curvature = jax.tree.map(lambda a: 1 + jnp.tanh(a) / 2, random_like(params, 2))

    def loss(params: Tree, noise: Tree) -> jax.Array:
        terms = jax.tree.map(
            lambda p, c, h, n: jnp.sum(h * (p - c - n / 10) ** 2) / 2,
            params,
            centre,
            curvature,
            noise,
        )
        return jnp.asarray(sum(jax.tree.leaves(terms)))

    return loss


class Walk(NamedTuple):
    """A learner on a loss. `step` is `(state, number) -> (state, probes)`."""

    init: Callable[[Tree], Tree]
    step: Callable[[Tree, int | jax.Array], tuple[Tree, Probes]]
    params: Callable[[Tree], Tree]


def walk(learner: Learner, loss: Loss, like: Tree, steps: int) -> Walk:
    """`learner` on `loss`, with the same noise whatever the learner."""
    noise = random_like(like, 3, steps, 1)
    still = jax.tree.map(jnp.zeros_like, like)
    key = jax.random.key(0)

    def batch(number: int | jax.Array) -> Batch:
        return Batch(jax.tree.map(lambda a: a[number % steps], noise), None, key)

    def on_batch(params: Tree, state: Tree, batch: Batch) -> tuple[jax.Array, Forward]:
        return loss(params, jax.tree.map(lambda a: a[0], batch.x)), Forward(None, state, {})

    problem = Problem(
        on_batch, lambda weights, x: x, batch, (still, None), lambda w: loss(w.params, still), steps
    )
    return Walk(
        lambda params: learner.init(problem, Weights(params, {}), key),
        lambda state, k: learner.step(problem, state, batch(k), jax.random.fold_in(key, k)),
        lambda state: learner.finish(problem, state)[0].params,
    )
