"""An arm's augmentation, initialisation and weight average, each from a learner to a learner."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxbench.learners.learner import Batch, Learner, LearnerState, Probes, Problem
from jaxbench.models.base import Tree, Weights, same_structure
from jaxbench.models.frozen import by_path
from jaxbench.spec.errors import mistake

_OWN_KEY = 2**31 - 3
"""Folded into a key, so that an adapter leaves the draws of what it wraps as they were."""


def outline(tree: Tree) -> str:
    """The shapes in `tree`, for a message."""
    leaves = jax.tree.leaves(tree)
    if not (leaves and all(hasattr(leaf, "shape") for leaf in leaves)):
        return "None" if tree is None else f"a {type(tree).__name__}"
    shapes = ", ".join(str(leaf.shape) for leaf in leaves[:6])
    if len(leaves) > 6:
        shapes += ", ..."
    return f"shape {shapes}" if leaves[0] is tree else f"a {type(tree).__name__} of shapes {shapes}"


def _has_broadcast(before: Tree, after: Tree, outputs: int) -> bool:
    """Whether targets gained or lost an axis of 1, or of the batch. Labels may become shares."""
    if not same_structure(before, after):
        return False
    for old, new in zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True):
        are_shares = old.dtype.kind in "iu" and new.shape[1:] == (*old.shape[1:], outputs)
        cores = [[n for n in targets.shape[1:] if n not in (1, len(new))] for targets in (old, new)]
        if new.shape[1:] != old.shape[1:] and cores[0] == cores[1] and not are_shares:
            return True
    return False


def augmented(
    inner: Learner, augment: Callable[[jax.Array, Tree, Tree], Tree], outputs: int
) -> Learner:
    """`inner`, with `augment` on every training batch, those that it asks for included."""

    def changed(batch: Batch) -> Batch:
        made = augment(jax.random.fold_in(batch.key, _OWN_KEY), batch.x, batch.y)
        paired = isinstance(made, tuple | list) and len(made) == 2
        lengths = {getattr(leaf, "shape", ())[:1] for leaf in jax.tree.leaves(made)}
        if not paired or len(lengths) != 1 or () in lengths:
            expected = f"Return (x, y) with as many rows in each. It got {outline(batch[:2])}."
            raise mistake("augment", augment, outline(made), expected)
        if _has_broadcast(batch.y, made[1], outputs):
            expected = f"They had {outline(batch.y)}. Keep that, or the loss will broadcast."
            raise mistake("augment", augment, f"targets of {outline(made[1])}", expected)
        return Batch(made[0], made[1], batch.key)

    def seen(problem: Problem) -> Problem:
        return problem._replace(batch=lambda step: changed(problem.batch(step)))

    return Learner(
        lambda problem, weights, key: inner.init(seen(problem), weights, key),
        lambda problem, state, batch, key: inner.step(seen(problem), state, changed(batch), key),
        lambda problem, state: inner.finish(seen(problem), state),
    )


def initialised(inner: Learner, init: Callable[[jax.Array, Tree], Tree]) -> Learner:
    """`inner`, from what `init` makes of the seed's initial parameters."""

    def matched(made: Tree, like: Tree) -> Tree:
        """Leaves are matched by path, as weights that were saved come back in plain containers.

        One whose place is frozen, and so holds None, is passed over.
        """
        given = by_path(made)
        leaves = []
        places = by_path(jax.tree.map(lambda leaf: 0, like, is_leaf=lambda leaf: leaf is None))
        for path, leaf in by_path(like).items():
            if path not in given or jnp.shape(given[path]) != jnp.shape(leaf):
                came = f"shape {jnp.shape(given[path])}" if path in given else "nothing"
                expected = f"The model has shape {jnp.shape(leaf)} there. Return all its params."
                raise mistake("init", init, f"{came} for {path!r}", expected)
            leaves.append(jnp.asarray(given.pop(path), jnp.result_type(leaf)))
        arrays = [path for path, leaf in given.items() if getattr(leaf, "shape", ())]
        extra = [path for path in arrays if path not in places]
        if extra:
            raise mistake("init", init, f"a leaf {extra[0]!r}", "The model has none by that name.")
        return jax.tree.unflatten(jax.tree.structure(like), leaves)

    def start(problem: Problem, weights: Weights, key: jax.Array) -> LearnerState:
        made = init(jax.random.fold_in(key, _OWN_KEY), weights.params)
        made = made if isinstance(made, Weights) else weights._replace(params=made)
        return inner.init(problem, Weights(*map(matched, made, weights)), key)

    return inner._replace(init=start)


def averaged(inner: Learner, decay: float | jax.Array) -> Learner:
    """`inner`, scored at a moving average of its weights and batch statistics.

    After n steps, the weights of step k have a share in proportion to `decay ** (n - k)`.
    """

    def init(problem: Problem, weights: Weights, key: jax.Array) -> LearnerState:
        state = inner.init(problem, weights, key)
        return state, inner.finish(problem, state)[0], jnp.zeros((), jnp.float32)

    def step(
        problem: Problem, held: LearnerState, batch: Batch, key: jax.Array
    ) -> tuple[LearnerState, Probes]:
        state, average, total = held
        state, probes = inner.step(problem, state, batch, key)
        total = decay * total + 1

        def blend(mean: jax.Array, new: jax.Array) -> jax.Array:
            inexact = jnp.issubdtype(jnp.result_type(new), jnp.inexact)
            return (mean + (new - mean) / total).astype(jnp.result_type(new)) if inexact else new

        average = jax.tree.map(blend, average, inner.finish(problem, state)[0])
        return (state, average, total), probes

    def finish(problem: Problem, held: LearnerState) -> tuple[Weights, Probes]:
        state, average, _ = held
        return average, inner.finish(problem, state)[1]

    return Learner(init, step, finish)
