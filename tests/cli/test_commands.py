import json
import os
import runpy
import stat

import numpy as np
import pandas as pd
import pytest
from helpers import finish, python, start_python, validate

from jaxbench.cli import runtime

TOY = "import optax, jaxbench as jb\nfrom helpers import toy\n"


@pytest.mark.slow
def test_new_then_run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, _ = cli("new", "my idea")
    assert status == 0
    assert out.endswith("pytest 'test_my idea.py' && jaxbench run 'my idea.py'\n")
    status, out, _ = cli("run", "my idea.py", "--out", "out")
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert (status, out.splitlines()[0]) == (0, report["headline"])
    assert report["how_to_run"] == "jaxbench run 'my idea.py' --out out"
    assert all((tmp_path / "out" / name).exists() for name in report["files"])
    assert cli("audit", "out")[1].splitlines()[0] == report["headline"]
    (tmp_path / "my idea.py").write_text("mine")
    assert cli("new", "my idea")[0] == 2
    assert (tmp_path / "my idea.py").read_text() == "mine"


@pytest.mark.slow
def test_json_is_the_only_output_and_check_sets_the_status(write):
    idea = write(
        TOY
        + "import os\nprint('chatter'); os.write(1, b'more')\nexperiment = toy(jb.Arm(optax.sgd))",
        "i.py",
    )
    validate(
        json.loads(finish(start_python("-m", "jaxbench", "run", idea, "--json", "--check"), 1))
    )


@pytest.mark.slow
def test_race_and_run_on_a_table(cli, write):
    x = np.random.default_rng(0).normal(size=(120, 3))
    table = write(
        pd.DataFrame(x, columns=list("abc")).assign(y=x @ [1, 2, 3]).to_csv(sep=";", decimal=",")
    )
    flags = ("--data", table, "--target", "y", "--epochs", 5, "--json")
    race = json.loads(cli("race", "adam", "sgd", *flags)[1])
    assert {entry["name"] for entry in race["ranking"]} == {"adam", "sgd"}
    assert race["ranking"][0]["mean"] <= race["ranking"][1]["mean"]
    run = json.loads(
        cli("run", write(TOY + "experiment = toy(jb.Arm(optax.adam))", "i.py"), *flags)[1]
    )
    assert (run["bench_report"]["track"], run["bench_report"]["epochs"]) == ("data", 5)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("x = 1", "defines no `experiment`"),
        ("def f(:\n", "line 1"),
        ("import no_such_module", "import no_such_module"),
        (TOY + "experiment = toy(jb.Arm(optax.adam(0.1)))", "built optimizer"),
        (
            TOY + "def f(lr):\n    return optax.sgd(lr / undefined)\nexperiment = toy(jb.Arm(f))",
            "line 4, in f",
        ),
        (
            TOY + "experiment = toy(jb.Arm(optax.sgd, model=(lambda k: jb, lambda p, x: x)))",
            "cannot be trained",
        ),
        (
            TOY + "import jax.numpy as jnp\nexperiment = toy(jb.Arm(optax.sgd, model=(\n"
            "lambda k: jnp.ones(7),\nlambda w, x: x @ w)))",
            "x @ w",
        ),
    ],
    ids=range(7),
)
def test_a_faulty_idea_file_gets_a_short_error(cli, write, source, words):
    status, out, err = cli("run", write(source, "idea.py"))
    assert (status, out) == (2, "")
    assert words in err
    assert len(err.splitlines()) < 10
    assert "site-packages" not in err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run predictive_gian", "Did you mean 'predictive_gain'"),
        ("run absent.py", "no file absent.py"),
        ("run predictive_gain --track imagenet", "tabular, vision"),
        ("run predictive_gain --seeds many", "--seeds"),
        ("race adam sgd --data x.csv", "--target"),
        ("race adam sgd --target y", "--data"),
        ("race adam sgd --data absent.csv --target y", "Cannot read absent.csv"),
        (f"race adam sgd --out {os.devnull}", "output folder"),
        ("compare a.csv --where family", "COLUMN=VALUE"),
        ("new optax", "hide the module"),
    ],
)
def test_bad_flags_exit_with_2(cli, arguments, words):
    status, _, err = cli(*arguments.split())
    assert status == 2
    assert words in err


@pytest.mark.parametrize("arguments", ["compare absent.csv", "race adam sgd --epochs x", "audit"])
def test_with_json_an_error_is_json_too(cli, arguments):
    status, out, err = cli(*arguments.split(), "--json")
    assert status == 2
    assert json.loads(out)["error"]["message"] in err


def test_a_repeated_flag_is_named_and_a_name_cannot_drive_the_terminal(cli, write):
    rows = [f"{name},{seed},1.{seed}" for name in ("old", "new\x1b[2J") for seed in range(6)]
    table = write("\n".join(["method,seed,loss", *rows]))
    status, out, err = cli("compare", table, "--baseline=new", "--baseline", "old", "--idea", "x")
    assert (status, "\x1b" in out + err) == (2, False)
    assert "--baseline is given 2 times" in err


def test_help_and_list_import_nothing_heavy():
    code = """
import sys
from jaxbench.cli import main
for arguments in (["--help"], ["list"]):
    try:
        main(arguments)
    except SystemExit:
        pass
print({"jax", "numpy", "pandas", "rich.console"} & set(sys.modules))
"""
    out = python("-c", code)
    assert out.endswith("set()\n")
    assert all(name in out for name in ("compare", "orbit_masks", "dynamics_friction", "cnn_small"))


def test_the_compile_cache_is_private(tmp_path, monkeypatch):
    monkeypatch.delenv("JAXBENCH_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder = runtime.cache_folder()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    folder.chmod(0o777)
    with pytest.warns(UserWarning, match="Others can write"):
        assert runtime.cache_folder() is None


@pytest.mark.slow
def test_the_command_line_fills_a_bounded_cache(tmp_path, write):
    idea = write(
        TOY + "import jax\nassert jax.config.jax_compilation_cache_max_size == 500_000_000\n"
        "experiment = toy(jb.Arm(optax.adam))",
        "idea.py",
    )
    python(
        "-m",
        "jaxbench",
        "run",
        idea,
        JAX_COMPILATION_CACHE_DIR="",
        JAXBENCH_CACHE=str(tmp_path / "c"),
    )
    assert len(list(tmp_path.glob("c/*-cache"))) >= 2


@pytest.mark.slow
def test_a_race_takes_idea_files_and_second_knobs(cli, write):
    idea = write("import optax, jaxbench as jb\nidea = jb.Arm(optax.sgd, average=0.5)", "mine.py")
    flags = ["--seeds", 2, "--epochs", 1, "--protocol", "fixed", "--second-knob", "--json"]
    arms = json.loads(cli("race", "sgd", "adamw", idea, *flags)[1])["arms"]
    assert {arm["name"]: list(arm["knobs"]) for arm in arms} == {
        "sgd": ["learning_rate", "momentum"],
        "adamw": ["learning_rate", "weight_decay"],
        "mine": ["learning_rate"],
    }
    assert "defines no `idea`" in cli("race", "sgd", write("", "empty.py"))[2]


@pytest.mark.slow
def test_a_new_ideas_own_tests_pass(cli, tmp_path):
    cli("new", tmp_path / "my idea")
    names = runpy.run_path(str(tmp_path / "test_my idea.py"))
    assert [test() for name, test in names.items() if name.startswith("test")] == [None, None]
