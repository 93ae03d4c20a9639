"""Reading and rewriting traced programs."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import jax
from jax.extend import core

from jaxbench.models.base import Tree

Jaxpr: TypeAlias = Any
"""A `Jaxpr` or a `ClosedJaxpr`. JAX's releases differ on whether those are one class."""

Equation: TypeAlias = Any
Replacement: TypeAlias = Callable[..., Tree]

Rule: TypeAlias = Callable[[Equation], Replacement | None]
"""From an equation to a function that should replace it, or None to keep it."""

LINEAR_ALGEBRA = frozenset(
    "cholesky eig eigh geqp3 geqrf hessenberg householder_product lu ormqr qr schur svd "  # noqa: SIM905
    "triangular_solve tridiagonal tridiagonal_solve".split()
)


def is_jaxpr(value: object) -> bool:
    """Whether `value` is a traced program."""
    return isinstance(value, core.Jaxpr | core.ClosedJaxpr)


def opened(jaxpr: Jaxpr) -> Jaxpr:
    """A traced program without its constants, whichever of the two classes it is."""
    return jaxpr if isinstance(jaxpr, core.Jaxpr) else jaxpr.jaxpr


def is_grouped(eqn: Equation) -> bool:
    """Whether it is a convolution in groups, such as a depthwise one. No rule rewrites those."""
    return any(eqn.params.get(f"{axis}_group_count", 1) > 1 for axis in ("feature", "batch"))


def nested(eqn: Equation) -> list[Jaxpr]:
    """The programs inside an equation, such as a loop's body."""
    return [leaf for leaf in jax.tree.leaves(list(eqn.params.values())) if is_jaxpr(leaf)]


def equations(jaxpr: Jaxpr) -> Iterator[Equation]:
    """Every equation of `jaxpr`, those of nested programs included."""
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in nested(eqn):
            yield from equations(inner)


def evaluated(eqn: Equation, *operands: jax.Array) -> list[jax.Array]:
    """The results of one equation on these operands, with its own rules for derivatives."""
    outer: Jaxpr = jax.make_jaxpr(lambda *given: None)(*operands)
    inner = opened(outer)
    alone = inner.replace(
        eqns=[eqn.replace(invars=inner.invars)],
        outvars=eqn.outvars,
        debug_info=inner.debug_info._replace(result_paths=None),
    )
    program = alone if inner is outer else outer.replace(jaxpr=alone)
    return list(core.jaxpr_as_fun(program)(*operands))


def depends_on_arguments(function: Callable[..., Tree], *arguments: Tree) -> bool:
    """Whether any result of `function` is computed from its arguments' values."""
    jaxpr = opened(jax.make_jaxpr(function)(*arguments))
    reached = set(map(id, jaxpr.invars))
    for eqn in jaxpr.eqns:
        if not reached.isdisjoint(map(id, eqn.invars)):
            reached.update(map(id, eqn.outvars))
    return not reached.isdisjoint(map(id, jaxpr.outvars))


def _rewrite(jaxpr: Jaxpr, rule: Rule) -> Jaxpr:
    if not is_jaxpr(jaxpr) or not any(map(rule, equations(jaxpr))):
        return jaxpr
    if not isinstance(jaxpr, core.Jaxpr):  # Before JAX 0.12, ClosedJaxpr is a wrapper class.
        return jaxpr.replace(jaxpr=_rewrite(jaxpr.jaxpr, rule))
    eqns = []
    eqn: Equation
    for eqn in jaxpr.eqns:
        if replacement := rule(eqn):
            shapes = [jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in eqn.invars]
            (call,) = jax.make_jaxpr(jax.jit(replacement))(*shapes).eqns
            eqns.append(call.replace(invars=eqn.invars, outvars=eqn.outvars))
        elif nested(eqn):
            params = dict(eqn.params)
            for name, value in eqn.params.items():
                if any(map(is_jaxpr, jax.tree.leaves(value))):
                    params[name] = jax.tree.map(lambda inner: _rewrite(inner, rule), value)
            eqns.append(eqn.replace(params=params))
        else:
            eqns.append(eqn)
    return jaxpr.replace(eqns=eqns)


def rewritten(function: Callable[..., Tree], rule: Rule) -> Callable[..., Tree]:
    """`function`, with every operation that `rule` matches replaced."""

    def call(*arguments: Tree) -> Tree:
        jaxpr, shapes = jax.make_jaxpr(lambda: function(*arguments), return_shape=True)()
        results = core.jaxpr_as_fun(_rewrite(jaxpr, rule))()
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return call
