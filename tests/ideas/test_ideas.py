import dataclasses
import importlib
import runpy
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import validate
from jaxbench.ideas import (
    double_bracket,
    entropy_cooling,
    hyperplane_gate,
    orbit_masks,
    predictive_gain,
)

import jaxbench as jb
from jaxbench.experiment import idea_files


@pytest.mark.parametrize("name", idea_files.built_in())
@pytest.mark.slow
def test_an_idea_runs_and_its_math_check_passes(name):
    experiment = importlib.import_module(f"jaxbench.ideas.{name}").experiment
    epochs = {"hyperplane_gate": 2, "entropy_cooling": 25, "double_bracket": 8}.get(name)
    report = jb.run(dataclasses.replace(experiment, epochs=epochs), seeds=3).to_dict()
    validate(report)
    body = report["bench_report"]
    assert body["mechanism_signature"]["math_check"]["pass"] is True
    assert body["mechanism_signature"]["observed"]
    assert body["baseline"]["full"]["mean"] < body["references"]["constant"]["mean"] / 2
    if name == "hyperplane_gate":
        assert "capacity_mismatch" in [finding["code"] for finding in body["findings"]]


@pytest.mark.parametrize("name", idea_files.built_in())
def test_an_idea_uses_only_the_public_interface(name):
    source = idea_files.built_in()[name].read_text()
    assert [line for line in source.splitlines() if "jaxbench" in line] == ["import jaxbench as jb"]


class MaskedBeforeMixing(orbit_masks.MaskedMLP):
    @nn.compact
    def __call__(self, x):
        mask = self.variable("pruning", "mask", jnp.ones, 6).value
        x = nn.relu(
            nn.Dense(64, name="Dense_1")(nn.relu(nn.Dense(6, name="Dense_0")(x)) * mask[::-1])
        )
        return nn.Dense(1, name="Dense_2")(x)


WRONG = {
    "no damping": lambda: predictive_gain.math_check(
        lambda lr, eta, rho: predictive_gain.predictive_gain(lr, eta, 0.0)
    ),
    "descends": lambda: double_bracket.math_check(lambda w, c, s: double_bracket.flow(w, c, -s)),
    "half speed": lambda: double_bracket.math_check(
        lambda w, c, s: double_bracket.flow(w, c, s / 2)
    ),
    "wrong midpoint": lambda: entropy_cooling.math_check(
        lambda lr: entropy_cooling.entropy_cooling(
            lr, lambda h: entropy_cooling.feedback_rate(h + 0.02)
        )
    ),
    "soft gate": lambda: hyperplane_gate.math_check(
        lambda s, a, b: b + (a - b) * jax.nn.sigmoid(8 * s)
    ),
    "one generator": lambda: orbit_masks.math_check(
        lambda group: orbit_masks.canonical_masks(group[:1])
    ),
    "misplaced mask": lambda: orbit_masks.math_check(network=MaskedBeforeMixing),
}


@pytest.mark.parametrize("fault", WRONG)
def test_a_math_check_fails_on_a_wrong_implementation(fault):
    assert not WRONG[fault]().passed


def test_the_cayley_integrator_passes_the_same_check():
    assert double_bracket.math_check(
        lambda w, c, s: double_bracket.flow(w, c, s, integrator="cayley")
    ).passed


@pytest.mark.parametrize("mirror", ["euclidean", "entropic"])
def test_gains_are_shared_within_a_layer_and_bounded(mirror):
    grads = {"calm": {"w": np.full(3, 0.5), "b": np.ones(1)}, "wild": {"w": np.full(2, 100.0)}}
    transform = predictive_gain.predictive_gain(0.1, mirror=mirror)
    _, state = transform.update(grads, transform.init(grads))
    updates, _ = transform.update(grads, state)
    push = 0.08 * (3 * 0.25 + 1) / 4 / 1.15
    gain = 0.1 + push if mirror == "euclidean" else 0.1 * np.exp(push)
    np.testing.assert_allclose(updates["calm"]["b"], -gain, rtol=1e-5)
    np.testing.assert_allclose(updates["wild"]["w"], -100 * 1.0, rtol=1e-5)


@pytest.mark.slow
def test_the_optimizers_keep_the_optax_contract():
    jb.testing.check_optimizer(predictive_gain.predictive_gain, learning_rate=0.05)
    jb.testing.check_optimizer(entropy_cooling.entropy_cooling, learning_rate=1.0)


def test_with_no_learning_of_its_gains_predictive_gain_is_sgd():
    jb.testing.assert_same_updates(predictive_gain.predictive_gain(0.1, eta=0.0), optax.sgd(0.1))


@pytest.mark.parametrize("mirror", ["euclidean", "entropic"])
def test_predictive_gain_follows_a_rotation(mirror):
    jb.testing.assert_invariant(predictive_gain.predictive_gain(0.1, mirror=mirror), "rotation")


def test_the_gate_passes_gradients_straight_through():
    assert jax.grad(hyperplane_gate.route)(0.0, 3.0, 1.0) == pytest.approx(2 * 8 / 4)


def test_mechanism_checks_can_say_no():
    gains = np.linspace(1, 0, 6).reshape(1, 6, 1)
    against = {
        "gain": gains,
        "alignment": np.array([1, 1, 1, -1, -1, -1]).reshape(1, 6, 1),
        "clipped": gains < 0,
    }
    assert not predictive_gain.mechanism_check(against, {}).passed
    assert not double_bracket.mechanism_check(
        {"orthogonality_error": gains, "ascent": gains}, {}
    ).passed
    steady = {
        "temperature": np.exp(-0.01 * np.arange(9))[None],
        "entropy": np.linspace(0, 1, 9)[None],
    }
    assert not entropy_cooling.mechanism_check(steady, {}).passed
    one_sided = dict.fromkeys(("gate_fraction", "near_error", "far_error"), np.ones(4)) | {
        "normal": np.eye(3)
    }
    assert not hyperplane_gate.mechanism_check(one_sided, {}).passed
    alike = {"mask_losses": np.ones((2, 20))}
    assert orbit_masks.mechanism_check(alike, alike).passed
    assert not orbit_masks.mechanism_check(alike, {"mask_losses": 1 + np.eye(2, 20)}).passed


@pytest.mark.slow
def test_the_optimizers_compose_in_optax_chains():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/compose.py"))
    for chain in script["CHAINS"].values():
        assert isinstance(chain, optax.GradientTransformation)
        losses = script["train"](chain)
        assert losses[-1] < losses[0] / 2
