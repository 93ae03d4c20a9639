import dataclasses
import json
import time
import types

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from helpers import LINE, dispatches, finish, start_python, validate

import jaxbench as jb
from jaxbench.campaign.training import CampaignTraining
from jaxbench.runners import engine


def shrunk(decay, name=None):
    """Less decay is better."""

    def sgd(lr):
        return optax.chain(optax.add_decayed_weights(decay), optax.sgd(lr))

    return jb.Arm(sgd, name=name or f"decay {decay}")


def lines(folder):
    return list(map(json.loads, (folder / "ledger.jsonl").read_text().splitlines()))


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    campaign = jb.Campaign(tmp_path_factory.mktemp("night"), LINE, shrunk(1.0))
    nan = jb.Arm(lambda lr: optax.sgd(lr * jnp.nan))
    for idea in (shrunk(2.0), jb.Arm(lambda lr: 1 / 0), nan, shrunk(0.3, "<i>less")):
        campaign.attempt(idea, note="a <b>note")
    campaign.attempt(shrunk(0.0), math_check=lambda: jb.Check(False, "It is SGD."))
    return campaign


def test_every_idea_is_recorded_and_only_a_confirmed_gain_is_kept(night):
    frame = night.to_frame()
    assert frame.status.tolist() == ["discarded", "crashed", "invalid", "kept", "invalid"]
    assert (frame.alpha > 0).tolist() == [False, False, False, True, False]
    assert "1 / 0" in frame.error[1]
    assert night.champion == "<i>less"
    kept = jb.load(frame.report[3]).to_dict()["bench_report"]
    assert (kept["alpha"], kept["seed"]) == (2 * frame.alpha[3], 10**12 + 2)
    assert frame.p_value[3] == kept["comparison"]["p_value"] / 2 <= frame.alpha[3]
    assert frame.confirmation_score.notna().tolist() == (frame.alpha > 0).tolist()
    assert (frame.screen_score[3] != frame.score[3], frame.cost[3]) == (True, 1)
    assert frame.gain[3] == pytest.approx(
        1 - kept["idea"]["mean"] / kept["baseline"]["full"]["mean"]
    )
    assert "proves nothing" in str(jb.load(frame.report[0]))
    assert night.alpha_left == pytest.approx(0.05)  # A win hands its share on.
    status = jb.load(night.folder).to_dict()
    assert status["total"]["ci"][0] > 0
    validate(status)
    for line in lines(night.folder):
        validate(line, "ledger")
    assert "add_decayed_weights" in lines(night.folder)[1]["source"]["optimizer"]
    assert "<i>" not in night.to_html()


def test_the_same_idea_under_another_name_returns_its_result_and_trains_nothing(night):
    before = lines(night.folder)
    with dispatches() as seen:
        again = night.attempt(shrunk(2.0, "renamed"))
    assert (again.number, again.status, again.repeat, again.champion) == (
        1,
        "discarded",
        True,
        "<i>less",
    )
    assert (seen, lines(night.folder)) == ([], before)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"alpha": 0.1}, "another alpha, 0.05"),
        ({"track": "tabular"}, "another track"),
        ({"epochs": 11}, "another track"),
        (
            {"track": dataclasses.replace(LINE, draw=lambda rng: LINE.draw(rng.spawn(1)[0]))},
            "another track",
        ),
        ({"track": dataclasses.replace(LINE, metric=lambda o, y: abs(o - y).mean())}, "or metric"),
        ({"baseline": shrunk(1.5, "decay 1.0")}, "another baseline"),
        ({"champion": shrunk(0.2, "<i>less")}, "another champion"),
    ],
)
def test_the_rules_cannot_change(night, change, message):
    with pytest.raises(jb.InputError, match=message):
        jb.Campaign(night.folder, **{"track": LINE, "baseline": shrunk(1.0), **change})


@pytest.mark.slow
def test_a_reopened_campaign_needs_its_champion_and_does_not_train_it_again(tmp_path):
    jb.Campaign(tmp_path, LINE, shrunk(1.0)).attempt(shrunk(0.3))
    campaign = jb.Campaign(tmp_path, LINE, shrunk(1.0))
    with pytest.raises(jb.InputError, match=r"champion is now 'decay 0\.3'"):
        campaign.attempt(shrunk(2.0))
    assert campaign.attempt(shrunk(0.3)).repeat
    assert campaign.attempt(shrunk(2.0)).status == "discarded"
    saved = set((tmp_path / "checkpoints").rglob("*.npz"))
    assert jb.Campaign(tmp_path, LINE, shrunk(0.3)).attempt(shrunk(1.0)).number == 3
    assert set((tmp_path / "checkpoints").rglob("*.npz")) == saved


