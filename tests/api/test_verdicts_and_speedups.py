"""A verdict or a speed-up does not follow from how an experiment happened to be written."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import findings
from tiny import LINEAR, TINY, mse, sgd

import jaxbench as jb


@pytest.mark.slow
def test_an_idea_that_harms_has_no_speed_up():

    def few_rows(rng):
        x = rng.normal(size=(3, 40, 30))
        return jb.Splits(
            *zip(x, 2 * x[..., 0] + 2 * x[..., 1] + rng.normal(size=(3, 40)), strict=True)
        )

    model = (lambda key, x: (jnp.zeros(30), jnp.zeros(())), lambda p, x: x @ p[0] + p[1])
    track = jb.Track("overfit", few_rows, mse, model=model, batch_size=20)
    experiment = jb.Experiment(track, sgd(0.1), sgd(0.2))
    report = jb.suite(experiment, epochs=[20, 180], seeds=32, accept="held_back").to_dict()
    assert report["practical_verdict"] == "harms"
    assert report["speedup"] is None, "Longer training never helps the baseline."


@pytest.mark.slow
def test_an_arm_is_not_faster_than_itself():
    report = jb.suite(jb.Experiment(TINY, sgd(0.01), sgd(0.01)), epochs=[5, 15, 45]).to_dict()
    assert report["speedup"]["estimate"] == pytest.approx(1)
    assert (report["speedup"]["ci"][0] or 0) <= 1.01


@pytest.mark.slow
def test_a_saturated_problem_gives_no_speed_up():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(200, 2)), rng.integers(2, size=200)
    x[:, 0] += 20 * y
    track = jb.Track.from_arrays(x, y, model=(lambda key, x: jnp.zeros((2, 2)), LINEAR[1]))
    report = jb.suite(jb.Experiment(track, sgd(0.1), sgd(0.1)), epochs=[20, 60]).to_dict()
    assert report["speedup"] is None


@pytest.mark.slow
def test_a_suite_takes_its_lengths_as_an_array():
    report = jb.suite(jb.Experiment(TINY, sgd(0.01), sgd(0.1)), epochs=np.array([1, 2]), seeds=2)
    assert len(report.cells) == 2


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_a_starting_range_does_not_decide_the_verdict(seed):

    def adamw(name, low, high):
        space = {"learning_rate": jb.log(1e-4, 1e-2), "weight_decay": jb.log(low, high)}
        return jb.Arm(optax.adamw, space, name=name)

    experiment = jb.Experiment("tabular", adamw("low", 1e-4, 1e-2), adamw("high", 1e-2, 1.0))
    report = jb.run(experiment, seed=seed, seeds=16).to_dict()["bench_report"]
    assert abs(report["comparison"]["delta_mean"]) < 0.06 * report["baseline"]["full"]["mean"]


@pytest.mark.slow
def test_an_arm_that_a_range_holds_back_does_not_lose_in_silence():
    narrow = jb.Arm(optax.adam, {"learning_rate": jb.linear(1e-4, 3e-3)}, name="narrow")
    wide = jb.Arm(optax.adam, {"learning_rate": jb.linear(1e-4, 3e-2)}, name="wide")
    report = jb.run(jb.Experiment("tabular", narrow, wide))
    assert not report.worked
    assert ("held_back", "baseline", "blocking") in findings(report)


@pytest.mark.slow
def test_a_problem_whose_answer_is_a_constant_can_be_judged():
    curvature = jnp.linspace(0.5, 30, 10)
    track = jb.Track(
        "quadratic",
        lambda rng: jb.Splits(*((x, x) for x in rng.normal(0, 0.6, (3, 256, 10)))),
        lambda outputs, y: 0.5 * jnp.mean((outputs - y) ** 2 @ curvature),
        model=(lambda key: jnp.ones(10), lambda theta, x: jnp.broadcast_to(theta, x.shape)),
        outputs=10,
        batch_size=64,
    )
    report = jb.run(jb.Experiment(track, jb.Arm(optax.sgd), jb.Arm(optax.adam))).to_dict()
    assert report["system_judged"]


@pytest.mark.slow
def test_equal_compute_does_not_depend_on_the_order_of_a_list():

    def steps(widths):
        baseline = jb.Arm(optax.adam, {"learning_rate": [0.01], "width": widths})
        idea = jb.Arm(optax.sgd, {"learning_rate": [0.05], "width": [16, 17]})
        report = jb.run(
            jb.Experiment("tabular", baseline, idea, epochs=4), seeds=2, budget="compute"
        )
        return report.to_dict()["bench_report"]["idea"]["cost"]["steps"]

    assert steps([32, 8]) == steps([8, 32])


def test_how_to_run_never_names_another_experiment():

    def sgd(lr):
        return optax.sgd(lr, momentum=0.9)

    command = jb.race([jb.Arm(sgd), "adam"], TINY, seeds=2).to_dict()["how_to_run"]
    assert "'sgd'" not in command
    assert '"sgd"' not in command
