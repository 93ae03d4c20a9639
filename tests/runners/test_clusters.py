"""What real clusters do and one healthy machine does not, with stand-ins for SLURM's commands."""

import contextlib
import json
import os
import signal
import sys
from pathlib import Path

import pytest
from scripted import calls

import jaxbench as jb
from jaxbench.scripts import submitit_pool

pytestmark = pytest.mark.usefixtures("shell_script")

FAKE = Path(__file__).parents[1] / "data" / "fake_slurm.txt"
COMMAND = "script", "sh train.sh {seed}", "sh train.sh 1{seed}", "--metric", "loss", "--seeds", "2"


@pytest.fixture
def shell_script(project):
    Path("train.sh").write_text(
        'echo "$1 gpus=$CUDA_VISIBLE_DEVICES threads=$OMP_NUM_THREADS a=$A" >> "$CALLS"\n'
        'if [ -n "$LONG_RUN" ]; then touch "$LONG_RUN"; sleep 25; fi\n'
        'echo "loss: 0.$1"\n'
    )


def sweep(executor, seeds=1, out="runs/a"):
    script = jb.Script("sh train.sh {seed}")
    return jb.sweep(jb.Objective("loss"), script, seeds=seeds, out=out, executor=executor)


class Slurm:
    def __init__(self, home):
        self.home = home
        for name in ("queue", "sent", "ended", "groups"):
            (home / name).mkdir(parents=True)
        for name in ("sbatch", "squeue", "sacct", "scancel", "srun"):
            (home / name).write_text(f"#!{sys.executable} -IS\n{FAKE.read_text()}")
            (home / name).chmod(0o755)
        self.executor()

    def executor(self, **rules):
        import submitit

        (self.home / "rules").write_text(json.dumps(rules))
        executor = submitit.AutoExecutor(self.home / "logs", cluster="slurm")
        executor.update_parameters(slurm_use_srun=False, slurm_time=None)
        return executor

    def jobs(self, kind):
        return sorted(os.listdir(self.home / kind))


@pytest.fixture
def slurm(tmp_path_factory, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("The stand-in reads /proc.")
    home = tmp_path_factory.mktemp("slurm")
    monkeypatch.setenv("PATH", f"{home}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(submitit_pool, "QUEUE_SECONDS", (0.5, 0.5))
    cluster = Slurm(home)
    yield cluster
    for group in cluster.jobs("groups"):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(int(group), signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rules", "seeds"),
    [({"max_submit": 1}, 2), ({"lag": 2}, 1), ({"hidden": True, "pending": 2}, 1)],
    ids=["a limit on submitted jobs", "a late result", "a hidden partition"],
)
def test_each_run_is_trained_once(slurm, rules, seeds):
    assert sweep(slurm.executor(**rules), seeds).to_frame().test.notna().sum() == seeds
    assert len(calls()) == len(slurm.jobs("sent")) == seeds
    assert all("result" in file.name for file in (slurm.home / "logs").glob("*.pkl"))


@pytest.mark.slow
def test_the_time_limit_is_named_and_not_tried_again(slurm):
    with pytest.raises(jb.InputError, match="time limit"):
        sweep(slurm.executor(ending="TIMEOUT", every_job=True))
    assert slurm.jobs("sent") == ["1"]


@pytest.mark.slow
def test_a_requeued_job_is_not_left_behind(slurm):
    assert sweep(slurm.executor(ending="REQUEUED")).to_frame().test.notna().all()
    assert "1" not in slurm.jobs("queue")


@pytest.mark.slow
def test_a_setup_line_reaches_the_run(slurm, cli):
    cli(*COMMAND, "--slurm", "setup=export A=1", "--out", "runs/a")
    assert [call.split()[-1] for call in calls()] == ["a=1"] * 4


def test_what_cannot_work_is_refused_before_a_job_is_sent(slurm, cli):
    with pytest.raises(jb.InputError, match="give --out"):
        sweep(slurm.executor(), out=None)
    assert "one process" in cli(*COMMAND, "--slurm", "tasks_per_node=2", "--out", "runs/a")[2]
    assert not slurm.jobs("sent")


@pytest.mark.parametrize("gpus", [[0, 1], [2, 3]])
def test_gpus_stay_within_those_given(monkeypatch, gpus):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    sweep(jb.Local(gpus=gpus), seeds=2)
    assert {call.split()[1] for call in calls()} == {"gpus=2", "gpus=3"}
    with pytest.raises(jb.InputError, match="those that you were given"):
        sweep(jb.Local(gpus=[5]), out="runs/b")


@contextlib.contextmanager
def dask_cluster():
    from distributed import LocalCluster

    before = dict(os.environ)
    quiet = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with LocalCluster(n_workers=1, threads_per_worker=1, **quiet) as cluster:
        os.environ.clear()  # The nanny has set its variables in this process too.
        os.environ.update(before)
        yield cluster


@pytest.mark.slow
def test_dask_ends_when_its_scheduler_goes_and_the_work_is_finished_later(tmp_path, monkeypatch):
    from helpers import finish, start_python
    from scripted import wait_for

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "2s")
    started = Path(os.environ["CALLS"] + "-started")
    monkeypatch.setenv("LONG_RUN", str(started))
    command = "-m", "jaxbench", *COMMAND, "--out", "runs/a", "--dask"
    with dask_cluster() as cluster:
        process = start_python(*command, cluster.scheduler_address)
        wait_for(started.exists)
        cluster.sync(cluster.scheduler.close)
        finish(process, 2)
    monkeypatch.delenv("LONG_RUN")
    with dask_cluster() as cluster:
        finish(start_python(*command, cluster.scheduler_address))
    assert jb.load("runs/a").to_dict()["bench_report"]["comparison"]["n_pairs"] == 2
    assert {call.split()[2] for call in calls()} == {"threads="}
