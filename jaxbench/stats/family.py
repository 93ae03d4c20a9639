"""Several paired comparisons on the same seeds."""

import numpy as np

from jaxbench.stats.power import holm

_EXACT_SEEDS = 15
_DRAWS = 19_999


def step_down(diffs: np.ndarray, p_values: np.ndarray) -> np.ndarray:
    """The `p_values` of `[comparison, seed]` differences, corrected for their number.

    This is Westfall and Young's step-down maximum. Each seed's signs flip in all comparisons
    together, so eight seeds can show a clear effect in any number of them, where Holm's cannot.
    """
    seeds = diffs.shape[1]
    exact = diffs.shape[1] <= _EXACT_SEEDS
    if exact:
        bits = np.arange(2 ** (seeds - 1))[:, None] >> np.arange(seeds) & 1
    else:
        bits = np.random.default_rng(0).integers(2, size=(_DRAWS + 1, seeds), dtype=np.int8)
        bits[0] = 0
    lengths = np.linalg.norm(diffs, axis=1, keepdims=True)
    sums = abs((1 - 2 * bits) @ (diffs / np.where(lengths > 0, lengths, 1)).T)
    order = np.argsort(sums[0])
    beaten = (np.maximum.accumulate(sums[:, order], axis=1) >= sums[0, order] - 1e-12).sum(axis=0)
    shares = beaten / len(bits)
    if not exact:  # Below the reach of sampling.
        shares = np.where(
            beaten == 1, np.minimum(shares, np.array(holm(p_values.tolist()))[order]), shares
        )
    corrected = np.empty(len(diffs))
    corrected[order] = np.maximum.accumulate(shares[::-1])[::-1]
    return np.asarray(np.maximum(corrected, p_values))