def test_after_an_upgrade_a_campaign_opens_with_a_warning(night, monkeypatch):
    monkeypatch.setattr(engine, "software", lambda: "later")
    monkeypatch.setattr(engine.identity, "of_program", lambda jaxpr: "another")
    with pytest.warns(UserWarning, match="software has changed"):
        assert jb.Campaign(night.folder, LINE, shrunk(1.0)).champion == "<i>less"


@pytest.mark.parametrize("split", [{}, {"group": "g"}, {"time": "t"}, {"test": True}])
def test_sealed_rows_are_seen_only_as_a_confirmations_test_set(split):
    rows = np.arange(100)
    frame = pd.DataFrame({"x": np.sin(rows), "g": rows // 4, "t": rows, "y": np.cos(rows)})
    split = {"test": frame[:15]} if "test" in split else split
    task = engine.TrackTask(jb.Track.from_table(frame, "y", **split))
    made = CampaignTraining(task, types.SimpleNamespace(seed=0), None, None)

    def drawn(track, seed):
        draw = track.draw.on_host(np.array([seed, 1], np.uint32))
        return [set(part[0].tolist()) for part in draw.parts]

    sealed = drawn(made.sealed.track, 0)[2]
    assert len(sealed) == (15 if "test" in split else 20)
    for seed in range(5):
        train, validation, test = drawn(made.sealed.track, seed)
        assert test == sealed
        assert not sealed & set().union(train, validation, *drawn(made.task.track, seed))


IDEA = """
import optax, jaxbench as jb
from helper import DECAY
idea = jb.Arm(lambda lr: optax.chain(optax.add_decayed_weights(DECAY), optax.sgd(lr)))
"""


@pytest.mark.slow
def test_the_command_line_survives_kills_edits_hangs_and_two_commands_at_once(cli, write, tmp_path):
    folder = tmp_path / "night"

    def attempt(*arguments):
        return start_python("-m", "jaxbench", "campaign", "try", folder, *arguments, "--json")

    write("DECAY = 1.0", "helper.py")
    assert (
        cli(
            "campaign",
            "start",
            folder,
            write(IDEA + "from helpers import LINE as track", "base.py"),
        )[0]
        == 0
    )
    assert "campaign try" in (folder / "INSTRUCTIONS.md").read_text()
    write("DECAY = 0.30", "helper.py")
    process, deadline = (
        attempt(idea := write(IDEA + "track = 'vision'", "idea.py")),
        time.time() + 100,
    )
    while '"confirm"' not in (folder / "ledger.jsonl").read_text() and time.time() < deadline:
        time.sleep(0.005)
    process.kill()
    process.communicate()
    assert (
        json.loads(cli("campaign", "try", folder, idea, "--json", "--check")[1])["status"] == "kept"
    )
    first, second = (line for line in lines(folder) if line["event"] == "confirm")
    assert (second["seed"] != first["seed"], second["alpha"] < first["alpha"]) == (True, True)
    for name in ("helper.py", "idea.py", "base.py"):
        (tmp_path / name).unlink()
    both = (
        attempt(write("while True: pass", "hang.py"), "--time-limit", 1),
        attempt(write("1 / 0", "bad.py")),
    )
    hung, bad = (json.loads(finish(process)) for process in both)
    assert (hung["next_action"], bad["next_action"]) == ("speed_it_up", "fix_it")
    assert 'bad.py", line 1' in bad["error"]
    status = json.loads(cli("campaign", "status", folder, "--json")[1])
    assert [one["next_action"] for one in status["attempts"]][:2] == ["retry", "build_on_it"]
    assert (status["champion"], status["counts"]["crashed"], status["track"]) == ("idea", 3, "line")
    assert (folder / "campaign.html").exists()
    assert (
        "another baseline"
        in cli(
            "campaign",
            "start",
            folder,
            write(
                "import optax, jaxbench as jb\nfrom helpers import LINE as track\nidea = "
                "jb.Arm(optax.adam)",
                "b.py",
            ),
        )[2]
    )
