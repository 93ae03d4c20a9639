"""Any optax transform as a `Learner`, including those that need more than gradients."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxbench.learners.extras import call_update
from jaxbench.learners.learner import Batch, Learner, Probes, Problem
from jaxbench.models.base import Weights
from jaxbench.spec.errors import silenced


class Step(NamedTuple):
    """One optimizer step, as a probe sees it. `params` are from before it, `opt_state` after."""

    params: Any
    grads: Any
    updates: Any
    opt_state: Any
    activations: Any


class _State(NamedTuple):
    params: Any
    model: Any
    optimizer: Any


def _parts(state: Any, kind: type) -> list[Any]:
    """The outermost parts of an optimizer's state that are of `kind`."""
    leaves = jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, kind))
    return [leaf for leaf in leaves if isinstance(leaf, kind)]


def _reseed(state: Any, key: jax.Array) -> Any:
    """Mix `key` into any random keys in `state`, which would otherwise repeat on every seed."""

    def mix(path: Any, leaf: Any) -> Any:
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


def from_optax(
    transform: optax.GradientTransformation,
    *,
    probe: Callable[[Step], Probes] | None = None,
    gradients: bool = True,
) -> Learner:
    """The learner that applies `transform`. Arms do this themselves unless you need an option.

    The transform's `update` is offered `value`, `grad`, `value_fn`, `obj_fn` and `grad_fn` for the
    current batch, the model's `activations`, and a fresh `key`. Batch statistics are updated once
    a step. Schedule-free and lookahead optimizers are scored at their evaluation parameters.

    Args:
        transform: An optax transform or chain.
        probe: From a `Step` to named arrays, recorded at every step. "loss" always is.
        gradients: If false, none is computed, and the transform gets zeros.
    """

    def init(problem: Problem, weights: Weights, key: jax.Array) -> _State:
        params = weights.params
        with silenced("absl"):  # Lookahead warns of plain parameters, which is how we find it.
            optimizer = transform.init(params)
        if _parts(optimizer, optax.LookaheadState):
            params = optax.LookaheadParams.init_synced(params)
            optimizer = transform.init(params)
        return _State(params, weights.state, _reseed(optimizer, key))

    def step(
        problem: Problem, state: _State, batch: Batch, key: jax.Array
    ) -> tuple[_State, Probes]:
        def loss(params: Any) -> Any:
            return problem.loss(params, state.model, batch)

        def value_fn(params: Any) -> jax.Array:
            return loss(params)[0]

        params = state.params
        if isinstance(params, optax.LookaheadParams):
            params = params.fast
        if gradients:
            (value, forward), grads = jax.value_and_grad(loss, has_aux=True)(params)
        else:
            (value, forward), grads = loss(params), jax.tree.map(jnp.zeros_like, params)
        extras = {
            "value": value,
            "grad": grads,
            "value_fn": value_fn,
            "obj_fn": value_fn,
            "grad_fn": lambda params, _: jax.grad(value_fn)(params),
            "activations": forward.activations,
            "key": key,
        }
        arguments = (grads, state.optimizer, state.params)
        updates, optimizer = call_update(transform.update, arguments, extras)
        probes = (
            probe(Step(params, grads, updates, optimizer, forward.activations)) if probe else {}
        )
        new = _State(optax.apply_updates(state.params, updates), forward.state, optimizer)
        return new, {"loss": value, **probes}

    def finish(problem: Problem, state: _State) -> tuple[Weights, Probes]:
        params = state.params
        if isinstance(params, optax.LookaheadParams):
            params = params.slow
        for part in _parts(state.optimizer, optax.contrib.ScheduleFreeState):
            params = _averaged(part, params)
        return Weights(params, state.model), {}

    return Learner(init, step, finish)


def _averaged(state: Any, params: Any) -> Any:
    """Schedule-free evaluation parameters, for the leaves that `state` is not masked from."""

    def average(z: Any, y: Any) -> Any:
        if isinstance(z, optax.MaskedNode):
            return y
        return optax.contrib.schedule_free_eval_params(state._replace(z=z), y)

    return jax.tree.map(average, state.z, params, is_leaf=lambda z: isinstance(z, optax.MaskedNode))
