"""The order in which a seed's training examples are seen."""

import numpy as np

from jaxbench.spec import counters
from jaxbench.spec.budget import Budget
from jaxbench.spec.counters import Array
from jaxbench.tracks.source import TRAIN, Draw

_SPARE_PASSES = 4
"""A seed that drew few of the rows needs more passes. Beyond this many times more, they repeat."""


def batch_order(key: Array, draw: Draw, budget: Budget) -> Array:
    """`[step, batch]` training positions: a fresh permutation each pass, less its last few."""
    xp, rows, batch = counters.namespace(key), draw.length(TRAIN), budget.batch
    passes = -(-budget.steps // (rows // batch))
    if draw.sizes is None:
        shuffled = xp.argsort(counters.bits(key, passes, rows), axis=1).astype(np.int32)
        return shuffled[:, : rows // batch * batch].reshape(-1, batch)[: budget.steps]
    size, passes = draw.sizes[TRAIN], _SPARE_PASSES * passes
    padding = xp.arange(rows)[None] >= size
    words = xp.where(padding, np.uint32(2**32 - 1), counters.bits(key, passes, rows))
    shuffled = xp.argsort(words, axis=1).astype(np.int32)
    number, place = divmod(xp.arange(budget.steps)[:, None], xp.maximum(1, size // batch))
    return shuffled[number % passes, (place * batch + xp.arange(batch)[None]) % size]
