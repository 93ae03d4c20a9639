"""Time limits, Ctrl-C and kills, on this machine, on Dask and on SLURM."""

import json
import marshal
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from helpers import finish, start_python
from scripted import calls, descendants, experiment, flags, scores, wait_for, write_script

import jaxbench as jb
from jaxbench.scripts import supervisor

pytestmark = pytest.mark.usefixtures("project")

DETACHES = """
if os.path.exists(os.environ["CALLS"] + "-hang"):
    import signal
    signal.signal(signal.SIGTERM, lambda *_: (print("val_loss 0 test_loss 0"), os._exit(0)))
    if not os.fork():
        os.setsid()
        if os.fork():
            os._exit(0)
    open(os.environ["CALLS"] + "-hanging", "w")
    time.sleep(100)
"""


def start(*arguments):
    return start_python("-m", "jaxbench", *arguments, "--json")


def hang(on=True):
    path = Path(os.environ["CALLS"] + "-hang")
    path.touch() if on else path.unlink()


def hanging():
    return Path(os.environ["CALLS"] + "-hanging").exists()


@pytest.mark.parametrize("stop", ["timeout", signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_no_descendant_is_left_and_no_interrupted_run_is_scored(stop):
    write_script(DETACHES)
    hang()
    process = start(
        *flags(), "--workers", 4, "--out", "runs/a", *["--timeout", 1] * (stop == "timeout")
    )
    wait_for(hanging)
    assert descendants()
    if stop != "timeout":
        process.send_signal(stop)
    finish(process, {"timeout": 2, signal.SIGINT: 130, signal.SIGKILL: -9}[stop])
    wait_for(lambda: not descendants(), 10)
    hang(False)
    report = jb.run(experiment(), out="runs/a").to_dict()
    assert min(report["bench_report"]["baseline"]["full"]["per_seed"]) >= 1
    assert not list(Path("runs/a/scripts").glob("live-*"))


def test_a_score_printed_on_a_schedulers_signal_is_not_kept_though_the_script_hears_first(tmp_path):
    script = "trap 'echo val_loss 0; exit 0' TERM; (sleep 0.2; kill $PPID) & kill $$; sleep 9"
    (orders := tmp_path / "orders").write_bytes(marshal.dumps({"folder": "."}))
    limits = 9, tmp_path, 0
    words = supervisor.__file__, Path(psutil.__file__).parents[1], *limits, orders, "bash", "-c"
    with subprocess.Popen(
        [sys.executable, "-I", *map(str, words), script],
        env=os.environ | {"SLURM_JOB_ID": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        assert process.stdout.read().split() == [b"val_loss", b"0", b"interrupted"]


@pytest.mark.slow
def test_a_run_whose_job_was_cancelled_is_not_scored_and_does_not_replace_a_later_try():
    endings = []

    class Cancelling(ThreadPoolExecutor):
        def submit(self, execute, request):
            def tries():
                for is_cancelled in (True, False, True):
                    endings.append(
                        (outcome := execute(request, None, is_cancelled.__bool__)).ending
                    )
                return outcome

            return super().submit(tries)

    with Cancelling(1) as executor:
        jb.run(experiment(), seeds=2, executor=executor)
    assert endings == ["interrupted", "0", "0"] * 4


@pytest.mark.slow
def test_after_kills_at_every_stage_the_result_is_the_same_and_little_is_repeated():
    arguments = *flags(tuned=True), "--seeds", 6, "--trials", 3, "--workers", 2
    expected = json.loads(finish(start(*arguments)))
    total, stages = len(calls()), (3, 10, 25, 45)
    Path(os.environ["CALLS"]).unlink()
    for count in stages:
        process = start(*arguments, "--out", "runs/a")
        wait_for(lambda count=count: len(calls()) >= count)
        process.kill()
        finish(process, -9)
    assert scores(json.loads(finish(start(*arguments, "--out", "runs/a")))) == scores(expected)
    assert total <= len(calls()) <= total + 2 * len(stages)


@pytest.fixture
def expected(cli, project):
    write_script(DETACHES)
    return scores(json.loads(cli(*flags(tuned=True), *SMALL)[1]))


SMALL = "--seeds", 2, "--trials", 2, "--json"


@pytest.mark.slow
def test_dask_gives_the_same_scores_though_a_worker_is_killed(expected):
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    ) as cluster:
        hang()
        process = start(*flags(tuned=True), *SMALL[:-1], "--dask", cluster.scheduler_address)
        wait_for(hanging)
        hang(False)
        for nanny in cluster.workers.values():
            os.kill(nanny.pid, signal.SIGKILL)
        assert scores(json.loads(finish(process))) == expected
        wait_for(lambda: not descendants(), 10)


ON_SLURM = """
import json, signal, subprocess, sys
from pathlib import Path
sys.path.insert(0, sys.argv[1])
from test_stopping import *

def queued():
    return subprocess.check_output(["squeue", "-h", "-o", "%i"], text=True).split()

arguments = *flags(), "--seeds", 6, "--slurm", "partition=test", "--out", "runs/a"
hang()
process = start(*arguments)
wait_for(lambda: hanging() and len(queued()) == 12)
process.send_signal(signal.SIGINT)
finish(process, 130)
wait_for(lambda: not queued() and not descendants())
Path(os.environ["CALLS"] + "-hanging").unlink()
process = start(*arguments)
wait_for(lambda: hanging() and len(queued()) == 12)
hang(False)
running = subprocess.check_output(["squeue", "-h", "-t", "R", "-o", "%i"], text=True).split()
subprocess.run(["scancel", max(queued(), key=int), *running[1:]], check=True)
subprocess.run(["scontrol", "requeue", running[0]], check=True)
print(finish(process))
wait_for(lambda: not queued(), 20)
"""


@pytest.mark.slow
@pytest.mark.skipif(
    not (os.getenv("CI") or (shutil.which("slurmctld") and os.getuid() == 0)),
    reason="It needs root, and Debian's slurmctld, slurmd, slurm-client and munge.",
)
def test_slurm_gives_the_same_scores_though_jobs_are_cancelled_or_requeued_and_leaves_none():
    write_script(DETACHES)
    expected, here = jb.run(experiment(), seeds=6).to_dict(), Path(__file__).parent
    program = [here.parent / "with-slurm", sys.executable, "-c", ON_SLURM, here]
    path = os.pathsep.join(filter(None, [str(here.parent), os.getenv("PYTHONPATH")]))
    printed = subprocess.check_output(program, timeout=220, env=os.environ | {"PYTHONPATH": path})
    assert scores(json.loads(printed)) == scores(expected)
