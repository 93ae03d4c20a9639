"""Arms that try where the others were located, with a known function in place of training."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lookup import LR, decay, located, study, valley

import jaxbench as jb
from jaxbench.tuning import exchange
from jaxbench.tuning.search import Trial, advance
from jaxbench.tuning.settings import Settings
from jaxbench.tuning.walls import Found


def two_regions(lr, knob):
    """The step size that suits the worse region ruins the better one, so no line leads across."""
    return np.minimum(
        valley(lr, 0.01) * valley(knob, 1.0), 1.1 * valley(lr, 1e5) * valley(knob, 1e-9)
    )


GOOD = {"lr": LR, "knob": jb.log(0.1, 10)}
POOR = {"lr": jb.log(1e4, 1e6), "knob": jb.log(1e-10, 1e-8)}


@pytest.mark.parametrize("root", range(4))
def test_an_arm_that_settled_in_the_worse_region_follows_its_copy(root):
    assert located(two_regions, POOR, root).best["knob"] < 1e-7, "Alone, it stays there."
    done = study([two_regions] * 3, [POOR, POOR, GOOD], Settings(8, root), noise=0.002)
    for arm in done.arms:
        assert np.all(arm.confirmed.winners()["knob"] > 0.1)
        low, high, *_ = arm.located.walls["knob"]
        assert 1e-3 < low < arm.located.best["knob"] < high


@pytest.mark.parametrize(
    ("there", "theirs", "moves"),
    [
        ((0.9, 1.9, 2.9, 3.9), (5, 6, 7, 8), True),
        ((0.5, 2.1, 2.5, 4.1), (5, 6, 7, 8), False),
        ((0.5, 2.1, 2.5, 4.1), (0.51, 2.1, 2.5, 4.09), True),
        ((1.5, 1.9, 3.5, 3.9), (1.5, 1.9, 3.5, 3.9), False),
    ],
    ids=["wins on every seed", "may be luck", "is like the other arm", "is like a worse arm"],
)
def test_a_better_mean_alone_moves_no_arm(there, theirs, moves):
    def trial(lr, scores):
        return Trial({"lr": lr}, np.mean(scores), scores)

    visits = [{0: trial(1.0, (1, 2, 3, 4)), 1: trial(0.1, there)}, {1: trial(0.1, theirs)}]
    choice = exchange.best_place(0, {"lr": LR}, Found({"lr": 1.0}, {}), visits, 0, False)
    asks_for_more_runs = next(choice, None) is not None
    assert asks_for_more_runs == moves


def test_a_better_step_size_does_not_drag_a_decay_to_its_flat_side():
    def trial(config):
        score = valley(config["lr"], 0.01) * decay(config["wd"], 0.1)
        return Trial(config, score, (score,) * 4)

    home, there = trial({"lr": 0.1, "wd": 0.1}), trial({"lr": 0.01, "wd": 1e-6})
    space, visits = {"lr": LR, "wd": LR}, [{0: home, 1: there}, {}]
    choice, answer = exchange.best_place(0, space, Found(home.config, {}), visits, 0, False), None
    while asked := advance([choice], {0: answer}, results := {}):
        answer = [trial(request.config) for request in asked[0]]
    assert results[0].config == {"lr": 0.01, "wd": 0.1}


def test_no_arm_follows_another_past_its_own_bound():
    bounded = {**POOR, "knob": jb.log(1e-10, 1e-8, bounds=(None, 1e-4))}
    first, _ = study([two_regions] * 2, [bounded, GOOD]).arms
    assert max(trial.config["knob"] for trial in first.located.trials) <= 1e-4


@pytest.mark.parametrize(("theirs", "more_runs"), [(0.1, 0), (1e-5, 7)])
def test_a_place_costs_runs_only_if_it_is_far_and_is_left_if_it_is_worse(theirs, more_runs):
    def score(best):
        return lambda lr, wd: valley(lr, 0.01) * decay(wd, best)

    space = {"lr": LR, "wd": jb.log(0.01, 1)}
    alone = located(score(0.1), space)
    together = study([score(0.1), score(theirs)], [space] * 2, Settings(2)).arms[0].located
    assert (together.best, together.runs) == (alone.best, alone.runs + more_runs)


@settings(max_examples=10)
@given(st.floats(-1e3, 1e3), st.floats(-3, 3), st.booleans(), st.integers(0, 10_000))
def test_the_metrics_zero_unit_and_direction_change_no_move(shift, scale, negate, root):
    def places(**options):
        done = study([two_regions] * 2, [POOR, GOOD], Settings(2, root), noise=0.05, **options)
        return [(arm.located.best, arm.located.walls) for arm in done.arms]

    factor = 10**scale * (-1 if negate else 1)
    assert places(change=lambda loss: factor * (loss + shift), higher=negate) == places()
