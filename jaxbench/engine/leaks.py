"""Whether a learner trains on the validation rows, or only chooses by them.

The rows are followed through the traced program. They are let go wherever they are reduced to one
number, such as a loss to compare, since a choice carries too little of them to count as data.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxbench.engine import jaxprs
from jaxbench.engine.jaxprs import Equation, Jaxpr
from jaxbench.engine.part import Tree, shapes_of
from jaxbench.engine.problem import Bound, Setting
from jaxbench.engine.run import Run
from jaxbench.learners.learner import Problem
from jaxbench.spec.seeds import Stream


def _size(variable: Any) -> int:
    return math.prod(getattr(variable.aval, "shape", ()))


def _through(eqn: Equation, given: Sequence[bool]) -> list[bool]:
    """Which results of an equation carry the rows. A nested program takes the last operands."""
    bodies = [
        body
        for body in map(jaxprs.opened, jaxprs.nested(eqn))
        if len(body.outvars) == len(eqn.outvars) and len(body.invars) <= len(given)
    ]
    if not bodies or eqn.primitive.name.startswith(("scatter", "reduce")):
        reduces = all(_size(v) > 1 for v, is_on in zip(eqn.invars, given, strict=True) if is_on)
        return [not (reduces and _size(v) == 1) for v in eqn.outvars]
    found = []
    for body in bodies:
        taken = list(given[len(given) - len(body.invars) :])
        before = None
        while taken != before:
            results = _reached(body, taken)
            before = taken
            if eqn.primitive.name in ("scan", "while"):  # A result may be the next turn's operand.
                kinds = {v.aval for v, is_on in zip(body.outvars, results, strict=True) if is_on}
                taken = [on or v.aval in kinds for v, on in zip(body.invars, taken, strict=True)]
        found.append(results)
    return list(map(any, zip(*found, strict=True)))


def _reached(jaxpr: Jaxpr, given: Sequence[bool]) -> list[bool]:
    """Which results of a program carry the rows, if the `given` arguments do."""
    on = {id(v) for v, is_on in zip(jaxpr.invars, given, strict=True) if is_on}
    for eqn in jaxpr.eqns:
        if any(operands := [id(v) in on for v in eqn.invars]):
            results = zip(eqn.outvars, _through(eqn, operands), strict=True)
            on.update(id(v) for v, is_on in results if is_on)
    return [id(v) in on for v in jaxpr.outvars]


@jax.custom_jvp
def _with_marked_gradient(array: jax.Array, mark: jax.Array) -> jax.Array:
    return array


@_with_marked_gradient.defjvp
def _marked(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    return primals[0], tangents[0] * primals[1].astype(primals[0].dtype)


def _exposed(problem: Problem, rows: Tree) -> Problem:
    """The problem on traced rows. The validation loss is free to use, but not its gradient."""
    validation, mark = rows

    def marked(leaf: Any) -> Any:
        is_float = jnp.issubdtype(jnp.result_type(leaf), jnp.inexact)
        return _with_marked_gradient(jnp.asarray(leaf), mark) if is_float else leaf

    def loss(weights: Tree) -> jax.Array:
        return problem.validation_loss(jax.tree.map(marked, weights))

    return problem._replace(validation=validation, validation_loss=loss)


def _follows(bound: Bound, weights: Tree) -> bool:
    learner, problem = bound.learner()
    key = bound.key(Stream.ALGORITHM, 0)
    rows = (problem.validation, jnp.float32(1))

    def traced(
        function: Callable[..., Tree], state: Tree
    ) -> tuple[Callable[..., list[bool]], Tree]:
        program, result = jax.make_jaxpr(
            lambda rows, state: function(_exposed(problem, rows), state), return_shape=True
        )(rows, state)
        ahead = [True] * len(jax.tree.leaves(rows))
        return lambda on: _reached(jaxprs.opened(program), [*ahead, *on]), shapes_of(result)

    begin, state = traced(lambda own, first: learner.init(own, first, key), weights)
    step, state = traced(lambda own, now: learner.step(own, now, problem.batch(0), key)[0], state)
    finish, _ = traced(lambda own, now: learner.finish(own, now)[0], state)
    on = begin([False] * len(jax.tree.leaves(weights)))
    before = None
    while on != before:
        before = on
        on = list(map(any, zip(on, step(on), strict=True)))
    return any(finish(on))


def trains_on_validation(setting: Setting, run: Run) -> bool:
    """Whether the weights that the run is scored on are computed from the validation rows."""
    found = []

    def look(pool: Tree, own: Tree, _: Tree) -> None:
        bound = Bound(setting, pool, *own[:2])
        found.append(bound.has_own_learner() and _follows(bound, own[2]))

    jax.eval_shape(look, *run.start.takes)
    return found[0]
