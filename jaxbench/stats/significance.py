"""The paired and the two-sample permutation test."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxbench.spec.errors import InputError, listing, require_fraction
from jaxbench.stats import pivots, ranks
from jaxbench.stats.power import detectable, detectable_in_pairs


class RowLuck(NamedTuple):
    """The standard error that shared test rows give a mean difference, and from how many blocks."""

    error: float
    blocks: int


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The result of a test. Every difference is idea minus baseline.

    Attributes:
        p_value: Two-sided.
        delta_mean: The mean difference; not finite if a run failed.
        estimate: What `ci` is an interval for: `delta_mean`, or on ranks the Hodges-Lehmann shift.
        ci: The shifts that the same test accepts, so it excludes 0 exactly when `significant`.
        alpha: The level of the test.
        diffs: Each pair's difference, 0 where both runs failed; empty if unpaired.
        mde: t(1 - alpha/2) standard errors: an effect that is found about half the time.
        mde_80: The effect that is found 80% of the time. Both are NaN on ranks, and this one is
            infinite if the pairs are too few to reach `alpha`.
        on_ranks: Whether infinite scores moved the test to ranks.
        exact: Whether every relabelling was counted, or a seeded random sample of them.
        row_luck: If the seeds share test rows, the standard error that those add, and its blocks.

    >>> paired_test([3, 4, 5, 6, 7, 8], [2, 2, 4, 4, 6, 6]).ci
    (-2.0, -1.0)
    """

    p_value: float
    delta_mean: float
    estimate: float
    ci: tuple[float, float]
    alpha: float
    diffs: tuple[float, ...]
    mde: float
    mde_80: float
    on_ranks: bool
    exact: bool
    row_luck: RowLuck | None = None

    @property
    def significant(self) -> bool:
        """Whether `p_value <= alpha`."""
        return self.p_value <= self.alpha


