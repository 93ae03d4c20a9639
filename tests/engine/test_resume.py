import errno
import json
import signal
import socket

import numpy as np
import optax
import pytest
from helpers import (
    LINE,
    LINEAR,
    dispatches,
    finish,
    mse,
    python,
    seed_data,
    short,
    start_python,
    toy,
    with_choices,
)

import jaxbench as jb
from jaxbench.engine import batching
from jaxbench.storage import folders

IDEA = """
import optax, jaxbench as jb
from helpers import toy
experiment = toy(jb.Arm(optax.adam))
"""

# Saves after every dispatch, and sends itself a signal at a given save.
VICTIM = f"""{IDEA}
import dataclasses, os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits none.
from jaxbench.engine import choices
from jaxbench.storage.runs import RunStore

choices.CPU = choices.ACCELERATOR = dataclasses.replace(choices.CPU, call_work=3e6, save_every=0)
moment, count, number = sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
save, fsync, seen = RunStore.add, os.fsync, []

def strike(now):
    seen.append(now)
    if now == moment and seen.count(now) == count:
        os.kill(os.getpid(), number)

def saving(store, draft, name):
    path = save(store, draft, name)
    strike(path.name[:4])
    return path

def syncing(file):
    strike("commit")
    fsync(file)

RunStore.add, os.fsync = saving, syncing
space = {{"learning_rate": [0.1]}}
experiment = toy(jb.Arm(optax.adam, space), jb.Arm(optax.sgd, space))
"""


def bench(report):
    return report.to_dict()["bench_report"]


def scores(body):
    return [body[role]["full"]["per_seed"] for role in ("baseline", "idea")]


@pytest.mark.slow
def test_killed_at_several_points_and_resumed(tmp_path, write, layout):
    script = write(VICTIM + "print(jb.run(experiment, seeds=2, out=sys.argv[1]).folder)", "run.py")
    out = tmp_path / "out"
    for moment, count in [("live", 1), ("commit", 3), ("done", 2)]:
        finish(start_python(script, out, moment, count, signal.SIGKILL.value), -signal.SIGKILL)
        assert not (out / "report.json").exists()
        assert moment != "live" or list(out.glob("checkpoints/*/live-*"))
    space = {"learning_rate": [0.1]}
    experiment = toy(jb.Arm(optax.adam, space), jb.Arm(optax.sgd, space))
    whole, resumed = jb.run(experiment, seeds=2), bench(jb.run(experiment, seeds=2, out=out))
    assert resumed["resumed_runs"] >= 2
    np.testing.assert_allclose(scores(resumed), scores(bench(whole)), rtol=1e-5)


@pytest.mark.slow
def test_ctrl_c_says_how_to_carry_on(tmp_path, write):
    idea = write(
        VICTIM.replace("sys.argv[2], int(sys.argv[3]), int(sys.argv[4])", "'done', 2, 2"), "i.py"
    )
    process = start_python("-m", "jaxbench", "run", idea, "--out", tmp_path / "out")
    assert "The same command carries on" in process.communicate(timeout=120)[1]
    assert process.returncode == 130
    assert len(list(tmp_path.glob("out/checkpoints/*/done-*"))) >= 2


@pytest.mark.parametrize("second", ["loop", "wide"])
def test_runs_carry_on_from_their_saved_step_in_calls_of_any_shape(
    tmp_path, monkeypatch, layout, second
):
    def train(out, seeds):
        return jb.sweep(LINE, jb.Arm(optax.adam), [{"learning_rate": 0.01}], seeds=seeds, out=out)

    def fail_later(executable, counts, shared, *rest):
        if executable.name == "advance" and shared[-2] == 1:  # Between two marks.
            raise KeyboardInterrupt
        return call(executable, counts, shared, *rest)

    expected, call = train(None, 5), batching.Executable.__call__
    with monkeypatch.context() as patch, with_choices(call_work=1, save_every=0):
        patch.setattr(batching.Executable, "__call__", fail_later)
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path, 1)
    monkeypatch.setenv("JAXBENCH_LAYOUT", second)
    with dispatches() as seen:
        resumed = train(tmp_path, 5)
    begins = [int(arguments[1][-2]) for name, _, arguments in seen if name == "advance"]
    assert begins == [1, *range(8, 40, 8)]
    np.testing.assert_allclose(resumed.curves, expected.curves, rtol=1e-5)
    np.testing.assert_allclose(resumed.test, expected.test, rtol=1e-5)
    np.testing.assert_allclose(resumed.probes["loss"], expected.probes["loss"], rtol=1e-5)
    assert not list(tmp_path.glob("checkpoints/*/live-*"))


