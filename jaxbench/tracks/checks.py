"""Checking the arrays that a user gives."""

from collections.abc import Callable, Mapping

import jax
import numpy as np

from jaxbench.spec.errors import InputError, listing
from jaxbench.tracks.source import Draw, Splits, Tree

_MOST_MEMBERS = 8
"""A longer plain tuple is taken for rows, as `zip(*examples)` gives."""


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


def each_array(name: str, given: object, convert: Callable[[str, object], np.ndarray]) -> Tree:
    """`given` with each of its arrays converted. Lists, and tuples of rows, are arrays."""
    if isinstance(given, Mapping):
        return {k: each_array(f"{name}[{k!r}]", v, convert) for k, v in given.items()}
    members = isinstance(given, tuple) and (
        hasattr(given, "_fields") or len(given) <= _MOST_MEMBERS
    )
    if (
        members
        and isinstance(given, tuple)
        and all(isinstance(v, Mapping | tuple) or getattr(v, "ndim", 0) for v in given)
    ):
        made = [each_array(f"{name}[{k}]", v, convert) for k, v in enumerate(given)]
        return getattr(given, "_make", tuple)(made)
    if isinstance(given, list) or jax.tree_util.all_leaves([given]) or isinstance(given, tuple):
        return convert(name, given)
    return jax.tree.map(lambda leaf: convert(name, leaf), given)


def require_aligned(name: str, x: Tree, y: Tree) -> None:
    """Insist on one target for each input, in every array."""
    inputs, targets = ([len(leaf) for leaf in jax.tree.leaves(tree)] for tree in (x, y))
    if not inputs:
        raise InputError(f"{name} has no inputs. Give x an array, or a dict or tuple of them.")
    if len({*inputs, *targets}) > 1:
        raise InputError(
            f"{name} has {listing(inputs)} inputs but {listing(targets) or 'no'} targets. "
            "Give every array one row for each example."
        )


def single(array: np.ndarray) -> np.ndarray:
    """A copy in 32 bits, which a `draw` that reuses its buffers cannot change.

    Bytes stay bytes, and whole numbers that would wrap become floats.
    """
    if array.dtype == np.uint8:
        return array.copy()
    whole = array.dtype.kind != "f" and array.min() >= -(2**31) and array.max() < 2**31
    return array.astype(np.int32 if whole else np.float32)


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
        x, y = (each_array(f"The {name} {k}", v, numeric) for k, v in zip("xy", part, strict=True))
        require_aligned(f"The {name} split", x, y)
        labels = isinstance(y, np.ndarray) and y.dtype.kind in "iu"
        if outputs > 1 and labels and not 0 <= y.min() <= y.max() < outputs:
            raise InputError(
                f"The labels run from {y.min()} to {y.max()}, but outputs={outputs}. "
                "Number classes from 0 and set outputs to their count, or use float targets."
            )
        parts.append(jax.tree.map(single, (x, y)))
    return Draw(tuple(parts), float(drawn.unit))
