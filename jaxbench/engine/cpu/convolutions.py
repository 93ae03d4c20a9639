"""Convolutions in the one layout for which XLA's CPU backend has fast kernels.

XLA transposes other layouts only outside loops. Inside one, a gradient's convolution gets a kernel
that is fifty times slower.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxbench.engine.jaxprs import Equation, Replacement, is_grouped

_SUMMED_AT_ONCE = 4096
"""A kernel's gradient sums over every pixel of the batch. This many of them stay in the cache."""


def channels_last(eqn: Equation) -> Replacement | None:
    """Transpose a convolution's operands and result, and take a long sum a piece at a time."""
    if eqn.primitive.name != "conv_general_dilated" or is_grouped(eqn):
        return None
    rank = eqn.outvars[0].aval.ndim
    images = (0, rank - 1, *range(1, rank - 1))
    layout = jax.lax.ConvDimensionNumbers(images, (rank - 1, rank - 2, *range(rank - 2)), images)
    if eqn.params["dimension_numbers"] == layout or not eqn.invars[1].aval.size:
        return None
    return functools.partial(_convolve, eqn, layout)


def _convolve(
    eqn: Equation, layout: jax.lax.ConvDimensionNumbers, x: jax.Array, kernel: jax.Array
) -> jax.Array:
    x_axes, kernel_axes, result_axes = eqn.params["dimension_numbers"]
    result = eqn.outvars[0].aval
    wanted = (result_axes[0], *result_axes[2:], result_axes[1])
    channels = x.shape[x_axes[1]]
    taps = math.prod(kernel.shape[axis] for axis in kernel_axes[2:])
    most = max(1, _SUMMED_AT_ONCE // taps) if result.dtype.itemsize >= 4 else channels
    size = max(n for n in range(1, most + 1) if channels % n == 0)

    def add_piece(number: jax.Array | int, total: jax.Array) -> jax.Array:
        x_piece, kernel_piece = (
            jax.lax.dynamic_slice_in_dim(array, number * size, size, axes[1])
            for array, axes in ((x, x_axes), (kernel, kernel_axes))
        )
        # Without the barrier, XLA folds the transposes back into the convolution.
        operands = jax.lax.optimization_barrier(
            (
                x_piece.transpose(x_axes[0], *x_axes[2:], x_axes[1]),
                kernel_piece.transpose(*kernel_axes[2:], kernel_axes[1], kernel_axes[0]),
            )
        )
        piece: jax.Array = eqn.primitive.bind(
            *operands, **{**eqn.params, "dimension_numbers": layout}
        )
        return total + piece

    total = jnp.zeros([result.shape[axis] for axis in wanted], result.dtype)
    pieces = channels // size
    total = add_piece(0, total) if pieces == 1 else jax.lax.fori_loop(0, pieces, add_piece, total)
    return total.transpose(np.argsort(wanted).tolist())
