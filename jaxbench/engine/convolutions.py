"""Convolutions as matrix products.

Under `vmap`, a convolution with a kernel for each run becomes a grouped one, which is slow. On
a CPU, a small convolution is slow too. A product of patches has neither trouble.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxbench.engine.jaxprs import Equation, Replacement, is_grouped

_MOST_TAPS = 49


def as_patches(eqn: Equation) -> Replacement | None:
    """Gather patches and multiply. Grouped convolutions and very wide kernels are left alone."""
    if eqn.primitive.name != "conv_general_dilated":
        return None
    params = eqn.params
    kernel = eqn.invars[1].aval.shape
    taps = math.prod(kernel[axis] for axis in params["dimension_numbers"].rhs_spec[2:])
    if is_grouped(eqn) or not 0 < taps <= _MOST_TAPS or not eqn.outvars[0].aval.size:
        return None
    return functools.partial(_patch_product, eqn)


def _patch_product(eqn: Equation, x: jax.Array, kernel: jax.Array) -> jax.Array:
    params = eqn.params
    result = eqn.outvars[0].aval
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
