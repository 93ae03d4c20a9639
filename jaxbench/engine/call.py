"""One call: some runs of one program, from their inputs to their results.

The host only dispatches. Unless the runs are long, it waits for nothing but the final scores.
"""

import itertools
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import jax
import numpy as np

from jaxbench.engine.backend import Backend
from jaxbench.engine.batching import Executable
from jaxbench.engine.feed import Feed, Inputs
from jaxbench.engine.part import Part, Tree
from jaxbench.engine.program import Program
from jaxbench.spec.budget import Budget
from jaxbench.spec.runs import Runs
from jaxbench.spec.seeds import Seeds
from jaxbench.storage.columns import Progress
from jaxbench.storage.store import Store
from jaxbench.tracks.source import TEST, VALIDATION


class Call(NamedTuple):
    """Runs that fit in the slots of `program`, all saved at `step` or else not begun."""

    program: Program
    seeds: Seeds
    knobs: Mapping[str, np.ndarray]
    ids: np.ndarray
    step: int


class Workshop(NamedTuple):
    """What the calls of one request share."""

    feed: Feed
    backend: Backend
    store: Store | None
    keep_weights: bool
    stop: threading.Event
    on_progress: Callable[[float], None]


def _pieces(budget: Budget, step: int, length: int) -> Iterator[tuple[int, int]]:
    """The steps of each dispatch after `step`. None crosses a mark."""
    for begin, end in budget.stretches:
        yield from itertools.pairwise([*range(max(begin, step), end, length), end])


class _Slots:
    """A call's runs on the devices.

    A spare slot is skipped, or else repeats a real run: on zeros, a user's loop might never end.
    """

    def __init__(self, call: Call, feed: Feed, backend: Backend) -> None:
        self._program, self._backend = call.program, backend
        devices, width, runs = len(backend.devices), call.program.plan.width, len(call.seeds)
        self._runs = np.arange(devices * width).reshape(width, devices).T.ravel() % runs
        self._slots = np.arange(runs) % devices * width + np.arange(runs) // devices
        counts = np.bincount(np.arange(runs) % devices, minlength=devices).astype(np.int32)
        self._counts, self._pool = backend.put(counts), jax.tree.leaves(feed.pool)
        inputs, self.units = self._inputs(feed, call.seeds)
        self._data = {k: jax.tree.leaves(inputs.holding_out(k)) for k in (VALIDATION, TEST)}
        self._knobs = self.send(dict(call.knobs))

    def _inputs(self, feed: Feed, seeds: Seeds) -> tuple[Inputs, Tree]:
        if self._program.draw is None:
            if self._program.plan.width == 1:  # With no loop, no slot is skipped.
                return feed.from_host(
                    seeds.take(self._runs), np.arange(len(self._runs)), len(self._runs)
                )
            return feed.from_host(seeds, self._slots, len(self._runs))
        seeds = seeds.take(self._runs)
        keys = self._backend.put(seeds.keys())
        leaves = self._program.draw(self._counts, self._pool, [keys], [])[1]
        order, draw = jax.tree.unflatten(jax.tree.structure(feed.drawing.result), leaves)
        draw = draw or feed.users_draws(seeds)
        return Inputs(keys, order, draw._replace(unit=None)), draw.unit

    def send(self, by_run: Tree) -> Tree:
        """Arrays with a row for each run, in their slots."""
        return self._backend.put(jax.tree.map(lambda array: array[self._runs], by_run))

    def fetch(self, by_slot: Tree) -> Tree:
        """The reverse of `send`."""
        return jax.tree.map(lambda array: array[self._slots], jax.device_get(by_slot))

    def _own(self, part: Part, split: int = VALIDATION) -> list[jax.Array]:
        return self._data[split] + [self._knobs[name] for name in sorted(part.takes.own[1])]

    def apply(
        self,
        executable: Executable | None,
        part: Part,
        more: list[jax.Array],
        split: int = VALIDATION,
    ) -> list[jax.Array]:
        """The leaves of a part's result, given those of the weights or state that it takes."""
        own = self._own(part, split) + more
        if executable is None:
            return [own[position] for position in part.forwarded or ()]
        return list(executable(self._counts, self._pool, own, [])[1])

    def advance(self, state: list[jax.Array], begin: int, end: int) -> Tree:
        """The state after `end` steps, and the probes' leaves. The old state is used up."""
        shared, own = (
            [*self._pool, np.int32(begin), np.int32(end)],
            self._own(self._program.run.step),
        )
        return self._program.advance(self._counts, shared, own, state)


