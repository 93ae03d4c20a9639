"""Smooth surfaces on which every run is a new draw, as in real training.

The tables in `wide/` are of `tabular` with its default model: the MSE as `[seed, lr, knob]`, with
10 step sizes and 6 values of the knob in a decade. Their valleys are long, and hard for any
protocol.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates

ROWS = 160

Surface = Callable[[np.ndarray, np.ndarray, np.ndarray, np.random.Generator], np.ndarray]
"""`(log10 lr, log10 knob, rows, rng) -> [validation and test, run]`."""


class _Parts(NamedTuple):
    """A table's log scores, taken apart.

    Attributes:
        smooth: Each seed's smooth departure from the median.
        chaos: The rest, which a slightly different run draws anew.
    """

    origin: np.ndarray
    worst: float
    median: np.ndarray
    smooth: np.ndarray
    chaos: np.ndarray


@functools.cache
def _parts(path: Path, worst: float) -> _Parts:
    with np.load(path) as saved:
        splits = np.stack([saved["validation"], saved["test"]], -1).astype(float)
        origin = np.log10([saved["lr"][0], saved["knob"][0]])
    scores = np.log(np.fmin(splits, worst))
    median = np.median(scores, axis=(0, 3))
    rest = scores - median[..., None]
    smooth = gaussian_filter(np.clip(rest, -0.5, 0.5), (0, 2, 2, 0))
    level = gaussian_filter(median, 0.8, mode="nearest")
    return _Parts(origin, worst, level, smooth, rest - smooth)


def wide(name: str, noise: float = 1.0) -> Surface:
    """A table with its noise scaled. Scores worsen beyond its edges, up to the untrained 25."""

    def scores(
        lr: np.ndarray, knob: np.ndarray, rows: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        parts = _parts(Path(__file__).with_name("wide") / f"{name}.npz", 25.0)
        i = (lr - parts.origin[0]) * 10
        j = (knob - parts.origin[1]) * 6
        beyond = np.maximum(-i, 0) / 10 + np.maximum(i - 40, 0) / 5 + np.maximum(j - 27, 0) / 3
        inside = np.array([np.clip(i, 0, 40), np.clip(j, 0, 27)])
        level = map_coordinates(parts.median, inside, order=1, mode="nearest") + beyond
        i, j = inside.round().astype(int)
        luck = parts.smooth[rows, i, j] + parts.chaos[rng.integers(ROWS, size=len(rows)), i, j]
        return np.asarray(np.exp(np.minimum(level, np.log(parts.worst)) + noise * luck.T))

    return scores


def language(
    lr: np.ndarray, knob: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A made-up language model. Its decay gains 0.04 nats along a ridge; runs differ by 0.004."""
    u = lr + 2.5
    v = np.minimum(lr + knob + 3.5, 6)
    loss = 3 + 0.12 * u**2 + 0.02 * u**4 + 0.15 * np.maximum(u, 0) ** 3
    loss += 0.1 * np.maximum(v, 0) ** 3 - 0.04 * np.exp(-(v**2))
    luck = 2 * np.sin(rows * 12.9898) + 3 * rng.normal(size=len(rows))
    scores = np.minimum(loss, 10.8) + (luck + rng.normal(size=(2, len(rows)))) / 1000
    return np.where(u > 1.3, np.nan, scores)


def cliff(
    lr: np.ndarray, knob: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Gradient descent on a quadratic, which improves with its step size until it diverges."""
    curvature = np.geomspace(1e-3, 1, 12) * np.exp(0.03 * np.sin(np.outer(rows, range(1, 13))))
    with np.errstate(over="ignore"):
        shrunk = (1 - 10 ** np.minimum(lr, 3)[:, None] * curvature) ** 200
    loss = (curvature * shrunk).sum(axis=1)
    return np.where(loss < 1e3, loss, np.nan) * np.exp(0.02 * rng.normal(size=(2, len(rows))))


SURFACES: dict[str, Surface] = {
    "wide adamw": wide("adamw"),
    "wide sgd_decay": wide("sgd_decay"),
    "wide momentum": wide("momentum"),
    "quiet momentum": wide("momentum", noise=0.1),
    "made-up language": language,
    "quadratic": cliff,
}
