"""Character-level modelling of a user's text file."""

import functools
import os
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np

from jaxbench.spec.counters import Array
from jaxbench.spec.errors import InputError, require_count
from jaxbench.tables import files
from jaxbench.tracks import arrays, metrics, splitting
from jaxbench.tracks.source import Draw, Examples, Pool, Source

MAX_CHARACTERS = 1_000
_MIN_PASSAGES = 20
_MOST_PASSAGES = (16_384, 256, 512)
"""The most training, validation and test passages that one seed uses."""


def _fetch(pool: Pool, fitted: tuple[Array, ...], rows: Array) -> Examples:
    passages = pool["passages"][rows]
    return passages[:, :-1], passages[:, 1:]


def _draw(splitter: splitting.Splitter, pool: Pool, key: Array) -> Draw:
    parts = zip(splitter.split(pool, key).parts, _MOST_PASSAGES, strict=True)
    return Draw(tuple((rows[:most],) for rows, most in parts))


def from_text(path: str | os.PathLike[str], context: int) -> dict[str, Any]:
    """The fields of `Track.from_text`."""
    require_count("context", context, least=2)
    text = unicodedata.normalize("NFC", files.read_text(Path(path)))
    count = len(text) // (context + 1)
    if count < _MIN_PASSAGES:
        raise InputError(
            f"{path} has {len(text)} characters; a context of {context} needs at least "
            f"{_MIN_PASSAGES * (context + 1)}. Use a longer text or a shorter context."
        )
    points = np.frombuffer(text.encode("utf-32-le"), np.uint32)[: count * (context + 1)]
    alphabet = np.unique(points)
    if len(alphabet) > MAX_CHARACTERS:
        raise InputError(
            f"{path} has {len(alphabet)} distinct characters; the limit is {MAX_CHARACTERS}. "
            "Replace the rarest ones."
        )
    passages = np.searchsorted(alphabet, points).astype(np.int32).reshape(count, context + 1)
    splitter = splitting.at_random(np.zeros(count), 2)
    pool = {"passages": passages, **splitter.pool}
    draw = Source(functools.partial(_draw, splitter), pool, _fetch)
    rows = min(splitter.lengths[0], _MOST_PASSAGES[0])
    note = (
        f"The text is cut into {count} passages that do not overlap. Each seed draws its own "
        f"split of them and trains on {rows}, so the verdict holds for this text."
    )
    return {
        "name": Path(path).name,
        "draw": draw,
        "loss": metrics.cross_entropy,
        "metric_name": "cross-entropy",
        "model": "transformer_tiny",
        "outputs": len(alphabet),
        "notes": (note,),
        **arrays.schedule(rows, steps=500, largest_batch=16),
    }
