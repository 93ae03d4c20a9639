"""What the host prepares for each run: data, batch order and keys, all from its seed alone."""

import functools
import hashlib
import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbench.spec import catalog
from jaxbench.spec.errors import InputError
from jaxbench.spec.seeds import Seed, Stream
from jaxbench.tracks.data import TRAIN, Draw
from jaxbench.tracks.track import Track, draw_data

_CACHE_BYTES = 128e6


class Keys(NamedTuple):
    """Raw key data for the streams that the compiled program draws from."""

    init: Any
    model: Any
    algorithm: Any


class Inputs(NamedTuple):
    """One seed's arrays. `order[step]` indexes the training part; the rest is as in `Draw`."""

    keys: Keys
    order: Any
    parts: tuple[tuple[Any, ...], ...]
    fitted: tuple[Any, ...]
    sizes: Any


def shapes_of(tree: Any) -> Any:
    """`tree` with each array replaced by its shape and type."""
    return jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), tree)


def nbytes(tree: Any) -> int:
    """The memory that the arrays of `tree`, or arrays of its shapes, take."""
    return sum(int(leaf.size) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def as_bytes(array: np.ndarray) -> np.ndarray:
    """The memory of `array`, in C order."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def digest(arrays: Iterable[Any]) -> bytes:
    """A hash of the shapes, types and contents of `arrays`."""
    state = hashlib.sha256()
    for array in map(np.asarray, arrays):
        state.update(f"{array.shape}{array.dtype}".encode())
        state.update(as_bytes(array).data)
    return state.digest()


def batch_order(rng: np.random.Generator, rows: int, steps: int, batch: int) -> np.ndarray:
    """`[steps, batch]` row numbers: a fresh permutation each pass, less its incomplete batch."""
    per_pass = max(1, rows // batch)
    passes = np.tile(np.arange(max(rows, batch), dtype=np.int32) % rows, (-(-steps // per_pass), 1))
    rng.permuted(passes, axis=1, out=passes)
    return passes[:, : per_pass * batch].reshape(-1, batch)[:steps]


class Feed:
    """A track's data for any seed, with recent seeds remembered. Safe to share among threads."""

    def __init__(self, track: Track, root: int) -> None:
        self.track = track
        self.example = draw_data(track, Seed(root, 0).generator(Stream.DATA))
        rows = self.example.length(TRAIN)
        self.batch_size = min(track.batch_size, rows)
        self.steps = track.epochs * (rows // self.batch_size)
        order = jax.ShapeDtypeStruct((self.steps, self.batch_size), np.int32)
        self.shapes = shapes_of(_inputs(Seed(root, 0), self.example, order))
        self.pool = self.example.pool.arrays if self.example.pool else ()
        self._lock = threading.Lock()
        remembered = int(min(64, max(2, _CACHE_BYTES / nbytes(self.shapes))))
        self._prepared = functools.lru_cache(remembered)(self._prepare)

    def _prepare(self, seed: Seed) -> tuple[Draw, Inputs]:
        draw = draw_data(self.track, seed.generator(Stream.DATA))
        rng = seed.generator(Stream.ORDER)
        order = batch_order(rng, int(draw.size(TRAIN)), self.steps, self.batch_size)
        if shapes_of(draw.parts) != self.shapes.parts:
            raise InputError(
                f"The track {self.track.name!r} drew arrays of different shapes or types for "
                "different seeds. Make each split the same size every time."
            )
        return draw, _inputs(seed, draw, order)

    def __call__(self, seed: Seed) -> tuple[Draw, Inputs]:
        with self._lock:
            return self._prepared(seed)

    @functools.cached_property
    def _pool_digest(self) -> bytes:
        return digest(self.pool)

    def fingerprint(self, seed: Seed) -> bytes:
        """A hash of everything that a run on `seed` reads."""
        draw, inputs = self(seed)
        return self._pool_digest + digest([draw.unit, *jax.tree.leaves(inputs)])


def _inputs(seed: Seed, draw: Draw, order: Any) -> Inputs:
    keys = Keys(*map(seed.key_data, (Stream.INIT, Stream.MODEL, Stream.ALGORITHM)))
    return Inputs(keys, order, draw.parts, draw.fitted, draw.sizes)


_built_in_feed = functools.lru_cache(maxsize=2)(Feed)


def feed_for(track: Track, root: int) -> Feed:
    """A feed. A built-in track's data cannot change, so its last two feeds are kept for reuse."""
    built_in = track.name in catalog.TRACKS and track is Track.named(track.name)
    return _built_in_feed(track, root) if built_in else Feed(track, root)
