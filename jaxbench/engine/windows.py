"""Streamed data. Each piece of a run is fed the batches that it needs, while the last one trains.

A window is a ring of batches, in which step `s` lies at `s % steps`. It takes the place of the
training part, so a compiled program never sees the file.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from jaxbench.engine.feed import Feed
from jaxbench.spec.seeds import Seed, Stream
from jaxbench.tracks.order import batch_rows
from jaxbench.tracks.source import TRAIN, Examples

Span = tuple[int, int]


def _window(feed: Feed, seed: Seed, span: Span) -> Examples:
    """One seed's batches for the steps in `span`. The rest of the ring is left as zeros."""
    draw = feed.data.draw(seed)
    batch = feed.budget.batch
    key = seed.keys()[Stream.ORDER]
    steps = np.arange(*span)
    rows = np.concatenate([batch_rows(key, draw.size(TRAIN), batch, step) for step in steps])
    places = (steps[:, None] % feed.window_steps * batch + np.arange(batch)).ravel()

    def in_ring(examples: np.ndarray) -> np.ndarray:
        ring = np.zeros((feed.window_steps * batch, *examples.shape[1:]), examples.dtype)
        ring[places] = examples
        return ring

    x, y = jax.tree.map(in_ring, feed.source.take(draw, TRAIN, rows))
    return x, y


def of_runs(feed: Feed, seeds: Sequence[Seed], span: Span) -> Examples:
    """`[run, ...]`: the window of each run. A seed's is read once."""
    windows = {seed: _window(feed, seed, span) for seed in dict.fromkeys(seeds)}
    x, y = jax.tree.map(lambda *arrays: np.stack(arrays), *(windows[seed] for seed in seeds))
    return x, y


def ahead(feed: Feed, seeds: Sequence[Seed], spans: Sequence[Span]) -> Iterator[Examples]:
    """The windows of each span in turn. The next is read while the caller uses one."""
    with ThreadPoolExecutor(1, "jaxbench-read") as reader:
        coming = reader.submit(of_runs, feed, seeds, spans[0])
        for span in spans[1:]:
            ready = coming.result()
            coming = reader.submit(of_runs, feed, seeds, span)
            yield ready
        yield coming.result()
