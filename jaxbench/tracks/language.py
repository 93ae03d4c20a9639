"""`language`: one pass over a generated text, with what makes real text hard for an optimizer.

Tokens follow Zipf's law, so most are rare. Their chances are moved by the last token, by the one
before, by the product of the two, and by the passage's topic, which only a long context reveals.
Each effect has a low rank and a power-law spectrum, so there is always a finer one left to learn.
"""

import functools
import math
from typing import NamedTuple

import jax
import numpy as np

from jaxbench.spec import counters
from jaxbench.spec.counters import Array
from jaxbench.tracks import metrics
from jaxbench.tracks.source import Draw, Examples, Given, Pool, Source
from jaxbench.tracks.track import Track, built_in_model

TOPICS = 16
_STRENGTHS = {"last": 2.25, "before": 1.0, "product": 1.0, "topic": 0.75}
"""Each effect's standard deviation in the logits. As in real text, the last token matters most."""

_WARM_UP = 3
"""The first tokens of a passage are left out, since they follow no real ones."""

_HELD_OUT = (256, 1024)


class TextSize(NamedTuple):
    """The source, the model and the length of training. The vocabulary is a square number."""

    vocabulary: int
    rank: int
    context: int
    batch: int
    steps: int
    width: int
    depth: int


SIZES = {
    "small": TextSize(1024, rank=32, context=32, batch=32, steps=300, width=64, depth=2),
    "medium": TextSize(4096, rank=64, context=64, batch=128, steps=2000, width=192, depth=4),
    "large": TextSize(16_384, rank=128, context=128, batch=256, steps=5000, width=384, depth=6),
}


def effects(vocabulary: int, rank: int) -> Pool:
    """The tables that define the source. They are the same for every seed."""
    keys = counters.split(np.array([vocabulary, rank], np.uint32), 6)
    spectrum = np.arange(1, rank + 1) ** -0.75
    tables = {
        "last": _STRENGTHS["last"] * counters.normal(keys[0], vocabulary, rank),
        "before": _STRENGTHS["before"] * counters.normal(keys[1], vocabulary, rank),
        "last factor": _STRENGTHS["product"] * counters.normal(keys[2], vocabulary, rank),
        "before factor": counters.normal(keys[3], vocabulary, rank),
        "topic": _STRENGTHS["topic"] * counters.normal(keys[4], TOPICS, rank),
        "output": (counters.normal(keys[5], vocabulary, rank) * spectrum).T
        / np.linalg.norm(spectrum),
        "zipf": -np.log(np.arange(1, vocabulary + 1)),
    }
    return {name: np.ascontiguousarray(table, np.float32) for name, table in tables.items()}


def logits(pool: Pool, before: Array, last: Array, topic: Array) -> Array:
    """`[passage, vocabulary]`: the true logits of each passage's next token."""
    state = pool["last"][last] + pool["before"][before] + pool["topic"][topic]
    state += pool["last factor"][last] * pool["before factor"][before]
    with jax.default_matmul_precision("float32"):  # The data must not depend on `precision`.
        return state @ pool["output"] + pool["zipf"][None]


def _pick(weights: Array, level: Array) -> Array:
    """For each row of `weights`, the column at which their running share passes `level`."""
    running = weights.cumsum(axis=1)
    return (running[:, :-1] < level[:, None] * running[:, -1:]).sum(axis=1, dtype=np.int32)


def _sample(scores: Array, levels: Array) -> Array:
    """A token for each row of logits: first one of the blocks of tokens, and then one within it.

    That needs two short running sums, where a single choice would need a slow, long one.
    """
    xp = counters.namespace(scores)
    side = math.isqrt(scores.shape[1])
    weights = xp.exp(xp.minimum(scores, 60)).reshape(-1, side, side)
    block = _pick(weights.sum(axis=2), levels[0])
    return block * side + _pick(weights[xp.arange(len(block)), block], levels[1])


def passages(pool: Pool, key: Array, positions: Array, length: int) -> tuple[Array, Array]:
    """`[passage, length]` tokens, and each passage's topic."""
    xp = counters.namespace(key)
    levels = counters.uniform_by_row(key, positions, 1 + 2 * (_WARM_UP + length)).T
    topic = (levels[0] * TOPICS).astype(np.int32)

    def advance(pair: Array, pair_of_levels: Array) -> Array:
        return xp.stack([pair[1], _sample(logits(pool, pair[0], pair[1], topic), pair_of_levels)])

    start = xp.zeros((2, len(positions)), np.int32)
    pairs = counters.iterate(advance, start, levels[1:].reshape(-1, 2, len(positions)))
    return pairs[_WARM_UP:, 1].T, topic


def _examples(context: int, pool: Pool, key: Array, positions: Array) -> Examples:
    tokens, _ = passages(pool, key, positions, context + 1)
    return tokens[:, :-1], tokens[:, 1:]


def entropy(pool: Pool) -> float:
    """The loss of a predictor that knows the source and the topic, estimated on 4,096 tokens."""
    tokens, topic = passages(pool, np.zeros(2, np.uint32), np.arange(512, dtype=np.uint32), 9)
    total = 0.0
    for place in range(8):
        scores = logits(pool, tokens[:, place], tokens[:, place + 1], topic)
        weights = np.exp(scores)
        sums = weights.sum(axis=1)
        total += float(np.mean(np.log(sums) - (weights * scores).sum(axis=1) / sums))
    return round(total / 8, 2)


@functools.cache
def sized(size: str) -> Track:
    """The track at one of `SIZES`."""
    shape = SIZES[size]
    pool = effects(shape.vocabulary, shape.rank)
    source = Source(
        functools.partial(Draw.computed, (shape.steps * shape.batch, *_HELD_OUT)),
        pool,
        make=functools.partial(_examples, shape.context),
        endless=True,
        given=Given(functools.partial(Track.named, "language", size)),
    )
    return Track(
        "language" if size == "small" else f"language-{size}",
        source,
        metrics.cross_entropy,
        metric_name="cross-entropy",
        model=built_in_model("decoder", width=shape.width, depth=shape.depth),
        outputs=shape.vocabulary,
        epochs=1,
        batch_size=shape.batch,
        ideal=entropy(pool),
    )


TRACK = sized("small")
