"""What a traced program costs. Counted before any rewrite, so the backend has no say."""

import math

from jaxbench.engine.jaxprs import LINEAR_ALGEBRA, Equation, Jaxpr, nested


def _own_flops(eqn: Equation) -> int:
    name = eqn.primitive.name
    if name == "dot_general":
        summed = [eqn.invars[0].aval.shape[axis] for axis in eqn.params["dimension_numbers"][0][0]]
        return int(2 * eqn.outvars[0].aval.size * math.prod(summed))
    if name == "conv_general_dilated":
        kernel = eqn.invars[1].aval
        features = kernel.shape[eqn.params["dimension_numbers"].rhs_spec[0]]
        zeros = math.prod(eqn.params["lhs_dilation"])  # As in a strided convolution's gradient.
        return int(2 * eqn.outvars[0].aval.size * kernel.size // (features * zeros))
    if name in LINEAR_ALGEBRA:
        matrix = eqn.invars[0].aval
        return int(4 * matrix.size * min(matrix.shape[-2:]))
    return 0


def live(jaxpr: Jaxpr) -> list[Equation]:
    """The equations whose results are used. XLA drops the others."""
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    needed, kept = set(map(id, jaxpr.outvars)), []
    for eqn in reversed(jaxpr.eqns):
        if eqn.effects or needed.intersection(map(id, eqn.outvars)):
            needed.update(map(id, eqn.invars))
            kept.append(eqn)
    return kept[::-1]


def equation_flops(eqn: Equation) -> int:
    """A `while` loop of unknown length counts once, and a `cond` as its dearest branch."""
    inner = [flops(program) for program in nested(eqn)]
    inside = max(inner) if eqn.primitive.name == "cond" else sum(inner)
    return int(_own_flops(eqn) + inside * eqn.params.get("length", 1))


def flops(jaxpr: Jaxpr) -> int:
    """Operations in matrix products, convolutions and factorisations."""
    return sum(map(equation_flops, live(jaxpr)))


def written_bytes(jaxpr: Jaxpr) -> int:
    """The size of every value that `jaxpr` computes, before XLA fuses any away."""
    total = 0
    for eqn in jaxpr.eqns:
        inner = sum(map(written_bytes, nested(eqn))) * eqn.params.get("length", 1)
        avals = [var.aval for var in eqn.outvars if hasattr(var.aval, "dtype")]
        total += inner or sum(aval.size * aval.dtype.itemsize for aval in avals)
    return total
