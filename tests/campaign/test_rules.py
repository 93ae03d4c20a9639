"""How seeds and alpha are spent, on the table runner."""

import numpy as np
import pytest
from lookup import TABLE, arm, scaled
from scipy import stats

import jaxbench as jb
from jaxbench.campaign import stopping
from jaxbench.runners.table import ScoreTable


def fixed(level, name, noise=0.002, **fields):
    return arm(lambda: level, None, name, noise, list(name.encode()), **fields)


@pytest.mark.slow
def test_no_worse_counts_from_the_best_champion_though_smaller_gains_come_between(tmp_path):
    night, seen = jb.Campaign(tmp_path, TABLE, fixed(1.0, "first")), []
    steps = (1.016, 0.02), (1.003, None), (1.022, 0.02), (1.015, 0.02), (0.9, None), (0.925, 0.02)
    for k, (level, no_worse) in enumerate(steps):
        attempt = night.attempt(fixed(level, f"idea {k}"), no_worse=no_worse)
        seen.append((attempt.status == "kept", night.to_dict()["best"]))
    assert [kept for kept, _ in seen] == [True, True, False, True, True, False]
    assert [best for _, best in seen] == ["first"] * 4 + ["idea 4"] * 2
    assert night.alpha_left == pytest.approx(0.05 / 4)  # Only the outright win gave its share back.


def test_no_worse_is_a_share_of_what_is_left_to_gain(tmp_path):
    task = ScoreTable(256, higher_is_better=True, ideal=1.0)
    accuracy = {"change": lambda error: 1 - error}
    night = jb.Campaign(tmp_path, task, fixed(0.1, "first", **accuracy))
    worse, near = (fixed(error, str(error), **accuracy) for error in (0.104, 0.101))
    assert night.attempt(near).status == "discarded"
    assert [night.attempt(one, no_worse=0.02).status for one in (worse, near)] == [
        "discarded",
        "kept",
    ]
    assert "less than 2% behind first" in str(jb.load(tmp_path / "attempts/3"))


def test_again_doubles_the_seeds_and_each_confirmation_is_new(tmp_path):
    night = jb.Campaign(tmp_path, TABLE, fixed(1.0, "first", 0.1))
    for k in range(40):
        if (first := night.attempt(fixed(0.95, f"idea {k}", 0.1))).near_miss and not first.alpha:
            break
    assert first.status == "discarded"
    tries = [first]
    while tries[-1].status != "kept" and len(tries) < 4:
        tries.append(night.again(first.number))
    assert tries[1].number == first.number + 1
    assert tries[-1].screen.seeds > first.screen.seeds
    roots = [
        jb.load(path).to_dict()["bench_report"]["seed"]
        for path in night.to_frame().query("alpha > 0").report
    ]
    assert len(set(roots)) == len(roots)
    for number in (0, 99):
        with pytest.raises(jb.InputError, match=f"ttempt {number}"):
            night.again(number)


def test_an_idea_with_a_far_start_is_kept_and_its_report_passes_an_audit(tmp_path):
    night = jb.Campaign(tmp_path, TABLE, scaled(1.0))
    attempt = night.attempt(scaled(0.8, space={"lr": jb.log(10, 100)}))
    assert attempt.status == "kept"
    assert jb.audit(attempt.report.replace(".html", ".json")).worked
    assert night.to_dict()["total"]["gain"] == pytest.approx(0.2, abs=0.03)


def test_a_gain_within_the_margin_spends_no_alpha_and_by_default_there_is_none(tmp_path):
    for margin, status in ((0.01, "discarded"), (None, "kept")):
        night = jb.Campaign(tmp_path / status, TABLE, fixed(1.0, "first", 1e-4), margin=margin)
        attempt = night.attempt(fixed(0.996, "small", 1e-4))
        assert (attempt.status, bool(attempt.alpha)) == (status, margin is None)
        assert (attempt.smallest_gain > 0.004) == (status == "discarded")


@pytest.mark.slow
def test_a_champion_can_be_checked_against_a_pinned_baseline(tmp_path):
    night = jb.Campaign(tmp_path, TABLE, scaled(1.0, space={"lr": [0.01]}))
    assert night.attempt(scaled(0.9)).status == "kept"
    assert night.check(epochs=[1, 2]).worked


@pytest.mark.parametrize("dear", [False, True])
def test_the_stated_power_is_that_of_a_plain_loop_over_both_stages(dear):
    screen = stopping.Screen(8 if dear else 48, dear=dear)
    confirmation = stopping.Confirmation("auto", alpha=0.004, max_seeds=32 if dear else 128)
    gain, rng, looks = (
        stopping.detectable(screen, confirmation),
        np.random.default_rng(1),
        confirmation.looks(),
    )

    def is_kept():
        draws, bar = rng.normal(gain, size=(2, 128)), stopping.BAR * confirmation.least_gain
        for n in screen.batches(1, dear):
            seen = draws[0, :n].mean(), draws[0, :n].std(ddof=1), n, screen.seeds, bar
            if stopping.passes(*seen):
                break
            if stopping.falls_short(*seen):
                return False
        for n in confirmation.batches(1, dear):
            mean, sd = draws[1, :n].mean(), draws[1, :n].std(ddof=1)
            if stats.t.sf(mean / sd * n**0.5, n - 1) <= 0.002 * looks.get(n, -1):
                return True
            if stopping.hopeless(mean, sd, n, confirmation):
                return False
        return False

    assert np.mean([is_kept() for _ in range(600)]) == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("alpha", [0.05, 1e-3, 1e-6])
@pytest.mark.parametrize("most", [32, 100, 128])
def test_a_confirmations_looks_share_its_alpha_and_each_can_be_reached(alpha, most):
    settings = stopping.Confirmation("auto", alpha=alpha, max_seeds=most)
    looks = settings.looks()
    assert sum(looks.values()) == pytest.approx(1)
    assert all(2 / 2**n <= alpha * share for n, share in looks.items())
    assert set(looks) <= set(settings.batches(1, False)) <= set(settings.batches(1, True))


def test_a_large_gain_over_a_noisy_champion_has_a_narrow_interval_below_all_of_it(tmp_path):
    campaign = jb.Campaign(tmp_path, TABLE, fixed(1.0, "noisy", noise=0.25))
    low, high = campaign.attempt(fixed(0.1, "far better")).confirmation.ci
    assert 0.8 < low < 0.9 < high < 0.95
