"""Many steps of a run as one part."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxbench.engine.part import Arguments, Part, Tree, shapes_of
from jaxbench.engine.plan import Bounds
from jaxbench.engine.run import INDEX, Run
from jaxbench.spec.budget import Budget


def repeated(step: Part, length: int, bounds: Bounds, unroll: int) -> Part:
    """A part that takes the steps from `begin` to `end`, and gives `length` rows of probes.

    `begin` and `end` are among the arguments that all runs share.
    """

    def advance(shared: Tree, per_run: Tree, state: Tree) -> tuple[Tree, Tree]:
        pool, begin, end = shared

        def turn(state: Tree, number: jax.Array) -> tuple[Tree, Tree]:
            if bounds is Bounds.STATIC:
                return step((pool, number), per_run, state)
            new, probes = step((pool, jnp.minimum(number, end - 1)), per_run, state)
            return jax.tree.map(lambda a, b: jnp.where(number < end, a, b), new, state), probes

        def recorded_turn(number: jax.Array, so_far: Tree) -> Tree:
            state, probes = step((pool, number), per_run, so_far[0])
            return state, {k: so_far[1][k].at[number - begin].set(probes[k]) for k in probes}

        if length == 1:
            state, probes = step((pool, begin), per_run, state)
            return state, {name: probe[None] for name, probe in probes.items()}
        if bounds is Bounds.TRACED:
            blank = jax.tree.map(jnp.zeros_like, shapes_of(step.result, length))
            state, probes = jax.lax.fori_loop(begin, end, recorded_turn, (state, blank))
            return state, probes
        return jax.lax.scan(
            turn, state, begin + jnp.arange(length, dtype=begin.dtype), unroll=unroll
        )

    (pool, _), per_run, state = step.takes
    return Part.trace(advance, Arguments((pool, INDEX, INDEX), per_run, state))


def whole(run: Run, budget: Budget, advance: Part) -> Part:
    """A run from its first weights to its last: its curve, loss, step probes and `finish`.

    With no state to pass in or out, this compiles sooner and runs faster than its pieces.
    """
    spans = np.array(budget.stretches, np.int32)
    length = max(b - a for a, b in budget.stretches)
    kept = np.flatnonzero(np.arange(length) < np.diff(spans))

    def train(pool: Tree, per_run: Tree, _: Tree) -> tuple[Tree, Tree]:
        inputs, knobs, _ = per_run
        model_knobs = {name: knobs[name] for name in run.validate.takes.per_run[1]}

        def stretch(so_far: Tree, span: Tree) -> tuple[Tree, Tree]:
            state, probes = advance((pool, span[0], span[1]), (inputs, knobs), so_far[0])
            final = run.finish(pool, (inputs, knobs, state))[1]
            scores = run.validate(pool, (inputs, model_knobs, final[0]))[1]
            return (state, final), (scores, probes)

        blank = jax.tree.map(jnp.zeros_like, shapes_of(run.finish.result))
        (_, final), (scores, probes) = jax.lax.scan(
            stretch, (run.start(pool, per_run)[1], blank), spans
        )
        by_step = {name: jax.lax.collapse(probe, 0, 2) for name, probe in probes.items()}
        if len(kept) < len(spans) * length:
            by_step = {name: probe[kept] for name, probe in by_step.items()}
        return (), (scores.metric, scores.loss[-1], by_step, final)

    return Part.trace(train, run.start.takes)


def same_in_every_run(run: Run) -> tuple[bool, ...]:
    """Which leaves of the state no seed or knob can reach, such as an optimizer's step counter.

    Under `vmap`, a `cond` on a batched counter would run both branches at every step. Only
    `vmap` knows what it batches, so it is asked, through a rule that takes note.
    """
    batched: list[bool] = []

    @jax.custom_batching.custom_vmap
    def note(anchor: jax.Array, state: Tree) -> jax.Array:
        return anchor

    @note.def_vmap
    def _(size: int, are_batched: Tree, anchor: jax.Array, state: Tree) -> tuple[jax.Array, bool]:
        batched[:] = are_batched[1]
        return anchor, True

    def train(pool: Tree, steps: jax.Array, per_run: Tree) -> jax.Array:
        def turn(number: jax.Array, state: Tree) -> Tree:
            return run.step((pool, number), per_run[:2], state)[0]

        first_step = steps - 1
        state = run.start(pool, per_run)[1]
        state = jax.lax.fori_loop(first_step, steps, turn, state)
        return note(per_run[0].keys, state)

    pool, per_run, _ = run.start.takes
    jax.eval_shape(jax.vmap(train, (None, None, 0)), pool, INDEX, shapes_of(per_run, 2))
    return tuple(not flag for flag in batched)
