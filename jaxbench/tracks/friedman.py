"""`tabular`: Friedman's first regression problem, with five useful and five idle features."""

import numpy as np

from jaxbench.tracks import metrics
from jaxbench.tracks.data import Splits
from jaxbench.tracks.track import Track

ROWS = 400


def friedman(x: np.ndarray) -> np.ndarray:
    """10 sin(π x₀ x₁) + 20 (x₂ − ½)² + 10 x₃ + 5 x₄, for each row of `x`."""
    wave = 10 * np.sin(np.pi * x[:, 0] * x[:, 1])
    return np.asarray(wave + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4])


def _draw(rng: np.random.Generator) -> Splits:
    x = rng.random((3 * ROWS, 10))
    y = friedman(x) + rng.standard_normal(3 * ROWS)
    variance = y[:ROWS].var()
    x = (x - x[:ROWS].mean(axis=0)) / x[:ROWS].std(axis=0)
    y = (y - y[:ROWS].mean()) / np.sqrt(variance)
    train, validation, test = zip(x.reshape(3, ROWS, -1), y.reshape(3, ROWS), strict=True)
    return Splits(train, validation, test, unit=variance)


TRACK = Track("tabular", _draw, metrics.squared_error, metric_name="MSE", ideal=1.0)
