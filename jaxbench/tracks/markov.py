"""`sequence`: a second-order Markov source, whose entropy is known and which needs context."""

import numpy as np

from jaxbench.spec import counters
from jaxbench.spec.counters import Array
from jaxbench.tracks import metrics
from jaxbench.tracks.source import Draw, Examples, Pool, Source
from jaxbench.tracks.track import Track

TOKENS = 6
LENGTH = 16
_SEQUENCES = (1024, 128, 256)

TRANSITIONS = 0.95 * np.random.default_rng(0).dirichlet(np.full(TOKENS, 0.2), (TOKENS, TOKENS))
TRANSITIONS += 0.05 / TOKENS
"""`TRANSITIONS[a, b, c]` is the chance of `c` after `a, b`. It is the same for every seed."""


def stationary() -> np.ndarray:
    """The long-run frequency of each pair of tokens."""
    pairs = np.full((TOKENS, TOKENS), TOKENS**-2.0)
    for _ in range(500):
        pairs = np.einsum("ab,abc->bc", pairs, TRANSITIONS)
    return pairs


_PAIRS = stationary()


def entropy() -> float:
    """The least expected loss of any predictor, in nats a token.

    The first prediction of a sequence sees one token, and the others see the two that matter.
    """
    after_two = -np.sum(_PAIRS[..., None] * TRANSITIONS * np.log(TRANSITIONS))
    after_one = -np.sum(_PAIRS * np.log(_PAIRS / _PAIRS.sum(axis=1, keepdims=True)))
    return float(after_one + (LENGTH - 1) * after_two) / LENGTH


def _pick(chances: np.ndarray, row: Array, level: Array) -> Array:
    """For each `row` of `chances`, the outcome at which its cumulative chance passes `level`."""
    thresholds = counters.namespace(level).asarray(chances.cumsum(axis=-1)[:, :-1], np.float32)
    return (level[:, None] > thresholds[row]).sum(axis=1, dtype=np.int32)


def sample(key: Array, count: int) -> Examples:
    """`count` sequences, and the same moved on by one token."""
    xp = counters.namespace(key)
    levels = counters.uniform(key, LENGTH, count)

    def advance(pair: Array, level: Array) -> Array:
        return pair % TOKENS * TOKENS + _pick(TRANSITIONS.reshape(-1, TOKENS), pair, level)

    first = _pick(_PAIRS.reshape(1, -1), xp.zeros(count, np.int32), levels[0])
    pairs = xp.concatenate([first[None], counters.iterate(advance, first, levels[1:])]).T
    return pairs // TOKENS, pairs % TOKENS


def _draw(pool: Pool, key: Array) -> Draw:
    x, y = sample(key, sum(_SEQUENCES))
    return Draw.cut(x, y, _SEQUENCES)


TRACK = Track(
    "sequence",
    Source(_draw),
    metrics.cross_entropy,
    metric_name="cross-entropy",
    model="transformer_tiny",
    outputs=TOKENS,
    epochs=6,
    batch_size=16,
    ideal=entropy(),
)
