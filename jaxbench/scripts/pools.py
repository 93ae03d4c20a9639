"""Where runs are sent: this machine, any `concurrent.futures.Executor`, or a submitit executor."""

import contextlib
import itertools
import os
import queue
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from typing import Any, TypeAlias

from jaxbench.scripts.execute import ProcessEnd, RunOrder, execute
from jaxbench.scripts.script import Local
from jaxbench.spec.errors import InputError
from jaxbench.spec.model import comes_from

Submit: TypeAlias = Callable[[RunOrder], "Future[ProcessEnd]"]

_POLL_SECONDS = 0.2
_QUEUE_SECONDS = 5.0


@contextlib.contextmanager
def _local(local: Local) -> Iterator[Submit]:
    """Each thread only waits for one run's process, and holds one entry of `gpus` meanwhile."""
    free: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for gpus in itertools.islice(itertools.cycle(local.gpus or [None]), local.workers):
        free.put(gpus)

    def on_a_slot(request: RunOrder) -> ProcessEnd:
        gpus = free.get()
        try:
            return execute(request, gpus)
        finally:
            free.put(gpus)

    threads = ThreadPoolExecutor(local.workers, "jaxbench-run")
    try:
        yield lambda request: threads.submit(on_a_slot, request)
    finally:
        threads.shutdown(cancel_futures=True)


def _in_slurms_queue() -> set[str] | None:
    """The user's jobs that are waiting or running; None if SLURM did not answer."""
    command = ["squeue", "--me", "--noheader", "--array", "--format=%i"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return set(subprocess.check_output(command, text=True, timeout=60).split())
    return None


def _job_is_ending() -> bool:
    """Whether SLURM says that this process's job was cancelled, preempted or out of time."""
    if job := os.environ.get("SLURM_JOB_ID"):
        command = ["squeue", f"--jobs={job}", "--noheader", "--states=all", "--format=%T"]
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            return "RUNNING" not in subprocess.check_output(command, text=True, timeout=60)
    return False


def _as_job(request: RunOrder) -> ProcessEnd | InputError:
    """Submitit gives back only the text of an error, so one for the user is returned."""
    try:
        return execute(request, None, _job_is_ending)
    except InputError as error:
        return error


@contextlib.contextmanager
def _submitit(executor: Any) -> Iterator[Submit]:
    """Submitit's jobs as futures.

    Without SLURM's accounting, a cancelled job never says that it is done. So a job that has left
    the queue with no result is taken to be lost.
    """
    jobs: dict[Future[ProcessEnd], Any] = {}
    stop = threading.Event()
    lock = threading.Lock()

    def settle(future: Future[ProcessEnd], lost: bool) -> None:
        job = jobs.pop(future)
        job.paths.submitted_pickle.unlink(missing_ok=True)  # It holds the command's secrets.
        with contextlib.suppress(InvalidStateError):
            try:
                if lost:
                    raise RuntimeError(
                        f"Job {job.job_id} ended with no result: see {job.paths.stderr}"
                    )
                outcome = job.result()
                if isinstance(outcome, InputError):
                    raise outcome
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result(outcome)

    def watch() -> None:
        asked = time.monotonic()
        while not stop.wait(_POLL_SECONDS):
            watched = dict(jobs)
            queued = None
            if time.monotonic() > asked + _QUEUE_SECONDS:
                on_slurm = any(comes_from("submitit.slurm", job) for job in watched.values())
                asked = time.monotonic()
                queued = _in_slurms_queue() if on_slurm else None
            for future, job in watched.items():
                on_slurm = comes_from("submitit.slurm", job)
                if job.paths.result_pickle.exists() or (not on_slurm and job.done()):
                    settle(future, lost=False)
                elif queued is not None and job.job_id not in queued:
                    settle(future, lost=True)

    def submit(request: RunOrder) -> Future[ProcessEnd]:
        future: Future[ProcessEnd] = Future()
        with lock:
            if stop.is_set():
                raise InputError("The experiment has stopped.")
            jobs[future] = executor.submit(_as_job, request)
        return future

    watcher = threading.Thread(target=watch, name="jaxbench-jobs", daemon=True)
    watcher.start()
    try:
        yield submit
    finally:
        with lock:
            stop.set()
        for job in reversed(list(jobs.values())):  # The waiting ones first, or they would start.
            job.cancel(check=False)
            job.paths.submitted_pickle.unlink(missing_ok=True)


def opened(executor: object) -> contextlib.AbstractContextManager[Submit]:
    """A function that sends runs to `executor`. An executor that the user made stays open."""
    if executor is None or isinstance(executor, Local):
        return _local(executor or Local())
    if comes_from("submitit", executor):
        return _submitit(executor)
    if hasattr(executor, "get_executor"):  # A Dask client.
        executor = executor.get_executor(pure=False)
    if not hasattr(executor, "submit"):
        raise InputError(
            f"executor is a {type(executor).__name__}. Give jb.Local(workers=N), a "
            "concurrent.futures.Executor, a Dask client or a submitit executor."
        )
    return contextlib.nullcontext(lambda request: executor.submit(execute, request))
