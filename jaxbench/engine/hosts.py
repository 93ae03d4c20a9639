"""Sharing runs among the processes of a `jax.distributed` job.

Runs are independent, so each process trains its share on its own devices, and only the results
cross the network. Every process then holds all of them and makes the same choices.
"""

import contextlib
import pickle
from collections.abc import Iterator
from typing import TypeVar

import jax
import numpy as np

from jaxbench.spec import errors

T = TypeVar("T")


def is_primary() -> bool:
    """Whether this is the process that writes the report."""
    return jax.process_index() == 0


def own_share(count: int) -> np.ndarray:
    """Which of `count` jobs this process trains."""
    return np.arange(jax.process_index(), count, jax.process_count())


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """Raise in every process if the block raises in any, so that none waits for the others."""
    try:
        yield
    except Exception as error:
        gather(errors.account(error))
        raise
    reasons = [reason for reason in gather("") if reason]
    if reasons:
        raise errors.InputError(f"Another process failed. {reasons[0]}")


def gather(value: T) -> list[T]:
    """Every process's `value`, in order of process."""
    if jax.process_count() == 1:
        return [value]
    from jax.experimental.multihost_utils import process_allgather

    payload = np.frombuffer(pickle.dumps(value), np.uint8)
    sizes = process_allgather(np.array([len(payload)], np.int32), tiled=True)
    width = 1 << int(sizes.max()).bit_length()  # Few distinct shapes, so few compilations.
    rows = process_allgather(np.pad(payload, (0, width - len(payload)))[None], tiled=True)
    return [pickle.loads(row[:size].tobytes()) for row, size in zip(rows, sizes, strict=True)]
