"""Next-token prediction on a user's text or tokens."""

import functools
import unicodedata

import numpy as np

from jaxbench.spec.counters import Array, permutation
from jaxbench.spec.errors import InputError, require_count
from jaxbench.tracks import arrays, metrics, splitting
from jaxbench.tracks.source import Draw, Examples, Pool, Source, TrackFields

MAX_CHARACTERS = 1_000
_MIN_PASSAGES = 20
PASSAGES = 16_384
_HELD_OUT = (256, 512)
"""The most validation and test passages that one seed uses."""


def _fetch(pool: Pool, fitted: tuple[Array, ...], rows: Array) -> Examples:
    passages = pool["passages"][rows].astype(np.int32)
    return passages[:, :-1], passages[:, 1:]


def _draw(splitter: splitting.Splitter, most: int, pool: Pool, key: Array) -> Draw:
    *parts, test = splitter.split(pool, key).parts
    parts.append(test[permutation(key, len(test))] if "test" in pool else test)
    return Draw(tuple((rows[:n],) for rows, n in zip(parts, (most, *_HELD_OUT), strict=True)))


def from_passages(tokens: np.ndarray, given_test: int = 0, most: int = PASSAGES) -> TrackFields:
    """The fields of a track over `[passage, token]`, whose last rows may be a fixed test set."""
    require_count("passages", most)
    known = len(tokens) - given_test
    vocabulary = int(tokens.max()) + 1
    if known < _MIN_PASSAGES or tokens.shape[1] < 2 or tokens.min() < 0:
        raise InputError(
            f"There are {known} passages of {tokens.shape[1]} tokens, the lowest {tokens.min()}. "
            f"Give {_MIN_PASSAGES} or more, of two or more tokens that are numbered from 0."
        )
    rule = splitting.Rule(np.zeros(known), given_test=given_test)
    pool = {"passages": tokens.astype(np.min_scalar_type(vocabulary - 1))}
    rows = min(rule.splitter().lengths[0], most)

    def make(splitter: splitting.Splitter) -> Source:
        return Source(functools.partial(_draw, splitter, most), {**pool, **splitter.pool}, _fetch)

    note = (
        f"The text is cut into {len(tokens)} passages that do not overlap. Each seed draws its own "
        f"split of them and trains on {rows}, so the test also allows for the passages' luck."
    )
    return {
        "draw": rule.source(make),
        "loss": metrics.cross_entropy,
        "metric_name": "cross-entropy",
        "model": "transformer_tiny",
        "outputs": vocabulary,
        "notes": (note,),
        **arrays.schedule(rows, steps=500, largest_batch=16),
    }


def from_text(
    name: str, text: str, context: int, most: int = PASSAGES, test: str | None = None
) -> TrackFields:
    """The fields of a track over the characters of `text`."""
    require_count("context", context, least=2)

    def cut(text: str, least: int) -> np.ndarray:
        points = np.frombuffer(unicodedata.normalize("NFC", text).encode("utf-32-le"), np.uint32)
        count = len(points) // (context + 1)
        if count < least:
            raise InputError(
                f"{name} has {len(points)} characters; a context of {context} needs at least "
                f"{least * (context + 1)}. Use a longer text or a shorter context."
            )
        return points[: count * (context + 1)].reshape(count, context + 1)

    training = cut(text, _MIN_PASSAGES)
    points = training if test is None else np.vstack([training, cut(test, 1)])
    alphabet = np.flatnonzero(np.bincount(points.ravel()))
    if len(alphabet) > MAX_CHARACTERS:
        raise InputError(
            f"{name} has {len(alphabet)} distinct characters; the limit is {MAX_CHARACTERS}. "
            "Replace the rarest ones."
        )
    return from_passages(np.searchsorted(alphabet, points), len(points) - len(training), most)


def _subwords(text: str, vocabulary: int) -> np.ndarray:
    """The text as the tokens of a byte-pair encoding that is trained on it."""
    require_count("vocabulary", vocabulary, least=257, most=2**20)
    try:
        from tokenizers import ByteLevelBPETokenizer
    except ImportError:
        raise InputError(
            'vocabulary= needs tokenizers 0.x. Install the extra "subwords".'
        ) from None
    lines = unicodedata.normalize("NFC", text).splitlines(keepends=True)
    encoding = ByteLevelBPETokenizer()
    encoding.train_from_iterator(lines, vocabulary, show_progress=False)
    tokens = (token for line in encoding.encode_batch(lines) for token in line.ids)
    return np.fromiter(tokens, np.int32)


def from_subwords(text: str, vocabulary: int, context: int, most: int) -> TrackFields:
    """The fields of a track over the subwords of `text`, trained as `language` is."""
    require_count("context", context, least=2)
    tokens = _subwords(text, vocabulary)
    count = len(tokens) // (context + 1)
    if count < _MIN_PASSAGES:
        raise InputError(
            f"The text has {len(tokens)} subwords; a context of {context} needs at least "
            f"{_MIN_PASSAGES * (context + 1)}. Use a longer text or a shorter context."
        )
    passages = tokens[: count * (context + 1)].reshape(count, context + 1)
    return from_passages(passages, 0, most) | {"model": "decoder", "batch_size": 32, "steps": 300}
