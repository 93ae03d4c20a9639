"""Operations that XLA's CPU backend hangs on or runs slowly, and what replaces them."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbench.engine.jaxprs import LINEAR_ALGEBRA

_MOST_TAPS = 49


def unbatch_lapack(eqn: Any) -> Callable[..., Any] | None:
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


def flat_random_bits(eqn: Any) -> Callable[..., Any] | None:
    """Draw the same bits as a vector: fused into a 4-D kernel, they take seconds to compile."""
    if eqn.primitive.name != "random_bits" or len(eqn.params["shape"]) < 2:
        return None

    def flat(key: jax.Array) -> Any:
        bits = eqn.primitive.bind(key, **{**eqn.params, "shape": (math.prod(eqn.params["shape"]),)})
        return jax.lax.optimization_barrier(bits).reshape(eqn.outvars[0].aval.shape)

    return flat


def convolve_by_matmul(eqn: Any) -> Callable[..., Any] | None:
    """Gather patches and multiply: inside a loop, XLA's own gradient is about ten times slower."""
    if eqn.primitive.name != "conv_general_dilated":
        return None
    params = eqn.params
    kernel = eqn.invars[1].aval.shape
    taps = math.prod(kernel[axis] for axis in params["dimension_numbers"].rhs_spec[2:])
    grouped = params["feature_group_count"] * params["batch_group_count"] > 1
    if grouped or not 0 < taps <= _MOST_TAPS or not eqn.outvars[0].aval.size:
        return None
    return functools.partial(_patch_product, eqn.outvars[0].aval, params)


def _patch_product(result: Any, params: Any, x: jax.Array, kernel: jax.Array) -> jax.Array:
    x_axes, kernel_axes, result_axes = params["dimension_numbers"]
    x = x.transpose(x_axes[0], *x_axes[2:], x_axes[1])
    kernel = kernel.transpose(*kernel_axes[2:], kernel_axes[1], kernel_axes[0])
    pads = [(*pad, d - 1) for pad, d in zip(params["padding"], params["lhs_dilation"], strict=True)]
    x = jax.lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *pads, (0, 0, 0)])
    strides = np.array(params["window_strides"])
    extent = (np.array([result.shape[axis] for axis in result_axes[2:]]) - 1) * strides + 1
    patches = []
    for tap in np.ndindex(kernel.shape[:-2]):
        start = np.multiply(tap, params["rhs_dilation"])
        limit = (len(x), *(start + extent).tolist(), x.shape[-1])
        patches.append(jax.lax.slice(x, (0, *start.tolist(), 0), limit, (1, *strides.tolist(), 1)))
    stacked = jnp.concatenate(patches, axis=-1)
    product = jnp.matmul(
        stacked.reshape(-1, stacked.shape[-1]),
        kernel.reshape(-1, kernel.shape[-1]),
        precision=params["precision"],
        preferred_element_type=result.dtype,
    ).reshape(*stacked.shape[:-1], -1)
    return product.transpose(
        np.argsort([result_axes[0], *result_axes[2:], result_axes[1]]).tolist()
    )
