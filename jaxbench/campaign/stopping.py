"""How a campaign spends seeds: when a screen ends, when a confirmation gives up, and their power.

The rules read the mean and the standard deviation of the seeds' gains, as numbers or as arrays.
They only ever withhold a win, so they have no bearing on the chance of a false one.
"""

import dataclasses
import functools
import itertools
from typing import ClassVar, TypeAlias

import numpy as np
from scipy import special

from jaxbench.tuning.confirm import batch_ends
from jaxbench.tuning.settings import MAX_SEEDS, Settings

Statistic: TypeAlias = float | np.ndarray
"""A number for one experiment, or an array of them for many simulated experiments."""

SCREEN_TRIALS = 4
"""The most trials on each seed of a screen, however many axes an arm has."""

BAR = 1.2
LOWERED_BAR = 0.9
"""What a screen must show, as a multiple of the least gain that a confirmation can keep. A
confirmation costs several times more for each seed, and one that fails also costs alpha."""

_SCREEN_DOUBT = 0.95
_CONFIRMATION_DOUBT = 2.0
_PLAINLY = 3.0
"""Standard errors by which an idea is given the benefit of the doubt, and by which it may pass."""

_PATHS = 2_000


def _ladder(first: int, most: int) -> list[int]:
    """8, 16, 24, 32, 48, 64, 96 and so on from `first`, up to `most`."""
    rungs = itertools.chain([2, 4, 8], (k * 2**n for n in range(3, 20) for k in (2, 3)))
    return [*(rung for rung in rungs if first <= rung < most), most]


@dataclasses.dataclass(frozen=True)
class Screen(Settings):
    """A screen's settings. It starts on four seeds, or with `dear` runs on two."""

    narrow: ClassVar[bool] = True
    rescales: ClassVar[bool] = False
    dear: bool = False

    def batches(self, rivals: int, side_by_side: bool) -> list[int]:
        most = max(self.looks())
        return _ladder(2, most) if self.dear else sorted({4, 12, *batch_ends(most)})


@dataclasses.dataclass(frozen=True)
class Confirmation(Settings):
    """A confirmation's settings. Only one side can keep an idea, so `alpha` is twice its share."""

    rescales: ClassVar[bool] = False

    def looks(self, rivals: int = 1) -> dict[int, float]:
        """The idea must pass every rival, so their number needs no correction."""
        ends = _ladder(8, self.max_seeds or MAX_SEEDS)
        while ends[1:] and 2.0 ** (1 - ends[0]) > self.alpha / len(ends):
            ends = ends[1:]
        return dict.fromkeys(ends, 1 / len(ends))

    def batches(self, rivals: int, side_by_side: bool) -> list[int]:
        most = max(self.looks())
        return sorted({4, *batch_ends(most)}) if side_by_side else batch_ends(most)

    @property
    def least_gain(self) -> float:
        """The mean gain that just passes the last look, in standard deviations of a seed's."""
        looks = self.looks()
        most = max(looks)
        return float(-special.stdtrit(most - 1, self.alpha / 2 / len(looks)) / most**0.5)


def _errors(count: float, sd: Statistic, seeds: Statistic) -> Statistic:
    """`count` standard errors, widened where few seeds estimate them."""
    return special.stdtrit(seeds - 1, special.ndtr(count)) * sd / np.sqrt(seeds)


def falls_short(
    mean: Statistic, sd: Statistic, seeds: Statistic, most: int, bar: float
) -> np.ndarray:
    """Whether a screen is unlikely to end above `bar` standard deviations, on its `most` seeds."""
    doubt = _errors(_SCREEN_DOUBT, sd, seeds) * np.sqrt(1 - seeds / most)
    return np.asarray(mean + doubt <= bar * sd)


def passes(mean: Statistic, sd: Statistic, seeds: Statistic, most: int, bar: float) -> np.ndarray:
    """Whether a screen has ended above the bar, or is already plainly above it."""
    doubt = np.where(seeds < most, _errors(_PLAINLY, sd, seeds), 0.0)
    return np.asarray(mean - doubt > bar * sd)


def hopeless(
    mean: Statistic, sd: Statistic, seeds: Statistic, confirmation: Confirmation
) -> np.ndarray:
    """Whether a confirmation is unlikely to pass even its last look."""
    left = np.sqrt(1 - seeds / max(confirmation.looks()))
    doubt = _errors(_CONFIRMATION_DOUBT, sd, seeds) * left
    return np.asarray(mean + doubt < confirmation.least_gain * sd)


def _paths(rng: np.random.Generator, ends: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The running mean and standard deviation of normal noise, as `[path, batch]`, and the ends."""
    seeds = np.array(ends)
    sizes = np.diff(seeds, prepend=0)
    sums = rng.normal(size=(_PATHS, len(ends))) * np.sqrt(sizes)
    squares = sums**2 / sizes + rng.gamma((sizes - 1) / 2, 2, sums.shape)
    mean = sums.cumsum(axis=1) / seeds
    return mean, np.sqrt((squares.cumsum(axis=1) - seeds * mean**2) / (seeds - 1)), seeds


def _comes_first(success: np.ndarray, failure: np.ndarray) -> float:
    first = (success | failure).argmax(axis=1)
    return float(success[np.arange(len(first)), first].mean())


@functools.lru_cache(maxsize=64)
def detectable(screen: Screen, confirmation: Confirmation) -> float:
    """The gain that passes both stages four times in five, in standard deviations of a seed's.

    It is found by simulating the rules above, with a t-test in place of the permutation test.
    """
    rng = np.random.default_rng(0)
    looks = confirmation.looks()
    most = max(screen.looks())
    first = _paths(rng, screen.batches(1, screen.dear))
    second = _paths(rng, confirmation.batches(1, screen.dear))
    bar = BAR * confirmation.least_gain
    (_, sd, seeds) = second
    needed = -special.stdtrit(seeds - 1, confirmation.alpha / 2 / len(looks)) * sd / np.sqrt(seeds)
    needed = np.where(np.isin(seeds, list(looks)), needed, np.inf)
    low = 0.0
    high = 10.0
    for _ in range(12):
        gain = (low + high) / 2
        screened = (first[0] + gain, *first[1:], most, bar)
        mean = second[0] + gain
        power = _comes_first(passes(*screened), falls_short(*screened))
        power *= _comes_first(mean > needed, hopeless(mean, sd, seeds, confirmation))
        if power < 0.8:
            low = gain
        else:
            high = gain
    return high
