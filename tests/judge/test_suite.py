import itertools

import numpy as np
import pytest
from scipy import stats as scipy_stats

from jaxbench.judge import speedup, suite
from jaxbench.judge.evidence import ArmEvidence, Cost, Evidence, Finding, compare_scores
from jaxbench.stats.family import step_down

BLOCKED = [Finding("edge_optimum", "blocking", "idea", "At the edge.")]


def cell(a, b, higher=False, findings=(), width=None, epochs=None, ideal=None, flops=1):
    arms = [
        ArmEvidence(name, tuple(own), cost=Cost(1, cost, 1, 1, epochs, 1))
        for name, own, cost in (("old", a, 1), ("new", b, flops))
    ]
    evidence = Evidence(*arms, higher, compare_scores(a, b, higher, 0.05), ideal=ideal, margin=0.01)
    return suite.Cell(suite.Place("t", width, epochs), evidence, findings)


def gaining(gain, noise=0.01, seed=0, **fields):
    gaps = np.random.default_rng(seed).normal(gain, noise, 8)
    return cell(1 + gaps / 2, 1 - gaps / 2, **fields)


def test_the_correction_is_a_plain_step_down_over_t_statistics():
    diffs = np.random.default_rng(0).normal([[2], [0], [1], [-0.7]], 1, (4, 7))
    flips = np.array(list(itertools.product([1, -1], repeat=7)))
    t = abs(scipy_stats.ttest_1samp(flips[:, None] * diffs, 0, axis=2).statistic)
    wanted, p = np.zeros(4), 0
    for k in np.argsort(-t[0]):
        wanted[k] = p = max(p, np.mean(t[:, t[0] <= t[0, k]].max(axis=1) >= t[0, k] - 1e-9))
    np.testing.assert_allclose(step_down(diffs, np.zeros(4)), wanted)


def test_a_gain_does_not_depend_on_the_metrics_scale_or_direction():
    a, b = np.random.default_rng(0).uniform(0.1, 0.2, (2, 8))
    wanted = (a - b) / np.mean([a, b])
    for one in (cell(a, b), cell(1e6 * a, 1e6 * b), cell(1 - a, 1 - b, True, ideal=1.0)):
        np.testing.assert_allclose(suite.gains(one.evidence), wanted)
    assert suite.gains(cell([np.nan, 1, np.nan], [1, np.nan, np.nan]).evidence).tolist() == [
        2,
        -2,
        0,
    ]


def test_one_noisy_cell_does_not_drown_the_others():
    cells = [*(gaining(0.03, seed=k) for k in range(3)), gaining(0, 0.6, 9)]
    assert not suite.flip_test(
        np.mean([suite.gains(c.evidence) for c in cells], 0), cells[0].evidence, None
    ).significant
    assert suite.judge(cells).practical == "helps"


def test_eight_seeds_find_one_harm_among_many_wins():
    pooled = suite.judge([gaining(-0.1), *(gaining(0.1, seed=k) for k in range(23))])
    assert (pooled.practical, pooled.decisions[0].practical) == ("mixed", "harms")


def test_placebo_suites_hold_their_level():
    rng, found = np.random.default_rng(0), []
    for _ in range(200):
        gaps = rng.normal(size=8) / 50 + rng.standard_t(3, (4, 8)) * [
            [0.003],
            [0.01],
            [0.03],
            [0.1],
        ]
        found.append(suite.judge([cell(2 + g, 2 - g) for g in gaps]).practical != "inconclusive")
    assert 0.01 < np.mean(found) < 0.08


def test_a_blocked_cell_is_named_and_cannot_make_a_win_by_its_absence():
    with_it, against = (
        suite.judge([gaining(0.05), gaining(g, findings=BLOCKED, width=7)]) for g in (0.05, -0.3)
    )
    assert (with_it.practical, against.practical) == ("helps", "inconclusive")
    assert "[t, width 7]" in with_it.findings[0].message
    assert suite.judge([gaining(0.1, findings=BLOCKED)]).practical == "not judged"


def test_a_suite_is_negligible_only_if_every_cell_is():
    tiny = gaining(0, 1e-4)
    assert suite.judge([tiny, tiny]).practical == "negligible"
    assert suite.judge([tiny, gaining(0, 0.3)]).practical == "inconclusive"


def test_a_trend_is_the_slope_for_each_doubling():
    cells = [
        gaining(0.1 * np.log2(w) - e / 50, width=w, epochs=e) for w in (2, 4, 32) for e in (5, 10)
    ]
    gains = suite.judge(cells).gains
    slopes = [
        suite.slope(cells, gains, axis).estimate for axis in (suite.by_width, suite.by_length)
    ]
    assert slopes == pytest.approx([0.1, -0.1])


@pytest.mark.parametrize(
    ("factor", "estimate", "bound"), [(2, 2, None), (30, 9, "at least"), (0.3, 1, "at most")]
)
def test_a_speed_up_is_interpolated_or_else_a_bound(factor, estimate, bound):
    noise = np.random.default_rng(0).normal(1, 0.01, (2, 8))
    cells = [cell(noise[0] / n, noise[1] / (factor * n), epochs=n, flops=4) for n in (10, 30, 90)]
    found = speedup.overall([line for _, line in speedup.by_line(cells)])
    assert (found.estimate, found.flops.estimate) == pytest.approx(
        (estimate, estimate / 4), rel=0.02
    )
    assert found.bound == bound
    assert (found.ci[0] or 0) <= factor <= (found.ci[1] or np.inf)
