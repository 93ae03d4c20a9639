"""A call's runs, placed on the devices."""

from collections.abc import Mapping

import jax
import numpy as np

from jaxbench.engine.backend import Backend
from jaxbench.engine.batching import Executable
from jaxbench.engine.feed import Feed, Inputs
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
        devices, width, runs = len(backend.devices), program.plan.width, np.arange(len(seeds))
        self._runs = np.arange(devices * width).reshape(width, devices).T.ravel() % len(runs)
        self._slots = runs % devices * width + runs // devices
        counts = np.bincount(runs % devices, minlength=devices).astype(np.int32)
        self._counts, self._pool = backend.put(counts), jax.tree.leaves(feed.shared)
        inputs, self.units = self._inputs(program, feed, seeds)
        self._data = {
            (split, ordered): jax.tree.leaves(given.holding_out(split))
            for ordered, given in ((True, inputs), (False, inputs._replace(order=None)))
            for split in (VALIDATION, TEST)
        }
        self._knobs = self.send(dict(knobs))

    def _inputs(self, program: Program, feed: Feed, seeds: Seeds) -> tuple[Inputs, Tree]:
        every, total = seeds.take(self._runs), len(self._runs)
        if program.draw is None:
            if program.plan.width == 1:  # With no loop, no slot is skipped.
                return feed.from_host(every, np.arange(total), total)
            return feed.from_host(seeds, self._slots, total)
        keys = self._backend.put(every.keys())
        leaves = program.draw(self._counts, jax.tree.leaves(feed.data.pool), [keys], [])[1]
        first, order, draw = jax.tree.unflatten(jax.tree.structure(feed.drawing.result), leaves)
        draw = draw or feed.data.users_draws(every)
        return Inputs(keys, first, order, draw._replace(unit=None)), draw.unit

    def send(self, by_run: Tree) -> Tree:
        """Arrays with a row for each run, in their slots."""
        return self._backend.put(jax.tree.map(lambda array: array[self._runs], by_run))

    def fetch(self, by_slot: Tree) -> Tree:
        """The reverse of `send`."""
        return jax.tree.map(lambda array: array[self._slots], jax.device_get(by_slot))

    def _own(self, executable: Executable, split: int = VALIDATION) -> Leaves:
        inputs, names, *_ = executable.part.takes.own
        return self._data[split, inputs.order is not None] + [self._knobs[k] for k in sorted(names)]

    def apply(self, executable: Executable, more: Tree = (), split: int = VALIDATION) -> Leaves:
        """The leaves of a part's result, given the weights or the state that it takes."""
        own = self._own(executable, split) + jax.tree.leaves(more)
        return list(executable(self._counts, self._pool, own, [])[1])

    def advance(self, executable: Executable, state: Leaves, begin: int, end: int) -> Tree:
        """The state after `end` steps, and the probes' leaves. The old state is used up."""
        shared = [*self._pool, np.int32(begin), np.int32(end)]
        return executable(self._counts, shared, self._own(executable), state)
