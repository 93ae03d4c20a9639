"""Runs as submitit's jobs. One thread submits them as the queue has room, and watches them."""

import collections
import contextlib
import dataclasses
import math
import threading
import time
from concurrent.futures import Future, InvalidStateError
from pathlib import Path
from typing import Any

from jaxbench.scripts import slurm
from jaxbench.scripts.execute import ProcessEnd, RunOrder, execute, saved
from jaxbench.scripts.slurm import Cause
from jaxbench.spec.errors import InputError, MachineError
from jaxbench.spec.model import comes_from

POLL_SECONDS = 0.2

QUEUE_SECONDS = (10.0, 60.0)
"""The queue is asked at a tenth of the experiment's age, within these limits."""

LATE_SECONDS = 20.0
"""What a node wrote may take this long to show on a shared file system, once that is refreshed."""

MOST_EVICTIONS = 10
"""How often a run may be preempted or lose its node."""

ONE_TASK = (
    "Each job runs one process, on one node. Leave out nodes and tasks_per_node, and let your "
    "command start its own processes, as torchrun does."
)

_UNSENT = "[0-9a-f]" * 32 + ".pkl"


def _as_job(request: RunOrder) -> ProcessEnd | InputError:
    """Submitit gives back only the text of an error, so one for the user is returned."""
    try:
        return execute(request, {}, slurm.this_job_is_ending)
    except InputError as error:
        return error


def _refresh(folder: Path) -> None:
    """Changing a folder's attributes makes an NFS client forget what it has cached of it."""
    with contextlib.suppress(OSError):
        folder.chmod(folder.stat().st_mode)


@dataclasses.dataclass
class _Errand:
    """A run, and its job once it has one. `ended` is when that was first seen to be over."""

    request: RunOrder
    future: Future[ProcessEnd]
    job: Any = None
    ended: float = math.inf
    evictions: int = 0

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() > self.ended + LATE_SECONDS

    def note_end(self) -> None:
        self.ended = min(self.ended, time.monotonic())

    def settle(self, outcome: ProcessEnd | Exception) -> None:
        with contextlib.suppress(InvalidStateError):  # The experiment may have cancelled it.
            if isinstance(outcome, Exception):
                self.future.set_exception(outcome)
            else:
                self.future.set_result(outcome)


def _outcome(errand: _Errand) -> ProcessEnd | Exception | None:
    """What the job came to; None while it runs, or while its files may yet show.

    Without SLURM's accounting, a cancelled job never says that it is done.
    """
    job = errand.job
    if errand.ended < math.inf:
        _refresh(job.paths.folder)
        _refresh(errand.request.folder.parent)
    is_done = not comes_from("submitit.slurm", job) and job.done()
    if not (is_done or job.paths.result_pickle.exists()):
        lost = RuntimeError(f"Job {job.job_id} ended with no result: see {job.paths.stderr}")
        return lost if errand.is_overdue else None
    errand.note_end()
    try:
        outcome: ProcessEnd | Exception = job.result()
    except Exception as error:
        return error
    is_late = isinstance(outcome, ProcessEnd) and not saved(errand.request.folder)
    return None if is_late and not errand.is_overdue else outcome


def _cancel(jobs: list[Any]) -> None:
    """The latest go first, or they would start as the others leave."""
    slurm.cancel([job.job_id for job in jobs[::-1] if comes_from("submitit.slurm", job)])
    for job in jobs[::-1]:
        if not comes_from("submitit.slurm", job):
            job.cancel(check=False)


class SubmititPool:
    """Leaves no job behind once it is closed."""

    def __init__(self, executor: Any, is_kept: bool) -> None:
        self._executor = executor
        self._is_kept = is_kept
        self._waiting: collections.deque[_Errand] = collections.deque()
        self._sent: list[_Errand] = []
        self._opened = time.monotonic()
        self._asked = self._opened
        self._full_until = 0.0
        self._was_taken = False
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._work, name="jaxbench-jobs", daemon=True)
        self._thread.start()

    def submit(self, request: RunOrder) -> Future[ProcessEnd]:
        """The run's outcome. It goes to the queue when its turn comes."""
        on_slurm = getattr(self._executor, "cluster", self._executor.name()) == "slurm"
        if on_slurm and not self._is_kept:
            raise InputError("On SLURM, give --out, or out=: a folder that every node can see.")
        errand = _Errand(request, Future())
        self._waiting.append(errand)
        return errand.future

    def close(self) -> None:
        """Cancel every job that has not ended."""
        self._stop.set()
        self._thread.join()
        jobs = [errand.job for errand in self._sent]
        _cancel(jobs)
        for job in jobs:
            job.paths.submitted_pickle.unlink(missing_ok=True)

    def _work(self) -> None:
        while not self._stop.is_set():
            try:
                self._look_at_the_queue()
                for errand in list(self._sent):
                    if (outcome := _outcome(errand)) is not None:
                        self._finish(errand, outcome)
                if self._waiting and time.monotonic() > self._full_until:
                    self._send(self._waiting[0])
                    continue
            except Exception as error:  # Nobody else would ever settle the runs.
                for errand in (*self._waiting, *self._sent):
                    errand.settle(error)
                self._waiting.clear()
            self._stop.wait(POLL_SECONDS)

    @property
    def _interval(self) -> float:
        least, most = QUEUE_SECONDS
        return min(max(least, (time.monotonic() - self._opened) / 10), most)

    def _look_at_the_queue(self) -> None:
        on_slurm = [errand for errand in self._sent if comes_from("submitit.slurm", errand.job)]
        if on_slurm and time.monotonic() > self._asked + self._interval:
            self._asked = time.monotonic()
            queued = slurm.queued()
            for errand in on_slurm if queued is not None else ():
                if errand.job.job_id not in (queued or ()):
                    errand.note_end()

    def _send(self, errand: _Errand) -> None:
        folder = Path(str(self._executor.folder).split("%")[0])
        earlier = set(folder.glob(_UNSENT))
        try:
            errand.job = self._executor.submit(_as_job, errand.request)
        except RuntimeError as refusal:
            for file in set(folder.glob(_UNSENT)) - earlier:
                file.unlink()  # It holds the command's secrets.
            if not slurm.is_queue_full(str(refusal), self._was_taken):
                raise InputError(f"A job was refused. Check its settings.\n{refusal}") from None
            self._full_until = time.monotonic() + self._interval
            return
        self._was_taken = True
        self._sent.append(self._waiting.popleft())
        if errand.job.num_tasks > 1:
            raise InputError(ONE_TASK)

    def _finish(self, errand: _Errand, outcome: ProcessEnd | Exception) -> None:
        job = errand.job
        self._sent.remove(errand)
        self._full_until = min(self._full_until, time.monotonic() + 1)  # It is about to leave.
        is_interrupted = isinstance(outcome, Exception) or outcome.ending == "interrupted"
        if is_interrupted:
            _cancel([job])  # SLURM may have requeued it.
        job.paths.submitted_pickle.unlink(missing_ok=True)  # It holds the command's secrets.
        cause = slurm.cause_in(job.stderr() or "") if is_interrupted else None
        if cause in (Cause.PREEMPTED, Cause.NODE_LOST) and errand.evictions < MOST_EVICTIONS:
            again = _Errand(errand.request, errand.future, evictions=errand.evictions + 1)
            self._waiting.appendleft(again)
        elif cause:
            what = f"The run in job {job.job_id} {slurm.EXPLANATIONS[cause]}."
            errand.settle(
                MachineError(f"{what} The same command carries on from the finished runs.")
            )
        else:
            errand.settle(outcome)
