"""A call's runs, placed on the devices."""

from collections.abc import Mapping

import jax
import numpy as np

from jaxbench.engine.backend import Backend
from jaxbench.engine.batching import Executable
from jaxbench.engine.feed import Data, Feed, Inputs
from jaxbench.engine.part import Tree
from jaxbench.engine.program import Program
from jaxbench.spec.seeds import Seeds
from jaxbench.tracks.source import TEST, VALIDATION

Leaves = list[jax.Array]


class Slots:
    """The runs' inputs and knobs, dealt to the devices in turn.

    A spare slot is skipped, or else repeats a real run: on zeros, a user's loop might never end.
    """

    def __init__(
        self,
        program: Program,
        seeds: Seeds,
        knobs: Mapping[str, np.ndarray],
        feed: Feed,
        backend: Backend,
    ) -> None:
        self._backend = backend
        devices = len(backend.devices)
        width = program.plan.width
        runs = np.arange(len(seeds))
        self._runs = np.arange(devices * width).reshape(width, devices).T.ravel() % len(runs)
        self._slots = runs % devices * width + runs // devices
        counts = np.bincount(runs % devices, minlength=devices).astype(np.int32)
        self._counts = backend.put(counts)
        self._pool = jax.tree.leaves(feed.shared)
        self._inputs, self.units = self._drawn(program, feed.data, seeds)
        self._hold(self._inputs)
        self._knobs = self.send(dict(knobs))

    def _hold(self, inputs: Inputs) -> None:
        self._data = {k: jax.tree.leaves(inputs.holding_out(k)) for k in (VALIDATION, TEST)}

    def feed(self, windows: Tree) -> None:
        """Give the runs these windows of streamed examples, as their training part."""
        draw = self._inputs.draw
        parts = (self.send(windows), *draw.parts[VALIDATION:])
        self._hold(self._inputs._replace(draw=draw._replace(parts=parts)))

    def _drawn(self, program: Program, data: Data, seeds: Seeds) -> tuple[Inputs, Tree]:
        every = seeds.take(self._runs)
        total = len(self._runs)
        if not self._backend.wide or data.source.stream:
            if program.plan.width == 1 or self._backend.wide:  # With no loop, no slot is skipped.
                return data.from_host(every, np.arange(total), total)
            return data.from_host(seeds, self._slots, total)
        keys = self._backend.put(every.keys())
        if program.draw is None:
            draw = data.users_draws(every)
        else:
            leaves = program.draw(self._counts, jax.tree.leaves(data.pool), [keys], [])[1]
            draw = jax.tree.unflatten(jax.tree.structure(program.draw.part.result), leaves)
        return Inputs(keys, draw._replace(unit=None)), draw.unit

    def send(self, by_run: Tree) -> Tree:
        """Arrays with a row for each run, in their slots."""
        return self._backend.put(jax.tree.map(lambda array: array[self._runs], by_run))

    def fetch(self, by_slot: Tree) -> Tree:
        """The reverse of `send`."""
        return jax.tree.map(lambda array: array[self._slots], jax.device_get(by_slot))

    def _per_run(self, executable: Executable, split: int = VALIDATION) -> Leaves:
        _, names, *_ = executable.part.takes.per_run
        return self._data[split] + [self._knobs[k] for k in sorted(names)]

    def apply(self, executable: Executable, more: Tree = (), split: int = VALIDATION) -> Leaves:
        """The leaves of a part's result, given the weights or the state that it takes."""
        per_run = self._per_run(executable, split) + jax.tree.leaves(more)
        return list(executable(self._counts, self._pool, per_run, [])[1])

    def advance(self, executable: Executable, state: Leaves, begin: int, end: int) -> Tree:
        """The state after `end` steps, and the probes' leaves. The old state is used up."""
        shared = [*self._pool, np.int32(begin), np.int32(end)]
        return executable(self._counts, shared, self._per_run(executable), state)
