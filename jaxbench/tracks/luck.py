"""What each block of test rows adds to a run's score, where seeds share their test rows.

A row lies in the same block for every seed, and rows that belong together share one.
`stats/rows.py` turns these parts into the variance that the rows give a difference.
"""

import functools
import zlib
from collections.abc import Callable

import jax
import numpy as np

from jaxbench.spec import knobs
from jaxbench.spec.seeds import Seed
from jaxbench.tracks.source import TEST, Draw, Source, Tree, rows_of
from jaxbench.tracks.track import Score, Track, in_own_units, source_of

BLOCKS = 64

_SHARED = 0.02
"""A track's own `draw` gives fresh rows unless two seeds have this share of their test rows
alike."""


def _hashes(draw: Draw) -> np.ndarray:
    """A number for each test row of a user's draw, by its content."""
    leaves = jax.tree.leaves(draw.parts[TEST])
    cells = [np.ascontiguousarray(leaf).reshape(len(leaf), -1).view(np.uint8) for leaf in leaves]
    return np.array([zlib.crc32(row) for row in np.hstack(cells)])


def _target_hashes(draw: Draw) -> np.ndarray | None:
    """A number for each test row, by its targets alone; None if those do not tell the rows apart.

    A `draw` often scales the inputs anew for each seed, but leaves the targets as they are.
    """
    targets = draw.parts[TEST][1]
    if not jax.tree.leaves(targets):
        return None
    hashes = _hashes(Draw(((), (), (targets,))))
    return hashes if 2 * len(np.unique(hashes)) > len(hashes) else None


Blocking = Callable[[Draw], np.ndarray]
"""From a seed's data to the block of each of its test rows."""


def blocking(track: Track, draw_of: Callable[[Seed], Draw], root: int) -> Blocking | None:
    """How the track's test rows fall into blocks; None if each seed gets fresh ones."""
    source = source_of(track)
    if source.units is not None:
        units = source.units
        return lambda draw: units[draw.parts[TEST][0][: int(draw.size(TEST))]] % BLOCKS
    if place := source.share_of_test:
        return lambda draw: (
            BLOCKS * place(draw.parts[TEST][1], np.arange(draw.length(TEST), dtype=np.uint32))
        ).astype(int)
    if source.draw:
        return None
    pair = [draw_of(Seed(root, number)) for number in range(2)]
    for identify in (_hashes, _target_hashes):
        first, second = map(identify, pair)
        if first is not None and second is not None and np.isin(first, second).mean() > _SHARED:
            return functools.partial(_by_hash, identify)
    return None


def _by_hash(identify: Callable[[Draw], np.ndarray | None], draw: Draw) -> np.ndarray:
    hashes = identify(draw)
    return (_hashes(draw) if hashes is None else hashes) % BLOCKS


def parts_of_mean(values: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """For each block, how far its rows move the mean of `values` from that of the other rows."""
    values = values[: len(blocks)].astype(np.float64)
    others = len(values) - np.bincount(blocks, minlength=BLOCKS)
    return np.bincount(blocks, values - values.mean(), BLOCKS) / np.maximum(others, 1)


def resamples(blocks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`[block, row]`: the rows' positions, with others drawn in the place of each block's.

    Leaving a block out would change the shapes. What is drawn differs from seed to seed, so it adds
    nothing to the covariance between two of them.
    """
    positions = np.tile(np.arange(len(blocks)), (BLOCKS, 1))
    for block in np.unique(blocks):
        inside = blocks == block
        if not inside.all():
            positions[block, inside] = rng.choice(np.flatnonzero(~inside), inside.sum())
    return positions


@functools.lru_cache(maxsize=8)
def _on_resamples(metric: Score) -> Callable[[Tree, np.ndarray], jax.Array]:
    noise = {name: jax.random.key(0) for name in knobs.score_receiver("", metric).supplied}

    def scores(pair: Tree, positions: np.ndarray) -> jax.Array:
        def score(rows: jax.Array) -> jax.Array:
            return jax.numpy.asarray(metric(*jax.tree.map(lambda a: a[rows], pair), **noise))

        return jax.lax.map(score, positions)  # type: ignore[no-any-return]

    return jax.jit(scores)


def parts_of_metric(
    track: Track, draw: Draw, outputs: Tree, blocks: np.ndarray, seed: Seed
) -> np.ndarray:
    """For each block, how far its rows move the metric, which need not be a mean over rows."""
    source: Source = source_of(track)
    metric = track.metric or track.loss
    size = len(blocks)
    pair = jax.tree.map(lambda a: a[:size], outputs), source.take(draw, TEST, slice(size))[1]
    if in_own_units(track, draw, metric, *pair):
        pair = source.restored(draw, pair[0]), source.restored(draw, pair[1])
    rng = np.random.default_rng(seed.keys().ravel().tolist())
    positions = np.vstack([np.arange(rows_of(pair)), resamples(blocks, rng)])
    whole, *without = np.asarray(_on_resamples(metric)(pair, positions), np.float64).ravel()
    return parts_from(np.asarray(whole), np.array(without))


def parts_from(whole: np.ndarray, without: np.ndarray) -> np.ndarray:
    """Each block's part in a score, from the metric on all rows and on each of the `resamples`."""
    # A resample may lack what the metric needs, such as one of two classes.
    return np.asarray(np.nan_to_num(whole - without, nan=0.0, posinf=0.0, neginf=0.0))
