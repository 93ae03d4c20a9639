"""Properties that hold in random projects. `JAXBENCH_TEST_PROJECTS=200` builds more of them."""

import json
import os
import random
from pathlib import Path

import pytest
import worlds
from scripted import PYTHON, calls
from worlds import commit, state, write

from jaxbench.scripts.isolation import WAYS

VANDAL = """\
import hashlib, os, random, shutil, sys
NAMED = {named!r}
luck = random.Random(" ".join(sys.argv))
paths, seen = [], set()
for top in [".", os.pardir, *NAMED]:
    paths.append(top)
    for parent, folders, files in os.walk(top, followlinks=True):
        if os.path.realpath(parent) in seen or ".lock" in files or ".jaxbench-export" in files:
            folders.clear()
            continue
        seen.add(os.path.realpath(parent))
        folders[:] = sorted(set(folders) - {{".git"}})
        paths += [os.path.join(parent, name) for name in [*folders, *sorted(files)]]
view = hashlib.sha256()
for path in filter(os.path.isfile, paths):
    view.update(path.encode() + open(path, "rb").read())
with open(os.environ["CALLS"], "a") as file:
    file.write(view.hexdigest() + "\\n")

def overwrite(path):
    open(os.path.join(path, "new") if os.path.isdir(path) else path, "w").write(sys.argv[1])

def patch(path):
    open(path, "r+b").write(sys.argv[1].encode())

def delete(path):
    shutil.rmtree(path) if os.path.isdir(path) and not os.path.islink(path) else os.remove(path)

acts = [overwrite, overwrite, patch, lambda path: os.truncate(path, 0)]
later = [delete, lambda path: shutil.move(path, path + ".moved")]
paths = [path for path in paths if path not in (".", os.pardir)]
for choices in (acts, later):
    for path in reversed(paths):
        try:
            luck.choice(choices)(path)
        except OSError:
            pass
print("loss:", 1 + luck.random() / 100 + float(sys.argv[2]))
"""
SCORES = ("--metric", "loss", "--workers", 2)


@pytest.fixture
def world(tmp_path, monkeypatch, small_copies):
    (tmp_path / "world/project").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "world/project")
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    (tmp_path / "calls").touch()
    return tmp_path / "world"


def commands(rng):
    """An experiment or a campaign, in a folder that is new or else holds the user's own files."""
    arms = [f"{PYTHON} train.py {{seed}} {size}" for size in (0, 1)]
    places = ["runs/a", "../result", "runs/a", "../result", ".", "..", "../paper", "../scratch"]
    out = rng.choice(places)
    if rng.random() < 0.6:
        yield "script", *arms, *SCORES, "--seeds", 2, "--out", out
        yield "script", *arms, *SCORES, "--seeds", 3, "--out", out
        if rng.random() < 0.2:
            yield "rerun", out, "--out", rng.choice(["../again", "../paper", "."])
        return
    yield "campaign", "start", out, "--script", arms[0], *SCORES, "--protect", "train.py"
    yield "campaign", "champion", out, "--out", rng.choice([".", "../paper", "../champion"])
    yield "export", out, rng.choice(["../model", "../paper", "."])


@pytest.mark.filterwarnings("ignore:The tree also has")
@pytest.mark.parametrize("number", range(worlds.COUNT))
def test_no_command_changes_the_users_files_and_no_run_sees_anothers_writes(
    number, world, cli, monkeypatch
):
    rng = random.Random(number)
    monkeypatch.setenv("JAXBENCH_ISOLATION", WAYS[number % len(WAYS)])
    worlds.populate(rng, world, far := world.with_name("far"))
    names = ["recipe/meta.yaml", "events.jsonl", "scripts/live-demo/app.py", "report.tex"]
    names += ["model/weights.pt", "files/a.txt", ".gitignore", "train.py", ".lock"]
    write(dict.fromkeys(rng.sample(names, 2), "The user's own"), world / "paper")
    named = rng.sample(
        ["../data", "../checkpoints/last.pt", "../shards", "../mounted", "../new"], 3
    )
    write({"train.py": VANDAL.format(named=named)})
    if rng.random() < 0.5:
        commit()
    before = state(world) | state(far)
    for words in commands(rng):
        Path(os.environ["CALLS"]).write_text("")
        status, _, said = cli(*words)
        assert status in (0, 2), said
        assert "failed" not in said.replace("The rerun failed", "")
        after = state(world) | state(far)
        assert [path for path in before if after.get(path) != before[path]] == []
        assert [path for path in after if path.name == "new" or path.suffix == ".moved"] == []
        assert not (far / "not-yet.pt").exists()
        assert len(set(calls())) <= 1
        if words[0] == "script" and words[-1] in ("runs/a", "../result"):
            assert calls() or "--read-only" in said


