"""What each seed tunes on, with a known function in place of training."""

import lookup
import numpy as np
import pytest
from lookup import LR
from scipy import stats

import jaxbench as jb
from jaxbench.spec.runs import Runs
from jaxbench.spec.seeds import Seeds
from jaxbench.spec.space import as_space
from jaxbench.tuning import confirm
from jaxbench.tuning.settings import Settings


def valley(jobs):
    return sum(np.log10(values.astype(float)) ** 2 for values in jobs.configs.columns.values())


def trainer(score):
    def look_up(jobs):
        loss = np.zeros(len(jobs)) + score(jobs)
        return Runs(loss[:, None], loss, loss, 0 * loss, np.full(len(jobs), ""), {})

    return lambda requests: list(map(look_up, requests))


def confirmed(*arms, seeds=8, trials=None, score=valley, root=0):
    tunings = [
        confirm.SeedTuning(None, as_space(space), at, tuple(space), k)
        for k, (space, at) in enumerate(arms)
    ]
    batches = confirm.confirm(tunings, Seeds.of(root, range(seeds)), trials, False, trainer(score))
    return list(batches)[-1]


@pytest.mark.parametrize("count", [None, 2, 9])
def test_one_axis_is_covered_evenly_from_each_arms_own_offset(count):
    arm = ({"lr": LR}, {"lr": 1.0})
    found = [confirmed(arm, arm, trials=count, root=root) for root in range(40)]
    ours, theirs = (np.sort(np.log10([arms[k].knobs["lr"] for arms in found])) for k in (0, 1))
    gap = 1.25 / (count or 5)
    np.testing.assert_allclose(np.diff(ours), gap)
    offsets = [(own[..., 0].ravel() + 0.625) / gap for own in (ours, theirs)]
    assert stats.kstest(offsets[0], "uniform").pvalue > 1e-3
    assert stats.pearsonr(*offsets).pvalue > 1e-3


def test_two_axes_get_two_hypercubes_and_the_other_arm_as_many_trials():
    two, one = confirmed(({"wd": LR, "lr": LR}, {"lr": 1.0, "wd": 1.0}), ({"lr": LR}, {"lr": 1.0}))
    assert two.validation.shape == one.validation.shape == (8, 20)
    leader = two.validation[:, :10].argmin(axis=1)
    for name, decades in [("lr", 2), ("wd", 3)]:
        first, second = np.split(np.log10(two.knobs[name]), 2, axis=1)
        np.testing.assert_allclose(np.diff(np.sort(first)), decades / 10)
        np.testing.assert_allclose(np.diff(np.sort(second)), decades / 20)
        assert abs(second.mean(axis=1) - first[range(8), leader]).max() <= decades / 40
    np.testing.assert_array_equal(two.best, two.validation.argmin(axis=1))
    np.testing.assert_array_equal(two.chosen.test, two.validation.min(axis=1))


def test_an_unlucky_centre_is_forgotten():
    (arm,) = confirmed(({"lr": LR}, {"lr": 0.03}), seeds=64)
    winners = np.log10(arm.winners()["lr"])
    assert np.log10(arm.knobs["lr"][8:16]).mean() == pytest.approx(winners[:8].mean(), abs=0.1)
    assert winners[:8].max() < -0.8
    assert abs(winners[32:]).max() < 0.13


def test_from_32_seeds_on_the_centre_moves_half_way():
    # Each seed is best at one of two values, so the winners' mean differs from batch to batch.
    best = np.random.default_rng(0).choice([-0.5, 0.5], 64)

    def score(jobs):
        return abs(np.log10(jobs.configs.columns["lr"].astype(float)) - best[jobs.seeds.numbers])

    (arm,) = confirmed(({"lr": LR}, {"lr": 1.0}), seeds=64, trials=200, score=score)
    windows = np.log10(arm.knobs["lr"]).reshape(8, -1).mean(axis=1)
    winners, centre = np.log10(arm.winners()["lr"]).reshape(8, 8).mean(axis=1), 0.0
    for batch, share in enumerate([1, 1, 1, 0.5, 0.5, 0.5, 0.5, 0.5]):
        assert windows[batch] == pytest.approx(centre, abs=0.004)
        centre += share * (winners[batch] - centre)


def test_no_trial_passes_a_bound_and_a_list_is_covered():
    space = {"lr": jb.log(0.1, 0.5, bounds=(None, 1)), "m": jb.linear(-1, 0.9), "kind": ["a", "b"]}
    at = {"lr": 1.0, "m": 0.9, "kind": "a"}
    (arm,) = confirmed((space, at), seeds=16, trials=20, score=lambda j: -j.configs.columns["m"])
    assert 0.9 < arm.knobs["lr"].max() <= 1
    assert -1 <= arm.knobs["m"].min() < -0.9 < 0.89 < arm.knobs["m"].max() <= 0.9
    assert (arm.knobs["kind"] == "a").sum(axis=1).tolist() == [10] * 16


def test_starts_that_are_three_decades_off_are_not_a_win():
    def arm(a, b):
        return lambda lr, wd: lookup.valley(lr, 3e-3 * a) * lookup.decay(wd, 3e-3 * b)

    def significant(root):
        scores = [arm(*own) for own in 10 ** np.random.default_rng(root).uniform(-3, 3, (2, 2))]
        done = lookup.study(scores, [{"lr": LR, "wd": LR}] * 2, Settings(16, root), noise=0.02)
        return done.evidence[0].comparison.significant

    assert sum(map(significant, range(200))) <= 18
