"""Any optax transform as a `Learner`, including those that need more than gradients."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxbench.learners import states
from jaxbench.learners.adapters import outline
from jaxbench.learners.extras import call_update
from jaxbench.learners.learner import Batch, Learner, Probes, Problem
from jaxbench.models.base import Forward, Tree, Weights
from jaxbench.spec.errors import InputError, debugging, mistake, silenced, user_traceback

REFRESHING_BATCHES = 50
"""A schedule-free optimizer's batch statistics are measured again on these, as its authors say."""


class Step(NamedTuple):
    """One optimizer step, as a probe sees it. `params` are from before it, `opt_state` after.

    >>> def probe(step: jb.Step):
    ...     return {"ratio": optax.tree.norm(step.updates) / optax.tree.norm(step.params)}
    """

    params: Tree
    grads: Tree
    updates: Tree
    opt_state: Tree
    activations: Tree


class _State(NamedTuple):
    params: Tree
    model: Tree
    optimizer: optax.OptState


def _steepest(grads: Tree) -> Tree:
    """JAX's gradient of a complex weight points uphill only once it is conjugated."""
    return jax.tree.map(jnp.conj, grads)


def _with_fresh_statistics(problem: Problem, weights: Weights) -> Weights:
    """`weights` with batch statistics that were measured at their own parameters."""

    def measured(step: jax.Array, state: Tree) -> Tree:
        new = problem.loss(weights.params, state, problem.batch(step))[1].state
        return jax.tree.map(lambda after, before: after.astype(before.dtype), new, state)

    return weights._replace(state=jax.lax.fori_loop(0, REFRESHING_BATCHES, measured, weights.state))


def _by_example(problem: Problem, weights: Weights, batch: Batch) -> Tree:
    """The gradient of each example's loss, along a new first axis."""
    x, y = jax.tree.map(lambda leaf: leaf[:, None], (batch.x, batch.y))
    each = Batch(x, y, jax.random.split(batch.key, len(jax.tree.leaves(x)[0])))
    gradient = jax.grad(problem.loss, has_aux=True)
    return _steepest(jax.vmap(lambda example: gradient(*weights, example)[0])(each))


def _update(
    transform: optax.GradientTransformation,
    arguments: tuple[Tree, optax.OptState, Tree],
    extras: dict[str, object],
) -> tuple[Tree, optax.OptState]:
    try:
        result = call_update(transform.update, arguments, extras)
    except (TypeError, ValueError) as error:
        ours = isinstance(error, jax.errors.JAXTypeError | InputError) or user_traceback(error)
        conflict = None if ours or debugging() else states.known_conflict(arguments[1])
        if conflict:
            raise conflict from None
        raise
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise mistake("update", transform.update, outline(result), "Return (updates, state).")
    updates, state = result
    return updates, state


def from_optax(
    transform: optax.GradientTransformation,
    *,
    probe: Callable[[Step], Probes] | None = None,
    gradients: bool = True,
) -> Learner:
    """The learner that applies `transform`. Arms do this themselves unless you need an option.

    The transform's `update` is offered `value`, `grad`, `value_fn`, `obj_fn` and `grad_fn` for the
    current batch, the model's `activations`, and a fresh `key`. Batch statistics are updated once
    a step. Schedule-free, lookahead and SAM optimizers are scored at their evaluation parameters,
    and a differentially private one gets a gradient for each example.

    Args:
        transform: An optax transform or chain.
        probe: From a `Step` to named arrays, recorded at every step. "loss" always is.
        gradients: If false, none is computed, and the transform gets zeros.

    >>> def probed(lr):
    ...     return jb.from_optax(optax.sgd(lr), probe=lambda s: {"norm": optax.tree.norm(s.grads)})
    >>> sorted(jb.sweep("tabular", jb.Arm(probed), [{"lr": 0.1}], seeds=2, epochs=2).probes)
    ['loss', 'norm']
    """

    def init(problem: Problem, weights: Weights, key: jax.Array) -> _State:
        params = weights.params
        with silenced("absl"):  # Lookahead warns of plain parameters, which is how we find it.
            optimizer = transform.init(params)
        if states.parts(optimizer, optax.LookaheadState):
            params = optax.LookaheadParams.init_synced(params)
            optimizer = transform.init(params)
        return _State(params, weights.state, states.reseeded(optimizer, key))

    def step(
        problem: Problem, state: _State, batch: Batch, key: jax.Array
    ) -> tuple[_State, Probes]:
        def loss(params: Tree) -> tuple[jax.Array, Forward]:
            return problem.loss(params, state.model, batch)

        def value_fn(params: Tree) -> jax.Array:
            return loss(params)[0]

        params = state.params
        if isinstance(params, optax.LookaheadParams):
            params = params.fast
        if gradients:
            (value, forward), grads = jax.value_and_grad(loss, has_aux=True)(params)
            grads = _steepest(grads)
        else:
            value, forward = loss(params)
            grads = jax.tree.map(jnp.zeros_like, params)
        extras = {
            "value": value,
            "grad": grads,
            "value_fn": value_fn,
            "obj_fn": value_fn,
            "grad_fn": lambda params, _: _steepest(jax.grad(value_fn)(params)),
            "activations": forward.activations,
            "key": key,
        }
        private = states.parts(state.optimizer, optax.contrib.DifferentiallyPrivateAggregateState)
        given = _by_example(problem, Weights(params, state.model), batch) if private else grads
        updates, optimizer = _update(transform, (given, state.optimizer, state.params), extras)
        probes = (
            probe(Step(params, grads, updates, optimizer, forward.activations)) if probe else {}
        )
        new = _State(optax.apply_updates(state.params, updates), forward.state, optimizer)
        return new, {"loss": value, **probes}

    def finish(problem: Problem, state: _State) -> tuple[Weights, Probes]:
        params = state.params
        if isinstance(params, optax.LookaheadParams):
            params = params.slow
        weights = Weights(states.scored(state.optimizer, params), state.model)
        is_averaged = states.parts(state.optimizer, optax.contrib.ScheduleFreeState)
        if is_averaged and jax.tree.leaves(state.model):
            weights = _with_fresh_statistics(problem, weights)
        return weights, {}

    return Learner(init, step, finish)
