"""Checking the arrays that a user gives."""

import numpy as np

from jaxbench.spec.errors import InputError, listing
from jaxbench.tracks.source import Draw, Splits


def numeric(name: str, given: object) -> np.ndarray:
    """`given` as an array of finite numbers with at least one row."""
    try:
        array = np.asarray(given)
        array = array if array.dtype.kind in "iuf" else array.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must be a rectangular array of numbers. Track.from_table encodes text columns."
        ) from None
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{name} has shape {array.shape}. Give one example in each row.")
    if array.dtype.kind != "f":
        return array
    bad = np.flatnonzero(~np.isfinite(array).reshape(len(array), -1).all(axis=1))
    if len(bad):
        raise InputError(
            f"{name} holds NaN or infinity in row {listing(bad, 5)}. Remove or fill those values; "
            "Track.from_table fills missing features."
        )
    return array


def require_aligned(name: str, x: np.ndarray, y: np.ndarray) -> None:
    """Insist on one target for each input."""
    if len(x) != len(y):
        raise InputError(
            f"{name} has {len(x)} inputs but {len(y)} targets. Give one target for each row."
        )


def _single(array: np.ndarray) -> np.ndarray:
    """A copy in 32 bits, which a `draw` that reuses its buffers cannot change. Bytes stay bytes."""
    if array.dtype == np.uint8:
        return array.copy()
    return array.astype(np.float32 if array.dtype.kind == "f" else np.int32)


def as_draw(drawn: object, outputs: int) -> Draw:
    """Check what a user's `draw` returned, for a track with this many outputs."""
    if not isinstance(drawn, Splits):
        raise InputError(
            f"A track's draw must return jb.Splits(train, validation, test), "
            f"not {type(drawn).__name__}."
        )
    parts = []
    for name, part in zip(Splits._fields[:3], drawn[:3], strict=True):
        if not (isinstance(part, tuple | list) and len(part) == 2):
            raise InputError(f"The {name} split must be a pair (x, y).")
        x, y = numeric(f"The {name} x", part[0]), numeric(f"The {name} y", part[1])
        require_aligned(f"The {name} split", x, y)
        if outputs > 1 and y.dtype.kind in "iu" and not 0 <= y.min() <= y.max() < outputs:
            raise InputError(
                f"The labels run from {y.min()} to {y.max()}, but outputs={outputs}. "
                "Number classes from 0 and set outputs to their count, or use float targets."
            )
        parts.append((_single(x), _single(y)))
    return Draw(tuple(parts), float(drawn.unit))