def _scores(name: str, given: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The scores in float64, and the rounding error that each may carry."""
    try:
        scores = np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {name} scores must be a list of numbers ({error}).") from None
    if scores.ndim != 1 or len(scores) < 2:
        raise InputError(
            f"The {name} scores have shape {scores.shape}. Give one score for each seed, and at "
            "least two seeds; six pairs are the fewest that can reach p <= 0.05."
        )
    if np.isnan(scores).any():
        raise InputError(
            f"The {name} scores hold NaN at index {listing(np.flatnonzero(np.isnan(scores)))}. "
            "Keep a failed run as the worst score: inf, or -inf if higher is better."
        )
    single = np.asarray(given).dtype == np.float32
    return scores, abs(scores) * (2.0**-24 if single else 2.0**-48)


def _on_means(
    test: pivots.Pivots, delta: float, error: float, dof: float, alpha: float, diffs: np.ndarray
) -> Comparison:
    mde_80 = detectable(error, dof, alpha, power=0.8)
    if len(diffs):
        in_sds = detectable_in_pairs(len(diffs), alpha, 0.8)
        mde_80 = in_sds if math.isinf(in_sds) else float(in_sds * diffs.std(ddof=1))
    return Comparison(
        p_value=test.p_value(),
        delta_mean=delta,
        estimate=delta,
        ci=test.interval(alpha),
        alpha=alpha,
        diffs=tuple(diffs.tolist()),
        mde=detectable(error, dof, alpha, power=0.5),
        mde_80=mde_80,
        on_ranks=False,
        exact=test.exact,
    )


def _on_ranks(test: ranks.RankTest, delta: float, alpha: float, diffs: np.ndarray) -> Comparison:
    return Comparison(
        **test._asdict(),
        delta_mean=delta,
        alpha=alpha,
        diffs=tuple(diffs.tolist()),
        mde=math.nan,
        mde_80=math.nan,
        on_ranks=True,
    )


def paired_test(
    baseline: ArrayLike, idea: ArrayLike, *, alpha: float = 0.05, seed: int = 0
) -> Comparison:
    """The two-sided sign-flip test on the mean of `idea - baseline`.

    It is exact up to 20 pairs, and Monte Carlo from `seed` above that, with a proven bound for
    p-values too small to sample. An infinite score stands for a failed run:
    its pair is kept, and the test moves to signed ranks.

    >>> paired_test([3, 4, 5, 6, 7, 8], [2, 2, 4, 4, 6, 6]).p_value
    0.03125
    """
    require_fraction("alpha", alpha)
    a, a_error = _scores("baseline", baseline)
    b, b_error = _scores("idea", idea)
    if len(a) != len(b):
        raise InputError(
            f"The baseline has {len(a)} scores and the idea {len(b)}. Give both the same seeds in "
            "the same order, or use the unpaired test for runs that share no seeds."
        )
    diffs = np.subtract(b, a, out=np.zeros_like(a), where=a != b)
    if np.isinf([a, b]).any():
        delta = sum(b.tolist()) / len(b) - sum(a.tolist()) / len(a)
        return _on_ranks(ranks.signed_ranks(a, b, alpha, seed), delta, alpha, diffs)
    test = pivots.sign_flips(diffs, np.where(a == b, 0.0, a_error + b_error), seed)
    error = diffs.std(ddof=1) / math.sqrt(len(a))
    return _on_means(test, float(diffs.mean()), error, len(a) - 1, alpha, diffs)


def proportional_interval(
    baseline: ArrayLike, idea: ArrayLike, alpha: float
) -> tuple[float, float]:
    """The paired test's interval for a difference that is proportional to the baseline's score.

    The scores must be finite, and the baseline's all of one sign. Divided by the baseline's mean,
    this is an interval for a ratio. The usual one is not: it would take that mean to be known, and
    so be far too wide where the idea is several times better than a noisy baseline.
    """
    a, a_error = _scores("baseline", baseline)
    b, b_error = _scores("idea", idea)
    errors = np.where(a == b, 0.0, a_error + b_error)
    return pivots.sign_flips(b - a, errors, seed=0, weights=a / a.mean()).interval(alpha)


def unpaired_test(
    baseline: ArrayLike, idea: ArrayLike, *, alpha: float = 0.05, seed: int = 0
) -> Comparison:
    """The two-sample permutation test on the difference of means, for runs that share no seeds.

    It is exact up to 200,000 relabellings (ten runs against ten), and Monte Carlo above that.
    Where the smaller sample is the noisier, relabelling finds too much, so Welch's t-test must
    agree: the p-value is the larger of the two, and the interval holds both.

    >>> unpaired_test([1, 2, 3], [4, 5, 6]).p_value
    0.1
    """
    require_fraction("alpha", alpha)
    a, a_error = _scores("baseline", baseline)
    b, b_error = _scores("idea", idea)
    pooled = np.concatenate([a, b])
    no_diffs = np.empty(0)
    delta = sum(b.tolist()) / len(b) - sum(a.tolist()) / len(a)
    if np.isinf(pooled).any():
        return _on_ranks(ranks.rank_sums(a, b, alpha, seed), delta, alpha, no_diffs)
    test = pivots.relabellings(pooled, np.concatenate([a_error, b_error]), len(a), seed)
    error = math.sqrt(a.var(ddof=1) / len(a) + b.var(ddof=1) / len(b))
    result = _on_means(test, delta, error, len(pooled) - 2, alpha, no_diffs)
    if not needs_welch(a, b):
        return result
    from scipy import special

    dof = error**4 / sum((x.var(ddof=1) / len(x)) ** 2 / (len(x) - 1) for x in (a, b))
    reach = -float(special.stdtrit(dof, alpha / 2)) * error
    return dataclasses.replace(
        _on_means(test, delta, error, dof, alpha, no_diffs),
        p_value=max(result.p_value, 2 * float(special.stdtr(dof, -abs(delta) / error))),
        ci=(min(result.ci[0], delta - reach), max(result.ci[1], delta + reach)),
        exact=False,
    )


def needs_welch(baseline: ArrayLike, idea: ArrayLike) -> bool:
    """Whether the pooled standard error, on which relabelling rests, is a tenth too small."""
    variances = np.array([np.var(scores, ddof=1) for scores in (baseline, idea)])  # type: ignore[arg-type]
    sizes = np.array([np.size(baseline), np.size(idea)])
    pooled = np.average(variances, weights=sizes - 1)
    return bool(np.sum(variances / sizes) > 1.1**2 * np.sum(pooled / sizes))