@pytest.mark.slow
def test_finished_runs_are_found_in_the_other_layout(tmp_path, monkeypatch):
    def train(layout):
        monkeypatch.setenv("JAXBENCH_LAYOUT", layout)
        track = short("vision")
        return jb.sweep(track, jb.Arm(optax.sgd), [{"learning_rate": 0.1}], seeds=2, out=tmp_path)

    first = train("loop")
    with with_choices(convolutions="native"), dispatches() as seen:
        np.testing.assert_array_equal(train("wide").curves, first.curves)
    assert not seen


def trained(body):
    return body["baseline"]["cost"]["runs"] + body["idea"]["cost"]["runs"] - body["resumed_runs"]


@pytest.mark.slow
def test_a_folder_reuses_what_it_can_and_never_loses_a_report(tmp_path, layout):
    def run(idea=optax.adam, **options):
        return jb.run(toy(jb.Arm(idea)), out=tmp_path, **options)

    first = run(seeds=6)
    assert trained(bench(run(seeds=6))) == 0
    assert not (tmp_path / "earlier").exists()

    more = bench(run(seeds=7))
    assert 2 * 3 <= trained(more) <= 2 * 6  # One more seed's climbs.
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
    for path in tmp_path.glob("checkpoints/*/done-*"):
        content = path.read_bytes()
        if damage == "delete":
            path.unlink()
        else:
            half = content[: len(content) // 2]
            path.write_bytes(
                half if damage == "truncate" else half + b"\xff" * 9 + content[len(half) + 9 :]
            )
    with dispatches() as seen:
        np.testing.assert_array_equal(train(), expected)
    assert seen


@pytest.mark.slow
def test_a_full_disk_costs_the_files_but_not_the_verdict(tmp_path, monkeypatch, cli, write):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(folders, "replacing", full)
    with pytest.warns(UserWarning, match="No space left"):
        report = jb.run(toy(jb.Arm(optax.adam)), out=tmp_path)
    assert report.folder is None
    assert scores(bench(report)) == scores(bench(jb.run(toy(jb.Arm(optax.adam)))))


@pytest.mark.slow
def test_a_folder_may_have_any_name(tmp_path):
    experiment, out = toy(jb.Arm(optax.adam)), tmp_path / "run[1] *"
    assert jb.run(experiment, seeds=2, out=out).weights("idea").params["w"].shape == (3, 1)
    assert trained(bench(jb.run(experiment, seeds=2, out=out))) == 0


def test_two_commands_cannot_share_a_folder(tmp_path):
    import filelock

    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(jb.InputError, match="Another"):
        jb.run(toy(jb.Arm(optax.adam)), out=tmp_path)


def on_two_processes(*command):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    job = {"JAX_COORDINATOR_ADDRESS": address, "JAX_NUM_PROCESSES": "2", "JAX_PLATFORMS": "cpu"}
    processes = [start_python(*command, "--distributed", JAX_PROCESS_ID=k, **job) for k in "01"]
    try:
        printed, silent = map(finish, processes)
    finally:
        for process in processes:
            process.kill()
    assert silent == ""
    return json.loads(printed)


@pytest.mark.slow
def test_a_suite_on_two_processes(tmp_path, write):
    command = ("-m", "jaxbench", "suite", write(IDEA, "idea.py"), "--epochs", 5, "--epochs", 10)
    two = on_two_processes(*command, "--json", "--out", tmp_path / "out")
    one = jb.suite(toy(jb.Arm(optax.adam)), epochs=[5, 10]).to_dict()
    np.testing.assert_allclose(*(list(map(scores, own["cells"])) for own in (two, one)), rtol=1e-4)
    assert len(jb.load(tmp_path / "out").cells) == 2


@pytest.mark.slow
def test_one_device_four_devices_and_two_processes_agree(tmp_path, write, layout):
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
    two = on_two_processes(*command, "--out", tmp_path / "out")["bench_report"]
    assert (four["environment"]["devices"], two["environment"]["processes"]) == (4, 2)
    for other in (four, two):
        assert other["idea"]["per_seed_cfg"] == one["idea"]["per_seed_cfg"]
        np.testing.assert_allclose(scores(other), scores(one), rtol=1e-4)
    saved = jb.load(tmp_path / "out")
    assert all(saved.weights("idea", seed).params["w"].shape == (3, 1) for seed in range(8))
