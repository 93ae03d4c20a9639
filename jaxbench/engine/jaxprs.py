"""Reading and rewriting traced programs."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import jax
from jax.extend import core

Rule: TypeAlias = Callable[[Any], Callable[..., Any] | None]
"""From an equation to a function that should replace it, or None to keep it."""

LINEAR_ALGEBRA = frozenset(
    "cholesky eig eigh geqp3 geqrf hessenberg householder_product lu ormqr qr schur svd "  # noqa: SIM905
    "triangular_solve tridiagonal tridiagonal_solve".split()
)


def _is_jaxpr(value: object) -> bool:
    return isinstance(value, core.Jaxpr | core.ClosedJaxpr)


def _inner(eqn: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(list(eqn.params.values())) if _is_jaxpr(leaf)]


def equations(jaxpr: Any) -> Iterator[Any]:
    """Every equation of `jaxpr`, those of nested programs included."""
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in _inner(eqn):
            yield from equations(inner)


def _own_flops(eqn: Any) -> int:
    name = eqn.primitive.name
    if name == "dot_general":
        summed = [eqn.invars[0].aval.shape[axis] for axis in eqn.params["dimension_numbers"][0][0]]
        return int(2 * eqn.outvars[0].aval.size * math.prod(summed))
    if name == "conv_general_dilated":
        kernel = eqn.invars[1].aval
        features = kernel.shape[eqn.params["dimension_numbers"].rhs_spec[0]]
        return int(2 * eqn.outvars[0].aval.size * kernel.size // features)
    if name in LINEAR_ALGEBRA:
        matrix = eqn.invars[0].aval
        return int(4 * matrix.size * min(matrix.shape[-2:]))
    return 0


def flops(jaxpr: Any) -> int:
    """Operations in matrix products, convolutions and factorisations.

    A `while` loop of unknown length counts once, and a `cond` as its dearest branch.
    """
    total = 0
    for eqn in jaxpr.eqns:
        inner = [flops(program) for program in _inner(eqn)]
        nested = max(inner) if eqn.primitive.name == "cond" else sum(inner)
        total += _own_flops(eqn) + nested * eqn.params.get("length", 1)
    return total


def intermediate_bytes(jaxpr: Any) -> int:
    """The size of every value that `jaxpr` computes: a generous bound on its working memory."""
    avals = (var.aval for eqn in equations(jaxpr) for var in eqn.outvars)
    return sum(aval.size * aval.dtype.itemsize for aval in avals if hasattr(aval, "dtype"))


def _rewrite(jaxpr: Any, rule: Rule) -> Any:
    if not _is_jaxpr(jaxpr) or not any(map(rule, equations(jaxpr))):
        return jaxpr
    if not isinstance(jaxpr, core.Jaxpr):  # Before JAX 0.12, ClosedJaxpr is a wrapper class.
        return jaxpr.replace(jaxpr=_rewrite(jaxpr.jaxpr, rule))
    eqns = []
    eqn: Any
    for eqn in jaxpr.eqns:
        if replacement := rule(eqn):
            shapes = [jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in eqn.invars]
            (call,) = jax.make_jaxpr(jax.jit(replacement))(*shapes).eqns
            eqns.append(call.replace(invars=eqn.invars, outvars=eqn.outvars))
        elif _inner(eqn):
            params = dict(eqn.params)
            for name, value in eqn.params.items():
                if any(map(_is_jaxpr, jax.tree.leaves(value))):
                    params[name] = jax.tree.map(lambda inner: _rewrite(inner, rule), value)
            eqns.append(eqn.replace(params=params))
        else:
            eqns.append(eqn)
    return jaxpr.replace(eqns=eqns)


def rewritten(function: Callable[..., Any], rule: Rule) -> Callable[..., Any]:
    """`function`, with every operation that `rule` matches replaced."""

    def call(*arguments: Any) -> Any:
        jaxpr, shapes = jax.make_jaxpr(lambda: function(*arguments), return_shape=True)()
        results = core.jaxpr_as_fun(_rewrite(jaxpr, rule))()
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return call
