"""Verdicts on scripts."""

import json
import os
import shlex
import subprocess
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import PEAK_KILOBYTES, findings, python, validate
from lookup import valley
from scripted import LR, OBJECTIVE, PYTHON, calls, command, experiment, flags, scores, write_script

import jaxbench as jb
from jaxbench.runners.table import ScoreTable, TableArm
from jaxbench.scripts.placeholders import seed_number
from jaxbench.spec.seeds import Seed

pytestmark = pytest.mark.usefixtures("project")


def lookalike(size, name):
    """What the script prints, on a table whose rows stand for the same seeds."""
    order, seeds = np.random.default_rng(0).permutation(64), np.zeros(64, int)
    for number in range(32):
        seeds[order[[number, -1 - number]]] = [
            seed_number(Seed(0, number, t)) for t in (False, True)
        ]

    def both(knobs, rows):
        loss = size * valley(knobs["lr"], 0.1)
        return [loss * (1 + seeds[rows] % n / 1e4) for n in (101, 97)]

    return TableArm(both, LR, name)


@pytest.mark.parametrize(
    ("one_score", "executor"),
    [(False, jb.Local(1)), (False, jb.Local(4)), (True, ThreadPoolExecutor(2))],
)
@pytest.mark.slow
def test_a_script_gives_the_table_runners_verdict_on_any_number_of_workers(one_score, executor):
    objective = jb.Objective("val_loss") if one_score else OBJECTIVE
    report = jb.run(experiment(True, objective), seeds=6, trials=3, executor=executor).to_dict()
    validate(report)
    table = jb.Experiment(
        ScoreTable(64, one_score=one_score), lookalike(1.0, "old"), lookalike(0.5, "new")
    )
    expected = jb.run(table, seeds=6, trials=3).to_dict()
    assert (report["practical_verdict"], expected["practical_verdict"]) == ("helps", "helps")
    for role in ("baseline", "idea"):
        ours, theirs = (own["bench_report"][role] for own in (report, expected))
        assert ours["per_seed_cfg"] == theirs["per_seed_cfg"]
        assert ours["per_seed_validation"] == pytest.approx(
            theirs["per_seed_validation"], rel=1e-12
        )
        assert one_score or ours["full"]["per_seed"] == pytest.approx(
            theirs["full"]["per_seed"], rel=1e-12
        )
    runs = sum(report["bench_report"][role]["cost"]["runs"] for role in ("baseline", "idea"))
    assert runs == len(calls()) == len(set(calls()))
    assert ("Tuning saw the same rows" in report["limitations"]) == one_score


def test_with_one_score_a_noisier_arm_is_not_flattered():
    def helps(root, one_score):
        rng = np.random.default_rng(root)

        def arm(noise):
            return TableArm(
                lambda k, rows: [valley(k["lr"], 0.1) + rng.normal(0, noise, len(rows))] * 2, LR
            )

        table = jb.Experiment(ScoreTable(64, one_score=one_score), arm(0.01), arm(0.5))
        return jb.run(table, seed=root).worked

    assert np.mean([helps(root, False) for root in range(10)]) > 0.2
    assert np.mean([helps(root, True) for root in range(40)]) <= 0.05


@pytest.mark.slow
def test_the_command_line_announces_its_runs_shows_what_it_read_and_resumes(cli):
    status, out, err = cli(*flags(), "--name", "old", "--name", "new", "--out", "runs/a", "--json")
    first = json.loads(out)
    assert (status, first["practical_verdict"], len(calls())) == (0, "helps", 16)
    assert err.startswith("This takes 16 runs, on 8 seeds.\n")
    assert "\nold: val_loss = 1.0" in err
    assert "from: epoch 2 val_loss: 0.50" in err
    assert [line.split()[0] for line in calls()] == ["1.0", "0.5"] * 8, "The arms take turns."
    idea = first["bench_report"]["idea"]
    assert idea["curves"][0] == [10, idea["per_seed_validation"][0]]
    assert (
        f"test_loss: {idea['per_seed'][0]}"
        in Path("runs/a", idea["run_ids"][0], "log.txt").read_text()
    )
    again = json.loads(cli(*flags(), "--out", "runs/a", "--json")[1])
    assert (scores(again), again["bench_report"]["resumed_runs"], len(calls())) == (
        scores(first),
        16,
        16,
    )
    assert findings(jb.audit("runs/a")) == findings(jb.load("runs/a")) == set()


