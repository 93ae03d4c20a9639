"""What each seed tunes on, with a known function in place of training."""

import lookup
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lookup import LR, study, tuned, valley
from scipy import stats

import jaxbench as jb
from jaxbench.tuning.settings import Settings


def decades(trials, name):
    return np.log10([trial.config[name] for trial in trials])


def bowl(lr, wd):
    return valley(lr, 0.01) * (1 + 0.1 * np.log10(wd / 0.1) ** 2)


def test_a_lone_knob_climbs_a_lattice_of_quarter_decades_from_each_arms_own_offset():
    done = study([lambda lr: valley(lr, 0.1)] * 2, [{"lr": LR}] * 2, Settings(200))
    offsets = []
    for arm in done.arms:
        for trials in arm.confirmed.climbs:
            steps = (decades(trials, "lr") - decades(trials, "lr")[0]) / 0.25
            np.testing.assert_allclose(steps, steps.round(), atol=1e-4)
            assert {-1, 0, 1} <= set(steps.round())
            assert abs(decades(trials, "lr")[0] + 1) <= 0.1251
        offsets.append([decades(trials, "lr")[0] / 0.25 % 1 for trials in arm.confirmed.climbs])
    assert stats.kstest(offsets[0], "uniform").pvalue > 1e-3
    assert stats.pearsonr(*offsets).pvalue > 1e-3


def test_with_two_knobs_a_winner_has_beaten_six_neighbours_and_gives_the_test_score():
    arm = tuned(bowl, {"wd": LR, "lr": LR})
    for trials, score in zip(arm.confirmed.climbs, arm.confirmed.chosen.test, strict=True):
        rows = (decades(trials, "wd") - decades(trials, "wd")[0]).round(3)
        assert all((rows == row).sum() >= 2 for row in (-1, 1))
        assert (rows == 0).sum() >= 3
        assert score == min(bowl(**trial.config) for trial in trials)


def test_later_seeds_look_further_and_find_what_a_ridge_hid():
    def behind_a_ridge(lr):
        x = np.log10(lr) - np.log10(first.located.place.best.config["lr"])
        return np.where(abs(x) > 0.99, valley(lr, 0.1) + 5, 1 + abs(x) - 1.5 * (x > 0.5))

    first = tuned(lambda lr: valley(lr, 0.1), {"lr": LR})
    (arm,) = study([behind_a_ridge], [{"lr": LR}], Settings(32)).arms
    scores = arm.confirmed.chosen.test
    assert scores[:8].min() >= 1 > np.median(scores[24:])


def test_the_lattice_learns_to_lean_along_a_valley():
    def slanted(lr, wd):
        return valley(lr * wd, 1e-3) ** 2 * (1 + 0.02 * np.log10(wd / 0.1) ** 2)

    (arm,) = study([slanted], [{"lr": LR, "wd": LR}], Settings(32)).arms
    assert arm.tuning.guide.slopes["wd"] == pytest.approx(-1, abs=0.2)
    assert arm.confirmed.chosen.test[16:].mean() < 1.08


def test_no_trial_passes_a_bound_and_every_list_is_tuned_on_every_seed():
    def score(lr, m, kind):
        return valley(lr, 30) - m + 0.1 * (kind == "a")

    space = {"lr": jb.log(0.1, 0.5, bounds=(None, 1)), "m": jb.linear(-1, 0.8), "kind": list("abc")}
    for trials in tuned(score, space).confirmed.climbs:
        assert max(trial.config["lr"] for trial in trials) == 1
        assert max(trial.config["m"] for trial in trials) == 0.8
        assert {trial.config["kind"] for trial in trials} == {"a", "b", "c"}
        assert trials[0].config["kind"] != "a"


def test_only_the_lists_in_retune_are_tuned_on_every_seed():
    def score(lr, a, b):
        return valley(lr, 0.1) + (a - 2) ** 2 + (b - 3) ** 2

    arm = tuned(score, {"lr": LR, "a": [1, 2, 3], "b": [1, 2, 3]}, retune=["a"])
    tried = [trial.config for trials in arm.confirmed.climbs for trial in trials]
    assert ({config["a"] for config in tried}, {config["b"] for config in tried}) == (
        {1, 2, 3},
        {3},
    )


@pytest.mark.parametrize("cap", [1, 2, 5])
def test_trials_caps_a_seeds_runs(cap):
    (arm,) = study([bowl], [{"lr": LR, "wd": LR}], Settings(16, trials=cap)).arms
    assert {len(trials) for trials in arm.confirmed.climbs} == {cap}


