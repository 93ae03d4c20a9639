import json

import numpy as np
import pytest
from helpers import validate

import jaxbench as jb
from jaxbench.campaign import handover
from jaxbench.learners import optimizers

FILE = """
import optax
import jaxbench as jb

space = {{"learning_rate": [0.003], "momentum": [{}]}}
idea = jb.Arm(optax.sgd, space, model=jb.model("mlp_tiny", width={}))
"""


@pytest.mark.parametrize("name", ["adam", "muon", "momentum", "sam", "schedule_free", "Lion"])
def test_a_named_optimizers_source_is_the_same_arm(name):
    names, arm = {}, optimizers.named(name)
    exec(handover._of_optimizer(name), names)
    assert (names["idea"].space, names["idea"].optimizer.__code__.co_code) == (
        arm.space,
        arm.optimizer.__code__.co_code,
    )


@pytest.mark.slow
def test_a_champion_is_checked_ablated_and_exported_from_the_folder_alone(cli, write, tmp_path):
    def said(*words):
        status, out, error = cli(*words, "--json")
        assert status == 0, error
        return json.loads(out)

    x, night = np.random.default_rng(0).uniform(1, 9, 200), tmp_path / "night"
    rows = write("x,y\n" + "".join(f"{a},{3 * a}\n" for a in x))
    flags = "--data", rows, "--target", "y", "--epochs", 8, "--max-cost", 2
    said("campaign", "start", night, write(FILE.format(0.0, 16), "base.py"), *flags)
    assert "still the first baseline" in cli("campaign", "check", night)[2]
    wide = said("campaign", "try", night, write(FILE.format(0.9, 64), "wide.py"))
    assert (wide["status"], wide["next_action"], wide["runs"]) == ("invalid", "speed_it_up", 0)
    won = said("campaign", "try", night, idea := write(FILE.format(0.9, 20), "idea.py"))
    assert (won["status"], won["cost"]) == ("kept", pytest.approx(1.5, abs=0.1))
    idea.unlink(), rows.unlink()
    assert cli("campaign", "champion", night)[1] == FILE.format(0.9, 20)
    assert cli("campaign", "champion", night, "--attempt", 1)[1] == FILE.format(0.9, 64)
    validate(checked := said("campaign", "check", night, "--epochs", 4, "--epochs", 8))
    assert checked["worked"]
    assert said("campaign", "ablate", night, "--off", "momentum=0")["parts"][0]["gain"]["ci"][0] > 0
    assert said("export", night, tmp_path / "out")["arm"] == "idea"
    assert jb.load(tmp_path / "out").predict([{"x": 5.0}]) == pytest.approx([15], abs=3)
    assert (tmp_path / "out/source/idea.py").read_text() == FILE.format(0.9, 20)
