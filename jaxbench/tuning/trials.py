"""The trials that each seed tunes on: Latin hypercubes about a centre, drawn for each arm apart."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from jaxbench.spec import counters
from jaxbench.spec.seeds import Seeds, Stream
from jaxbench.spec.space import Axis, Linear, Log, Space, step_size_of

PER_AXIS = 5
"""The trials in one hypercube, for each axis of the arm that has the most."""

LONE_DECADES = 1.25
STEP_SIZE_DECADES = 2.0
OTHER_DECADES = 3.0

Columns: TypeAlias = dict[str, np.ndarray]
"""Each knob's values, as `[seed, trial]`."""


def rounds(axes: int, trials: int | None) -> tuple[int, ...]:
    """How many trials each round has, if no arm tunes more than `axes` axes."""
    if axes <= 1:
        return (trials or PER_AXIS,)
    total = trials or 2 * PER_AXIS * axes
    return tuple(filter(None, (total - total // 2, total // 2)))


def centring_rounds(axes: int, trials: int | None, narrow: bool = False) -> tuple[int, ...]:
    """The two rounds that centre the ranges. `trials` can halve them, but no more.

    Where `narrow` windows follow, a lone axis has only the first.
    """
    if narrow and axes == 1:
        return (PER_AXIS,)
    usual = 2 * PER_AXIS * axes
    total = usual if trials is None or axes == 1 else min(max(trials, usual // 2), usual)
    return total - total // 2, total // 2


def widths(space: Space, lone: bool) -> dict[str, float]:
    """The first round's width on each axis, on its own scale. `lone` is for one axis in all."""
    found = {}
    for name, axis in space.items():
        if isinstance(axis, Linear):
            found[name] = (axis.high - axis.low) / (2 if lone else 1)
        elif isinstance(axis, Log):
            decades = STEP_SIZE_DECADES if name == step_size_of(space) else OTHER_DECADES
            found[name] = LONE_DECADES if lone else decades
    return found


def hypercubes(seeds: Seeds, label: int, axes: int, count: int) -> np.ndarray:
    """`[axis, seed, trial]` between 0 and 1: evenly spaced on each axis, from a random offset.

    Each `label` gives draws of its own. Arms that shared an offset would be fooled at a cliff:
    the one whose grid sat a little nearer would win on most seeds, and lose heavily on a few.
    """
    halves = np.array([[2 * label], [2 * label + 1]], np.uint32)
    keys = counters.hashed(seeds.keys()[:, Stream.TRIALS].T, halves)
    numbers = np.arange(axes * (count + 1), dtype=np.uint32).reshape(axes, 1, count + 1)
    words = counters.hashed(keys[..., None], numbers)
    return np.asarray((np.argsort(words[..., 1:]) + (words[..., :1] + 0.5) / 2**32) / count)


def _values(axis: Axis, centres: np.ndarray, width: float, places: np.ndarray) -> np.ndarray:
    if isinstance(axis, tuple):
        return np.fromiter(axis, object, len(axis))[(places * len(axis)).astype(int)]
    # At a bound the window slides inside. Clipping it would pile trials up there.
    least, most = axis.position(np.array(axis.bounds))
    width = min(width, most - least)
    low = np.clip(axis.position(centres) - width / 2, least, max(least, most - width))
    return np.asarray(np.clip(axis.value(low[:, None] + width * places), *axis.bounds))


def about(
    space: Space, centres: Mapping[str, np.ndarray], spans: Mapping[str, float], cubes: np.ndarray
) -> Columns:
    """Trials on the axes of `centres`, about each seed's centre. A list is always tried whole."""
    return {
        name: _values(space[name], centre, spans.get(name, 0.0), places)
        for (name, centre), places in zip(centres.items(), cubes, strict=True)
    }
