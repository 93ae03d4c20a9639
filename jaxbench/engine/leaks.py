"""Whether a learner trains on the validation rows, or only chooses by them.

The rows are followed through the traced program. They are let go wherever they are reduced to one
number, such as a loss to compare, since a choice carries too little of them to count as data.
"""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from jaxbench.engine import jaxprs
from jaxbench.engine.jaxprs import Equation, Jaxpr
from jaxbench.engine.part import Tree, shapes_of
from jaxbench.engine.problem import Bound, Setting
from jaxbench.engine.run import Run
from jaxbench.learners.learner import Problem
from jaxbench.spec.seeds import Stream


def _size(variable: Jaxpr) -> int:
    return math.prod(getattr(variable.aval, "shape", ()))


def _through(eqn: Equation, given: Sequence[bool]) -> list[bool]:
    """Which results of an equation carry the rows. A nested program takes the last operands."""
    bodies = [
        body
        for body in map(jaxprs.opened, jaxprs.nested(eqn))
        if len(body.outvars) == len(eqn.outvars) and len(body.invars) <= len(given)
    ]
    if not bodies or eqn.primitive.name.startswith(("scatter", "reduce")):
        reduces = all(_size(v) > 1 for v, carries in zip(eqn.invars, given, strict=True) if carries)
        return [not (reduces and _size(v) == 1) for v in eqn.outvars]
    by_body = []
    for body in bodies:
        taken = list(given[len(given) - len(body.invars) :])
        before = None
        while taken != before:
            results = _reached(body, taken)
            before = taken
            if eqn.primitive.name in ("scan", "while"):  # A result may be the next turn's operand.
                kinds = {
                    v.aval for v, carries in zip(body.outvars, results, strict=True) if carries
                }
                taken = [
                    carries or v.aval in kinds
                    for v, carries in zip(body.invars, taken, strict=True)
                ]
        by_body.append(results)
    return list(map(any, zip(*by_body, strict=True)))


def _reached(jaxpr: Jaxpr, given: Sequence[bool]) -> list[bool]:
    """Which results of a program carry the rows, if the `given` arguments do."""
    carriers = {id(v) for v, carries in zip(jaxpr.invars, given, strict=True) if carries}
    for eqn in jaxpr.eqns:
        operands = [id(v) in carriers for v in eqn.invars]
        if any(operands):
            results = zip(eqn.outvars, _through(eqn, operands), strict=True)
            carriers.update(id(v) for v, carries in results if carries)
    return [id(v) in carriers for v in jaxpr.outvars]


@jax.custom_jvp
def _with_marked_gradient(array: jax.Array, mark: jax.Array) -> jax.Array:
    return array


@_with_marked_gradient.defjvp
def _marked(
    primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    return primals[0], tangents[0] * primals[1].astype(primals[0].dtype)


def _exposed(problem: Problem, rows: Tree) -> Problem:
    """The problem on traced rows. The validation loss is free to use, but not its gradient."""
    validation, mark = rows

    def marked(leaf: Tree) -> Tree:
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
        return lambda carries: _reached(jaxprs.opened(program), [*ahead, *carries]), shapes_of(
            result
        )

    def init(exposed: Problem, first: Tree) -> Tree:
        return learner.init(exposed, first, key)

    def advance(exposed: Problem, state: Tree) -> Tree:
        return learner.step(exposed, state, bound.batch(0, in_range=True), key)[0]

    def final_weights(exposed: Problem, state: Tree) -> Tree:
        return learner.finish(exposed, state)[0]

    begin, state = traced(init, weights)
    step, state = traced(advance, state)
    finish, _ = traced(final_weights, state)
    carries = begin([False] * len(jax.tree.leaves(weights)))
    before = None
    while carries != before:
        before = carries
        carries = list(map(any, zip(carries, step(carries), strict=True)))
    return any(finish(carries))


def trains_on_validation(setting: Setting, run: Run) -> bool:
    """Whether the weights that the run is scored on are computed from the validation rows."""
    answers = []

    def look(pool: Tree, per_run: Tree, _: Tree) -> None:
        inputs, knobs, weights = per_run
        bound = Bound(setting, pool, inputs, knobs)
        answers.append(bound.has_own_learner() and _follows(bound, weights))

    jax.eval_shape(look, *run.start.takes)
    return answers[0]
