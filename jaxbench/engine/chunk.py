"""Training one chunk of runs from start to finish, a segment at a time."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbench.engine import outcome
from jaxbench.engine.backend import too_large
from jaxbench.engine.inputs import Feed
from jaxbench.engine.outcome import Job, Outcome
from jaxbench.engine.program import Program
from jaxbench.engine.run import Carry, Given
from jaxbench.storage.store import Store

SAVE_EVERY = 5.0
"""The least time between saves of a chunk in progress, in seconds."""


class Chunk(NamedTuple):
    """Jobs that one call of `program` can hold, with their ids and the knobs that it traces."""

    program: Program
    traced: tuple[str, ...]
    jobs: Sequence[Job]
    ids: Sequence[str]


class Workshop(NamedTuple):
    """What the chunks of one request share."""

    feed: Feed
    pool: Any
    devices: int
    store: Store | None
    keep_weights: bool
    stop: threading.Event
    on_progress: Callable[[float], None]


def _stack(chunk: Chunk, feed: Feed, rows: np.ndarray, total: int) -> tuple[Given, list[float]]:
    """The jobs' inputs, each in its row, and their units. Unused rows are zeros."""
    draws, inputs = zip(*(feed(job.seed) for job in chunk.jobs), strict=True)

    def place(*arrays: Any) -> np.ndarray:
        stacked = np.zeros((total, *arrays[0].shape), arrays[0].dtype)
        for row, array in zip(rows, arrays, strict=True):
            stacked[row] = array
        return stacked

    knobs = {
        name: place(*np.array([job.config[name] for job in chunk.jobs], np.float32))
        for name in chunk.traced
    }
    return Given(knobs, jax.tree.map(place, *inputs)), [draw.unit for draw in draws]


def _call(program: Program, *arguments: Any) -> Carry:
    try:
        with jax.enable_x64(program.x64):  # The caller may have set it for their own thread only.
            carry: Carry = jax.block_until_ready(program.executable.result()(*arguments))
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise too_large("exhausted the device") from None
    return carry


def train_chunk(chunk: Chunk, shop: Workshop) -> list[Outcome]:
    """The outcome of each job; none if asked to stop, in which case the progress is saved."""
    program, store, steps = chunk.program, shop.store, shop.feed.steps
    slots, number = program.plan.slots, np.arange(len(chunk.jobs))
    rows, total = number % shop.devices * slots + number // shop.devices, shop.devices * slots
    counts = np.bincount(number % shop.devices, minlength=shop.devices).astype(np.int32)
    given, units = _stack(chunk, shop.feed, rows, total)

    shapes, structure = jax.tree.flatten(program.carry)
    saved = store.partial(chunk.ids) if store and program.plan.segment < steps else None
    step, leaves = saved or (0, [np.zeros((total, *one.shape), one.dtype) for one in shapes])
    carry = jax.tree.unflatten(structure, leaves)
    shop.on_progress(len(rows) * step / steps)

    program.executable.result()
    started = time.perf_counter()
    next_save = started + SAVE_EVERY
    while step < steps:
        stop = min(steps, step + program.plan.segment)
        carry = _call(program, counts, given, carry, shop.pool, np.int32(step), np.int32(stop))
        shop.on_progress(len(rows) * (stop - step) / steps)
        step, now, stopping = stop, time.perf_counter(), shop.stop.is_set()
        if step < steps and store and (stopping or now >= next_save):
            store.save_partial(chunk.ids, step, jax.device_get(jax.tree.leaves(carry)))
            # Saving a large state takes at most a tenth of the time.
            next_save = now + max(SAVE_EVERY, 10 * (time.perf_counter() - now))
        if step < steps and stopping:
            return []

    seconds = time.perf_counter() - started
    table = outcome.columns(carry, rows, units, seconds, shop.keep_weights and store is not None)
    if store:
        store.save_finished(chunk.ids, table)
    return outcome.outcomes(table, chunk.ids)
