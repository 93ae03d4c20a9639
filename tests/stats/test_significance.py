import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as scipy_stats

import jaxbench as jb
from jaxbench.stats import holm, paired_test, seeds_needed, unpaired_test
from jaxbench.stats.significance import proportional_interval

seeds = st.integers(0, 10**6)


def scipy_p(a, b, kind):
    def gap(a, b, axis):
        return b.mean(axis) - a.mean(axis)

    return scipy_stats.permutation_test(
        (a, b), gap, permutation_type=kind, n_resamples=np.inf
    ).pvalue


@pytest.mark.parametrize(
    ("diffs", "p"),
    [
        # Darwin's maize in eighths of an inch, as Fisher tested it.
        ([49, -67, 8, 16, 6, 23, 28, 41, 14, 29, 56, 24, 75, 60, -48], 1726 / 32768),
        # Box, Hunter and Hunter's shoe soles, with ties.
        ([0.8, 0.6, 0.3, -0.1, 1.1, -0.2, 0.3, 0.5, 0.5, 0.3], 14 / 1024),
        # Student's sleep data, with a zero.
        ([1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4], 4 / 1024),
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_published_p_values(diffs, p, dtype):
    base = np.linspace(6.1, 14.2, len(diffs)).round(1)
    assert paired_test(base.astype(dtype), (base + diffs).astype(dtype)).p_value == p


def test_published_interval():
    diffs = [0.8, 0.6, 0.3, -0.1, 1.1, -0.2, 0.3, 0.5, 0.5, 0.3]
    assert paired_test([0] * 10, diffs).ci == pytest.approx((0.125, 0.7))


@given(seeds, st.integers(2, 11))
def test_paired_matches_scipy(seed, n):
    a, b = np.random.default_rng(seed).normal([[0], [0.5]], size=(2, n))
    assert paired_test(a, b).p_value == pytest.approx(scipy_p(a, b, "samples"))


@given(seeds, st.integers(2, 6), st.integers(2, 6))
def test_unpaired_matches_scipy(seed, m, n):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(0, 30, m) / 1.0, rng.integers(5, 35, n) / 1.0
    expected = scipy_p(a, b, "independent")
    welch, student = (scipy_stats.ttest_ind(a, b, equal_var=pooled) for pooled in (False, True))
    if abs(student.statistic) > 1.1 * abs(welch.statistic):
        expected = max(expected, welch.pvalue)
    assert unpaired_test(a, b).p_value == pytest.approx(expected)


def test_a_small_noisy_sample_does_not_fool_the_unpaired_test():
    rng = np.random.default_rng(0)
    tests = [unpaired_test(rng.normal(size=12), 3 * rng.normal(size=4)) for _ in range(1_000)]
    assert np.mean([test.significant for test in tests]) < 0.075
    assert all(test.significant != (test.ci[0] <= 0 <= test.ci[1]) for test in tests)


@pytest.mark.parametrize("test", [paired_test, unpaired_test])
@pytest.mark.slow
def test_many_ranks_give_nearly_the_interval_that_listing_them_does(test, monkeypatch):
    a, b = np.random.default_rng(0).normal([[0], [0.5]], size=(2, 40))
    a[:2] = b[1:4] = np.inf
    listed = test(a, b)
    monkeypatch.setattr("jaxbench.stats.ranks._MOST_LISTED", 10)
    counted = test(a, b)
    assert counted.p_value == listed.p_value
    assert [counted.estimate, *counted.ci] == pytest.approx([listed.estimate, *listed.ci], abs=0.04)


@given(st.lists(st.integers(-5, 5), min_size=2, max_size=9))
def test_decimal_ties_match_exact_arithmetic(tenths):
    diffs = [Fraction(t, 10) for t in tenths]
    signs = itertools.product((1, -1), repeat=len(diffs))
    sums = [abs(sum(s * d for s, d in zip(flip, diffs, strict=True))) for flip in signs]
    base = 100 + np.arange(len(diffs)) / 7
    result = paired_test(base, base + np.array(tenths) / 10)
    assert result.p_value == np.mean([total >= sums[0] for total in sums])


@given(seeds, st.sampled_from([6, 9, 23]), st.sampled_from([paired_test, unpaired_test]))
def test_the_interval_is_what_the_test_accepts(seed, n, test):
    a, b = np.random.default_rng(seed).normal(
        [[0], [0.7]], size=(2, n if test is paired_test else 6)
    )
    result = test(a, b)
    low, high = result.ci
    assert result.significant == (low > 0 or high < 0)
    assert test(a, b - (low - 1e-9)).significant
    assert not test(a, b - (high - 1e-9)).significant


@given(seeds, st.integers(6, 10), st.integers(1, 3))
def test_failed_runs_move_the_test_to_signed_ranks(seed, n, failures):
    a, b = np.random.default_rng(seed).normal([[0], [1]], size=(2, n))
    b[:failures] = np.inf
    result = paired_test(a, b)
    ranks = np.sign(b - a) * scipy_stats.rankdata(abs(b - a))
    assert (result.on_ranks, len(result.diffs)) == (True, n)
    assert result.p_value == pytest.approx(scipy_p(np.zeros(n), ranks, "samples"))
    assert result.significant == (result.ci[0] > 0 or result.ci[1] < 0)
    if math.isfinite(result.ci[0]):
        assert paired_test(a, b - (result.ci[0] - 1e-9)).significant
        assert not paired_test(a, b - (result.ci[0] + 1e-9)).significant


def test_unpaired_failures_match_mann_whitney():
    a, b = [1.0, 2.5, 3.0, 4.2, 0.3], [3.5, 5.0, 6.0, 7.0, np.inf]
    result = unpaired_test(a, b)
    assert result.p_value == pytest.approx(scipy_stats.mannwhitneyu(a, b, method="exact").pvalue)
    assert result.ci[0] > 0


def test_two_failed_runs_tie():
    assert paired_test([np.inf] * 8, [np.inf] * 8).p_value == 1
    assert paired_test([np.inf, 1, 2], [np.inf, 2, 3]).diffs == (0, 1, 1)


def test_one_huge_score_does_not_turn_the_others_into_ties():
    assert paired_test(np.ones(8), [1e30, *np.linspace(1.1, 2, 7)]).p_value == 2 / 256


def test_exact_to_twenty_pairs_and_monte_carlo_beyond():
    assert paired_test(np.zeros(20), np.ones(20)).p_value == 2 / 2**20
    assert paired_test(np.zeros(40), np.ones(40)).p_value == pytest.approx(
        2 / 2**40, rel=0.01, abs=0
    )
    wins = [1] * 20 + [-1] * 10
    result = paired_test(np.zeros(30), wins)
    assert not result.exact
    assert result == paired_test(np.zeros(30), wins)
    assert result.p_value == pytest.approx(scipy_stats.binomtest(20, 30).pvalue, abs=0.005)


def test_five_pairs_have_an_unbounded_interval():
    assert paired_test(np.zeros(5), np.ones(5)).ci == (-math.inf, math.inf)


def test_detectable_effects_have_their_stated_power():
    diffs = np.random.default_rng(0).normal(size=8)
    result, error = paired_test(np.zeros(8), diffs), scipy_stats.sem(diffs)
    critical = scipy_stats.t.ppf(0.975, 7)
    assert result.mde == pytest.approx(critical * error)
    assert scipy_stats.nct.sf(critical, 7, result.mde_80 / error) == pytest.approx(0.82, abs=0.02)


@pytest.mark.parametrize(("pairs", "alpha"), [(6, 0.05), (7, 0.05), (10, 0.05), (9, 0.01)])
def test_mde_80_is_found_four_times_in_five_on_few_seeds(pairs, alpha):
    zeros, spread = np.zeros(pairs), np.arange(pairs) / np.arange(pairs).std(ddof=1)
    effect = paired_test(zeros, spread, alpha=alpha).mde_80
    diffs = np.random.default_rng(1).normal(effect, size=(1500, pairs))
    found = np.mean([paired_test(zeros, row, alpha=alpha).significant for row in diffs])
    assert found == pytest.approx(0.8, abs=0.035)
    assert seeds_needed(1.0, effect * 1.001, alpha=alpha) == pairs


@pytest.mark.parametrize("failed", [False, True])
@pytest.mark.parametrize("alpha", [1e-6, 1e-30])
def test_any_alpha_is_reached_and_the_interval_agrees(alpha, failed):
    old, new = np.random.default_rng(0).normal([[3], [1]], 0.5, (2, 44))
    old[0] = np.inf if failed else old[0]
    result = paired_test(old, new, alpha=alpha)
    assert result.significant == (result.ci[1] < 0) == (alpha == 1e-6)
    assert result.ci[0] < -2 < result.ci[1]


def test_a_p_value_beyond_sampling_is_a_true_bound():
    wins = np.where(np.arange(60) < 54, 1.0, -1.0)
    exact = scipy_stats.binomtest(54, 60).pvalue
    assert exact <= paired_test(np.zeros(60), wins).p_value < 20 * exact
    exact = 2 * scipy_stats.hypergeom.sf(37, 80, 40, 40)
    a, b = np.arange(40) >= 38, np.arange(40) < 38
    result = unpaired_test(a, b, alpha=1e-9)
    assert exact <= result.p_value < 1000 * exact
    assert 0 < result.ci[0] < 0.9


def test_seeds_needed_matches_the_textbook_table():
    assert [seeds_needed(1, effect) for effect in (0.2, 0.5, 0.8, 50)] == [199, 34, 15, 6]


def test_holm():
    assert holm([0.04, 0.001, 0.03, 0.9]) == pytest.approx([0.09, 0.004, 0.09, 0.9])


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        ([1, 2, 3], [1, 2], "3 scores and the idea 2"),
        ([1, np.nan], [1, 2], "NaN at index 1"),
        ([1], [2], "at least two"),
        ([[1, 2]], [[1, 2]], "shape"),
        (["a", "b"], [1, 2], "list of numbers"),
    ],
)
def test_bad_scores(a, b, words):
    with pytest.raises(jb.InputError, match=words):
        paired_test(a, b)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_proportional_interval_holds_the_ratios_that_scipy_does_not_reject(sign):
    rng = np.random.default_rng(0)
    baseline = sign * rng.lognormal(0, 0.4, 9)
    idea = sign * 0.15 * rng.lognormal(0, 0.1, 9)

    def p_value(shift):
        rest = idea - baseline * (1 + shift / baseline.mean())
        return scipy_stats.permutation_test((rest,), np.mean, permutation_type="samples").pvalue

    low, high = proportional_interval(baseline, idea, 0.05)
    assert max(p_value(low - 1e-6), p_value(high + 1e-6)) <= 0.05
    assert min(p_value(low + 1e-6), p_value(high - 1e-6)) > 0.05
