"""`sequence`: a second-order Markov source, whose entropy is known and which needs context."""

import numpy as np

from jaxbench.tracks import metrics
from jaxbench.tracks.data import Examples, Splits
from jaxbench.tracks.track import Track

TOKENS = 6
LENGTH = 16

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


def _sample(rng: np.random.Generator, count: int) -> Examples:
    tokens = np.empty((count, LENGTH + 1), np.int32)
    tokens[:, 0], tokens[:, 1] = divmod(rng.choice(TOKENS**2, count, p=_PAIRS.ravel()), TOKENS)
    thresholds = TRANSITIONS.cumsum(axis=-1)[..., :-1]
    for t in range(2, LENGTH + 1):
        passed = rng.random((count, 1)) > thresholds[tokens[:, t - 2], tokens[:, t - 1]]
        tokens[:, t] = passed.sum(axis=1)
    return tokens[:, :-1], tokens[:, 1:]


def _draw(rng: np.random.Generator) -> Splits:
    return Splits(_sample(rng, 1024), _sample(rng, 128), _sample(rng, 256))


TRACK = Track(
    "sequence",
    _draw,
    metrics.cross_entropy,
    metric_name="cross-entropy",
    model="transformer_tiny",
    outputs=TOKENS,
    epochs=6,
    batch_size=16,
    ideal=entropy(),
)
