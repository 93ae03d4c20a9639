"""The luck of the test rows, where seeds share them.

More seeds average out the luck of training, but not that of the rows. A run's score is split into
what each of some blocks of rows added to it. A block's part in one seed's difference then varies
with its part in another's only through the rows, so their covariance is the rows' variance.
"""

import dataclasses
import math

import numpy as np
from scipy import special

from jaxbench.stats.significance import Comparison, RowLuck


def luck_of(parts: np.ndarray) -> RowLuck | None:
    """From `[seed, block]`: what each block added to each seed's difference."""
    parts = parts[np.isfinite(parts).all(axis=1)]
    seeds = len(parts)
    blocks = int(np.count_nonzero(parts.any(axis=0)))
    if seeds < 2 or blocks < 2:
        return None
    products = (parts.sum(axis=0) ** 2 - (parts**2).sum(axis=0)).sum()
    variance = products / (seeds * (seeds - 1))
    # Where a few blocks make most of the variance, it is as uncertain as if there were fewer.
    squares = parts.mean(axis=0) ** 2
    as_if = 3 * squares.sum() ** 2 / (squares**2).sum() if squares.any() else blocks
    return RowLuck(math.sqrt(max(variance, 0.0)), min(blocks, round(as_if)))


def with_rows(test: Comparison, luck: RowLuck | None) -> Comparison:
    """A paired test that must also pass a t-test on the seeds' and the rows' variance together.

    The p-value is the larger of the two, and the interval holds both. If most pairs have a run
    that diverged, the result rests on that and not on any rows.
    """
    diffs = np.array(test.diffs)
    diffs = diffs[np.isfinite(diffs)]
    if not (luck and luck.error) or len(diffs) < max(2, len(test.diffs) / 2):
        return test
    of_seeds = diffs.var(ddof=1) / len(diffs)
    of_rows = luck.error**2
    error = math.sqrt(of_seeds + of_rows)
    dof = error**4 / (of_seeds**2 / (len(diffs) - 1) + of_rows**2 / (luck.blocks - 1))
    mean = float(diffs.mean())
    reach = -float(special.stdtrit(dof, test.alpha / 2)) * error
    return dataclasses.replace(
        test,
        p_value=max(test.p_value, 2 * float(special.stdtr(dof, -abs(mean) / error))),
        ci=(min(test.ci[0], mean - reach), max(test.ci[1], mean + reach)),
        mde=max(test.mde, reach),
        mde_80=max(test.mde_80, reach + float(special.stdtrit(dof, 0.8)) * error),
        row_luck=luck,
    )
