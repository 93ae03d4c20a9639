"""Campaigns that stall, or judge against the wrong thing."""

import functools
import json
import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from tiny import LINEAR, TINY, sgd

import jaxbench as jb
from jaxbench.runners.tasks import as_task
from jaxbench.spec.runner import RunnerOptions


def noisy_line():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 3))
    return x, 10 * x[:, 0] + rng.normal(size=300)


BASELINE = """
import jax
import jax.numpy as jnp, optax, jaxbench as jb
def draw(rng):
    x = rng.normal(size=(3, 60, 4))
    return jb.Splits(*zip(x, x @ [1, -2, 0.5, 3] + 0.3 * rng.normal(size=(3, 60))))
model = (lambda key, x: jnp.zeros(4), lambda p, x: x @ p)
mse = lambda o, y: jnp.mean((o - y) ** 2)
track = jb.Track("tiny", draw, mse, model=model, epochs=2, batch_size=20)
idea = jb.Arm(optax.sgd, {"learning_rate": [0.01]})
"""


HEAD = "import os, pathlib, jax, numpy as np, optax, jaxbench as jb\n"


FASTER = 'idea = jb.Arm(optax.sgd, {"learning_rate": [0.1]})\n'


WARM = 'idea = jb.Arm(optax.sgd, {"learning_rate": [0.01]}, init=lambda key, params: W)\n'


