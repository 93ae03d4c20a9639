"""Character-level modelling of a user's text file."""

import functools
import os
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np

from jaxbench.spec.errors import InputError, require_count
from jaxbench.tables import files
from jaxbench.tracks import arrays, metrics, splitting
from jaxbench.tracks.data import Draw, Examples, Pool

MAX_CHARACTERS = 1_000
_MIN_PASSAGES = 20
_MOST_PASSAGES = (16_384, 256, 512)
"""The most training, validation and test passages that one seed uses."""


def _fetch(pool: Any, fitted: Any, rows: Any) -> Examples:
    passages = pool[0][rows]
    return passages[:, :-1], passages[:, 1:]


def _draw(pool: Pool, split: splitting.Splitter, rng: np.random.Generator) -> Draw:
    parts = zip(split(rng).parts, _MOST_PASSAGES, strict=True)
    return Draw(tuple((rows[:most].astype(np.int32),) for rows, most in parts), pool=pool)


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
    draw = functools.partial(
        _draw, Pool((passages,), _fetch), splitting.at_random(np.zeros(count), 2)
    )
    rows = draw(np.random.default_rng(0)).length(0)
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
