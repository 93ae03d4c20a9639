"""jaxbench changes only what it made, notices what has changed, and survives a full disk."""

import errno
import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from scripted import OBJECTIVE, calls, command, experiment, flags, write_script
from worlds import commit, git, state, write

import jaxbench as jb

pytestmark = pytest.mark.usefixtures("project")

START = "--script", command(1, 0.1), "--metric", "test_loss", "--protect", "rules.md"


@pytest.mark.parametrize(
    "name",
    [
        *("recipe/meta.yaml", "recipe/recipe.json", "events.jsonl", "scripts/live-demo/app.py"),
        *("model/model.json", "checkpoints/best.pt", "report.tex", "report.json", ".lock"),
        "earlier/draft.md",
    ],
)
def test_out_refuses_a_folder_in_which_one_of_its_names_is_taken(name, cli):
    write({name: '{"mine": 1}'}, "../paper")
    before = state("../paper")
    status, _, said = cli(*flags(), "--out", "../paper")
    assert (status, calls(), state("../paper")) == (2, [], before)
    assert f"has {name.partition('/')[0]}, which jaxbench did not make" in said


@pytest.mark.parametrize("name", ["report.json", "events.jsonl", "recipe", "scripts", ".lock"])
def test_nothing_is_written_through_a_link(name, cli):
    Path("../out").mkdir()
    Path("../out", name).symlink_to("../elsewhere")
    assert cli(*flags(), "--out", "../out")[0] == 2
    assert not Path("../elsewhere").exists()


def test_the_users_files_and_edits_in_an_output_folder_outlast_the_next_command():
    write({"../out/notes.md": "Mine"})
    jb.run(experiment(), seeds=2, out="../out")
    write({"recipe/notes.md": "Mine", "scripts/live-demo/app.py": "Mine"}, "../out")
    Path("../out/report.md").write_text("My own words")
    jb.run(experiment(), seeds=2, out="../out")
    for name in ("notes.md", "recipe/notes.md", "scripts/live-demo/app.py"):
        assert Path("../out", name).read_text() == "Mine"
    assert Path("../out/earlier/1/report.md").read_text() == "My own words"


@pytest.mark.parametrize("folder", [".", "../taken"])
def test_a_refused_campaign_writes_nothing(folder, cli, tmp_path):
    write({".gitignore": "data/\n", "rules.md": "", "../taken/.gitignore": "mine\n"})
    before = state(tmp_path)
    assert cli("campaign", "start", folder, *START)[0] == 2
    assert state(tmp_path) == before


def test_a_campaign_does_not_copy_its_data_over_the_users(cli, tmp_path):
    rows = "".join(f"{k},{k % 7}\n" for k in range(100))
    write({"rows.csv": f"x,y\n{rows}", "night/data/rows.csv": "Mine"})
    before = state(tmp_path)
    words = "campaign", "start", "night", "adam", "--data", "rows.csv", "--target", "x"
    assert "has data, which jaxbench did not make" in cli(*words)[2]
    assert state(tmp_path) == before


@pytest.fixture
def night(cli):
    def start(folder="../night"):
        write({"rules.md": ""})
        commit()
        status, _, said = cli("campaign", "start", folder, *START)
        assert status == 0, said
        return lambda: json.loads(cli("campaign", "try", folder, ".", "--json")[1])

    return start


def test_undoing_an_attempt_puts_a_link_back_and_writes_nothing_through_it(night, cli):
    write({"configs/a.txt": "1", "configs/b.txt": "2"})
    write_script("loss *= int(open('config.txt').read())")
    Path("config.txt").symlink_to("configs/a.txt")
    attempt = night()
    Path("config.txt").unlink()
    Path("config.txt").symlink_to("configs/b.txt")
    assert attempt()["status"] == "discarded"
    cli("campaign", "champion", "../night", "--out", ".")
    assert git("status", "--porcelain") == b""


def test_a_moved_campaign_finds_its_tree(night, cli, tmp_path):
    write({"data/factor.csv": "1", ".gitignore": "data\n"})
    write_script("loss *= int(open('data/factor.csv').read())")
    attempt = night("runs/night")
    write_script("loss *= 2 * int(open('data/factor.csv').read())")
    assert attempt()["status"] == "discarded"
    (moved := tmp_path / "archive/old/night").parent.mkdir(parents=True)
    Path("runs/night").rename(moved)
    assert jb.Campaign(moved).again(1).status == "discarded"


@pytest.mark.slow
def test_a_rerun_uses_the_snapshot_behind_an_absolute_path_and_names_changed_data(project):
    write({"rows.csv": "1"})
    words = [sys.executable, "-S", str(project / "train.py"), "0.1", "{seed}"]
    arms = [jb.Script([*words, size], name=size) for size in ("1", "0.5")]
    jb.race(arms, OBJECTIVE, seeds=2, out="../out")
    write_script("loss *= 2")
    assert jb.rerun("../out", out="../again").differences == []
    write({"rows.csv": "2"})
    differences = jb.rerun("../out", out="../third").differences
    assert differences == ["The scripts could read what has changed: rows.csv."]


