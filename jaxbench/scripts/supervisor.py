"""A program that runs one command, and sees to it that none of its descendants outlives the run.

    python -I -S supervisor.py PSUTIL_FOLDER TIMEOUT LEASE OWNER ORDERS WORD...

The command's output goes to this program's standard error. On standard output it prints how the
run ended: an exit status, "timeout", "interrupted", or "unconfined" and why the machine refused
the ORDERS, a file that says how to keep the run apart. It ends the run early when its standard
input closes, when the file LEASE is removed, or when the process OWNER (0 for none) is gone. So
it works even when jaxbench is killed. It starts once for every run, and so imports very little.
"""

import marshal
import os
import select
import signal
import sys
import time

_SET_CHILD_SUBREAPER = 36
_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def _adopt_orphans() -> None:
    """On Linux, a descendant whose parent ends becomes our child, whatever its session."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _kill_descendants(group: int, psutil_folder: str) -> None:
    sys.path.append(psutil_folder)
    while _has_children():
        import psutil

        for process in psutil.Process().children(recursive=True):
            try:  # noqa: SIM105
                process.kill()
            except psutil.Error:
                pass
        time.sleep(0.005)
    if sys.platform != "linux" and _is_alive(-group):
        os.killpg(group, signal.SIGKILL)


def _is_stopped(woken: int, within: float = 0) -> bool:
    """Whether a signal to stop comes in time. Each signal writes its number to the pipe `woken`."""
    deadline = time.monotonic() + within
    while select.select([woken], [], [], max(0, deadline - time.monotonic()))[0]:
        if any(number in _STOPS for number in os.read(woken, 4096)):
            return True
    return False


def _grace(seconds: float) -> float:
    """How long to listen for a stop after the end of a run that took this long.

    A scheduler signals a job's processes one by one. A script that hears first may print an early
    score and exit with 0 before this program hears anything.
    """
    return 1.0 if "SLURM_JOB_ID" in os.environ else min(1.0, seconds / 100)


def _wait(child: int, woken: int, timeout: float, lease: str, owner: int) -> str:
    """How the run ended."""
    started = time.monotonic()
    while (left := started + timeout - time.monotonic()) > 0:
        ready = select.select([0, woken], [], [], min(left, 0.2))[0]
        stopped = _is_stopped(woken)
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended and not (stopped or _is_stopped(woken, _grace(time.monotonic() - started))):
            return str(os.waitstatus_to_exitcode(status))
        abandoned = 0 in ready or not os.path.exists(lease) or (owner and not _is_alive(owner))
        if ended or stopped or abandoned:
            return "interrupted"
    return "timeout"


def _become(orders_file: str, words: tuple[str, ...], refusal: int) -> None:
    """In the new process, follow the orders and start the command. It returns if that fails."""
    os.setpgid(0, 0)
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGPIPE, signal.SIGXFSZ, *_STOPS):
        signal.signal(number, signal.SIG_DFL)
    try:
        with open(orders_file, "rb") as file:
            orders = marshal.load(file)
        sys.path.append(os.path.dirname(__file__))
        import confine  # type: ignore[import-not-found]

        if "mount" in orders:
            confine.mount(*orders["mount"])
        if "deny" in orders:
            confine.deny_writes(*orders["deny"])
        os.chdir(orders["folder"])
    except OSError as error:
        os.write(refusal, ascii(str(error)).encode())
        return
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    try:
        os.execvp(words[0], words)
    except OSError as error:
        print(f"Cannot start {words[0]}: {error.strerror}.", file=sys.stderr, flush=True)


def main(
    psutil_folder: str, timeout: str, lease: str, owner: str, orders: str, *words: str
) -> None:
    """Run the command, clean up after it, and print how it ended."""
    _adopt_orphans()
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, *_STOPS):
        signal.signal(number, lambda *_: None)
    refused, refusal = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            _become(orders, words, refusal)
        finally:
            os._exit(127)
    os.close(refusal)
    ending = _wait(child, woken, float(timeout), lease, int(owner))
    _kill_descendants(child, psutil_folder)
    reason = os.read(refused, 4096).decode()
    print(f"unconfined {reason}" if reason else ending)


if __name__ == "__main__":
    main(*sys.argv[1:])
