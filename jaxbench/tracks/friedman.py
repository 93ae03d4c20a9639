"""`tabular`: Friedman's first regression problem, with five useful and five idle features."""

import math

from jaxbench.spec import counters
from jaxbench.spec.counters import Array
from jaxbench.tracks import metrics
from jaxbench.tracks.source import Draw, Pool, Source
from jaxbench.tracks.track import Track

ROWS = 400


def friedman(x: Array) -> Array:
    """10 sin(π x₀ x₁) + 20 (x₂ − ½)² + 10 x₃ + 5 x₄, for each row of `x`."""
    wave = 10 * counters.namespace(x).sin(math.pi * x[:, 0] * x[:, 1])
    return wave + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]


def _draw(pool: Pool, key: Array) -> Draw:
    features, noise = counters.split(key, 2)
    x = counters.uniform(features, 3 * ROWS, 10)
    y = friedman(x) + counters.normal(noise, 3 * ROWS)
    mean = y[:ROWS].mean()
    variance = y[:ROWS].var()
    x = (x - x[:ROWS].mean(axis=0, keepdims=True)) / x[:ROWS].std(axis=0, keepdims=True)
    y = (y - mean) / variance**0.5
    parts = tuple(zip(x.reshape(3, ROWS, -1), y.reshape(3, ROWS), strict=True))
    return Draw(parts, variance, targets=(mean, variance**0.5))


TRACK = Track("tabular", Source(_draw), metrics.squared_error, metric_name="MSE", ideal=1.0)