READER = """\
import glob, json, os, random, sys
import helper, installed, loose
from common import util

def number(path):
    return float(open(path).read().split()[0]) if os.path.exists(path) else 0

open(os.environ["CALLS"], "a").write("run\\n")
total = helper.X + installed.X + loose.X + util.X + 0.0
total += sum(map(number, [*glob.glob("rows/*"), *glob.glob("images/*/*"), *sys.argv[3:]]))
total += number("../data/rows.npy") + number(os.path.join("..", "beside", "a.bin"))
total += number({far!r}) + number("store/weights.bin") + number("latest") + number(".hidden/x")
total += number("large.bin") + number(".env") + number("conf/" + "base" + ".yaml")
print("loss:", total + float(sys.argv[2]) + random.Random(sys.argv[1]).random())
"""


def change_number(path):
    """Raise a file's number, but keep its size and its time, as a careless copy would."""
    before = os.stat(path)
    Path(path).write_bytes(Path(path).read_bytes().replace(b"1", b"7", 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def retarget(link, target):
    Path(link).unlink()
    Path(link).symlink_to(target)


def changes(far):
    """Ways to change one thing that the reader reads."""
    files = ["helper.py", "conf/base.yaml", "rows/a.csv", "images/1/1.png", "large.bin", ".env"]
    files += ["local.json", "../idea.json", "../data/rows.npy", "../beside/a.bin", ".hidden/x"]
    files += ["../common/util.py", far / "named.bin", far / "store/weights.bin", far / "given.txt"]
    files += [far / "loose/loose.py"]
    upgrade = {"installed.py": "X = 7\n", "installed-1.dist-info/METADATA": "Version: 2\n"}
    return [
        *(lambda path=path: change_number(path) for path in files),
        lambda: write(upgrade, far / "site-packages"),
        lambda: write({"rows/b.csv": "7"}),
        lambda: Path("rows/a.csv").unlink(),
        lambda: Path("rows/a.csv").rename("a.csv"),
        lambda: retarget("latest", "two.bin"),
        lambda: retarget("store", far / "other"),
        lambda: write({"../later.json": "7"}),
    ]


@pytest.mark.parametrize("number", range(worlds.COUNT))
@pytest.mark.slow
def test_old_scores_never_come_back_and_unchanged_ones_are_not_trained_again(
    number, world, cli, monkeypatch
):
    rng = random.Random(number)
    far = world.with_name("far")
    ones = ["conf/base.yaml", "rows/a.csv", ".env", "local.json", "../idea.json", ".hidden/x"]
    write(dict.fromkeys([*ones, "../data/rows.npy", "../beside/a.bin", "one.bin"], "1"))
    write({"helper.py": "X = 1\n", "../common/util.py": "X = 1\n", "two.bin": "7"})
    write({"large.bin": "1" + " " * 200_000, ".gitignore": ".env\nlocal.json\nrows\nimages\n"})
    write({f"images/{k % 3}/{k}.png": "1" for k in range(rng.choice([5, 5, 5, 2_100]))})
    write(dict.fromkeys(["named.bin", "given.txt", "store/weights.bin"], "1"), far)
    write({"other/weights.bin": "7", "loose/loose.py": "X = 1\n"}, far)
    package = {"installed.py": "X = 1\n", "installed-1.dist-info/METADATA": "Version: 1\n"}
    write(package, far / "site-packages")
    write({"train.py": READER.format(far=str(far / "named.bin"))})
    for link, target in {
        "common": "../common",
        "store": far / "store",
        "latest": "one.bin",
    }.items():
        Path(link).symlink_to(target)
    if rng.random() < 0.5:
        commit()
    monkeypatch.setenv("JAXBENCH_ISOLATION", rng.choice(WAYS[:2]))
    monkeypatch.setenv("PYTHONPATH", f"{far / 'site-packages'}:{far / 'loose'}")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    given = f"local.json ../idea.json ../later.json {far / 'given.txt'}"
    arms = [f"{PYTHON} train.py {{seed}} {size} {given}" for size in (0, 1)]
    out = rng.choice(["runs/a", "../result"])

    def repeat(*flags):
        status, printed, said = cli(
            "script", *arms, *SCORES, "--seeds", 2, "--out", out, "--json", *flags
        )
        report = json.loads(printed)
        return said if status else report["bench_report"]["baseline"]["full"]["per_seed"]

    first = repeat()
    assert (repeat(), len(calls())) == (first, 4)
    every = changes(far)
    every[(number * 7) % len(every)]()
    assert "--if-changed restart" in repeat()
    assert len(calls()) == 4
    second = repeat("--if-changed", "restart")
    assert all(abs(new - old) > 0.5 for new, old in zip(second, first, strict=True))
    assert (repeat(), len(calls())) == (second, 8)
