"""One seed's data, whether it is drawn afresh or picked from a pool that all seeds share."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxbench.spec.errors import InputError, listing

Examples: TypeAlias = tuple[Any, Any]
"""Inputs and targets, with one example along the first axis of each."""


class Splits(NamedTuple):
    """What a track's `draw` returns: three `(x, y)` pairs, of the same shapes for every seed.

    Attributes:
        train: What the arms learn from.
        validation: What every choice is made on.
        test: What is reported.
        unit: Multiplies the metric, to report in original units when targets are rescaled.
    """

    train: Examples
    validation: Examples
    test: Examples
    unit: float = 1.0


class Pool(NamedTuple):
    """Arrays held once for all seeds. `fetch(arrays, fitted, rows)` takes NumPy or JAX arrays."""

    arrays: tuple[np.ndarray, ...]
    fetch: Callable[[Any, Any, Any], Examples]


class Draw(NamedTuple):
    """One seed's data in the form that the engine reads.

    Attributes:
        parts: For training, validation and test, `(x, y)`, or `(rows,)` of the pool.
        unit: As in `Splits`.
        pool: What the rows refer to.
        fitted: Scaling fitted on the training rows, for the pool's `fetch`.
        sizes: The parts' true lengths, when they vary by seed and the parts are padded.
    """

    parts: tuple[tuple[Any, ...], ...]
    unit: float = 1.0
    pool: Pool | None = None
    fitted: tuple[Any, ...] = ()
    sizes: Any = None

    def length(self, part: int) -> int:
        """The length of a part, padding included."""
        return len(self.parts[part][0])

    def size(self, part: int) -> Any:
        """The length of a part without its padding."""
        return self.length(part) if self.sizes is None else self.sizes[part]

    def take(self, part: int, index: Any) -> Examples:
        """The examples at `index` of a part."""
        if self.pool is None:
            x, y = self.parts[part]
            return x[index], y[index]
        return self.pool.fetch(self.pool.arrays, self.fitted, self.parts[part][0][index])


TRAIN, VALIDATION, TEST = range(3)


def numeric(name: str, given: Any) -> np.ndarray:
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
    return array.astype(np.float32 if array.dtype.kind == "f" else np.int32, copy=False)


def as_draw(drawn: object) -> Draw:
    """Check what a track's `draw` returned."""
    if isinstance(drawn, Draw):
        return drawn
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
        parts.append((_single(x), _single(y)))
    return Draw(tuple(parts), float(drawn.unit))