@pytest.mark.slow
def test_nothing_imports_jax():
    code = "import sys; from jaxbench.cli import main\n"
    code += f"try: main({flags()!r})\nfinally: print('jax' in sys.modules)"
    assert python("-c", code).endswith("False\n")


@pytest.mark.slow
def test_a_race_a_suite_and_a_sweep(cli):
    race = json.loads(cli(*flags()[:3], command(2.0, 0.1), *flags()[3:], "--seeds", 7, "--json")[1])
    validate(race)
    assert [arm["practical_verdict"] for arm in race["ranking"]] == ["helps", None, "harms"]
    write_script("loss /= int(sys.argv[4]) * int(sys.argv[5])")
    commands = [f"{one} {{width}} {{epochs}}" for one in flags()[1:3]]
    grid = (
        "--width",
        2,
        "--epochs",
        1,
        "--epochs",
        4,
        "--seeds",
        6,
        "--workers",
        2,
        "--out",
        "runs/suite",
    )
    assert cli("script", *commands, *flags()[3:], *grid, "--check")[0] == 0
    validate(suite := jb.load("runs/suite").to_dict())
    assert [cell["baseline"]["full"]["mean"] for cell in suite["cells"]] == pytest.approx(
        [1 / 2, 1 / 8], rel=0.01
    )
    assert suite["speedup"]["estimate"] == pytest.approx(2, rel=0.02)
    write_script()
    sweep = jb.sweep(
        OBJECTIVE, jb.Script(command(1)), [{"lr": 0.1}, {"lr": 1.0}], seeds=2, out="runs/sweep"
    )
    assert jb.load("runs/sweep").test[:, 0] == pytest.approx(
        valley(np.array([0.1, 1]), 0.1), rel=0.01
    )
    assert (sweep.curves[..., 0] == 10).all()


def test_a_function_gets_its_knobs_and_its_closure_tells_it_apart():
    def make(size):
        def train(seed, rate, dir):
            return {
                "val loss": [9, size * rate],
                "test_loss": np.float32(size + seed % 7 + len(os.listdir(dir))),
            }

        return jb.Script(train)

    first, second = (
        jb.sweep(OBJECTIVE, make(size), [{"rate": 0.5}], seeds=1, out="runs/f") for size in (1, 2)
    )
    assert (first.curves.tolist(), second.test - first.test) == ([[[9, 0.5]]], 1)
    assert first.test.item() == 1 + seed_number(Seed(0, 0)) % 7


def test_a_select_that_points_the_other_way_is_negated_and_last_averages():
    write_script("print('test_acc', -loss, 'test_acc', -loss - seed % 5)")
    objective = jb.Objective("test_acc", "val_loss", higher_is_better=True, last=2)
    sweep = jb.sweep(objective, jb.Script(command(1, 0.1)), seeds=1)
    assert sweep.test.item() == pytest.approx(-1 - seed_number(Seed(0, 0)) % 5 / 2)
    assert sweep.validation.item() == pytest.approx(-5.5, rel=0.01)


def test_values_and_paths_stay_single_words(project):
    Path("echo.py").write_text(
        "import json, os, sys\njson.dump([sys.argv, os.getcwd(), os.environ['JAXBENCH_SEED']], "
        "open(os.environ['CALLS'], 'w'))\nprint('loss 1')"
    )
    text = "a b; 'c' \"{seed}\" $(d)"
    words = f"{PYTHON} {shlex.quote(str(project / 'echo.py'))} "
    words += """--t={t} {a} {b} {n} {seed} '{"k": {n}}' {{n}} ${n}"""
    jb.sweep(
        jb.Objective("loss"), jb.Script(words), [{"t": text, "a": 1e-5, "b": 2.0, "n": 3}], seeds=1
    )
    (script, *given), folder, seed = json.loads(calls()[0])
    assert given == [f"--t={text}", "1.0e-05", "2.0", "3", seed, '{"k": 3}', "{n}", "${n}"]
    assert Path(script).parent == Path(folder) != project


def test_each_run_has_its_own_folder_and_the_users_is_as_it_was(project):
    def contents():
        return {
            path: path.read_bytes()
            for path in project.rglob("*")
            if path.is_file() and ".git" not in path.parts
        }

    subprocess.run(["git", "init", "-q"], check=True)
    for name, text in {
        ".gitignore": "*.pt\nlogs",
        "helper.py": "",
        "model.pt": "old",
        "logs/a": "",
        "../data": "7",
    }.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    write_script(
        "import helper\nassert open('model.pt').read() == 'old' and os.listdir('logs') == ['a']\n"
        "for name in ('model.pt', 'logs/b', 'helper.py'): open(name, 'w').write('1')\n"
        "loss *= int(open('../data').read())"
    )
    before, report = contents(), jb.run(experiment(), seeds=2, executor=jb.Local(2))
    assert report.to_dict()["bench_report"]["idea"]["mean"] == pytest.approx(3.5, rel=0.01)
    assert contents() == before
    assert "shared_file" not in str(report)


