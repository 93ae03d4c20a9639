"""Trying a user's loss or metric on other inputs, to find what would give a wrong score."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbench.models.base import Tree

_ROWS = 6


def _squares(jaxpr: Any, rows: int) -> int:
    """How many of a traced program's values have two axes as long as the batch."""
    count = 0
    for eqn in jaxpr.eqns:
        count += sum(getattr(var.aval, "shape", ()).count(rows) > 1 for var in eqn.outvars)
        inner = jax.tree.leaves(list(eqn.params.values()))
        count += sum(_squares(program, rows) for program in inner if hasattr(program, "eqns"))
    return count


def broadcasts(value: Callable[[Tree], object], y: Tree) -> bool:
    """Whether `value(y)` sets a column against a vector, and so every row against every other.

    A pairwise loss does that on purpose, but then it goes on doing so when the targets are turned.
    """
    leaves, structure = jax.tree.flatten(y)
    for k, leaf in enumerate(leaves):
        shape = jnp.shape(leaf)
        if not shape or shape[0] < 2 or shape[1:] not in ((), (1,)):
            continue

        def squares(targets: jax.Array, k: int = k, rows: int = shape[0]) -> int:
            given = jax.tree.unflatten(structure, [*leaves[:k], targets, *leaves[k + 1 :]])
            return _squares(jax.make_jaxpr(lambda: value(given))(), rows)

        with contextlib.suppress(Exception):  # It may take only the shape that it was given.
            turned = leaf[:, 0] if shape[1:] else leaf[:, None]
            before = squares(leaf)
            if before and squares(turned) < before:
                return True
    return False


def is_a_mean(
    value: Callable[[Callable[..., Tree], Tree, Tree], Any], x: Tree, y: Tree, outputs: Tree
) -> bool:
    """Whether `value(model, x, y)` is the mean of its values on each row, for arrays like these."""
    rng = np.random.default_rng(0)

    def drawn(like: jax.Array) -> jax.Array:
        return jnp.asarray(rng.uniform(0.1, 2, (_ROWS, *like.shape[1:])), like.dtype)

    def model(x: Tree, key: object = None) -> Tree:
        level = jnp.tanh(sum(a.reshape(len(a), -1).mean(axis=1) for a in jax.tree.leaves(x)))

        def powers(like: jax.Array) -> jax.Array:
            exponents = jnp.arange(1, 1 + like.size // like.shape[0])
            return (level[:, None] ** exponents).reshape(-1, *like.shape[1:])

        return jax.tree.map(powers, outputs)

    with jax.ensure_compile_time_eval():
        rows = jax.tree.map(drawn, (x, y))
        halves = (jax.tree.map(lambda a, k=k: a[k::2], rows) for k in range(2))
        mean = np.mean([value(model, *half) for half in halves])
        return bool(np.isclose(value(model, *rows), mean, rtol=2e-5, equal_nan=True))
