"""Arms that try where the others were located, with a known function in place of training."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lookup import LR, decay, located, study, valley

import jaxbench as jb
from jaxbench.tuning import exchange
from jaxbench.tuning.lines import Scored, Valley
from jaxbench.tuning.place import RoughPlace
from jaxbench.tuning.search import Score, advance
from jaxbench.tuning.settings import Settings


def two_regions(lr, knob):
    """The step size that suits the worse region ruins the better one, so no line leads across."""
    return np.minimum(
        valley(lr, 0.01) * valley(knob, 1.0), 1.1 * valley(lr, 1e5) * valley(knob, 1e-9)
    )


GOOD = {"lr": LR, "knob": jb.log(0.1, 10)}
POOR = {"lr": jb.log(1e4, 1e6), "knob": jb.log(1e-10, 1e-8)}


@pytest.mark.parametrize("root", range(4))
def test_an_arm_that_settled_in_the_worse_region_follows_its_copy(root):
    assert located(two_regions, POOR, root).place.best.config["knob"] < 1e-7, (
        "Alone, it stays there."
    )
    done = study([two_regions] * 3, [POOR, POOR, GOOD], Settings(8, root), noise=0.002)
    for arm in done.arms:
        assert all(config["knob"] > 0.1 for config in arm.configs)
        low, high, *_ = arm.located.place.walls["knob"]
        assert 1e-3 < low < arm.tuning.guide.centre["knob"] < high


@pytest.mark.parametrize(
    ("errors", "theirs", "moves"),
    [
        ([1, 2, 1], 8, True),
        ([1, 2, 2.1], 8, False),
        ([1.95], 8, False),
        ([1.95], 1.951, True),
        ([2.5], 2.5, False),
    ],
    ids=["wins twice", "wins once", "may be luck", "is like the other arm", "is like a worse arm"],
)
def test_a_better_score_alone_moves_no_arm(errors, theirs, moves):
    def place(wd, error):
        return RoughPlace(Scored(Score(error, 0), {"lr": 0.1, "wd": wd}), Valley(8, 0.1), {}, ())

    space = {"lr": LR, "wd": LR}
    visit = exchange.visit(space, place(1.0, 2), [(space, place(1e-4, theirs))], 0)
    answer = None
    left = list(errors)
    while (asked := advance([visit], {0: answer}, {})) and left:
        answer = [Score(left.pop(0), 0) for _ in asked[0]]
    assert (bool(asked), left) == (moves, [])


def test_no_arm_follows_another_past_its_own_bound():
    bounded = {**POOR, "knob": jb.log(1e-10, 1e-8, bounds=(None, 1e-4))}
    first, _ = study([two_regions] * 2, [bounded, GOOD]).arms
    assert max(trial.config["knob"] for trial in first.located.trials) <= 1e-4


@pytest.mark.parametrize(("theirs", "more_runs"), [(0.1, 0), (1e-5, 1)])
def test_a_place_costs_runs_only_if_it_is_far_and_is_left_if_it_is_worse(theirs, more_runs):
    def score(best):
        return lambda lr, wd: valley(lr, 0.01) * decay(wd, best)

    space = {"lr": LR, "wd": jb.log(0.01, 1)}
    alone = located(score(0.1), space)
    together = study([score(0.1), score(theirs)], [space] * 2, Settings(2)).arms[0].located
    assert (together.place, together.runs) == (alone.place, alone.runs + more_runs)


@settings(max_examples=10)
@given(st.floats(-1e3, 1e3), st.floats(-3, 3), st.booleans(), st.integers(0, 10_000))
def test_the_metrics_zero_unit_and_direction_change_no_move(shift, scale, negate, root):
    def places(**options):
        done = study([two_regions] * 2, [POOR, GOOD], Settings(2, root), noise=0.05, **options)
        return [(arm.located.place.best.config, arm.located.place.walls) for arm in done.arms]

    factor = 10**scale * (-1 if negate else 1)
    assert places(change=lambda loss: factor * (loss + shift), higher=negate) == places()
