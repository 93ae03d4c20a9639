"""The quality of the counter-based draws, against SciPy's tests."""

import collections

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxbench.spec import counters
from jaxbench.spec.seeds import Seeds, Stream
from jaxbench.tracks.order import batch_rows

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


def test_every_permutation_is_as_likely_in_any_seed():
    counts = collections.Counter(tuple(counters.permutation(k, 5)) for k in KEYS[:, Stream.ORDER])
    assert len(counts) == 120
    assert stats.chisquare(list(counts.values())).pvalue > 1e-3


@given(st.integers(1, 3000), st.integers(1, 200), st.integers(0, 10**6))
def test_a_pass_leaves_out_only_its_incomplete_batch(size, batch, number):
    batch = min(size, max(batch, size // 20))
    steps = range(number * (size // batch), (number + 1) * (size // batch))
    rows = np.concatenate([batch_rows(KEYS[0, 0], size, batch, step) for step in steps])
    assert len(set(rows)) == size // batch * batch
    assert rows.max() < size


@pytest.mark.parametrize("size", [64, 127, 400, 1025])
def test_a_batch_is_a_random_sample_in_every_seed_and_pass(size):
    """Rows sorted by class would show any liking for neighbours in the spread of a batch's mean."""
    batch, keys = size // 8, KEYS[:1500, Stream.ORDER]
    by_seed = [batch_rows(key, size, batch, 3) for key in keys]
    by_pass = [batch_rows(keys[0], size, batch, size // batch * k) for k in range(len(keys))]
    variance = (size + 1) * (size - batch) / 12 / batch
    for rows in map(np.array, (by_seed, by_pass)):
        assert stats.chisquare(np.bincount(rows.ravel(), minlength=size)).pvalue > 1e-3
        assert rows.mean(axis=1).var() == pytest.approx(variance, rel=0.12)


@pytest.mark.parametrize("size", [1, 2, 11, 400, 70_001, 2**31 - 1])
def test_numpy_and_jax_give_the_same_batches(size):
    traced = jax.jit(batch_rows, static_argnums=2)(KEYS[0, 0], size, 7, 12_345)
    np.testing.assert_array_equal(traced, batch_rows(KEYS[0, 0], size, 7, 12_345))
