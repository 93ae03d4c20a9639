"""The order in which a seed's training examples are seen.

Each pass is a permutation that is computed, not stored: any step's rows follow from the key and
the step's number. So nothing is sorted, and a long run takes no more memory than a short one.
"""

import numpy as np

from jaxbench.spec import counters
from jaxbench.spec.counters import Array

_ROUNDS = 4
_POWERS_OF_FOUR = 4 ** np.arange(16, dtype=np.uint32)


def _below(limit: Array, word: Array, values: Array) -> Array:
    """A hash of each of `values`, below a `limit` of at most 2**16."""
    return (counters.mix(values ^ word) >> 16) * limit >> 16


def _wrapped(values: Array, limit: Array) -> Array:
    """`values % limit` for values below twice the limit, without a division."""
    return counters.namespace(values).where(values < limit, values, values - limit)


def _shuffled(words: Array, places: Array, size: Array) -> Array:
    """Where the permutation of `size` things that `words` name sends `places`.

    It is a Feistel network on a grid that is nearly square: a round moves each row along by its
    own random amount, and then each column. The few places that fill no row stay where they are,
    so each round first rotates the whole range.
    """
    xp = counters.namespace(words)
    bits = xp.sum(size > _POWERS_OF_FOUR, dtype=np.uint32)
    columns = np.uint32(1) << bits
    rows = size >> bits
    last = columns - np.uint32(1)
    turns = words % size
    for number in range(0, 3 * _ROUNDS, 3):
        places = _wrapped(places + turns[number], size)
        row = places >> bits
        across = words[number + 1]
        down = words[number + 2]
        column = (places + _below(columns, across, row)) & last
        moved = _wrapped(row + _below(rows, down, column), rows) << bits | column
        places = xp.where(row < rows, moved, places)
    return places


def shuffled(key: Array, places: Array, size: Array) -> Array:
    """Where the key's permutation of `size` things sends `places`."""
    xp = counters.namespace(key)
    return _shuffled(counters.bits(key, 3 * _ROUNDS), places, xp.asarray(size).astype(np.uint32))


def batch_rows(key: Array, size: Array, batch: int, step: Array) -> Array:
    """The positions, among `size` training examples, of one step's batch.

    Every pass is a fresh permutation, less the few examples that fill no batch.
    """
    xp = counters.namespace(key)
    size, step = (xp.asarray(value).astype(np.uint32) for value in (size, step))
    number, place = divmod(step, xp.maximum(np.uint32(1), size // np.uint32(batch)))
    places = (place * np.uint32(batch) + xp.arange(batch, dtype=np.uint32)) % size
    first = number * np.uint32(3 * _ROUNDS)
    words = counters.hashed(key, first + xp.arange(3 * _ROUNDS, dtype=np.uint32))
    return _shuffled(words, places, size)