@pytest.mark.parametrize("axis", [[1e-4, 1e-3], jb.linear(0, 10)])
def test_a_listed_or_linear_step_size_is_searched_by_its_ratio(axis):
    assert tuned(lambda lr: valley(lr, 0.03), {"lr": axis}).confirmed.chosen.test.max() < 1.05


@pytest.mark.parametrize("axis", [jb.log(0.8, 0.9), jb.linear(0, 0.9999)])
def test_a_momentum_is_tuned_on_its_distance_from_one(axis):
    def score(momentum):
        assert (momentum < 1).all()
        return 1 + np.log10((1 - momentum) / 0.002) ** 2

    assert tuned(score, {"momentum": axis}).confirmed.chosen.test.max() < 1.02


def test_an_arms_runs_do_not_depend_on_its_rival():
    def baseline(rival, space):
        done = study([bowl, rival], [{"lr": LR, "wd": LR}, space], Settings(16), noise=0.05)
        return done.arms[0].located.trials, done.arms[0].confirmed.climbs

    assert baseline(bowl, {"lr": LR, "wd": LR}) == baseline(lambda lr: valley(lr, 3), {"lr": LR})


@settings(max_examples=20)
@given(st.floats(-1e3, 1e3), st.floats(-3, 3), st.booleans(), st.booleans(), st.integers(0, 10_000))
def test_the_metrics_zero_unit_and_direction_change_no_choice(shift, scale, negate, named, root):
    def score(wd, m, kind, **step):
        (lr,) = step.values()
        loss = valley(lr * (1 + (kind == "b")), 0.01) * lookup.decay(wd, 0.1)
        return np.round(loss * (1 + (m - 0.7) ** 2 + 0.1 * (kind == "a")), 6)

    def choices(**options):
        space = {"lr" if named else "gain": jb.log(1e-5, 1e-4), "wd": jb.log(1e-3, 1e-2)}
        space |= {"m": jb.linear(0, 1), "kind": ["a", "b"]}
        done = study([score] * 2, [space] * 2, Settings(16, root), noise=0.05, **options)
        tried = [([t.config for t in arm.located.trials], arm.configs) for arm in done.arms]
        ours = [f.code for f in done.decisions[0].findings if f.code in ("held_back", "unsettled")]
        return tried, [arm.ranges for arm in done.evidence[0].arms.values()], ours

    factor = 10**scale * (-1 if negate else 1)
    assert choices(change=lambda loss: factor * (loss + shift), higher=negate) == choices()


@pytest.mark.slow
def test_starts_that_are_three_decades_off_are_not_a_win():
    def arm(a, b):
        return lambda lr, wd: valley(lr, 3e-3 * a) * lookup.decay(wd, 3e-3 * b)

    def significant(root):
        scores = [arm(*moved) for moved in 10 ** np.random.default_rng(root).uniform(-3, 3, (2, 2))]
        done = study(scores, [{"lr": LR, "wd": LR}] * 2, Settings(16, root), noise=0.02)
        return done.evidence[0].comparison.significant

    assert sum(map(significant, range(200))) <= 18


@pytest.mark.parametrize("one_score", [False, True])
def test_sixty_runs_give_a_verdict_from_a_good_start(one_score):
    table = lookup.ScoreTable(256, one_score=one_score)
    arms = [lookup.scaled(factor, space={"lr": jb.log(0.03, 0.3)}) for factor in (1, 0.7)]
    report = jb.run(jb.Experiment(table, *arms), max_runs=60, seed=2)
    body = report.to_dict()["bench_report"]
    assert report.worked
    assert body["baseline"]["cost"]["runs"] + body["idea"]["cost"]["runs"] <= 60


@pytest.mark.parametrize(("gain", "evens"), [(0.0, True), (0.5, False)])
def test_a_knob_that_only_buys_more_draws_does_not_win(gain, evens):
    def chaotic(level):
        return lambda lr, idle=0: level * valley(lr, 0.1) * rng.lognormal(0, 0.1, len(lr))

    rng = np.random.default_rng(0)
    spaces = [{"lr": LR}, {"lr": LR, "idle": LR}]
    done = study([chaotic(1), chaotic(1 - gain)], spaces, Settings(128))
    plain, richer = ([len(trials) for trials in arm.confirmed.climbs] for arm in done.arms)
    assert (min(np.subtract(plain, richer)) == 0) == evens
    assert done.decisions[0].worked != evens
