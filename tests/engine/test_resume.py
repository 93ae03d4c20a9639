import errno
import json
import signal
import socket

import numpy as np
import optax
import pytest
from helpers import LINE, LINEAR, finish, mse, python, seed_data, start_python, toy

import jaxbench as jb
from jaxbench.storage import checkpoints
from jaxbench.tables import files

IDEA = """
import optax, jaxbench as jb
from helpers import toy
experiment = toy(jb.Arm(optax.adam))
"""

# Cuts every run into three calls, and sends itself a signal at a given save.
VICTIM = f"""{IDEA}
import os, sys
from jaxbench.cli import main
from jaxbench.engine import backend
from jaxbench.storage import checkpoints
from jaxbench.engine import chunk

backend.CPU_CALL_FLOPS, chunk.SAVE_EVERY = 1.5e7, 0
moment, count, number = sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
save, rename, seen = checkpoints.save, os.rename, []

def strike(now):
    seen.append(now)
    if now == moment and seen.count(now) == count:
        os.kill(os.getpid(), number)

def saving(path, arrays):
    save(path, arrays)
    strike(path.name[:4])

def renaming(*paths, **options):
    strike("commit")
    rename(*paths, **options)

checkpoints.save, os.rename = saving, renaming
space = {{"learning_rate": [0.1]}}
experiment = toy(jb.Arm(optax.adam, space), jb.Arm(optax.sgd, space))
"""


def bench(report):
    return report.to_dict()["bench_report"]


def scores(body):
    return [body[role]["full"]["per_seed"] for role in ("baseline", "idea")]


def test_killed_at_several_points_and_resumed(tmp_path, write):
    script = write(VICTIM + "print(jb.run(experiment, seeds=2, out=sys.argv[1]).folder)", "run.py")
    out = tmp_path / "out"
    for moment, count in [("live", 1), ("commit", 3), ("done", 5)]:
        finish(start_python(script, out, moment, count, signal.SIGKILL.value), -signal.SIGKILL)
        assert not (out / "report.json").exists()
        assert moment != "live" or list(out.glob("checkpoints/*/live-*"))
    python(script, out, "never", 0, 0)
    space = {"learning_rate": [0.1]}
    whole = jb.run(toy(jb.Arm(optax.adam, space), jb.Arm(optax.sgd, space)), seeds=2)
    resumed = bench(jb.load(out))
    assert resumed["resumed_runs"] >= 5
    np.testing.assert_allclose(scores(resumed), scores(bench(whole)), rtol=1e-5)


def test_ctrl_c_says_how_to_carry_on(tmp_path, write):
    idea = write(
        VICTIM.replace("sys.argv[2], int(sys.argv[3]), int(sys.argv[4])", "'done', 2, 2"), "i.py"
    )
    process = start_python("-m", "jaxbench", "run", idea, "--out", tmp_path / "out")
    assert "The same command carries on" in process.communicate(timeout=120)[1]
    assert process.returncode == 130
    assert len(list(tmp_path.glob("out/checkpoints/*/done-*"))) >= 2


def test_a_long_run_carries_on_from_its_saved_step(tmp_path, monkeypatch):
    from jaxbench.engine import backend, chunk

    monkeypatch.setattr(backend, "CPU_CALL_FLOPS", 1.5e7)
    monkeypatch.setattr(chunk, "SAVE_EVERY", 0)
    call, starts = chunk._call, []

    def fail_once(program, *arguments):
        starts.append(int(arguments[-2]))
        if len(starts) == 2:
            raise KeyboardInterrupt
        return call(program, *arguments)

    def train(out):
        return jb.sweep(LINE, jb.Arm(optax.noisy_sgd), [{"learning_rate": 0.01}], seeds=1, out=out)

    expected = train(None)
    monkeypatch.setattr(chunk, "_call", fail_once)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path)
    np.testing.assert_array_equal(train(tmp_path).curves, expected.curves)
    assert starts == [0, 14, 14, 28]
    assert not list(tmp_path.glob("checkpoints/*/live-*"))


def trained(body):
    return body["baseline"]["cost"]["runs"] + body["idea"]["cost"]["runs"] - body["resumed_runs"]


def test_a_folder_reuses_what_it_can_and_never_loses_a_report(tmp_path):
    def run(idea=optax.adam, **options):
        return jb.run(toy(jb.Arm(idea)), out=tmp_path, **options)

    first = run(seeds=6)
    assert trained(bench(run(seeds=6))) == 0
    assert not (tmp_path / "earlier").exists()

    more = bench(run(seeds=7))
    assert trained(more) == 2 * 5
    assert [own[:6] for own in scores(more)] == scores(bench(first))
    assert scores(bench(jb.load(tmp_path / "earlier/1"))) == scores(bench(first))

    edited = bench(run(lambda learning_rate: optax.adam(learning_rate, b1=0.5), seeds=7))
    assert trained(edited) >= edited["idea"]["cost"]["runs"]
    assert scores(edited)[1] != scores(more)[1]

    test = seed_data(LINE, 3)[2]
    weights = jb.load(tmp_path / "earlier/1").weights("idea", 3)
    assert mse(LINEAR[1](weights.params, test[0])[:, 0], test[1]) == pytest.approx(
        scores(more)[1][3]
    )


