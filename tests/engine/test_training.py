import traceback

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import LINE, compilations, plain_loop, short, toy, with_choices

import jaxbench as jb

pytestmark = pytest.mark.usefixtures("layout")

RATES = [{"learning_rate": 0.003}, {"learning_rate": 0.02}]


@pytest.mark.slow
def test_a_sweep_equals_a_plain_loop():
    track = short("tabular", epochs=3)
    grid = jb.sweep(track, jb.Arm(optax.adam), RATES, seeds=3)
    assert grid.curves.shape == (2, 3, len(grid.steps))
    np.testing.assert_array_equal(grid.curves[..., -1], grid.validation)
    for row, seed in [(0, 0), (1, 2)]:
        expected = plain_loop(track, jb.model("mlp_tiny"), optax.adam(**RATES[row]), seed)
        assert [grid.validation[row, seed], grid.test[row, seed]] == pytest.approx(
            expected, rel=1e-3
        )


@pytest.mark.slow
def test_both_arms_see_the_same_data_weights_order_and_keys():
    def spy(optimizer):
        def learner(lr):
            inner = jb.from_optax(optimizer(lr))

            def step(problem, state, batch, key):
                seen = {
                    "batch": batch.x[:, 0] + batch.y,
                    "weights": state.params["w"],
                    "keys": jax.random.key_data(jnp.stack([key, batch.key])),
                }
                return inner.step(problem, state, batch, key)[0], seen

            return inner._replace(step=step)

        return jb.Arm(learner)

    seen = []
    model = (lambda key: {"w": jax.random.normal(key, (3,))}, lambda params, x: x @ params["w"])
    check = lambda idea, baseline: seen.extend([idea, baseline]) is None  # noqa: E731
    jb.run(toy(spy(optax.adam), spy(optax.sgd), model=model, mechanism_check=check), seeds=3)
    idea, baseline = seen
    np.testing.assert_array_equal(idea["batch"], baseline["batch"])
    np.testing.assert_array_equal(idea["keys"], baseline["keys"])
    np.testing.assert_array_equal(idea["weights"][:, 0], baseline["weights"][:, 0])
    assert len(np.unique(idea["weights"][:, 0])) == 9
    assert len(np.unique(idea["keys"].reshape(-1, 2), axis=0)) == 3 * 40 * 2
    assert not np.array_equal(idea["weights"][:, 1], baseline["weights"][:, 1])


@pytest.mark.slow
def test_a_second_experiment_of_the_same_shapes_compiles_nothing():
    def experiment():
        idea = jb.Arm(lambda lr, b1: optax.adam(lr, b1, 0.987), {"b1": [0.5, 0.9]})
        return toy(idea, jb.Arm(lambda lr: optax.sgd(lr, 0.123)))

    with with_choices(free_density=1e7), compilations() as first:
        jb.run(experiment())
    with with_choices(free_density=1e7), compilations() as second:
        jb.run(experiment(), seed=5)
    assert first
    assert not second


def test_changed_globals_and_constants_are_never_served_a_stale_program():
    scale = np.ones((3, 1), np.float32)
    arm = jb.Arm(lambda lr: optax.stateless(lambda g, _: {"w": -lr * scale * g["w"]}))
    before = jb.sweep(LINE, arm, [{"lr": 0.01}, {"lr": 0.02}], seeds=1).test
    scale = 2 * scale
    assert jb.sweep(LINE, arm, [{"lr": 0.01}], seeds=1).test[0] == pytest.approx(before[1])


GAIN = 1.0


@jax.jit
def gained(value):
    return GAIN * value


def test_a_changed_global_reaches_a_users_own_jit(monkeypatch):
    arm = jb.Arm(lambda lr: optax.sgd(gained(lr)))
    before = jb.sweep(LINE, arm, [{"lr": 0.01}, {"lr": 0.02}], seeds=1).test
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    assert jb.sweep(LINE, arm, [{"lr": 0.01}], seeds=1).test[0] == pytest.approx(before[1])


def test_a_sweep_runs_the_whole_grid_and_keeps_both_probes_of_one_name():
    def learner(a, b):
        step, finish = (lambda _, w, *rest: (w, {"x": a})), (lambda _, w: (w, {"x": b}))
        return jb.Learner(lambda _, weights, key: weights, step, finish)

    grid = jb.sweep(LINE, jb.Arm(learner, {"a": jb.linear(1, 5), "b": jb.linear(1, 5)}), seeds=1)
    pairs = list(zip(grid.probes["x_by_step"][:, 0, -1], grid.probes["x"][:, 0], strict=True))
    assert pairs == [(a, b) for a in range(1, 6) for b in range(1, 6)]


