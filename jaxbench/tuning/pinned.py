"""Trying a pinned step size larger and smaller, for an arm that is behind.

An idea that only rescales the step would otherwise beat a baseline whose step size is a little off.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from jaxbench.spec.space import Config, Space, is_number, step_size_in
from jaxbench.tuning.lines import SIDES
from jaxbench.tuning.search import Request, Search

SEEDS = 8
"""It is tried on this many of the first seeds."""

MOST_DOUBLINGS = 10


@dataclasses.dataclass(frozen=True)
class Rescaled:
    """The best multiple of a pinned step size, and its validation score on the first seeds."""

    knob: str
    given: float
    best: float
    validation: Sequence[float | None]


def step_size(space: Space) -> str | None:
    """The name of the step size, if that has one value only."""
    name = step_size_in(space)
    axis = space.get(name or "")
    is_pinned = isinstance(axis, tuple) and len(axis) == 1 and is_number(axis[0]) and axis[0] > 0
    return name if is_pinned else None


def is_behind(errors: np.ndarray, rival: np.ndarray) -> bool:
    """Whether an arm's validation errors are above a rival's by more than a standard error."""
    failed = ~np.isfinite(errors)
    rival_failed = ~np.isfinite(rival)
    gaps = (errors - rival)[~(failed | rival_failed)]
    if failed.sum() > rival_failed.sum():
        return True
    return len(gaps) > 1 and bool(gaps.mean() > gaps.std(ddof=1) / math.sqrt(len(gaps)))


def rescaled(
    name: str, configs: Sequence[Config], errors: Sequence[float], sign: int, most: float
) -> Search[Rescaled]:
    """Double and halve the step size for as long as that helps, in at `most` so many runs.

    Args:
        configs: The knobs that each of the first seeds chose.
        errors: Their validation scores, times `sign` so that lower is better.
    """
    given = float(configs[0][name])  # type: ignore[arg-type]
    tried = {0: np.nan_to_num(errors, nan=math.inf)}
    best = 0

    def badness(doublings: int) -> tuple[int, float]:
        finite = tried[doublings][np.isfinite(tried[doublings])]
        return -len(finite), float(finite.sum())

    wanted = list(SIDES)
    while wanted:
        scores = yield [
            Request({**config, name: given * 2.0**doublings}, "centre", seed)
            for doublings in wanted
            for seed, config in enumerate(configs)
        ]
        by_size = np.reshape([score.error for score in scores], (len(wanted), -1))
        tried.update(zip(wanted, by_size, strict=True))
        best = min(tried, key=badness)
        onward = [best + side for side in SIDES] if badness(best)[0] else [min(tried) - 1]
        has_room = len(tried) * len(configs) <= most
        wanted = [k for k in onward if k not in tried and abs(k) <= MOST_DOUBLINGS and has_room]
    validation = [sign * error if error < math.inf else None for error in tried[best].tolist()]
    return Rescaled(name, given, given * 2.0**best, validation)
