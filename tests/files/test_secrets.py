"""What gets shared holds no secrets and no rows of data."""

import json
import os
import stat
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import OBJECTIVE, command, write_script
from worlds import commit, git, holding, write

import jaxbench as jb
from jaxbench.project import sources, survey
from jaxbench.spec import secrets

SECRET = "made-up-0123456789"


@pytest.mark.parametrize(
    "line",
    [
        "HF_TOKEN=§ python train.py",
        "env WANDB_API_KEY=§ PGPASSWORD=§ AWS_SECRET_ACCESS_KEY=§ python train.py",
        "python train.py --token § --lr 1",
        "python train.py --api-key=§ --hubToken § -password §",
        "python train.py wandb.api_key=§ +db.password='§'",
        'sh -c "GITHUB_TOKEN_RO=§ python train.py"',
        "python train.py --env=HF_TOKEN=§",
        "python train.py --db postgres://me:§@localhost/db --header 'Authorization: Bearer §'",
        """python train.py --config '{"api_key": "§"}'""",
        'API_KEY = "§"',
    ],
)
def test_a_secret_is_masked_however_it_is_given(line):
    assert secrets.masked(line.replace("§", SECRET)) == line.replace("§", "***")


@pytest.mark.parametrize(
    "line",
    [
        "python train.py --max-tokens 4096 --key {seed} --prng-key 123456789 --key 7",
        "python train.py --pad-token <pad> --metric-key loss --token_dropout 0.1 --monkey bars",
        "TOKENIZERS_PARALLELISM=false TOKEN_FILE=a.txt python train.py --use-token --lr 1",
        "key = jax.random.key(0); f(key=jax.random.key(1))",
        "sh -c 'python train.py --token $HF_TOKEN'",
    ],
)
def test_a_setting_is_not_taken_for_a_secret(line):
    assert secrets.masked(line) == line


@given(st.text(min_size=1).filter(lambda text: text[0].isalpha() and not set(text) & set("({")))
@pytest.mark.slow
def test_masked_words_come_back_as_they_were(value):
    words = [f"DB_PASSWORD={value}", "python", "--secret", value]
    masked = secrets.masked_words(words)
    assert masked == ["DB_PASSWORD=***", "python", "--secret", "***"]
    assert secrets.unmasked_words(masked, dict(secrets.values_in(words))) == words


CHECKS = """
import keys
assert open(".env").read() == open("cert.pem").read() == open("mine.json").read() == keys.X
assert os.environ["HF_TOKEN"] == sys.argv[5] == os.environ["WANDB_API_KEY"] == keys.X
if len(open(os.environ["CALLS"]).readlines()) % 20 == 10:
    sys.exit("Refused: " + keys.X)
"""


@pytest.fixture(params=["git", "no git"])
def planted(request, project, monkeypatch):
    """A script that needs secrets from files, variables and a flag. Some of its runs print one."""
    write_script(CHECKS)
    if request.param == "git":
        commit()
    write(dict.fromkeys([".env", "cert.pem", "mine.json"], SECRET))
    write({"keys.py": f"X = {SECRET!r}\n"})
    for name in ("mine.json", "keys.py"):
        Path(name).chmod(0o600)
    monkeypatch.setenv("WANDB_API_KEY", SECRET)
    return lambda size: f"HF_TOKEN={SECRET} {command(size, 0.1)} --api-key {SECRET}"


def leaks(*folders):
    return [path for path in holding(SECRET, *folders) if not path.endswith("log.txt")]


@pytest.mark.slow
def test_an_experiment_keeps_no_secret_and_a_rerun_takes_them_from_the_environment(
    planted, cli, monkeypatch
):
    words = "script", planted(1), planted(0.5), "--metric", "test_loss", "--seeds", 10
    assert SECRET not in "".join(cli(*words, "--dry-run")[1:])
    status, printed, said = cli(*words, "--out", "../out")
    assert status == 0
    assert "Refused: ***" in Path("../out/report.json").read_text()
    assert SECRET not in printed + said
    assert "needs HF_TOKEN" in cli("rerun", "../out", "--out", "../again")[2]
    monkeypatch.setenv("HF_TOKEN", SECRET)
    monkeypatch.setenv("API_KEY", SECRET)
    assert jb.rerun("../out", out="../again").differences == []
    assert leaks("../out", "../again") == []


@pytest.mark.slow
def test_a_call_from_python_keeps_no_secret(planted):
    write_script(CHECKS.replace("== 10", "== -1"))
    arms = [jb.Script(planted(size), name=str(size)) for size in (1, 0.5)]
    jb.race(arms, OBJECTIVE, seeds=3, out="../out")
    assert jb.rerun("../out", out="../again").differences == []
    assert leaks("../out", "../again") == []


@pytest.mark.slow
def test_a_campaign_on_a_tree_keeps_no_secret(planted, cli, monkeypatch):
    write_script(CHECKS.replace("== 10", "== -1"))
    start = "--script", planted(1), "--metric", "test_loss", "--protect", ".gitignore"
    write({".gitignore": ""})
    assert cli("campaign", "start", "../night", *start)[0] == 0
    write_script(CHECKS.replace("== 10", "== -1") + "loss /= 2")
    write({"secrets.yaml": SECRET})
    assert "needs HF_TOKEN" in cli("campaign", "try", "../night", ".")[2]
    monkeypatch.setenv("HF_TOKEN", SECRET)
    monkeypatch.setenv("API_KEY", SECRET)
    printed = cli("campaign", "try", "../night", ".", "--note", f"With {SECRET}", "--json")[1]
    assert json.loads(printed)["status"] == "kept"
    assert cli("export", "../night", "../model")[0] == 0
    assert "loss /= 2" in Path("../model/change.diff").read_text()
    assert holding(SECRET, "../night", "../model") == []