def test_programs_that_differ_only_in_which_knob_they_read_are_told_apart():
    first, second = (
        jb.sweep(LINE, jb.Arm(optimizer), [{"a": 0.001, "b": 0.05}], seeds=1).test[0, 0]
        for optimizer in (lambda a, b: optax.sgd(a), lambda a, b: optax.sgd(b))
    )
    assert second < first / 10


@pytest.mark.slow
def test_results_do_not_depend_on_calls_or_pieces():
    arm, configs = jb.Arm(optax.noisy_sgd), RATES
    whole = jb.sweep(LINE, arm, configs, seeds=70)
    assert len(np.unique(whole.test)) == 140
    with with_choices(call_work=1):  # A step at a time.
        cut = jb.sweep(LINE, arm, configs, seeds=3)
    np.testing.assert_allclose(cut.curves, whole.curves[:, :3], rtol=1e-5)
    np.testing.assert_allclose(cut.test, whole.test[:, :3], rtol=1e-5)
    np.testing.assert_allclose(cut.probes["loss"], whole.probes["loss"][:, :3], rtol=1e-5)


def test_integers_and_flags_are_static_and_floats_are_traced():
    seen = set()

    def optimizer(lr, nesterov, every):
        seen.add((isinstance(lr, float), nesterov, every))
        return optax.sgd(lr * every, 0.5, nesterov)

    configs = [
        {"lr": lr, "nesterov": flag, "every": 2} for lr in (1, 0.1) for flag in (True, False)
    ]
    jb.sweep(LINE, jb.Arm(optimizer), configs, seeds=1)
    assert seen == {(False, True, 2), (False, False, 2)}


def test_code_that_branches_on_a_float_gets_its_value():
    def optimizer(lr, boost):
        return optax.sgd(2 * lr if boost > 0.5 else lr)

    configs = [{"lr": 0.01, "boost": 0.9}, {"lr": 0.02, "boost": 0.1}, {"lr": 0.01, "boost": 0.1}]
    scores = jb.sweep(LINE, jb.Arm(optimizer), configs, seeds=1).test[:, 0]
    assert scores[0] == pytest.approx(scores[1])
    assert scores[0] < scores[2]


def test_zero_is_not_taken_for_a_positive_value():
    arm = jb.Arm(lambda lr, extra: optax.sgd(lr + extra if extra > 0 else lr / 2))
    configs = [{"lr": 0.01, "extra": 0.01}, {"lr": 0.04, "extra": 0.0}]
    scores = jb.sweep(LINE, arm, configs, seeds=1).test[:, 0]
    assert scores[0] == pytest.approx(scores[1])


def test_a_diverged_classifier_has_no_accuracy():
    x = np.random.default_rng(0).normal(size=(60, 2))
    track = jb.Track.from_arrays(x, x[:, 0] > 0, epochs=2)
    model = (lambda key: jnp.ones((2, 2)), lambda w, x: x @ w)
    arm = jb.Arm(lambda lr: optax.sgd(jnp.sqrt(lr)), model=model)
    scores = jb.sweep(track, arm, [{"lr": 1.0}, {"lr": -1.0}], seeds=1).test[:, 0]
    assert scores[0] > 0.8
    assert np.isnan(scores[1])


def test_a_run_that_cannot_fit_is_refused():
    giant = (lambda key: jnp.zeros((10**6, 10**6)), lambda w, x: x @ w[:3, :1])
    with pytest.raises(jb.InputError, match="does not fit in memory"):
        jb.sweep(LINE, jb.Arm(optax.sgd, model=giant), RATES)
    with pytest.raises(jb.InputError, match="does not fit in memory"):
        jb.run(toy(jb.Arm(optax.sgd), epochs=10**10))


def test_a_fault_in_the_users_code_shows_only_their_line():
    def broken(lr):
        return optax.stateless(lambda g, p: g["missing"])

    with pytest.raises(KeyError) as caught:
        jb.sweep(LINE, jb.Arm(broken), [{"lr": 0.1}])
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert 'g["missing"]' in frames[-1].line
    assert not any("site-packages/jax/" in frame.filename for frame in frames)
