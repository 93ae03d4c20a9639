"""What a traced program costs. Counted before any rewrite, so the backend has no say."""

import collections
import math
from collections.abc import Sequence

from jaxbench.engine.jaxprs import LINEAR_ALGEBRA, Equation, Jaxpr, nested, opened
from jaxbench.tracks.order import batch_rows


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
    jaxpr = opened(jaxpr)
    needed = set(map(id, jaxpr.outvars))
    kept = []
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


def operations(jaxpr: Jaxpr) -> int:
    """The number of equations whose results are used.

    Finding a batch's rows compiles to one kernel, so it counts as one operation.
    """
    inner = (eqn for eqn in live(jaxpr) if eqn.params.get("name") != batch_rows.__name__)
    return len(live(jaxpr)) + sum(operations(program) for eqn in inner for program in nested(eqn))


def _bytes(var: Jaxpr) -> int:
    return int(var.aval.size * var.aval.dtype.itemsize) if hasattr(var.aval, "dtype") else 0


def written_bytes(jaxpr: Jaxpr) -> int:
    """The size of every value that `jaxpr` computes, before XLA fuses any away."""
    total = 0
    for eqn in jaxpr.eqns:
        inner = sum(map(written_bytes, nested(eqn))) * eqn.params.get("length", 1)
        total += inner or sum(map(_bytes, eqn.outvars))
    return total


def peak_bytes(jaxpr: Jaxpr, batched: Sequence[bool]) -> int:
    """The most memory that a run's own values take at once, if XLA fused none of them away.

    `batched` says which arguments differ between runs. What comes from the others alone is shared.
    """
    jaxpr, eqns = opened(jaxpr), live(jaxpr)
    per_run = {id(var) for var, flag in zip(jaxpr.invars, batched, strict=True) if flag}
    last_use = {id(var): k for k, eqn in enumerate(eqns) for var in eqn.invars}
    last_use |= {id(var): len(eqns) for var in jaxpr.outvars}
    freed = collections.Counter[int]()
    held = 0
    peak = 0
    for k, eqn in enumerate(eqns):
        flags = [id(var) in per_run for var in eqn.invars]
        if any(flags):
            per_run.update(map(id, eqn.outvars))
            for var in eqn.outvars:
                held += _bytes(var)
                freed[last_use.get(id(var), k)] += _bytes(var)
            inner = (peak_bytes(program, _aligned(flags, program)) for program in nested(eqn))
            peak = max(peak, held + max(inner, default=0))
        held -= freed[k]
    return peak


def _aligned(flags: list[bool], inner: Jaxpr) -> list[bool]:
    """An equation's flags for the arguments of a program inside it, where those are the same."""
    count = len(opened(inner).invars)
    return flags if len(flags) == count else [True] * count
