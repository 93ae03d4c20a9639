"""One training run as a pure function, which can stop after any step and carry on later."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbench.engine import jaxprs
from jaxbench.engine.binding import Bound, bind
from jaxbench.engine.inputs import Feed, Inputs, shapes_of
from jaxbench.engine.recipe import Recipe
from jaxbench.models.base import Weights
from jaxbench.spec.errors import InputError
from jaxbench.tracks.data import TEST, VALIDATION, Draw

CURVE_POINTS = 10


class Given(NamedTuple):
    """What differs between the runs of one program."""

    knobs: dict[str, Any]
    inputs: Inputs


class Carry(NamedTuple):
    """Everything about a run so far. The validation score is the last point of `curve`."""

    state: list[Any]
    step_probes: dict[str, Any]
    curve: Any
    validation_loss: Any
    test: Any
    final_probes: dict[str, Any]
    weights: Any


class Run(NamedTuple):
    """`advance(given, carry, pool, begin, end) -> carry`, with the shapes and costs of a run.

    The carry that is passed in is ignored when `begin` is 0.
    """

    advance: Callable[..., Carry]
    given: Given
    carry: Carry
    parameters: int
    step_flops: int
    working_bytes: int


def in_one_go(run: Run, steps: int) -> Run:
    """`run` for calls that go from start to finish. Passing no state saves much compiling."""

    def advance(given: Given, carry: Carry, pool: Any, begin: jax.Array, end: jax.Array) -> Carry:
        blank = jax.tree.map(jnp.zeros_like, run.carry)
        return run.advance(given, blank, pool, jnp.int32(0), jnp.int32(steps))._replace(state=[])

    return run._replace(advance=advance, carry=run.carry._replace(state=[]))


def curve_steps(feed: Feed) -> np.ndarray:
    """The steps after which the validation score is recorded; fewer where that is costly."""
    affordable = feed.steps * feed.batch_size // (2 * feed.example.length(VALIDATION))
    points = min(feed.steps, CURVE_POINTS, max(4, affordable))
    return np.arange(1, points + 1) * feed.steps // points


def _is_key(leaf: Any) -> bool:
    return bool(jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key))


def _pack(state: Any, like: Any) -> list[jax.Array]:
    """`state` as plain arrays, which can be saved and have the same types at every step."""
    leaves = zip(jax.tree.leaves(state), jax.tree.leaves(like), strict=True)
    return [
        jax.random.key_data(leaf) if _is_key(leaf) else jnp.asarray(leaf, shape.dtype)
        for leaf, shape in leaves
    ]


def _unpack(arrays: list[jax.Array], like: Any) -> Any:
    shapes, structure = jax.tree.flatten(like)
    return jax.tree.unflatten(
        structure,
        [
            jax.random.wrap_key_data(array, dtype=shape.dtype) if _is_key(shape) else array
            for array, shape in zip(arrays, shapes, strict=True)
        ],
    )


def _probes(role: str, result: Any) -> tuple[Any, dict[str, jax.Array]]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise InputError(f"A learner's {role} must return a pair whose second part is a dict.")
    return result[0], {str(name): jnp.asarray(value) for name, value in result[1].items()}


def _require_same_layout(before: Any, after: Any) -> None:
    if jax.tree.map(jnp.shape, before) != jax.tree.map(jnp.shape, after):
        raise InputError(
            "A step changed the structure or shapes of the training state. Make `init` return "
            "state with the same arrays that every step returns."
        )


def build_run(recipe: Recipe, feed: Feed, on_cpu: bool) -> Run:
    """Trace the recipe's functions. This is where a fault in the user's code shows."""
    track, source, marks = feed.track, feed.example.pool, curve_steps(feed).astype(np.int32)

    def bound(given: Given, pool: Any) -> Bound:
        inputs = given.inputs
        shared = source and source._replace(arrays=pool)
        draw = Draw(inputs.parts, pool=shared, fitted=inputs.fitted, sizes=inputs.sizes)
        return bind(recipe.arm, recipe.knobs(given.knobs), track, draw, inputs, on_cpu)

    # Each part is jitted so that finding its shapes and using it share one trace.
    @jax.jit
    def start(given: Given, pool: Any) -> Any:
        return bound(given, pool).start()

    @jax.jit
    def step(given: Given, pool: Any, state: Any, number: jax.Array) -> Any:
        return _probes("step", bound(given, pool).step(state, number))

    @jax.jit
    def assess(given: Given, pool: Any, state: Any) -> Any:
        parts = bound(given, pool)
        weights, probes = _probes("finish", parts.finish(state))
        if not isinstance(weights, Weights):
            raise InputError("A learner's finish must return (jb.Weights(params, state), probes).")
        return weights, probes, *parts.score(weights, VALIDATION)

    scalar = jax.ShapeDtypeStruct((), np.float32)
    given = Given(dict.fromkeys(recipe.traced, scalar), feed.shapes)
    shapes = (given, shapes_of(feed.pool))
    first = start.eval_shape(*shapes)
    traced_step = step.trace(*shapes, first, jax.ShapeDtypeStruct((), np.int32))
    like, step_probes = shapes_of(traced_step.out_info)
    _require_same_layout(first, like)
    weights, final_probes, _, _ = shapes_of(assess.eval_shape(*shapes, like))
    carry = Carry(
        state=shapes_of(jax.eval_shape(lambda state: _pack(state, like), like)),
        step_probes={
            name: jax.ShapeDtypeStruct((feed.steps, *probe.shape), probe.dtype)
            for name, probe in step_probes.items()
        },
        curve=jax.ShapeDtypeStruct(marks.shape, np.float32),
        validation_loss=scalar,
        test=scalar,
        final_probes=final_probes,
        weights=weights,
    )

    def advance(given: Given, carry: Carry, pool: Any, begin: jax.Array, end: jax.Array) -> Carry:
        def train(number: jax.Array, so_far: Any) -> Any:
            state, probes = step(given, pool, _unpack(so_far[0], like), number)
            recorded = {name: so_far[1][name].at[number].set(probes[name]) for name in probes}
            return _pack(state, like), recorded

        def to_next_mark(position: tuple[jax.Array, Carry]) -> tuple[jax.Array, Carry]:
            now, carry = position
            point = jnp.sum(marks <= now)
            until = jnp.minimum(jnp.asarray(marks)[point], end)
            state, recorded = jax.lax.fori_loop(now, until, train, (carry.state, carry.step_probes))
            weights, probes, metric, loss = assess(given, pool, _unpack(state, like))
            curve = carry.curve.at[point].set(metric)
            return until, Carry(state, recorded, curve, loss, carry.test, probes, weights)

        state = jax.lax.cond(
            begin == 0, lambda: _pack(start(given, pool), like), lambda: carry.state
        )
        position = (begin, carry._replace(state=state))
        _, carry = jax.lax.while_loop(lambda position: position[0] < end, to_next_mark, position)
        return carry._replace(test=bound(given, pool).score(carry.weights, TEST)[0])

    parameters = sum(leaf.size for leaf in jax.tree.leaves(weights.params))
    program = traced_step.jaxpr
    return Run(
        advance, given, carry, parameters, jaxprs.flops(program), jaxprs.intermediate_bytes(program)
    )
