"""Pure JAX functions as arms."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import python, validate

import jaxbench as jb
from jaxbench.spec.seeds import Seeds, Stream

OBJECTIVE = jb.Objective("test_loss", select="val_loss")
LR = {"lr": jb.log(1e-2, 1e-1)}
NOISE = 0.1


@jax.jit
def noisy(key):
    return NOISE * jax.random.normal(key)


def descend(key, lr, batch=1, steps=20, width=1):
    def step(w, key):
        w -= lr * (w + jax.vmap(noisy)(jax.random.split(key, batch * width)).mean())
        return w, w**2

    last, curve = jax.lax.scan(step, 1.0, jax.random.split(key, steps))
    return {"val_loss": curve + 0.01, "test_loss": last**2 + 0.01, "last": last, "note": "text"}


def arm(batch=1, space=LR):
    return jb.Function(descend, {**space, "batch": batch}, name=f"batch {batch}")


def test_scores_match_a_plain_loop(layout):
    configs = [{"lr": lr, "batch": batch} for lr in (0.1, 0.3) for batch in (1, 2)]
    grid = jb.sweep(OBJECTIVE, arm(), configs, seeds=3, seed=5)
    words = Seeds.of(5, range(3)).keys()[:, Stream.ALGORITHM]
    for row, config in list(enumerate(configs))[1:3]:
        wanted = descend(jax.random.wrap_key_data(words[2]), **config)
        np.testing.assert_allclose(grid.curves[row, 2], wanted["val_loss"], rtol=1e-4)
        np.testing.assert_allclose(grid.test[row, 2], wanted["test_loss"], rtol=1e-4)
        np.testing.assert_allclose(grid.probes["last"][row, 2], wanted["last"], rtol=1e-4)
    with pytest.raises(jb.InputError, match="weights"):
        grid.weights(config=0, seed=0)


@pytest.mark.slow
def test_saved_runs_are_used_until_anything_that_it_reads_changes(tmp_path, monkeypatch):
    def run():
        report = jb.run(jb.Experiment(OBJECTIVE, arm(), arm(64)), seeds=2, out=tmp_path)
        validate(report.to_dict())
        return report.to_dict()["bench_report"]

    first, again = run(), run()
    assert again["resumed_runs"] == sum(first[k]["cost"]["runs"] for k in ("baseline", "idea"))
    assert again["idea"]["per_seed"] == first["idea"]["per_seed"]
    monkeypatch.setitem(globals(), "NOISE", 0.2)
    assert run()["resumed_runs"] == 0


def test_one_score_is_taken_again_on_a_seed_that_chose_nothing():
    def lucky(key, lr, spread):
        luck = jax.random.normal(jax.random.fold_in(key, jax.lax.bitcast_convert_type(lr, "int32")))
        return 10 + jnp.log10(lr) ** 2 + spread * luck

    arms = [
        jb.Function(lucky, {**LR, "spread": spread}, name=str(spread)) for spread in (0.01, 1.0)
    ]
    assert not jb.run(jb.Experiment(jb.Objective("loss"), *arms), seeds=32).worked


def branching(key, lr):
    return jax.random.uniform(key) * (1 if lr > 0.05 else 2)


@pytest.mark.parametrize(
    ("train", "words"),
    [
        (branching, r"(?s)line \d+, in branching.*jb\.Script"),
        (lambda key, lr: jax.random.uniform(key) + np.random.default_rng().normal(), "NumPy"),
        (lambda key, lr: lr**2, "does not use its key"),
        (lambda key, lr: {"error": jax.random.uniform(key)}, "a dict of error.*'loss'"),
        (lambda key, lr: jax.random.uniform(key, (2, 2)), "Average its other axes"),
        (lambda key, rate: 1.0, "Unknown hyperparameter 'lr'"),
    ],
)
def test_a_mistake_is_named(train, words):
    function = jb.Function(train, LR)
    with pytest.raises(jb.InputError, match=words):
        jb.run(jb.Experiment(jb.Objective("loss"), function, function))


def test_a_sweep_keeps_the_knobs_that_have_one_value():
    function = jb.Function(
        lambda key, lr, c=0.0: c + lr * jax.random.uniform(key), {**LR, "c": 3.0}
    )
    assert jb.sweep(jb.Objective("loss"), function, [{"lr": 0.1}], seeds=2).test.min() >= 3


def test_listed_floats_may_be_read_by_python():
    grid = jb.sweep(jb.Objective("loss"), jb.Function(branching, {"lr": [0.01, 0.1]}), seeds=2)
    np.testing.assert_allclose(grid.test[0], 2 * grid.test[1])


@pytest.mark.slow
def test_every_command_takes_functions(tmp_path):
    race = jb.race([arm(1), arm(8), arm(256)], OBJECTIVE, seeds=16)
    assert race.to_dict()["ranking"][0]["name"] == "batch 256"
    ablation = jb.ablate(arm(256), {"batch": 1}, OBJECTIVE, seeds=16).to_dict()
    assert ablation["parts"][0]["gain"]["estimate"] > 0
    experiment = jb.Experiment(OBJECTIVE, arm(1), arm(64), steps=30)
    assert jb.suite(experiment, widths=[1, 2], seeds=16).worked
    assert "runs" in str(jb.plan(experiment))
    campaign = jb.Campaign(tmp_path / "night", OBJECTIVE, arm(1))
    assert campaign.attempt(arm(256)).status == "kept"
    assert (
        jb.Campaign(tmp_path / "night", OBJECTIVE, arm(1), champion=arm(256)).champion
        == "batch 256"
    )


@pytest.mark.slow
def test_several_devices_give_the_same_scores():
    program = (
        "import jax; jax.config.update('jax_num_cpu_devices', 3); import jaxbench as jb\n"
        "f = jb.Function(lambda key, lr: lr * jax.random.uniform(key), {'lr': [1.0, 2.0]})\n"
        "print(jb.sweep(jb.Objective('loss'), f, seeds=7).test.tolist())"
    )
    function = jb.Function(lambda key, lr: lr * jax.random.uniform(key), {"lr": [1.0, 2.0]})
    alone = jb.sweep(jb.Objective("loss"), function, seeds=7).test.tolist()
    assert python("-c", program).strip() == str(alone)


@pytest.mark.slow
def test_the_ppo_example_learns():
    example = runpy.run_path(str(Path(__file__).parents[2] / "scripts/examples/functions/ppo.py"))
    configs = [{"lr": 0.03, "normalise": True}]
    grid = jb.sweep(example["experiment"].track, example["normalised"], configs, seeds=4, epochs=50)
    curves = grid.probes["training_return"][0]
    assert curves[:, -3:].mean() > curves[:, :3].mean() + 10