def test_an_editable_install_leads_into_the_runs_own_copy(project, tmp_path):
    venv.create(tmp_path / "env")
    (site,) = (tmp_path / "env").glob("lib/*/site-packages")
    (site / "mine.pth").write_text(str(project / "src"))
    Path("src").mkdir()
    Path("src/mine.py").write_text("GAIN = 1")
    code = "import mine; print('loss', mine.GAIN)"
    arm = jb.Script(
        [tmp_path / "env/bin/python", "-c", code, "{seed}"], replace={"GAIN = 1": "GAIN = 2"}
    )
    assert jb.sweep(jb.Objective("loss"), arm, seeds=1).test.item() == 2


@pytest.mark.slow
def test_an_edit_changes_no_run_and_stops_a_resume_unless_from_the_snapshot(project):
    def edit(run):
        Path("train.py").write_text("raise SystemExit(1)")

    first = jb.run(experiment(), seeds=3, out="runs/a", on_run=edit)
    with pytest.raises(jb.InputError, match=r"changed.*train\.py.*--from-snapshot"):
        jb.run(experiment(), seeds=6, out="runs/a")
    more = jb.run(experiment(), seeds=6, out="runs/a", from_snapshot=True)
    assert (more.worked, len(calls())) == (True, 12)
    assert more.to_frame().score[:3].tolist() == first.to_frame().score[:3].tolist()


@pytest.mark.slow
def test_a_seed_in_the_source_is_replaced_or_found_out(cli):
    write_script("loss *= math.pi\nseed = 42\ndata_seed = 421\nassert data_seed % 1000 == 421")
    fixed = ["script", *(command(size, 0.1, 0) for size in (1.0, 0.5)), *flags()[3:]]
    assert "The seed cannot reach" in cli(*fixed)[2]
    assert "is not in the sources" in cli(*fixed, "--replace", "seed = 4", "seed = {seed}")[2]
    assert calls() == []
    for arguments, most in (([*fixed, "--unseeded"], 6), (flags(tuned=True), 25)):
        before = len(calls())
        assert "ignores its seed" in cli(*arguments)[2]
        assert len(calls()) - before <= most
    report = json.loads(cli(*fixed, "--replace", "seed = 42", "seed = {seed}", "--json")[1])
    assert len(set(report["bench_report"]["idea"]["per_seed"])) > 4


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("import no_such_module", r"(?s)status 1\..*It ran: .*train.py.*No module named"),
        ("print('Val Loss: 3, accuracy=4'); sys.exit()", "printed no val_loss.*Val Loss, accuracy"),
        ("time.sleep(60)", "time limit of 0.3 s"),
    ],
)
@pytest.mark.slow
def test_a_command_that_never_works_stops_within_a_few_runs_and_can_be_mended(extra, message):
    write_script(extra)
    with pytest.raises(jb.InputError, match=message):
        jb.run(experiment(tuned=True), timeout=0.3 if "sleep" in extra else None, out="runs/a")
    assert len(calls()) <= 11
    write_script()
    assert jb.run(experiment(), seeds=6, out="runs/a").worked


@pytest.mark.slow
def test_a_crash_a_hang_no_score_and_nan_each_rank_last():
    ends = ["sys.exit(3)", "time.sleep(60)", "sys.exit()", "loss = math.nan"]
    write_script(
        "\n".join(
            f"if (size, seed) == (0.5, {seed_number(Seed(0, k))}): {end}"
            for k, end in enumerate(ends, 1)
        )
    )
    report = jb.run(experiment(), timeout=2, executor=jb.Local(2))
    body = report.to_dict()["bench_report"]
    assert [score is None for score in body["idea"]["per_seed"]] == [
        False,
        *[True] * 4,
        *[False] * 3,
    ]
    assert (report.worked, body["comparison"]["idea_wins"]) == (False, 4)
    assert "3 of the runs failed" in report.to_dict()["limitations"]
    assert ("failed_runs", None, "blocking") in findings(report), "Five seeds are too few."


@pytest.mark.slow
def test_a_script_that_exits_when_it_diverges_is_tuned_from_below():
    write_script("if lr > 1e-4: sys.exit(1)")
    best = jb.run(experiment(tuned=True), seeds=2, trials=2, executor=jb.Local(2)).to_frame().cfg_lr
    assert ((best > 1e-6) & (best <= 1e-4)).all()


