"""The quality of the counter-based draws, against SciPy's tests."""

import collections

import numpy as np
import pytest
from scipy import stats

from jaxbench.spec import counters
from jaxbench.spec.budget import Budget
from jaxbench.spec.seeds import Seeds, Stream
from jaxbench.tracks.order import batch_order
from jaxbench.tracks.source import Draw

KEYS = Seeds.of(0, range(6000)).keys()


def test_keys_differ_by_seed_stream_root_and_stage():
    others = [Seeds.of(1, range(6000)).keys(), Seeds.of(0, range(6000), tuning=True).keys()]
    assert len(np.unique(np.array([KEYS, *others]).reshape(-1, 2), axis=0)) == 3 * 6000 * len(
        Stream
    )
    np.testing.assert_array_equal(Seeds.of(0, [77]).keys()[0], KEYS[77])


@pytest.mark.parametrize(
    ("draw", "law"), [(counters.uniform, "uniform"), (counters.normal, "norm")]
)
def test_draws_follow_their_law_within_and_across_seeds(draw, law):
    values = np.array([draw(key, 50) for key in KEYS[:, Stream.DATA]])
    assert stats.kstest(values.ravel(), law).pvalue > 1e-3
    assert stats.kstest(draw(KEYS[0, 0], 300_000), law).pvalue > 1e-3
    for a, b in [(values[1:], values[:-1]), (values[:, 1:], values[:, :-1])]:
        assert stats.pearsonr(a.ravel(), b.ravel()).pvalue > 1e-3


def test_every_permutation_is_as_likely_in_any_seed_and_any_pass():
    draw = Draw(((np.zeros(5),),))
    by_seed = [counters.permutation(key, 5) for key in KEYS[:, Stream.ORDER]]
    by_pass = batch_order(KEYS[0, 0], draw, Budget(6000, 5, ()))
    for orders in (by_seed, by_pass):
        counts = collections.Counter(map(tuple, orders))
        assert len(counts) == 120
        assert stats.chisquare(list(counts.values())).pvalue > 1e-3


@pytest.mark.parametrize("padding", [0, 9])
def test_a_pass_leaves_out_only_its_incomplete_batch(padding):
    draw = Draw(((np.zeros(11 + padding),),), sizes=(np.int32(11),) if padding else None)
    order = batch_order(KEYS[0, 0], draw, Budget(12, 5, ())).reshape(6, 10)
    assert [len(set(rows)) for rows in order] == [10] * 6
    assert len({tuple(rows) for rows in order}) == 6
    assert set(order.ravel()) == set(range(11))
