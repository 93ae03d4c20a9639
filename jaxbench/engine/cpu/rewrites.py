"""Operations that XLA's CPU backend hangs on or runs slowly, and what replaces them."""

import math
from typing import Any

import jax

from jaxbench.engine.jaxprs import LINEAR_ALGEBRA, Equation, Replacement


def unbatch_lapack(eqn: Equation) -> Replacement | None:
    """Factorise a stack of matrices one matrix at a time.

    A batched LAPACK call hands its matrices to the thread pool and then blocks a thread of that
    same pool, so a few calls at once wait for each other for ever. A single matrix runs in place.
    """
    name = eqn.primitive.name
    if name not in LINEAR_ALGEBRA:
        return None
    batch = eqn.invars[0].aval.shape[: -1 if name == "tridiagonal_solve" else -2]
    if not batch:
        return None

    def one_at_a_time(*stacks: jax.Array) -> Any:
        flat = [stack.reshape(math.prod(batch), *stack.shape[len(batch) :]) for stack in stacks]
        results = jax.lax.map(lambda single: eqn.primitive.bind(*single, **eqn.params), flat)
        return jax.tree.map(lambda result: result.reshape(*batch, *result.shape[1:]), results)

    return one_at_a_time


def flat_random_bits(eqn: Equation) -> Replacement | None:
    """Draw the same bits as a vector: fused into a 4-D kernel, they take seconds to compile."""
    if eqn.primitive.name != "random_bits" or len(eqn.params["shape"]) < 2:
        return None

    def flat(key: jax.Array) -> Any:
        bits = eqn.primitive.bind(key, **{**eqn.params, "shape": (math.prod(eqn.params["shape"]),)})
        return jax.lax.optimization_barrier(bits).reshape(eqn.outvars[0].aval.shape)

    return flat


def any_of(eqn: Equation) -> Replacement | None:
    """Whichever of these rules matches."""
    return unbatch_lapack(eqn) or flat_random_bits(eqn)