class _Record:
    """What a call has measured. It stays on the device until it is needed."""

    def __init__(self, slots: _Slots, so_far: Progress) -> None:
        self._slots, self._started, self._seconds = slots, time.perf_counter(), so_far.seconds
        self._curves, self._probes = [so_far.curves], {k: [p] for k, p in so_far.probes.items()}
        self.new_points: list[jax.Array] = []
        self.new_probes: list[tuple[list[jax.Array], int]] = []

    def collect(self) -> None:
        """Wait for the device, and move what is new to the host."""
        points, pieces = self._slots.fetch((self.new_points, [p for p, _ in self.new_probes]))
        self._curves += [point[:, None] for point in points]
        for piece, (_, steps) in zip(pieces, self.new_probes, strict=True):
            for name, values in zip(sorted(self._probes), piece, strict=True):
                self._probes[name].append(values[:, :steps])
        self.new_points, self.new_probes = [], []

    def progress(self, state: list[np.ndarray]) -> Progress:
        """Everything so far, beside `state`."""
        self.collect()
        probes = {name: np.concatenate(pieces, axis=1) for name, pieces in self._probes.items()}
        spent = (time.perf_counter() - self._started) / len(self._seconds)
        return Progress(state, np.hstack(self._curves), probes, self._seconds + spent)


def _blank(call: Call) -> Progress:
    runs, shapes = len(call.seeds), call.program.run.step.result
    probes = {name: np.empty((runs, 0, *one.shape), one.dtype) for name, one in shapes.items()}
    return Progress([], np.empty((runs, 0), np.float32), probes, np.zeros(runs))


def train_call(call: Call, shop: Workshop) -> Runs | None:
    """The call's results; None if it was asked to stop, in which case its progress is saved."""
    program, run, store, budget = call.program, call.program.run, shop.store, shop.feed.budget
    slots, share = _Slots(call, shop.feed, shop.backend), len(call.seeds) / budget.steps
    saved = store.progress(call.ids) if store and call.step else None
    record, step = _Record(slots, saved or _blank(call)), call.step if saved else 0
    if saved:
        state = slots.send(saved.state)
    else:
        state = slots.apply(
            program.start, run.start, slots.apply(program.initialise, run.initialise, [])
        )
    reported, next_save = 0, time.perf_counter() + shop.backend.choices.save_every
    count = len(jax.tree.leaves(run.finish.result[0]))

    for begin, end in _pieces(budget, step, program.plan.length):
        state, probes = slots.advance(state, begin, end)
        record.new_probes.append((probes, end - begin))
        if end in budget.marks:
            final = slots.apply(program.finish, run.finish, state)
            metric, loss = slots.apply(program.validate, run.validate, final[:count])
            record.new_points.append(metric)
        if program.plan.long and end < budget.steps:
            jax.block_until_ready(state)
            record.collect()
            shop.on_progress(share * (end - reported))
            reported, now, stopping = end, time.perf_counter(), shop.stop.is_set()
            if store and (stopping or now >= next_save):
                store.save_progress(call.ids, end, record.progress(slots.fetch(state)))
                # Saving a large state takes at most a tenth of the time.
                pause = 10 * (time.perf_counter() - now)
                next_save = now + max(shop.backend.choices.save_every, pause)
            if stopping:
                return None

    test, _ = slots.apply(program.test, run.test, final[:count], TEST)
    weights, last = jax.tree.unflatten(jax.tree.structure(run.finish.result), final)
    kept = weights if shop.keep_weights and store else None
    units, loss, test, last, kept = slots.fetch((slots.units, loss, test, last, kept))
    whole = record.progress([])

    def reported_units(scores: np.ndarray) -> np.ndarray:
        values = (scores.T * (shop.feed.source.scale * units.astype(np.float64))).T
        return np.where(np.isfinite(values), values, np.nan)

    curves, loss, test = map(reported_units, (whole.curves, loss, test))
    runs = Runs(curves, loss, test, whole.seconds, call.ids, whole.probes | last)
    if store:
        store.save_finished(runs, kept)
    shop.on_progress(share * (budget.steps - reported))
    return runs
