"""SLURM's commands, and what its messages mean.

Its manual asks for as few calls to the controller as will do. So results are sought in files, and
the queue is asked only in order to find the jobs that ended without one.
"""

import contextlib
import enum
import os
import re
import subprocess
from collections.abc import Sequence

_FULL = re.compile(r"MaxSubmit|GrpSubmit|temporarily (unavailable|unable)", re.IGNORECASE)
_AGAINST_POLICY = "job submit limit"


class Cause(enum.Enum):
    """Why SLURM ended a job, as a pattern of what it then writes in the job's log."""

    TIME_LIMIT = r"DUE TO TIME LIMIT|not requeued because: timed-out"
    MEMORY_LIMIT = r"oom[-_]kill|Exceeded job memory limit"
    PREEMPTED = r"DUE TO (PREEMPTION|JOB REQUEUE)"
    NODE_LOST = r"DUE TO NODE FAILURE"


EXPLANATIONS = {
    Cause.TIME_LIMIT: "passed SLURM's time limit. Raise it, as with --slurm time=MINUTES",
    Cause.MEMORY_LIMIT: "passed SLURM's memory limit. Raise it, as with --slurm mem=32G",
    Cause.PREEMPTED: "was preempted. Try a partition whose jobs are not",
    Cause.NODE_LOST: "lost its node",
}


def cause_in(log: str) -> Cause | None:
    """What a job's log says ended it."""
    return next((cause for cause in Cause if re.search(cause.value, log)), None)


def is_queue_full(refusal: str, has_jobs: bool) -> bool:
    """Whether sbatch will take a job that it has refused, once others have left the queue.

    One of its messages also covers a job that is too large, but then none was ever taken.
    """
    return bool(_FULL.search(refusal)) or (has_jobs and _AGAINST_POLICY in refusal)


def _answer(*command: str) -> str | None:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(command, text=True, timeout=60, stderr=subprocess.DEVNULL)
    return None


def queued() -> set[str] | None:
    """The user's jobs that wait or run, in hidden partitions too; None if SLURM did not answer."""
    answer = _answer("squeue", "--me", "--all", "--noheader", "--array", "--format=%i")
    return None if answer is None else set(answer.split())


def cancel(jobs: Sequence[str]) -> None:
    """Take these jobs out of the queue, in this order, if they are still in it."""
    if jobs:
        _answer("scancel", *jobs)


def this_job_is_ending() -> bool:
    """Whether this process's job was cancelled, preempted or out of time."""
    job = os.environ.get("SLURM_JOB_ID")
    state = job and _answer("squeue", f"--jobs={job}", "--noheader", "--states=all", "--format=%T")
    return state is not None and bool(job) and "RUNNING" not in state
