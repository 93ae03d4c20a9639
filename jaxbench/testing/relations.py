"""Holding a transform to another, or to a symmetry."""

from collections.abc import Callable, Iterator
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxbench.learners.learner import Learner
from jaxbench.learners.method import as_learner
from jaxbench.models.base import Tree, same_structure
from jaxbench.spec.errors import InputError, require_count, unknown
from jaxbench.testing import quadratic, trees

_SCALE = 64.0


def _updates(
    transform: optax.GradientTransformation | Learner,
    loss: quadratic.Loss,
    params: Tree,
    steps: int,
) -> Iterator[Tree]:
    """What each step adds to the parameters."""
    require_count("steps", steps)
    if callable(transform):
        raise InputError("Give a built transform, such as optax.adam(0.01), not its function.")
    learner = as_learner(lambda: transform, lambda step: {"updates": step.updates})
    walk = quadratic.walk(learner, loss, params, steps)
    state = walk.init(params)
    step = jax.jit(walk.step)
    for number in range(steps):
        before = walk.params(state)
        state, probes = step(state, number)
        updates = probes.get("updates")
        plain = same_structure(updates, params)
        updates = updates if plain else jax.tree.map(jnp.subtract, walk.params(state), before)
        trees.assert_finite(f"Finite on a quadratic at step {number + 1}", updates)
        yield updates


@jax.default_matmul_precision("float32")
def assert_same_updates(
    a: optax.GradientTransformation | Learner,
    b: optax.GradientTransformation | Learner,
    *,
    steps: int = 30,
    params: Tree = None,
    tolerance: float = 1e-3,
) -> None:
    """Raise `AssertionError` unless two transforms take the same steps on a noisy quadratic.

    Args:
        a: An optax transform or a `jb.Learner`.
        b: What it should equal.
        steps: How many to compare.
        params: Where to start; by default two small dense layers.
        tolerance: The error allowed in each leaf, as a share of its largest update.

    >>> jb.testing.assert_same_updates(optax.sgd(0.1, momentum=0.0), optax.sgd(0.1))
    """
    params = quadratic.starting(params)
    both = (_updates(transform, quadratic.loss_on(params), params, steps) for transform in (a, b))
    for step, (actual, wanted) in enumerate(zip(*both, strict=True), start=1):
        trees.assert_close(f"The same updates at step {step}", actual, wanted, tolerance)


def _mixing(
    draw: Callable[[np.random.Generator, int], np.ndarray], back: bool
) -> Callable[[Tree], Tree]:
    """Multiplies each axis of each leaf by an orthogonal matrix of its own, or undoes that."""

    def mix(tree: Tree) -> Tree:
        rng = np.random.default_rng(5)

        def each(leaf: jax.Array) -> jax.Array:
            for size in leaf.shape:  # Each product moves the first axis to the end.
                matrix = jnp.asarray(draw(rng, size), leaf.dtype)
                leaf = jnp.tensordot(leaf, matrix.T if back else matrix, (0, 0))
            return leaf

        return jax.tree.map(each, tree)

    return mix


_MATRICES: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "scale": lambda rng, size: np.eye(size),
    "rotation": lambda rng, size: np.linalg.qr(rng.normal(size=(size, size)))[0],
    "permutation": lambda rng, size: _cycle(rng.permutation(size)),
}


def _cycle(order: np.ndarray) -> np.ndarray:
    """A permutation that leaves nothing in its place."""
    return np.eye(len(order))[np.roll(order, 1)[np.argsort(order)]]


@jax.default_matmul_precision("float32")
def assert_invariant(
    transform: optax.GradientTransformation | Learner,
    under: Literal["scale", "rotation", "permutation"],
    *,
    steps: int = 10,
    params: Tree = None,
    tolerance: float = 1e-3,
) -> None:
    """Raise `AssertionError` unless a transform takes the same steps on an equivalent problem.

    Args:
        transform: An optax transform or a `jb.Learner`.
        under: "scale" multiplies the loss, and so the gradients, by 64. "rotation" and
            "permutation" change the basis of each axis of each leaf; the updates must follow.

    The other arguments are those of `assert_same_updates`.

    >>> jb.testing.assert_invariant(optax.adam(0.01), under="scale")
    >>> jb.testing.assert_invariant(optax.adam(0.01), under="rotation")
    Traceback (most recent call last):
    AssertionError: Invariant under rotation at step 1: hidden/bias is off by ...
    """
    if under not in _MATRICES:
        raise unknown("symmetry", under, _MATRICES)
    params = quadratic.starting(params)
    factor = _SCALE if under == "scale" else 1.0
    loss = quadratic.loss_on(params)
    there = _mixing(_MATRICES[under], back=False)
    back = _mixing(_MATRICES[under], back=True)
    changed = _updates(
        transform, lambda p, noise: factor * loss(back(p), noise), there(params), steps
    )
    pairs = zip(changed, _updates(transform, loss, params, steps), strict=True)
    for step, (actual, wanted) in enumerate(pairs, start=1):
        trees.assert_close(
            f"Invariant under {under} at step {step}", back(actual), wanted, tolerance
        )
