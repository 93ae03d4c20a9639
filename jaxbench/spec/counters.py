"""Random numbers from a key and a counter, with the same bits in NumPy and in JAX.

So a CPU can draw a seed's data on the host, with nothing to compile, and an accelerator can draw
the same data where it is used. A key is two 32-bit words. Use each once, and `split` it for more.
"""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array on the host, or a JAX array or tracer."""


def namespace(array: Array) -> ModuleType:
    """`numpy` or `jax.numpy`, whichever `array` belongs to."""
    module: ModuleType = array.__array_namespace__()
    return module


def mix(word: Array) -> Array:
    """A bijection of 32-bit words. The constants are Wellons's, found to minimise its bias."""
    word = (word ^ (word >> 16)) * np.uint32(0x7FEB352D)
    word = (word ^ (word >> 15)) * np.uint32(0x846CA68B)
    return word ^ (word >> 16)


def hashed(key: Array, counters: Array) -> Array:
    """A random word for each counter. Different counters never give the same word."""
    return mix(mix(counters ^ key[0]) + key[1])


def bits(key: Array, *shape: int) -> Array:
    """Random 32-bit words, all different."""
    return hashed(key, namespace(key).arange(math.prod(shape), dtype=np.uint32)).reshape(shape)


def split(key: Array, count: int) -> Array:
    """`count` new keys."""
    return bits(key, count, 2)


def _as_uniform(words: Array) -> Array:
    return ((words >> 9).astype(np.float32) + 0.5) * 2.0**-23


def uniform(key: Array, *shape: int) -> Array:
    """Float32 numbers strictly between 0 and 1. They are exact, so every device has the same."""
    return _as_uniform(bits(key, *shape))


def uniform_by_row(key: Array, rows: Array, count: int) -> Array:
    """`[row, count]` such numbers. A row's depend on its number, and not on the other rows."""
    keys = [hashed(half, rows)[:, None] for half in split(key, 2)]
    return _as_uniform(hashed(keys, namespace(key).arange(count, dtype=np.uint32)[None]))


def as_normal(radius: Array, angle: Array) -> Array:
    """Standard normal numbers from two arrays of uniform ones, by the Box-Muller transform."""
    xp = namespace(radius)
    return xp.sqrt(-2 * xp.log(radius)) * xp.cos(2 * math.pi * angle)


def normal(key: Array, *shape: int) -> Array:
    """Standard normal numbers."""
    return as_normal(*uniform(key, 2, *shape))


def permutation(key: Array, count: int) -> Array:
    """The numbers below `count` in random order. No words tie, so any sort gives the same."""
    return namespace(key).argsort(bits(key, count)).astype(np.int32)


def iterate(step: Callable[[Array, Array], Array], state: Array, inputs: Array) -> Array:
    """The state after each of `inputs`, stacked: a Python loop in NumPy, and a scan in JAX."""
    if isinstance(state, np.ndarray):
        states = []
        for step_input in inputs:
            state = step(state, step_input)
            states.append(state)
        return np.stack(states)
    import jax

    def scanned(state: Array, step_input: Array) -> tuple[Array, Array]:
        new_state = step(state, step_input)
        return new_state, new_state

    return jax.lax.scan(scanned, state, inputs)[1]