def test_an_edit_that_no_snapshot_could_hold_is_refused(project):
    write({"model.py": "X = 1\n"})
    Path("model.py").chmod(0o600)
    campaign = jb.Campaign("../night", OBJECTIVE, jb.Script(command(1, 0.1)), protect="train.py")
    os.utime("model.py", (2**32, 2**32))
    with pytest.raises(jb.InputError, match=r"model\.py has changed, but is private"):
        campaign.attempt(".")


def test_a_copy_of_a_tracked_file_keeps_its_mode(project):
    write({"mine.yaml": "a: 1\n", "run.sh": "true\n"})
    Path("mine.yaml").chmod(0o600)
    Path("run.sh").chmod(0o755)
    commit()
    jb.sweep(OBJECTIVE, jb.Script(command(1, 0.1)), seeds=1, out="../out")
    (folder,) = Path("../out").glob("scripts/sources-*/")
    modes = [stat.S_IMODE((folder / name).stat().st_mode) for name in ("mine.yaml", "run.sh")]
    assert modes == [0o600, 0o755]


def test_an_untracked_table_is_in_no_snapshot(project):
    git("init", "-q")
    write({"patients.csv": f"name\n{SECRET}\n"})
    jb.sweep(OBJECTIVE, jb.Script(command(1, 0.1)), seeds=1, out="../out")
    assert holding(SECRET, "../out") == []


@pytest.fixture
def table(project):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(100, 3))).add_prefix("x")
    frame["diagnosis"] = rng.integers(2, size=100)
    frame.to_csv("patients.csv", index=False)
    return frame


def has_rows(table, folder):
    labels = table["diagnosis"].to_numpy(np.int32).tobytes()
    return any(labels in path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


@pytest.mark.slow
def test_a_folder_holds_a_tables_path_and_hash_and_not_its_rows(table):
    track = jb.Track.from_table("patients.csv", target="diagnosis", epochs=2)
    jb.race(["sgd", "adam"], track, seeds=2, out="out")
    assert not has_rows(table, "out")
    assert jb.rerun("out", out="same").differences == []
    table.assign(x0=table.x0**2).to_csv("patients.csv", index=False)
    assert jb.rerun("out", out="other").differences[0] == "The file patients.csv has changed."


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["arrays", "draw"])
def test_rows_that_were_in_memory_are_given_to_a_rerun(table, kind):
    x = table.iloc[:, :3].to_numpy(np.float32)
    y = table["diagnosis"].to_numpy(np.int32)
    track = jb.Track.from_arrays(x, y, epochs=2)
    if kind == "draw":
        splits = jb.Splits((x, y), (x, y), (x, y))
        track = jb.Track("mine", lambda rng: splits, track.loss, outputs=2, epochs=2)
    jb.race(["sgd", "adam"], track, seeds=2, out="out")
    assert not has_rows(table, "out")
    with pytest.raises(jb.InputError, match="track="):
        jb.rerun("out", out="again")
    assert jb.rerun("out", out="again", track=track).differences == []


IDEA = """\
import pathlib, optax, jaxbench as jb
from my_secrets import TOKEN
assert TOKEN == pathlib.Path(__file__).with_name(".env").read_text()
experiment = jb.Experiment("tabular", jb.Arm(optax.sgd), jb.Arm(optax.adam), epochs=2)
"""


@pytest.mark.slow
def test_an_idea_file_keeps_its_private_neighbours_to_itself(table, cli):
    write({"idea.py": IDEA, "my_secrets.py": f"TOKEN = {SECRET!r}\n", ".env": SECRET})
    assert cli("run", "idea.py", "--seeds", 2, "--out", "../out")[0] == 0
    assert jb.rerun("../out", out="../again").differences == []
    assert cli("export", "../out", "../model")[0] == 0
    data = "--data", "patients.csv", "--target", "diagnosis"
    assert cli("campaign", "start", "../night", "idea.py", *data)[0] == 0
    assert cli("export", "../night", "../champion")[0] == 0
    assert holding(SECRET, "../out", "../again", "../model", "../night", "../champion") == []
    assert stat.S_IMODE(Path("../night/data/patients.csv").stat().st_mode) == 0o600


@pytest.mark.parametrize("name", ["train.json", "adult.data", "val.txt", "wandb_key.txt", ".env~"])
def test_untracked_tables_and_keys_are_no_sources(project, name):
    rows = [f"private {k}\t{k}" for k in range(30)]
    content = json.dumps(rows) if name.endswith(".json") else "\n".join(rows)
    Path(name).write_text(content if name[0] in "tav" else "private")
    Path("settings.txt").write_text("\n".join(f"knob{k} = 1" for k in range(30)))
    subprocess.run(["git", "init", "-q"], check=True)
    assert sources.chosen(survey.of(project)).names == ["settings.txt", "train.py"]