def test_a_change_is_named_and_the_user_may_keep_the_runs():
    write({"rows.csv": "1"})
    jb.run(experiment(), seeds=2, out="runs/a")
    write({"rows.csv": "2", "session.log": "Nothing names this."})
    with pytest.raises(jb.InputError, match=r"changed since: rows\.csv\. Pass --if-changed"):
        jb.run(experiment(), seeds=2, out="runs/a")
    kept = jb.run(experiment(), seeds=2, out="runs/a", if_changed="keep").to_dict()
    assert "changed_inputs" in [finding["code"] for finding in kept["bench_report"]["findings"]]
    assert len(calls()) == 4


@pytest.mark.slow
def test_the_commands_own_output_and_other_experiments_are_no_change():
    for name, out in (("first.json", "runs/a"), ("first.json", "runs/b"), ("second.txt", "runs/b")):
        with open(name, "w") as file:
            words = [sys.executable, "-m", "jaxbench", *flags(), "--seeds", "2", "--out", out]
            subprocess.run(words, stdout=file, check=True, timeout=120)
    assert len(calls()) == 8


def test_a_repository_that_git_refuses_is_not_taken_for_none(monkeypatch):
    commit()
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    with pytest.raises(jb.InputError, match=r"git cannot list.*safe\.directory"):
        jb.run(experiment(), seeds=2)
    assert jb.run(experiment(), seeds=6, sources="train.py").worked


def test_a_crowd_of_small_files_is_data_and_no_source():
    write({f"labels/{k % 30}/{k}.json": "1" for k in range(1_200)} | {"conf/a.json": "1"})
    jb.sweep(OBJECTIVE, jb.Script(command(1, 0.1)), seeds=1, out="../out")
    (manifest,) = Path("../out/scripts").glob("sources-*.json")
    assert list(json.loads(manifest.read_text())) == ["conf/a.json", "train.py"]


ODD = os.fsdecode(b"caf\xe9")


@pytest.mark.skipif(sys.platform != "linux", reason="It needs names that are not UTF-8.")
@pytest.mark.slow
def test_names_that_are_not_utf_8_simply_work(night, cli):
    attempt = night()
    write({f"{ODD}.txt": "Notes", f"{ODD}/rows.csv": "1"})
    write_script("loss /= 2")
    assert attempt()["status"] == "kept"
    assert cli("export", "../night", "../model")[0] == 0
    assert Path(f"../model/source/{ODD}.txt").read_text() == "Notes"
    arms = [f"{command(size, 0.1)} {ODD}/rows.csv {{tag}}" for size in (1, 0.5)]
    more = "--name", ODD, "--name", "new", "--tune", f"tag={ODD}", "--out", f"../{ODD}"
    assert cli("script", *arms, "--metric", "test_loss", *more)[1].startswith("Helps")
    assert jb.rerun(f"../{ODD}", out="../again").differences == []


def test_a_snapshot_that_does_not_fit_gives_a_short_error():
    write({"tables.py": "#" * 3_000_000})
    program = f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, (10**6, 10**6))\n"
    program += "from jaxbench.cli import main; main()"
    words = [sys.executable, "-c", program, *flags(), "--out", "../out"]
    ended = subprocess.run(words, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 2
    assert ended.stderr.splitlines()[-1].startswith("error: Cannot copy the sources")


FILLS_THE_DISK = """
import json, os, pathlib, jaxbench as jb
from scripted import OBJECTIVE, command, write_script
night = jb.Campaign("../disk/night", OBJECTIVE, jb.Script(command(1, 0.1)), protect="rules.md")
write_script('''
loss /= 2
if "confirm" in open(os.environ["LEDGER"]).read() and os.environ.get("FILL"):
    os.system("cat /dev/zero > $FILL")
''')
os.environ["LEDGER"] = os.path.abspath("../disk/night/ledger.jsonl")
os.environ["FILL"] = os.path.abspath("../disk/filler")
try:
    night.attempt(".")
except jb.InputError as error:
    print(json.dumps([str(error), night.alpha_left, night.to_dict()["confirmations"]]))
os.remove(os.environ.pop("FILL"))
print(json.dumps(night.attempt(".").status))
"""


@pytest.mark.slow
def test_a_disk_that_fills_during_a_confirmation_costs_no_alpha(monkeypatch):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("This machine cannot mount a small disk.")
    write({"rules.md": ""})
    Path("../disk").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    steps = 'mount -t tmpfs -o size=8m none ../disk && exec "$@"'
    words = ["unshare", "-Urm", "sh", "-c", steps, "sh", sys.executable, "-c", FILLS_THE_DISK]
    failure, status = map(json.loads, subprocess.check_output(words, timeout=200).splitlines())
    assert "Free some space" in failure[0]
    assert (failure[1:], status) == ([pytest.approx(0.05), 1], "kept")


@pytest.mark.slow
def test_the_end_of_an_attempt_is_recorded_from_the_reserve(night, monkeypatch):
    attempt = night()
    write_script("loss /= 2")
    reserve = Path("../night/locks/reserve")
    opening = Path.open

    def full(path, mode="r", *given, **options):
        if mode == "a+b" and reserve.exists() and b'"confirm"' in path.read_bytes():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return opening(path, mode, *given, **options)

    monkeypatch.setattr(Path, "open", full)
    assert attempt()["status"] == "kept"