@pytest.mark.parametrize(("kills", "scored"), [(2, True), (3, False)])
def test_a_run_that_a_signal_ends_is_tried_again_twice(kills, scored):
    write_script(
        f"if lr == 1 and open(os.environ['CALLS']).read().count(' 1.0 ') <= {kills}:\n    "
        "print('val_loss 0 test_loss 0'); os.kill(os.getpid(), 9)"
    )
    sweep = jb.sweep(OBJECTIVE, jb.Script(command(2)), [{"lr": 0.1}, {"lr": 1.0}], seeds=1)
    assert (sweep.test[1, 0] > 2, len(calls())) == (scored, 4)


def test_each_worker_has_its_own_gpus():
    write_script(
        "lock = os.environ['CALLS'] + os.environ['CUDA_VISIBLE_DEVICES']\nos.mkdir(lock); "
        "time.sleep(0.05); os.rmdir(lock)\nprint('first', lock[-3], 'second', lock[-1], 'seed', "
        "seed)"
    )
    sweep = jb.sweep(
        jb.Objective("first", "seed"), jb.Script(command(1, 0.1)), executor=jb.Local(gpus="0+1,2+3")
    )
    assert set(sweep.test[0]) == {0, 2}


@pytest.mark.slow
def test_a_cap_gives_up_seeds_or_names_the_least_that_would_do():
    with pytest.raises(jb.InputError, match="the least that would do is") as refused:
        jb.run(experiment(tuned=True), max_runs=50)
    least = int(str(refused.value).split("would do is ")[1].split(":")[0])
    assert calls() == []
    report = jb.run(experiment(tuned=True), max_runs=least, executor=jb.Local(2))
    assert (report.worked, report.to_dict()["bench_report"]["n_seeds"]) == (True, 6)
    assert 0.8 * least < len(calls()) <= least


def test_a_doubtful_reading_or_direction_is_a_finding():
    write_script("print('val_loss', 3, 'lr', lr); print('test_accuracy', loss + seed % 9)")
    report = jb.run(
        experiment(objective=jb.Objective("test_accuracy", "val_loss", higher_is_better=False)),
        seeds=2,
    )
    assert {"ambiguous_score", "direction"} <= {code for code, _, _ in findings(report)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: [*f, "--tune", "wd=1..2"], "No command has {wd}"),
        (lambda f: [f[0], command(1), *f[2:]], "no knob is called lr"),
        (lambda f: [f[0], "pyhton train.py {seed}", *f[2:]], "'pyhton' was not found"),
        (lambda f: [f[0], f"{f[1]} > log", *f[2:]], "No shell"),
        (lambda f: [f[0], *f[2:]], "two commands"),
        (lambda f: [*f, "--tune", "lr=1..x"], "not a range"),
        (lambda f: [*f, "--name", "one"], "as many of --name"),
        (lambda f: [*f, "--epochs", 3], "epochs does not reach"),
        (lambda f: [*f, "--pattern", "val_loss=("], "not valid"),
        (lambda f: [*f, "--workers", 0], "at least 1"),
        (lambda f: [*f, "--budget", "compute"], "FLOPs"),
        (lambda f: [*f, "--sources", "nothing"], "No file matches"),
        (lambda f: [*f, "--out", "."], "holds the sources"),
    ],
)
def test_bad_input_is_refused_before_any_run(cli, change, message):
    status, _, err = cli(*change(flags()))
    assert (status, calls()) == (2, [])
    assert message in err


@pytest.mark.slow
def test_a_gigabyte_of_output_takes_little_memory_and_is_not_kept():
    write_script(
        "print('early', 5)\nfor _ in range(1000): sys.stdout.write('step 1 val_loss 9.5\\n' * "
        "50_000)"
    )
    code = (
        "import jaxbench as jb, scripted\n"
        "arm, objective = jb.Script(scripted.command(1, 0.1)), jb.Objective('early', 'val_loss')\n"
        "grid = jb.sweep(objective, arm, seeds=1, out='runs/a')\n"
        f"print(grid.test.item(), round(grid.validation.item()), {PEAK_KILOBYTES})"
    )
    for _ in range(2):
        early, last, kilobytes = map(float, python("-c", code).split())
        assert (early, last, len(calls())) == (5, 1, 1)
        assert kilobytes < 400_000
    assert sum(path.stat().st_size for path in Path("runs").rglob("*")) < 5e6
