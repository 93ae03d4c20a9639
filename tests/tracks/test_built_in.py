import numpy as np
import optax
import pytest
from helpers import parts
from scipy.integrate import solve_ivp
from sklearn.linear_model import LinearRegression

import jaxbench as jb
from jaxbench.importers.reports import FRIEDMAN
from jaxbench.spec import catalog
from jaxbench.spec.seeds import Seed, Stream
from jaxbench.tracks import markov, pendulum
from jaxbench.tracks.track import draw_data, score_references

SMALL = sorted(catalog.TRACKS.keys() - catalog.SIZED_TRACKS.keys())
"""test_generated.py has the others."""


def drawn(track, number):
    return draw_data(track, Seed(0, number))


def test_every_model_is_some_tracks_default():
    of_data_sets = {"resnet", "gpt"}  # test_datasets.py trains these.
    named = {jb.Track.named(name).model for name in SMALL}
    assert named | of_data_sets | {"decoder"} == set(catalog.MODELS)
    assert type(jb.Track.named("language").model) is type(jb.model("decoder"))


@pytest.mark.parametrize("name", SMALL)
class TestContract:
    def test_data_depends_on_the_seed_alone_and_splits_are_apart(self, name):
        track = jb.Track.named(name)
        first, again, other = (parts(track, n) for n in (0, 0, 1))
        np.testing.assert_equal(first, again)
        assert not np.array_equal(first[0][0], other[0][0])
        train, validation, test = ({row.tobytes() for row in x} for x, _ in first)
        allowed = 0.05 * len(test) if name == "sequence" else 0  # Likely sequences do recur.
        assert len(train & test) + len(train & validation) + len(validation & test) <= allowed

    @pytest.mark.slow
    def test_the_tuned_default_model_beats_its_references(self, name):
        track = jb.Track.named(name)
        grid = jb.sweep(
            name, jb.Arm(optax.adam), [{"learning_rate": lr} for lr in (0.003, 0.01, 0.03)], seeds=3
        )
        sign = -1 if track.higher_is_better else 1
        score = grid.test[np.argmin(sign * grid.validation.mean(axis=1))].mean()
        references = track.reference_scores(seeds=3)
        assert sign * score < sign * references["linear"] < sign * references["constant"]
        assert track.ideal is None or sign * score > sign * track.ideal


def test_tabular_references_are_in_original_units():
    track = jb.Track.named("tabular")
    scores = [score_references(track, drawn(track, number)) for number in range(200)]
    for name, (assumed,) in FRIEDMAN.items():
        assert np.mean([one[name] for one in scores]) == pytest.approx(assumed, rel=0.02)
    train, _, test, unit = track.draw(Seed(0, 0).generator(Stream.DATA))
    assert train[0].shape == test[0].shape == (400, 10)
    np.testing.assert_allclose([train[0].mean(0), train[0].std(0) - 1], 0, atol=1e-5)
    error = np.mean((LinearRegression().fit(*train).predict(test[0]) - test[1]) ** 2)
    assert 5 < unit * error < 9
    train, _, test = parts(track)
    error = np.mean((LinearRegression().fit(*train).predict(test[0]) - test[1]) ** 2)
    assert scores[0]["linear"] == pytest.approx(drawn(track, 0).unit * error, rel=1e-4)


def test_the_entropy_is_the_true_sources_loss_and_needs_context():
    x, y = markov.sample(np.uint32([1, 2]), 20_000)
    pairs = markov.stationary()
    after_one = pairs / pairs.sum(axis=1, keepdims=True)
    chances = np.column_stack(
        [after_one[x[:, 0], y[:, 0]], markov.TRANSITIONS[x[:, :-1], x[:, 1:], y[:, 1:]]]
    )
    assert -np.log(chances).mean() == pytest.approx(markov.entropy(), abs=0.005)
    assert -np.log(after_one[x, y]).mean() > markov.entropy() + 0.3


def scipy_step(state, control, friction):
    """Integrate from one stop of the pendulum to the next."""

    def stops(t, s):
        return s[1]

    time, stops.terminal = 0.0, bool(friction)
    while time < pendulum.INTERVAL:
        force = control - pendulum.GRAVITY * np.sin(state[0])
        if state[1] == 0 and abs(force) <= friction:
            break
        way = np.sign(state[1] or force)
        stops.direction = -way

        def slope(t, s, way=way):
            return s[1], control - pendulum.GRAVITY * np.sin(s[0]) - pendulum.DAMPING * s[
                1
            ] - friction * way

        solved = solve_ivp(
            slope, (time, pendulum.INTERVAL), state, events=stops, rtol=1e-10, atol=1e-10
        )
        time, state = solved.t[-1], solved.y[:, -1] * [1, solved.status == 0]
    return state


@pytest.mark.parametrize("friction", [0.0, pendulum.DRY_FRICTION])
def test_the_integrator_matches_scipy(friction):
    rng = np.random.default_rng(0)
    states, controls = rng.uniform(-2, 2, (2, 60)), rng.uniform(-2, 2, 60)
    states[:, :20] *= 0.1
    ours = pendulum.trajectory(states, controls[None], friction)[0]
    theirs = [scipy_step(state, u, friction) for state, u in zip(states.T, controls, strict=True)]
    np.testing.assert_allclose(ours.T, theirs, atol=5e-3 if friction else 1e-4)
    assert (ours[1] == 0).any() == bool(friction), "Only dry friction makes the pendulum stick."


def test_persistence_is_a_reference():
    track = jb.Track.named("dynamics")
    x, y = parts(track)[2]
    assert score_references(track, drawn(track, 0))["persistence"] == pytest.approx(
        np.mean((x[:, -1, :2] - y) ** 2)
    )