def test_changed_data_is_retrained(tmp_path):
    def train(shift):
        def draw(rng):
            splits = LINE.draw(rng)
            return splits._replace(test=(splits.test[0], splits.test[1] + shift))

        track = jb.Track("line", draw, mse, model=LINEAR, epochs=10, batch_size=10)
        return jb.sweep(track, jb.Arm(optax.sgd), seeds=1, out=tmp_path).test

    assert (train(0) + 50 < train(10)).all()


@pytest.mark.parametrize("damage", ["flip", "truncate", "delete"])
def test_a_damaged_checkpoint_is_recomputed(tmp_path, damage):
    def train():
        return jb.sweep(LINE, jb.Arm(optax.sgd), seeds=2, out=tmp_path).test

    expected = train()
    for path in tmp_path.glob("checkpoints/**/d/*"):
        content = path.read_bytes()
        if damage == "delete":
            path.unlink()
        else:
            half = content[: len(content) // 2]
            path.write_bytes(
                half if damage == "truncate" else half + b"\xff" * 9 + content[len(half) + 9 :]
            )
    before = len(list(tmp_path.glob("checkpoints/*/done-*")))
    np.testing.assert_array_equal(train(), expected)
    assert len(list(tmp_path.glob("checkpoints/*/done-*"))) == 2 * before


def test_damaged_files_never_reach_orbax_whose_errors_are_noisy(tmp_path, monkeypatch):
    checkpoints.save(tmp_path / "saved", {"x": np.arange(5)})
    np.testing.assert_array_equal(checkpoints.load(tmp_path / "saved")["x"], np.arange(5))
    next(tmp_path.glob("saved/**/d/*")).write_bytes(b"damage")
    monkeypatch.setattr(checkpoints, "_orbax", lambda: pytest.fail("Orbax was asked."))
    assert checkpoints.load(tmp_path / "saved") is None


def test_a_full_disk_costs_the_files_but_not_the_verdict(tmp_path, monkeypatch, cli, write):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(checkpoints, "save", full)
    monkeypatch.setattr(files, "write_text", full)
    with pytest.warns(UserWarning, match="No space left"):
        report = jb.run(toy(jb.Arm(optax.adam)), out=tmp_path)
    assert report.folder is None
    assert scores(bench(report)) == scores(bench(jb.run(toy(jb.Arm(optax.adam)))))


def test_two_commands_cannot_share_a_folder(tmp_path):
    import filelock

    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(jb.InputError, match="Another"):
        jb.run(toy(jb.Arm(optax.adam)), out=tmp_path)


def test_one_device_four_devices_and_two_processes_agree(tmp_path, write):
    # A pooled track, so that the shared data is placed on every device too.
    source = """
import numpy as np, optax, jaxbench as jb
from helpers import LINEAR, toy
x = np.random.default_rng(0).normal(size=(100, 4))
track = jb.Track.from_arrays(x[:, :3], x @ [1, -2, 1, 0.3], model=LINEAR, epochs=10)
experiment = toy(jb.Arm(optax.adam), track=track)
"""
    command = ("-m", "jaxbench", "run", write(source, "idea.py"), "--json")
    one, four = (json.loads(python(*command, JAX_NUM_CPU_DEVICES=n))["bench_report"] for n in "14")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    job = {"JAX_COORDINATOR_ADDRESS": address, "JAX_NUM_PROCESSES": "2", "JAX_PLATFORMS": "cpu"}
    command += ("--distributed", "--out", tmp_path / "out")
    processes = [start_python(*command, JAX_PROCESS_ID=rank, **job) for rank in "01"]
    try:
        printed, silent = map(finish, processes)
    finally:
        for process in processes:
            process.kill()
    two = json.loads(printed)["bench_report"]
    assert silent == ""
    assert (four["environment"]["devices"], two["environment"]["processes"]) == (4, 2)
    for other in (four, two):
        assert other["idea"]["per_seed_cfg"] == one["idea"]["per_seed_cfg"]
        np.testing.assert_allclose(scores(other), scores(one), rtol=1e-4)
    saved = jb.load(tmp_path / "out")
    assert all(saved.weights("idea", seed).params["w"].shape == (3, 1) for seed in range(8))
