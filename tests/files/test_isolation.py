"""A run's writes stay its own, under an overlay and where there is none."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from scripted import PYTHON, calls, experiment, flags, wait_for, write_script
from worlds import LARGE_FILE, commit, state, write

import jaxbench as jb
from jaxbench.storage import scratch

pytestmark = pytest.mark.usefixtures("project")

LOSS = jb.Objective("loss")
AS_A_USER = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
"""Starts a command with an ordinary id and no privileges, whoever runs the tests."""

NO_NAMESPACES = [
    *("unshare", "--user", "--map-root-user", "sh", "-c"),
    'echo 1 > /proc/sys/user/max_user_namespaces && exec "$@"',
    *("sh", *AS_A_USER),
]
"""Likewise, in a namespace of its own that allows no further ones, as a container does."""


def losses(code, **options):
    write({"train.py": code})
    script = jb.Script(f"{PYTHON} train.py", unseeded=True)
    return jb.sweep(LOSS, script, seeds=2, **options).test.ravel().tolist()


def counting(path):
    """A script that prints how many runs had written to a file before it."""
    return (
        f"n = int(open({path!r}).read())\nopen({path!r}, 'w').write(str(n + 1))\nprint('loss', n)"
    )


@pytest.mark.parametrize("path", ["out/model.bin", "../checkpoints/last.pt", "linked/best.pt"])
def test_no_run_resumes_from_anothers_checkpoint(way, path, tmp_path):
    (tmp_path / "scratch").mkdir()
    Path("linked").symlink_to(tmp_path / "scratch")
    write({path: "0"})
    assert losses(counting(path)) == [0, 0]
    assert Path(path).read_text() == "0"


def test_what_is_too_large_to_copy_is_protected_or_named(way):
    write({"data/large.bin": "3" + " " * LARGE_FILE})
    before = state("data")
    code = "n = int(open('data/large.bin').read())\nopen('data/index', 'w')\n"
    code += "try:\n    open('data/large.bin', 'w')\nexcept OSError:\n    n += 1\nprint('loss', n)"
    if way == "copy":
        with pytest.raises(jb.InputError, match=r"--read-only data/large\.bin"):
            losses(code)
        reading = "print('loss', open('data/large.bin').read())"
        assert losses(reading, read_only="data") == [3, 3]
    else:
        assert losses(code) == ([3, 3] if way == "overlay" else [4, 4])
    assert state("data") == before


def test_an_absolute_path_into_the_project_leads_to_the_runs_own(way, tmp_path, monkeypatch):
    write({"plain/count": "0"}, tmp_path)
    monkeypatch.chdir(tmp_path / "plain")
    assert losses(counting(str(tmp_path / "plain/count"))) == [0, 0]
    assert Path("count").read_text() == "0"


def test_a_run_keeps_what_it_writes_to_its_dir(way):
    write({"train.sh": 'echo kept > "$1/model"; echo loss 1'})
    jb.sweep(LOSS, jb.Script("sh train.sh {dir} {seed}"), seeds=1, out="runs/a")
    assert [path.read_text() for path in Path("runs/a").rglob("model")] == ["kept\n"]


def test_no_run_sees_the_logs_of_the_others(way):
    code = "import glob\nprint('loss', len(glob.glob('runs/a/scripts/**/log.txt', recursive=True)))"
    assert losses(code, out="runs/a") == [0, 0]


@pytest.mark.parametrize("start", [AS_A_USER, NO_NAMESPACES], ids=["overlay", "no namespaces"])
@pytest.mark.slow
def test_an_ordinary_user_needs_no_set_up(start, tmp_path, monkeypatch):
    if not shutil.which("unshare") or subprocess.run([*start, "true"]).returncode:
        pytest.skip("This machine has no user namespaces to test in.")
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    write({"model.pt": "The user's"})
    is_overlay = start is AS_A_USER
    write_script(
        "assert os.getuid() == 1000\n"
        f"assert any('jaxbench-' in line for line in open('/proc/mounts')) == {is_overlay}\n"
        "assert open('model.pt').read() == \"The user's\"\n"
        "open('model.pt', 'w').write('A trial')\n"
        "os.makedirs('locked/inner'); os.chmod('locked', 0)"
    )
    command = [*start, sys.executable, "-m", "jaxbench", *flags(), "--seeds", "6", "--json"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert json.loads(ended.stdout).get("practical_verdict") == "helps", ended.stderr
    assert Path("model.pt").read_text() == "The user's"
    assert list((tmp_path / "tmp").iterdir()) == []


def test_a_project_with_a_volume_mounted_in_it_is_kept_apart_too():
    if not shutil.which("unshare") or subprocess.run([*AS_A_USER, "true"]).returncode:
        pytest.skip("This machine has no user namespaces to test in.")
    write({"count": "0", "train.py": counting("volume/count") + "\n" + counting("count")})
    Path("volume").mkdir()
    program = "import jaxbench as jb\n"
    program += f"script = jb.Script({PYTHON + ' train.py'!r}, unseeded=True)\n"
    program += "print(jb.sweep(jb.Objective('loss'), script, seeds=2).curves.sum())"
    inner = shlex.join([*AS_A_USER, sys.executable, "-c", program])
    steps = f"mount -t tmpfs none volume && echo 0 > volume/count && {inner} && cat volume/count"
    printed = subprocess.check_output(["unshare", "-Urm", "sh", "-c", steps], timeout=120)
    assert printed.split() == [b"0.0", b"0"]


@pytest.mark.slow
def test_a_verdict_is_withheld_for_good_if_runs_share_a_file_that_they_name(tmp_path):
    write_script(f"open({str(tmp_path / 'last.pt')!r}, 'a').write('x')")
    for options in ({}, {"if_changed": "keep"}):
        document = jb.run(experiment(), seeds=6, out="runs/a", **options).to_dict()
        findings = {one["code"]: one["severity"] for one in document["bench_report"]["findings"]}
        assert (findings["shared_file"], document["worked"]) == ("blocking", False)
    assert len(calls()) == 12


@pytest.mark.slow
def test_a_file_of_each_runs_own_in_a_named_folder_is_not_shared(tmp_path):
    (tmp_path / "board").mkdir()
    write_script(f"open(os.path.join({str(tmp_path / 'board')!r}, f'{{size}}-{{seed}}'), 'w')")
    assert jb.run(experiment(), seeds=6).worked


def test_one_file_of_any_name_in_a_named_folder_is_shared(tmp_path):
    (tmp_path / "board").mkdir()
    write_script(f"open(os.path.join({str(tmp_path / 'board')!r}, str(1)), 'a').write('x')")
    assert not jb.run(experiment(), seeds=6).worked


def test_the_next_command_removes_a_killed_ones_temporary_folders(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr("tempfile.tempdir", None)
    write_script("time.sleep(60)")
    process = subprocess.Popen([sys.executable, "-m", "jaxbench", *flags()])
    wait_for(calls)
    with scratch.folder():
        pass
    assert len(list(scratch.home().iterdir())) == 2  # Those of a live command stay.
    process.kill()
    process.wait()
    assert losses("print('loss 1')") == [1, 1]
    assert list((tmp_path / "tmp").iterdir()) == []


IMPORTS = "import random, sys\nfrom common.model import GAIN\n"
IMPORTS += "print('loss', 1 - GAIN + random.Random(sys.argv[1]).gauss(0, 0.02))\n"


def behind_an_inner_link(top):
    write({"common/model.py": "GAIN = 0.0\n", "exp/train.py": IMPORTS})
    Path("exp/common").symlink_to("../common")
    return f"{PYTHON} exp/train.py {{seed}}", "common/model.py"


def behind_a_link_that_leaves(top):
    write({"../common/model.py": "GAIN = 0.0\n", "train.py": IMPORTS})
    Path("common").symlink_to(top.parent / "common")
    return f"{PYTHON} train.py {{seed}}", "../common/model.py"


def behind_a_launcher(top):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    (packages,) = Path().glob(".venv/lib/python*/site-packages")
    write({packages / "project.pth": f"{top / 'src'}\n", "src/common/model.py": "GAIN = 0.0\n"})
    write({"train.py": IMPORTS, "run.sh": '.venv/bin/python train.py "$@"\n'})
    write({".gitignore": ".venv\n"})
    return "sh run.sh {seed}", "src/common/model.py"


@pytest.mark.parametrize(
    "lay", [behind_an_inner_link, behind_a_link_that_leaves, behind_a_launcher]
)
@pytest.mark.parametrize("isolation", ["overlay", "copy"])
def test_each_arm_imports_its_own_snapshot(lay, isolation, project, monkeypatch):
    monkeypatch.setenv("JAXBENCH_ISOLATION", isolation)
    command, module = lay(project)
    commit()
    first = jb.sweep(LOSS, jb.Script(command), seeds=1, out="../out").test
    write({module: "GAIN = 0.5\n"})
    again = jb.sweep(LOSS, jb.Script(command), seeds=2, out="../out", from_snapshot=True).test
    assert again[0, 0] == first[0, 0]
    assert again[0, 1] > 0.9


def test_bytecode_of_a_later_edit_is_not_taken_for_the_snapshots(way):
    write({"helper.py": "X = 1\n"})
    code = "import helper\nprint('loss', helper.X)"
    assert losses(code, out="../out") == [1, 1]
    write({"helper.py": "X = 2\n"})
    compiling = [sys.executable, "-m", "compileall", "-q", "--invalidation-mode", "unchecked-hash"]
    subprocess.run([*compiling, "helper.py"], check=True)
    script = jb.Script(f"{PYTHON} train.py", unseeded=True)
    assert jb.sweep(LOSS, script, seeds=3, out="../out", from_snapshot=True).test[0, 2] == 1
    assert os.listdir("__pycache__")


@pytest.mark.parametrize("form", ["{project}/count", "~/plain/count"])
def test_a_path_into_the_project_from_local_settings_leads_to_the_runs_own(
    way, form, tmp_path, monkeypatch
):
    project = tmp_path / "plain"
    write({"count": "0", ".env": form.format(project=project)}, project)
    monkeypatch.chdir(project)
    monkeypatch.setenv("HOME", str(tmp_path))
    code = counting("").replace("open(''", "open(os.path.expanduser(open('.env').read())")
    assert losses(f"import os\n{code}") == [0, 0]
    assert Path("count").read_text() == "0"


@pytest.mark.parametrize(
    ("files", "code"),
    [
        ({".env": "../data"}, "open(open('.env').read() + '/n')"),
        (
            {"c.yaml": "${root}/../data"},
            "open(open('c.yaml').read().replace('${root}', '.') + '/n')",
        ),
        ({}, "open(pathlib.Path.home() / 'data' / 'n')"),
        ({}, "sys.path.append('..')\nfrom data import file\nfile"),
    ],
)
def test_data_that_are_named_indirectly_count_for_staleness(files, code, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write({**files, "../data/n": "1", "../data/__init__.py": "file = open(__path__[0] + '/n')"})
    *before, last = code.splitlines()
    script = "\n".join(["import pathlib, sys", *before, f"print('loss', {last}.read())"])
    assert losses(script, out=tmp_path / "out") == [1, 1]
    write({"../data/n": "2"})
    with pytest.raises(jb.InputError, match="data/n"):
        losses(script, out=tmp_path / "out")
