"""What a number of seeds can detect, and the correction for several comparisons."""

import bisect
import functools
import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from jaxbench.spec.errors import InputError, require_fraction

_COARSE_PAIRS = 3
_SIMULATIONS = 4_000


def detectable(standard_error: float, dof: float, alpha: float, power: float) -> float:
    """The effect found with probability `power`, by the shifted-t approximation."""
    quantiles = special.stdtrit(dof, 1 - alpha / 2) + special.stdtrit(dof, power)
    return float(quantiles * standard_error)


def fewest_pairs(alpha: float) -> int:
    """The fewest pairs on which the sign-flip test can reach `alpha`: six at 0.05."""
    return math.ceil(math.log2(2 / alpha))


@functools.lru_cache(maxsize=256)
def detectable_in_pairs(pairs: int, alpha: float, power: float) -> float:
    """The effect that the sign-flip test finds with probability `power`, in standard deviations.

    Just above the fewest pairs, nearly all signs must agree, which the t distribution does not
    know. There the test is simulated: it finds an effect that lifts enough subset means above zero.
    """
    extra = pairs - fewest_pairs(alpha)
    if extra < 0:
        return math.inf
    if extra > _COARSE_PAIRS:
        return detectable(pairs**-0.5, pairs - 1, alpha, power)
    noise = np.sort(np.random.default_rng(0).normal(size=(_SIMULATIONS, pairs)), axis=1)
    lowest = noise[:, : min(pairs, _COARSE_PAIRS + 6)]  # Only they can make the lowest means.
    subsets = np.arange(1, 2 ** lowest.shape[1])[:, None] >> np.arange(lowest.shape[1]) & 1
    means = lowest @ (subsets / subsets.sum(axis=1, keepdims=True)).T
    rank = min(int(math.ldexp(alpha, pairs - 1)), means.shape[1]) - 1
    return float(np.quantile(-np.partition(means, rank, axis=1)[:, rank], power))


def seeds_needed(sd: float, effect: float, *, alpha: float = 0.05, power: float = 0.8) -> int:
    """The paired seeds that detect a mean difference `effect`, if differences have spread `sd`.

    >>> seeds_needed(sd=1.0, effect=0.5)
    34
    """
    require_fraction("alpha", alpha)
    require_fraction("power", power)
    if not (0 <= sd < math.inf and 0 < abs(effect) < math.inf):
        raise InputError(f"Give a finite sd >= 0 and a non-zero effect, not {sd} and {effect}.")
    counts = range(fewest_pairs(alpha), 10**15)
    enough = bisect.bisect_left(
        counts,
        True,
        key=lambda n: sd * detectable_in_pairs(n, alpha, power) <= abs(effect),
    )
    return counts.start + enough


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the order given.

    >>> holm([0.01, 0.04, 0.03])
    [0.03, 0.06, 0.06]
    """
    p = np.asarray(p_values, dtype=float)
    if not np.all((p >= 0) & (p <= 1)):
        raise InputError(f"p-values must lie between 0 and 1, not {list(p_values)}.")
    order = np.argsort(p, kind="stable")
    adjusted = np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return list(np.minimum(adjusted, 1.0).tolist())
