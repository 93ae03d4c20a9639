import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import LINE, draw_line, toy
from hypothesis import given
from hypothesis import strategies as st

import jaxbench as jb
from jaxbench.protocol import search
from jaxbench.protocol.locate import locate
from jaxbench.spec.runs import Runs
from jaxbench.spec.space import as_space, config_key, ranges, step_size_of

LR = jb.log(1e-3, 1e-2)


def located(score, *spaces, goal=search.Goal(False)):  # noqa: B008
    """Search a known function in place of training."""

    def look_up(jobs):
        assert jobs.seeds.tuning
        scores = np.array([score(**jobs.configs[row]) for row in range(len(jobs))])
        return Runs(scores[:, None], scores, np.nan * scores, 0 * scores, scores.astype(str), {})

    def train(requests):
        return list(map(look_up, requests))

    return locate([None] * len(spaces), [as_space(s) for s in spaces], 0, goal, train)


def bowl(centre):
    return lambda lr, **_: 1 + math.log10(lr / centre) ** 2


@given(st.floats(-6, 1), st.booleans())
def test_the_range_extends_to_the_optimum(exponent, higher):
    score = (lambda lr: -bowl(10**exponent)(lr)) if higher else bowl(10**exponent)
    (found,) = located(score, {"lr": LR}, goal=search.Goal(higher))
    assert abs(math.log10(found.best["lr"]) - exponent) <= 0.2501


def test_a_plateau_is_not_a_win():
    assert len(located(lambda lr: 1 + 1e-3 * lr, {"lr": LR})[0].trials) == 3


def test_extension_stops_at_the_bounds_or_the_limit():
    bounded = jb.log(1e-3, 1e-2, bounds=(None, 0.2))
    assert located(lambda lr: -lr, {"lr": bounded})[0].best == {"lr": 0.2}
    assert located(lambda lr: -lr, {"lr": LR})[0].best["lr"] == pytest.approx(100, rel=1e-4)


def test_the_search_escapes_divergence_and_step_sizes_that_learn_nothing():
    def cliff(lr):
        return math.nan if lr > 2e-5 else bowl(1e-6)(lr)

    def flat_start(lr):
        return 25 - 24 * math.exp(-3 * math.log10(lr) ** 2)

    assert located(cliff, {"lr": LR})[0].best["lr"] == pytest.approx(1e-6, rel=1e-3)
    (found,) = located(flat_start, {"lr": LR}, goal=search.Goal(False, constant=25))
    assert found.best["lr"] == pytest.approx(1, rel=1e-3)


def test_a_list_is_tried_as_given_and_the_other_arm_catches_up():
    listed = {"lr": [0.5, 0.2, 0.5, 1, 3, 4, 5, 6, 7, 8, 9]}
    fixed, refined = located(bowl(4e-3), listed, {"lr": LR})
    assert [trial.config["lr"] for trial in fixed.trials] == [0.5, 0.2, 1, 3, 4, 5, 6, 7, 8, 9]
    assert len({config_key(trial.config) for trial in refined.trials}) == 10
    assert refined.best["lr"] == pytest.approx(4e-3, rel=0.1)


def test_many_axes_are_not_a_full_product():
    def score(lr, **knobs):
        return bowl(0.1)(lr) + sum((value - 3) ** 2 for value in knobs.values())

    (found,) = located(score, {"lr": LR} | {f"k{n}": [0, 1, 2, 3] for n in range(5)})
    assert found.best == pytest.approx({"lr": 0.1} | {f"k{n}": 3 for n in range(5)}, rel=1e-4)
    assert len(found.trials) < 150


def test_the_step_size_is_the_axis_with_its_name_and_a_linear_optimum_is_found_near_its_end():
    def score(lr, decay, m):
        return bowl(0.1)(lr) + 30 * (m - 0.9) ** 2 if lr > 0.02 else math.nan

    space = {"decay": LR, "m": jb.linear(0, 0.99), "lr": jb.log(0.03, 0.3)}
    assert (step_size_of(space), list(ranges(space))) == ("lr", ["lr", "decay", "m"])
    (found,) = located(score, space)
    assert found.best["m"] == pytest.approx(0.9, abs=0.05)
    assert all(0 <= trial.config["m"] <= 0.99 for trial in found.trials)