@pytest.fixture
def campaign(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return functools.partial(given, cli)


def given(cli, folder, command, source):
    """Write `source` as a file in `folder`/src, and give it to the command line."""
    path = folder / "src" / f"file{len(list(folder.glob('src/file*')))}.py"
    path.parent.mkdir(exist_ok=True)
    path.write_text(source)
    status, out, _ = cli("campaign", command, "night", path, "--json")
    return status, json.loads(out)


@pytest.mark.slow
def test_a_screen_never_trains_a_champion_whose_variable_has_changed(tmp_path):

    def scaled(lr):
        return optax.sgd(lr * scale)

    night = jb.Campaign(tmp_path, TINY, sgd(0.01), max_seeds=32)
    scale = 3.0
    assert night.attempt(jb.Arm(scaled, {"lr": [0.01]})).status == "kept"
    scale = 10.0
    with pytest.raises(jb.InputError, match="a variable that it reads has changed"):
        night.attempt(jb.Arm(scaled, {"lr": [0.01]}))
    assert len(night.to_frame()) == 1


@pytest.mark.slow
def test_a_champion_that_reads_a_file_beside_it_does_not_end_the_campaign(tmp_path, campaign):
    campaign(tmp_path, "start", BASELINE)
    np.save(tmp_path / "src" / "w.npy", np.float32([0.5, -1, 0.25, 1.5]))
    campaign(
        tmp_path, "try", HEAD + 'W = np.load(pathlib.Path(__file__).parent / "w.npy")\n' + WARM
    )
    assert jb.load("night").champion == "file1"
    (tmp_path / "src" / "w.npy").unlink()
    assert campaign(tmp_path, "try", HEAD + FASTER)[1]["status"] == "kept"


def test_a_champion_with_an_unseeded_constant_does_not_end_the_campaign(tmp_path, campaign):
    campaign(tmp_path, "start", BASELINE)
    noise = "W = np.float32([0.5, -1, 0.25, 1.5] + 0.01 * np.random.normal(size=4))\n"
    said = campaign(tmp_path, "try", HEAD + noise + WARM)[1]
    assert (said["findings"][0]["code"], said["alpha"], said["champion"]) == (
        "not_rebuilt",
        0,
        "file0",
    )


def test_a_baseline_whose_table_is_beside_it_can_be_tried_against(tmp_path, campaign):
    (tmp_path / "src").mkdir()
    x, y = noisy_line()
    pd.DataFrame(x, columns=list("abc")).assign(y=y).to_csv(tmp_path / "src/t.csv", index=False)
    track = 'track = jb.Track.from_table(pathlib.Path(__file__).parent / "t.csv", "y", epochs=1)\n'
    assert campaign(tmp_path, "start", HEAD + track + FASTER)[0] == 0
    (tmp_path / "src/t.csv").unlink()
    assert campaign(tmp_path, "try", HEAD + "1 / 0\n")[1]["status"] == "crashed"


def test_a_campaign_notices_that_a_text_column_has_changed(tmp_path):
    rng = np.random.default_rng(0)
    street = rng.choice(["oak", "elm", "ash"], 90)
    frame = pd.DataFrame({"street": street, "y": 5.0 * (street == "oak") + rng.normal(size=90)})
    first, other = (
        jb.Track.from_table(own, "y", model=LINEAR)
        for own in (frame, frame.assign(street=rng.permutation(street)))
    )
    jb.Campaign(tmp_path, first, sgd(0.1))
    with pytest.raises(jb.InputError):
        jb.Campaign(tmp_path, other, sgd(0.1))


def test_an_idea_may_import_its_helper_inside_a_function(tmp_path, campaign):
    campaign(tmp_path, "start", BASELINE)
    (tmp_path / "src" / "helper.py").write_text("from optax import sgd\n")
    make = "def make(lr):\n    import helper\n    return helper.sgd(lr)\n"
    said = campaign(tmp_path, "try", HEAD + make + 'idea = jb.Arm(make, {"lr": [0.001]})\n')[1]
    assert said["status"] == "discarded", said


def test_an_idea_that_turns_on_x64_is_not_blamed_on_the_campaign(tmp_path, campaign):
    campaign(tmp_path, "start", BASELINE)
    x64 = 'jax.config.update("jax_enable_x64", True)\n'
    said = campaign(tmp_path, "try", HEAD + x64 + FASTER)[1]
    assert (said["status"], said["findings"][0]["code"]) == ("invalid", "changes_settings")
    assert jnp.zeros(1).dtype == "float32"


def test_a_campaign_survives_a_change_of_directory(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    night = jb.Campaign("night", TINY, sgd(0.01))
    os.chdir("elsewhere")
    assert night.champion == "sgd"


@pytest.mark.slow
def test_a_champion_with_a_pinned_step_size_can_be_beaten_by_a_tuned_idea(tmp_path):
    night = jb.Campaign(tmp_path, TINY, sgd(0.01))
    assert night.attempt(jb.Arm(optax.sgd, name="tuned")).status == "kept"


@pytest.mark.slow
def test_a_former_champion_is_not_kept_again(tmp_path):
    night = jb.Campaign(tmp_path, TINY, sgd(0.01))
    statuses = [night.attempt(sgd(rate, name=str(rate))).status for rate in (0.03, 0.1, 0.03)]
    assert statuses == ["kept", "kept", "discarded"]


def test_training_on_the_validation_rows_is_no_win(tmp_path):
    inner = jb.from_optax(optax.sgd(0.01))

    def step(problem, state, batch, key):
        state, _ = inner.step(problem, state, batch, key)
        x, y = (part[: len(batch.x)] for part in problem.validation)
        return inner.step(problem, state, batch._replace(x=x, y=y), key)

    idea = jb.Arm(lambda: jb.Learner(inner.init, step, inner.finish), name="greedy")
    assert jb.Campaign(tmp_path, TINY, sgd(0.01)).attempt(idea).status == "invalid"


@pytest.mark.slow
def test_two_ideas_that_import_a_helper_late_each_get_their_own(tmp_path, campaign):
    make = "def make():\n    from lib import helper\n    return optax.sgd(helper.rate())\n"
    (lib := tmp_path / "src/lib").mkdir(parents=True)
    (lib / "helper.py").write_text("def rate():\n    import number\n    return number.RATE\n")
    for command, rate in (("start", 0.01), ("try", 0.03), ("try", 0.1)):
        (tmp_path / "src/number.py").write_text(f"RATE = {rate}")
        said = campaign(tmp_path, command, BASELINE + make + "idea = jb.Arm(make)\n")[1]
    assert (said["status"], said["against"], said["changed"]) == ("kept", 1, ["number.py"])
    assert not {"lib", "number"} & set(sys.modules)
    assert not list(tmp_path.rglob("__pycache__"))


def _own_loss(problem, weights):
    x, y = problem.validation
    return jnp.mean((problem.predict(weights, x) - y) ** 2)


def _mixed(a, b, share):
    return jax.tree.map(lambda a, b: share * a + (1 - share) * b, a, b)


def _descend(loss, weights):
    return jax.tree.map(lambda w, g: w - 0.1 * g, weights, jax.grad(loss)(weights))


def _best_of(loss, weights):
    scaled = jax.tree.map(lambda w: w * jnp.linspace(0.5, 2, 4)[:, None], weights)
    best = jax.lax.map(loss, scaled).argmin()
    return jax.tree.map(lambda w: w[best], scaled)


USES = {
    "keeps the better": (False, lambda loss, w: _mixed(w, _mixed(w, w, 0), loss(w) < 1.0)),
    "weighs by the loss": (False, lambda loss, w: jax.tree.map(lambda a: a / (1 + loss(w)), w)),
    "chooses among several": (False, _best_of),
    "descends": (True, _descend),
    "descends in a loop": (
        True,
        lambda f, w: jax.lax.fori_loop(0, 3, lambda _, w: _descend(f, w), w),
    ),
    "descends now and then": (
        True,
        lambda f, w: jax.lax.cond(f(w) > 1, lambda: _descend(f, w), lambda: w),
    ),
}


@pytest.mark.parametrize("own_loss", [False, True])
@pytest.mark.parametrize("use", USES)
def test_choosing_by_the_validation_rows_is_told_from_training_on_them(use, own_loss):
    (trains, change), inner = USES[use], jb.from_optax(optax.sgd(0.01))

    def finish(problem, state):
        loss = functools.partial(_own_loss, problem) if own_loss else problem.validation_loss
        return change(loss, inner.finish(problem, state)[0]), {"mean": problem.validation[0][0]}

    with as_task(TINY, None).runner(RunnerOptions()) as runner:
        assert (
            runner.can.trains_on_validation(jb.Arm(lambda: inner._replace(finish=finish))) == trains
        )
