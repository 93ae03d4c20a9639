"""Campaigns on a working tree."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from helpers import finish, start_python, validate
from scripted import PYTHON, calls, wait_for

import jaxbench as jb
from jaxbench.project import sources, survey

pytestmark = pytest.mark.usefixtures("project")

MAIN = """\
import os, random, time
from scoring import score
seed = 42
size = 1.0
open(os.environ["CALLS"], "a").write(f"{size} {seed}\\n")
if os.path.exists("extra.py"):
    from extra import size
# EXTRA
print("val_loss", score(size * random.Random(f"{seed} {size}").gauss(1, 0.01)))
"""
START = (
    "--script",
    f"{PYTHON} main.py",
    "--replace",
    "seed = 42",
    "seed = {seed}",
    "--metric",
    "val_loss",
    "--unprotected",
)


def edit(size=1.0, extra="", tree="."):
    Path(tree).mkdir(exist_ok=True)
    Path(tree, "scoring.py").write_text("def score(loss):\n    return loss\n")
    Path(tree, "main.py").write_text(MAIN.replace("1.0", str(size)).replace("# EXTRA", extra))


def git(*words):
    return subprocess.check_output(["git", "-c", "user.name=a", "-c", "user.email=a@a", *words])


def state():
    files = {p: p.read_bytes() for p in Path().rglob("*") if p.is_file() and p.parts[0] != "night"}
    return files, git("--no-optional-locks", "status", "--porcelain")


def events(kind):
    lines = map(json.loads, Path("night/ledger.jsonl").read_text().splitlines())
    return [line for line in lines if line["event"] == kind]


@pytest.fixture
def start(cli, project):
    def call(*flags, extra=""):
        edit(extra=extra)
        git("init", "-q"), git("add", "."), git("commit", "-qm", "First")
        status, _, said = cli("campaign", "start", "night", *START, *flags)
        assert status == 0, said
        return lambda *more: json.loads(cli("campaign", "try", "night", ".", *more, "--json")[1])

    return call


@pytest.mark.slow
def test_a_night_of_edits_keeps_the_gain_and_leaves_the_repository_as_it_was(start, cli):
    attempt = start("--protect", "scoring.py", "--timeout", 3)
    assert not state()[1]
    edit(1.5)
    before = state()
    assert (attempt()["status"], len(calls())) == ("discarded", 4)
    assert (attempt()["repeat"], state()) == (True, before)
    edit(extra="# A comment.")
    assert "exactly as the champion" in attempt()["reason"]
    edit(extra="1 / 0")
    assert "ZeroDivisionError" in attempt()["error"]
    edit(0.5)
    Path("scoring.py").write_text("def score(loss):\n    return 0.1 * loss\n")
    assert attempt()["findings"][0]["code"] == "protected"
    edit(extra="# <b>")
    Path("extra.py").write_text("size = 0.8\n")  # The champion's runs must not see it.
    won = attempt()
    assert (won["status"], won["changed"], won["findings"]) == ("kept", ["extra.py", "main.py"], [])
    assert won["gain"] == pytest.approx(0.2, abs=0.02)
    page = Path(won["report"]).read_text()
    assert ("+size = 0.8" in page, "# <b>" in page) == (True, False)
    Path("extra.py").write_text("size = 2\n")
    assert "has no copy" in cli("campaign", "champion", "night", "--out", ".")[2]
    assert attempt()["against"] == 5
    assert cli("campaign", "champion", "night", "--out", ".")[0] == 0
    assert (attempt()["number"], Path("extra.py").read_text()) == (5, "size = 0.8\n")
    assert json.loads(cli("campaign", "again", "night", 2, "--json")[1])["status"] == "discarded"
    assert json.loads(cli("campaign", "check", "night", "--seeds", 6, "--json")[1])["worked"]
    assert cli("export", "night", "out")[0] == 0
    assert "+size = 0.8" in Path("out/change.diff").read_text()
    assert Path("out/source/extra.py").exists()
    assert not [
        name for name in sources.chosen(survey.of(Path.cwd())).names if name.startswith("out/")
    ]
    assert "val_loss 0.8" in Path("out/run/log.txt").read_text().replace("0.7", "0.8")
    validate(jb.load("night").to_dict())
    for line in [*events("start"), *events("begin"), *events("end")]:
        validate(line, "ledger")


@pytest.mark.slow
def test_a_hang_a_dear_edit_and_a_simplification_with_nothing_protected(start):
    attempt = start("--timeout", 2, "--max-cost", 3, "--workers", 2)
    edit(extra="time.sleep(60)")
    assert (attempt()["status"], events("end")[0]["next_action"]) == ("crashed", "speed_it_up")
    edit(0.5, "time.sleep(1.5)")
    assert attempt()["findings"][0]["code"] == "too_costly"
    edit(1.001)
    won = attempt("--no-worse", 0.1)
    assert (won["status"], won["findings"][0]["code"]) == ("kept", "unprotected")


@pytest.mark.slow
def test_the_champion_is_screened_again_when_data_change_but_not_when_notes_do(start, cli):
    Path("data").mkdir()
    Path(".gitignore").write_text("data\nnotes.log\n")
    reads = 'size *= float(open(os.path.join("data", "scale")).read())'
    Path("data/scale").write_text("1")
    attempt = start(extra=reads)
    edit(1.5, reads)
    Path("notes.log").write_text("An idea")
    assert (attempt()["status"], len(calls())) == ("discarded", 4)
    Path("data/scale").write_text("2")
    again = attempt()
    assert (again["repeat"], again["gain"]) == (False, pytest.approx(-0.5, abs=0.05))
    assert "none of the campaign's files" in cli("campaign", "try", "night", "data")[2]


def test_protected_data_that_git_ignores_is_pinned_too(start):
    Path("data").mkdir()
    Path("data/val.bin").write_bytes(b"1")
    Path(".gitignore").write_text("data\n")
    attempt = start("--protect", "data")
    Path("data/more.bin").write_bytes(b"2")
    assert "data/more.bin" in attempt()["reason"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("adam", *START), "one baseline"),
        (("adam", "--protect", "x"), "Give one kind"),
        (START[:-2], "--metric"),
        ((*START, "--protect", "scorng.py"), "No file matches"),
        ((*START, "--max-cost", 0.5), "max_cost"),
        ((*START[:-2], "accuracy", "--unprotected"), "first 2 runs"),
    ],
)
def test_a_start_that_cannot_work_leaves_no_campaign(cli, flags, message):
    edit()
    assert message in cli("campaign", "start", "night", *flags)[2]
    assert not Path("night/ledger.jsonl").exists()
    assert cli("campaign", "start", "night", *START)[0] == 0


@pytest.mark.slow
def test_a_tuned_script_is_ablated_and_a_function_carries_on_after_its_folder_changes():
    def train(seed, lr, boost=0.0):
        import math
        import random

        return {
            "loss": (1 - boost + math.log10(lr / 0.1) ** 2 / 20)
            * random.Random(seed).uniform(1, 1.01)
        }

    space = {"lr": jb.log(0.01, 1)}
    night = jb.Campaign(
        "night",
        jb.Objective("loss"),
        jb.Script(train, space),
        executor=jb.Local(2),
        unprotected=True,
    )
    Path("notes.py").write_text("")
    assert night.attempt(jb.Script(train, {"lr": [0.1], "boost": [0.5]})).status == "kept"
    (part,) = night.ablate({"boost": 0.0}).to_dict()["parts"]
    assert part["gain"]["estimate"] == pytest.approx(1, abs=0.02)


@pytest.mark.slow
def test_four_processes_share_a_ledger_though_one_is_killed_in_its_confirmation(start, tmp_path):
    start()
    trees = [tmp_path / f"tree {k}" for k in range(4)]
    for tree, size in zip(trees, (0.5, 0.9, 0.7, 0.3), strict=True):
        edit(size, "time.sleep(0.05)", tree)
    night = os.path.abspath("night")
    agents = [
        start_python("-m", "jaxbench", "campaign", "try", night, ".", "--json", cwd=t)
        for t in trees
    ]
    wait_for(lambda: '"confirm"' in Path("night/ledger.jsonl").read_text())
    assert jb.load("night").to_dict()["running"]
    number = events("confirm")[0]["attempt"]
    killed = agents.pop(int(events("begin")[number - 1]["stored"]["tree"][-1]))
    killed.kill()
    finish(killed, -9)
    said = [json.loads(finish(agent)) for agent in agents]
    confirms, campaign = events("confirm"), jb.load("night")
    assert campaign.to_frame().next_action[number - 1] == "retry"
    assert len({one["seed"] for one in confirms + events("total")}) == len(
        confirms + events("total")
    )
    kept = [end["attempt"] for end in events("end") if end["status"] == "kept"]
    against = {one["attempt"]: one["against"] for one in confirms}
    assert [against[k] for k in kept] == [[k] for k in [0, *kept[:-1]]]
    lost = sum(one["alpha"] for one in confirms if one["attempt"] not in kept)
    assert lost + campaign.alpha_left == pytest.approx(0.05)
    assert sorted(one["number"] for one in said) == sorted({1, 2, 3, 4} - {number})
    assert all(one["gain"] > 0.05 for one in said if one["status"] == "kept")
    assert kept