def bench(*arguments, **options):
    return jb.run(*arguments, **options).to_dict()["bench_report"]


def test_tuned_adam_on_tabular(healthy):
    idea = healthy.to_dict()["bench_report"]["idea"]
    assert idea["mean"] < 4
    assert idea["best_cfg"]["learning_rate"] > 0.01


@pytest.mark.parametrize("own_arrays", [False, True])
def test_the_test_targets_change_no_choice(own_arrays):
    def track(change):
        (x, y), _, (test_x, test_y), _ = draw_line(np.random.default_rng(0))
        if own_arrays:
            return jb.Track.from_arrays(
                x, y, test=(test_x, change(test_y)), model=LINE.model, epochs=9
            )

        def draw(rng):
            splits = draw_line(rng)
            return splits._replace(test=(splits.test[0], change(splits.test[1])))

        return dataclasses.replace(LINE, draw=draw)

    two_knobs = jb.Arm(optax.adam, {"b1": jb.linear(0, 0.95)})
    true, false = (
        bench(toy(two_knobs, track=track(f)), seeds=10) for f in (lambda y: y, lambda y: 9 - y)
    )
    for role in ("baseline", "idea"):
        for key in ("sweep", "best_cfg", "per_seed_cfg", "trial_knobs"):
            assert true[role][key] == false[role][key]
        assert true[role]["full"]["mean"] < false[role]["full"]["mean"] / 10


def test_each_seed_reports_its_best_trial_by_validation():
    idea = bench(toy(jb.Arm(optax.adam)))["idea"]
    configs = [{"learning_rate": rate} for rate in idea["trial_knobs"]["learning_rate"][5]]
    grid = jb.sweep(LINE, jb.Arm(optax.adam), configs, seeds=6)
    assert idea["per_seed_trials"][5] == pytest.approx(grid.validation[:, 5])
    best = np.nanargmin(grid.validation[:, 5])
    assert (idea["per_seed_cfg"][5], idea["per_seed"][5]) == (configs[best], grid.test[best, 5])


def test_more_seeds_keep_the_earlier_pairs_and_a_new_root_moves_them():
    few, more, moved = (
        bench(toy(jb.Arm(optax.adam)), **options)["comparison"]["per_seed_diffs"]
        for options in ({"seeds": 11}, {"seeds": 70}, {"seeds": 6, "seed": 1})
    )
    assert more[:11] == few
    assert len(set(more) | set(moved)) == 76


def test_retuning_more_axes_gives_both_arms_the_same_trials():
    body = bench(toy(jb.Arm(optax.adam, {"b1": [0.5, 0.9]}, retune=["b1"])))
    assert body["idea"]["retuned"] == ["learning_rate", "b1"]
    assert body["idea"]["trials_per_seed"] == body["baseline"]["trials_per_seed"] == 20
    assert body["idea"]["knobs"]["b1"] == {"axis": "list", "taken_by": ["optimizer"]}


def test_the_fixed_protocol_says_what_it_does_not_cover():
    report = jb.run(toy(jb.Arm(optax.adam)), protocol="fixed").to_dict()
    idea = report["bench_report"]["idea"]
    assert idea["per_seed_cfg"] == [idea["best_cfg"]] * 8
    assert "tuning luck is not covered" in report["limitations"]


def test_a_diverged_seed_is_never_dropped():
    def fragile(lr, key):
        return optax.sgd(jnp.where(jax.random.uniform(key) < 0.3, jnp.nan, lr))

    weak = jb.Arm(lambda lr: optax.chain(optax.add_decayed_weights(1.0), optax.sgd(lr)))
    report = jb.run(toy(jb.Arm(fragile), weak))
    body = report.to_dict()["bench_report"]
    failed = body["idea"]["per_seed"].count(None)
    assert 0 < failed < 8
    assert (body["comparison"]["n_pairs"], body["comparison"]["idea_wins"]) == (8, 8 - failed)
    assert body["comparison"]["on_ranks"]
    assert not report.worked, "It wins wherever it is finite, but its failures count."
    assert "on ranks" in str(report)
