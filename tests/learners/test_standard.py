"""The standard recipe, and which parameters Muon orthogonalises."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from helpers import LINE, findings, plain_loop, short, toy, validate

import jaxbench as jb
from jaxbench.learners import layers, optimizers
from jaxbench.learners.learner import Problem
from jaxbench.learners.standard import schedule
from jaxbench.models import resolve
from jaxbench.models.frozen import by_path

KNOBS = {"learning_rate": 0.01, "weight_decay": 0.5}


def test_the_schedule_rises_and_falls_to_zero():
    sizes = schedule(2.0, 200)(np.arange(200))
    assert sizes[:10] == pytest.approx(np.arange(1, 11) / 5)
    assert (np.diff(sizes[9:]) < 0).all()
    assert 0 < sizes[-1] < 1e-3


@pytest.mark.parametrize("optimizer", ["adamw", "adam", optax.scale_by_adam])
@pytest.mark.slow
def test_it_is_adamw_with_a_schedule_and_no_decay_of_biases(optimizer):
    track, model = short("tabular"), nn.Sequential([nn.Dense(4), nn.relu, nn.Dense(1)])
    found = jb.sweep(track, jb.standard(optimizer, model=model), [KNOBS], seeds=1)
    by_hand = optax.adamw(
        schedule(0.01, int(found.steps[-1])),
        weight_decay=0.5,
        mask=lambda params: jax.tree.map(lambda leaf: leaf.ndim > 1, params),
    )
    assert found.test.item() == pytest.approx(plain_loop(track, model, by_hand)[1], rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(optimizers.available()))
def test_every_named_optimizer_takes_the_recipe(name):
    arm = jb.standard(name)
    knobs = {"learning_rate": arm.space["learning_rate"].low, "weight_decay": 0.01}
    assert np.isfinite(jb.sweep(LINE, arm, [knobs], seeds=1, epochs=1).test).all()


class LinenText(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Embed(7, 8, name="embedding")(x) + self.param("position", nn.zeros, (5, 8))
        x += nn.SelfAttention(2, name="attention")(nn.LayerNorm()(x))
        x = nn.RNN(nn.SimpleCell(8, name="cell"))(nn.Conv(8, (3,), name="conv")(x))
        return nn.Dense(7, name="head")(x)


class NnxText(nnx.Module):
    def __init__(self, rngs):
        self.embedding = nnx.Embed(7, 8, rngs=rngs)
        self.conv = nnx.Conv(8, 6, (3,), rngs=rngs)
        self.hidden = nnx.Linear(6, 8, rngs=rngs)

    def __call__(self, x):
        return self.embedding.attend(self.hidden(self.conv(self.embedding(x))))


class EquinoxText(eqx.Module):
    embedding: eqx.nn.Embedding
    conv: eqx.nn.Conv1d
    hidden: eqx.nn.Linear
    head: eqx.nn.Linear

    def __init__(self, key):
        self.embedding = eqx.nn.Embedding(7, 8, key=key)
        self.conv = eqx.nn.Conv1d(8, 6, 3, padding=1, key=key)
        self.hidden = eqx.nn.Linear(6, 8, key=key)
        self.head = eqx.nn.Linear(8, 7, key=key)

    def __call__(self, x):
        x = self.conv(jax.vmap(self.embedding)(x).T).T
        return jax.vmap(self.head)(jax.vmap(self.hidden)(x))


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (
            LinenText(),
            {
                **{f"attention/{k}/kernel": ({0}, {1, 2}) for k in ("query", "key", "value")},
                "attention/out/kernel": ({0, 1}, {2}),
                "conv/kernel": ({0, 1}, {2}),
                **{f"cell/{k}/kernel": ({0}, {1}) for k in "ih"},
            },
        ),
        (NnxText, {"conv/kernel": ({0, 1}, {2}), "hidden/kernel": ({0}, {1})}),
        (EquinoxText, {"conv/weight": ({1, 2}, {0}), "hidden/weight": ({1}, {0})}),
    ],
)
def test_hidden_layers_are_told_from_embeddings_and_the_head(model, expected):
    built = resolve.build(model, {"key": resolve.EACH_SEEDS} if model is EquinoxText else {})
    x, key = jnp.zeros((3, 5), int), jax.random.key(0)
    weights = jax.eval_shape(built.init, key, x)
    problem = Problem(None, lambda w, x: built.apply(w, key, x, False).outputs, None, (x, x), 0, 1)
    paths = [path.removesuffix("/value") for path in by_path(weights.params)]
    found = zip(paths, layers.hidden_matrices(problem, weights), strict=True)
    assert {path: tuple(map(set, axes)) for path, axes in found if axes} == expected


@pytest.mark.slow
def test_muon_orthogonalises_a_convolution_and_gives_the_head_adams_step(tmp_path):
    configs = [{"learning_rate": rate, "weight_decay": 0.0} for rate in (0.0, 1.0)]
    grid = jb.sweep("vision", jb.standard("muon"), configs, seeds=1, steps=1, out=tmp_path)
    before, after = (by_path(grid.weights(k, 0).params) for k in range(2))
    steps = {path: np.asarray(after[path] - before[path]) for path in before}
    kernel = steps["Conv_1/kernel"].reshape(-1, steps["Conv_1/kernel"].shape[-1])
    singular = np.linalg.svd(kernel / (0.2 * max(kernel.shape) ** 0.5), compute_uv=False)
    assert singular.max() < 1.25
    assert np.median(singular) > 0.65
    for path in ("Dense_0/kernel", "Conv_1/bias"):
        assert np.median(abs(steps[path])) == pytest.approx(1, abs=0.01)


def test_the_default_baseline_is_the_standard_one_on_the_ideas_model():
    idea = jb.Arm(optax.lion, {"width": [8]}, model="mlp_tiny")
    baseline = jb.Experiment("tabular", idea=idea).baseline
    assert (baseline.model, baseline.optimizer) == ("mlp_tiny", jb.standard().optimizer)
    assert baseline.space == {**jb.standard().space, "width": (8,)}
    with pytest.raises(jb.InputError, match=r"baseline=jb\.standard\(\)"):
        jb.Experiment("tabular", idea=jb.standard(model="mlp_tiny"))
    with pytest.raises(jb.InputError, match="applies the step size"):
        jb.standard(lambda lr: optax.adam(lr))
    with pytest.raises(jb.InputError, match="would climb"):
        jb.standard(lambda: optax.adam(1.0))


@pytest.mark.slow
def test_a_winner_also_meets_the_standard_baseline():
    def shrunk(lr):
        return optax.chain(optax.add_decayed_weights(1.0), optax.sgd(lr))

    experiment = toy(jb.Arm(optax.sgd), jb.Arm(shrunk))
    report = jb.run(experiment)
    found = report.to_dict()
    validate(found)
    assert report.worked
    against, idea = found["against_standard"], found["bench_report"]["idea"]
    standard = against["standard"]["per_seed"]
    assert against["p_value"] == jb.stats.paired_test(standard, idea["per_seed"]).p_value
    assert against["gain"] == pytest.approx(1 - np.mean(idea["per_seed"]) / np.mean(standard))
    assert "the standard baseline" in found["headline"]
    assert not {code for code, *_ in findings(report)} & {"unequal_budget"}
    assert jb.run(experiment, standard=False).to_dict().get("against_standard") is None
    counted, plain = (jb.plan(experiment, standard=flag).runs for flag in (True, False))
    assert counted[1] - plain[1] >= found["against_standard"]["runs"]


def test_a_report_lists_the_settings_that_no_knob_varies(healthy):
    assert healthy.to_dict()["bench_report"]["idea"]["fixed"]["optimizer.b2"] == "0.999"
    assert "optimizer.b2" in healthy.to_markdown()
