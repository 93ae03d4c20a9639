"""What an optimizer's state says about it: its kind, its random keys, and the weights to score."""

import re
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from jaxbench.models.base import Tree, same_structure
from jaxbench.spec.counters import Array
from jaxbench.spec.errors import InputError


def parts(state: Tree, *kinds: type) -> list[Tree]:
    """The outermost parts of an optimizer's state that are of one of `kinds`."""
    leaves = jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, kinds))
    return [leaf for leaf in leaves if isinstance(leaf, kinds)]


def reseeded(state: Tree, key: jax.Array) -> Tree:
    """Mix `key` into any random keys in `state`, which would otherwise repeat on every seed."""

    def mix(path: jax.tree_util.KeyPath, leaf: Array) -> Array:
        if not hasattr(leaf, "dtype"):
            return leaf
        typed = jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        named = re.search("key|rng", jax.tree_util.keystr(path[-1:]))
        if not (typed or (named and leaf.dtype == jnp.uint32 and leaf.shape == (2,))):
            return leaf
        old = jax.random.key_data(leaf) if typed else leaf
        mixed = jax.random.fold_in(jax.random.fold_in(key, old.ravel()[0]), old.ravel()[-1])
        new = jax.random.bits(mixed, old.shape, jnp.uint32)
        return jax.random.wrap_key_data(new, impl=jax.random.key_impl(leaf)) if typed else new

    return jax.tree_util.tree_map_with_path(mix, state)


def _is_masked(node: object) -> bool:
    return isinstance(node, optax.MaskedNode)


def _combined(combine: Callable[[jax.Array, jax.Array], Array], held: Tree, params: Tree) -> Tree:
    """`combine` on each leaf of `params` and its copy in `held`, which may be masked or flat."""
    if same_structure(held, params, _is_masked):
        shapes = jax.tree.map(
            lambda h, p: _is_masked(h) or h.shape == p.shape, held, params, is_leaf=_is_masked
        )
        if jax.tree.all(shapes):
            return jax.tree.map(
                lambda h, p: p if _is_masked(h) else combine(h, p), held, params, is_leaf=_is_masked
            )
    flat, unravel = ravel_pytree(params)
    if getattr(held, "shape", None) != flat.shape:
        raise InputError(
            "The optimizer keeps the weights to score in a layout that cannot be matched with the "
            "model's, as when optax.flatten is combined with a mask. Leave out one of the two."
        )
    return unravel(combine(held, flat))


def scored(state: Tree, params: Tree) -> Tree:
    """The parameters that the optimizer means to be evaluated, from the outermost wrapper in."""
    sam = optax.contrib.SAMState
    free = optax.contrib.ScheduleFreeState
    average = optax.contrib.schedule_free_eval_params
    for part in parts(state, sam, free):
        if isinstance(part, free):
            params = _combined(lambda z, y, s=part: average(s._replace(z=z), y), part.z, params)  # type: ignore[misc]
            continue
        if part.cache is not None:  # Between syncs, transparent SAM is at an adversarial point.
            away = part.steps_since_sync > 0
            params = _combined(lambda c, p, a=away: jnp.where(a, c, p), part.cache, params)  # type: ignore[misc]
        params = scored(part.opt_state, params)
    return params


def known_conflict(state: Tree) -> InputError | None:
    """Why optax itself may fail to run a chain with this state."""
    if parts(state, optax.LookaheadState):
        return InputError(
            "optax.lookahead keeps two copies of the parameters, which the transform around it "
            "cannot take. Put it outermost: optax.lookahead(optax.chain(...), ...)."
        )
    if parts(state, optax.contrib.SAMState):
        return InputError(
            "optax's SAM takes no extra argument but grad_fn and passes none on, so it cannot be "
            "chained with a transform that needs the loss. Use a jb.Learner, or leave one out."
        )
    return None
