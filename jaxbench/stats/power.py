"""What a number of seeds can detect, and the correction for several comparisons."""

import bisect
import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from jaxbench.spec.errors import InputError, require_fraction


def detectable(standard_error: float, dof: float, alpha: float, power: float) -> float:
    """The effect found with probability `power`, by the shifted-t approximation."""
    quantiles = special.stdtrit(dof, 1 - alpha / 2) + special.stdtrit(dof, power)
    return float(quantiles * standard_error)


def fewest_pairs(alpha: float) -> int:
    """The fewest pairs on which the sign-flip test can reach `alpha`: six at 0.05."""
    return math.ceil(math.log2(2 / alpha))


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
        key=lambda n: detectable(sd / math.sqrt(n), n - 1, alpha, power) <= abs(effect),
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
