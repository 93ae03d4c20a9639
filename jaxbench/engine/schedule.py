"""A step's mean FLOPs, when a counter decides which steps do the expensive work.

The step is evaluated on just the few small values that depend on no data, seed or knob. A `cond`
that those values decide costs what its chosen branch costs. Any other costs as much as its most
expensive branch.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxbench.engine import costs
from jaxbench.engine.jaxprs import Equation, Jaxpr, equations, nested, opened
from jaxbench.engine.run import Run
from jaxbench.spec.counters import Array

Known = list[Array | None]
"""Values, with None for those that differ between runs or are too large to follow."""

_SMALL = 16
_CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call")
_MOST_STEPS = 100_000


def _equation(eqn: Equation, given: Known) -> tuple[Known, Array]:
    if eqn.primitive.name in _CALLS:
        return _follow(nested(eqn)[0], given)
    if eqn.primitive.name == "cond" and given[0] is not None:
        results, prices = zip(*(_follow(branch, given[1:]) for branch in nested(eqn)), strict=True)
        chosen = [
            None if any(value is None for value in values) else jax.lax.select_n(given[0], *values)
            for values in zip(*results, strict=True)
        ]
        return chosen, jnp.asarray(prices, np.float32)[given[0]]
    small = all(getattr(var.aval, "size", _SMALL + 1) <= _SMALL for var in eqn.outvars)
    if not small or eqn.effects or nested(eqn) or any(value is None for value in given):
        return [None] * len(eqn.outvars), float(costs.equation_flops(eqn))
    result = eqn.primitive.bind(*given, **eqn.params)
    return list(result) if eqn.primitive.multiple_results else [result], 0.0


def _follow(jaxpr: Jaxpr, given: Sequence[Array | None]) -> tuple[Known, Array]:
    """What is known of the results of `jaxpr`, and what it costs."""
    constants = getattr(jaxpr, "consts", ())
    jaxpr = opened(jaxpr)
    values = dict(zip(jaxpr.constvars, constants, strict=False))
    values.update(zip(jaxpr.invars, given, strict=True))

    def read(variables: Sequence[Jaxpr]) -> Known:
        return [
            jnp.asarray(v.val, v.aval.dtype) if hasattr(v, "val") else values.get(v)
            for v in variables
        ]

    total: Array = 0.0
    for eqn in costs.live(jaxpr):
        results, price = _equation(eqn, read(eqn.invars))
        values.update(zip(eqn.outvars, results, strict=True))
        total = total + price
    return read(jaxpr.outvars), total


def mean_step_flops(run: Run, steps: int) -> int:
    """The FLOPs of a step, averaged over training."""
    conds = (eqn for eqn in equations(run.step.jaxpr) if eqn.primitive.name == "cond")
    if not any(len(set(map(costs.flops, nested(eqn)))) > 1 for eqn in conds):
        return run.step_flops
    pool: Known = [None] * len(jax.tree.leaves(run.step.takes.shared[0]))
    per_run: Known = [None] * len(jax.tree.leaves(run.step.takes.per_run))

    def step(state: Known, number: jax.Array) -> tuple[Known, Array]:
        results, price = _follow(run.step.jaxpr, [*pool, number, *per_run, *state])
        kept = [None if old is None else new for old, new in zip(state, results, strict=False)]
        return kept, jnp.float32(price)

    def prices() -> jax.Array:
        state = _follow(run.start.jaxpr, [None] * len(jax.tree.leaves(run.start.takes)))[0]
        while True:  # A value that any step makes unknown counts as unknown from the start.
            after = step(state, jnp.int32(0))[0]
            if [value is None for value in after] == [value is None for value in state]:
                break
            state = [None if new is None else old for old, new in zip(state, after, strict=True)]
        return jax.lax.scan(step, state, jnp.arange(min(steps, _MOST_STEPS), dtype=np.int32))[1]

    return round(float(np.mean(np.asarray(jax.jit(prices)()), dtype=np.float64)))
