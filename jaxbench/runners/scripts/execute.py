"""One run, carried out on whichever machine its worker is on."""

import json
import math
import os
import pickle
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from jaxbench.runners.scripts import placeholders, snapshot, workdir

LOG, RECORD = "log.txt", "run.json"

_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_INTERRUPTED = {"interrupted", "", *(str(n) for s in _FROM_OUTSIDE for n in (-s, 128 + s))}
"""The endings that are not the script's own doing. A shell reports a signal as 128 more."""


class Launch(NamedTuple):
    """What all the runs of one arm share.

    Attributes:
        words: The command, with its placeholders; empty for a function.
        function: The file of the pickled function, the names that it takes, and the metric's.
        edits: Each text to replace, its replacement, and the files that hold it.
        origins: The user's folder, by its real path and by any other that they use for it.
        search_path: Where Python looks for modules.
        mentioned: The file names that the sources mention.
        lease: A file that exists for as long as the runs are wanted.
        owner: The host and the id of the process that wants them.
        hidden: The files of the user's folder that the runs must not see.
    """

    words: Sequence[str]
    function: tuple[Path, frozenset[str], str] | None
    edits: Sequence[tuple[str, str, Sequence[str]]]
    origins: Sequence[Path]
    snapshot: Path
    search_path: Sequence[str]
    mentioned: frozenset[str]
    timeout: float | None
    lease: Path
    owner: tuple[str, int]
    hidden: frozenset[str] = frozenset()


class Request(NamedTuple):
    """One run: its seed and knobs by name, and the folder that its log and its record go to."""

    launch: Launch
    values: Mapping[str, object]
    folder: Path


class Outcome(NamedTuple):
    """How a run's process ended: an exit status, "timeout" or "interrupted"."""

    ending: str
    seconds: float
    command: str
    values: Mapping[str, object]
    timeout: float | None


def saved(folder: Path) -> Outcome | None:
    """The record of the run in `folder`; None if it is missing or damaged."""
    try:
        return (
            Outcome(**json.loads((folder / RECORD).read_text()))
            if (folder / LOG).exists()
            else None
        )
    except (OSError, ValueError, TypeError):
        return None


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _pointed_into(copy: Path, origins: Sequence[Path], text: str) -> str:
    """`text` with each absolute path into the user's folder leading into the copy."""
    known = "|".join(re.escape(str(origin)) for origin in sorted(origins, reverse=True))
    return re.sub(rf"(?<![\w./-])(?:{known})(?=$|[/:,;'\"])", lambda _: str(copy), text)


def _prepare(request: Request, attempt: Path, work: Path) -> tuple[list[str], Path, dict[str, str]]:
    """Build the run's working folder. Returns its command, that folder, and its variables."""
    launch = request.launch
    values = {**request.values, "dir": str(attempt / "dir"), "port": _free_port()}
    copy = workdir.make(
        launch.origins[0], launch.snapshot, work / "root", launch.mentioned, launch.hidden
    )

    def inside(text: str) -> str:
        return _pointed_into(copy, launch.origins, text)

    for old, new, names in launch.edits:
        filled = placeholders.fill(new, values).replace("\\", r"\\")
        for path in (copy / name for name in names):
            text = snapshot.finder(old).sub(
                filled, path.read_bytes().decode(errors="surrogateescape")
            )
            path.chmod(path.stat().st_mode | 0o200)
            path.write_bytes(text.encode(errors="surrogateescape"))
    words = [placeholders.fill(inside(word), values) for word in launch.words]
    search_path = [str(copy), *map(inside, launch.search_path)]
    if launch.function:
        file, takes, metric = launch.function
        given = {
            k: v for k, v in values.items() if k in takes or ("**" in takes and k in request.values)
        }
        (work / "arguments").write_bytes(pickle.dumps((search_path, given)))
        program = str(Path(__file__).with_name("call.py"))
        words = [sys.executable, "-P", program, str(file), str(work / "arguments"), metric]
        search_path = search_path[:1]
    variables = {
        "JAXBENCH_SEED": str(values["seed"]),
        "PYTHONPATH": os.pathsep.join(search_path),
        "PYTHONUNBUFFERED": "1",
        "PWD": str(copy),
    }
    return words, copy, variables


def _supervised(words: Sequence[str], launch: Launch, log: Path, **options: object) -> str:
    """Run the command under the supervisor, in a session that Ctrl-C does not reach."""
    host, pid = launch.owner
    limits = launch.timeout or math.inf, launch.lease, pid if host == socket.gethostname() else 0
    program = Path(__file__).with_name("supervisor.py"), Path(psutil.__file__).parents[1]
    command = [sys.executable, "-I", "-S", *map(str, (*program, *limits)), *words]
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        log.open("ab") as output,
        subprocess.Popen(
            command, stderr=output, start_new_session=True, **streams, **options
        ) as process,  # type: ignore[call-overload]
    ):
        ending: str = process.stdout.read().decode().strip()
    return "interrupted" if ending in _INTERRUPTED else ending


def execute(
    request: Request, gpus: str | None = None, is_cancelled: Callable[[], bool] = bool
) -> Outcome:
    """Carry out a run. Its folder appears whole, and only once the process has ended.

    `is_cancelled` asks the scheduler, which may have signalled the script and not its supervisor.
    """
    launch, name = request.launch, uuid.uuid4().hex
    attempt, work = launch.lease.with_name(name), launch.lease.with_name(f"{name}-work")
    try:
        attempt.mkdir()
        (attempt / "dir").mkdir()
        words, copy, variables = _prepare(request, attempt, work)
        variables |= {} if gpus is None else {"CUDA_VISIBLE_DEVICES": gpus}
        started = time.monotonic()
        ending = _supervised(words, launch, attempt / LOG, cwd=copy, env=os.environ | variables)
        seconds, ending = time.monotonic() - started, "interrupted" if is_cancelled() else ending
        shown = shlex.join(placeholders.fill(word, request.values) for word in launch.words)
        outcome = Outcome(ending, seconds, shown, request.values, launch.timeout)
        if ending == "interrupted" and (later := saved(request.folder)) and later.ending == "0":
            return later  # This try was given up for lost, and the next has already ended.
        (attempt / RECORD).write_text(json.dumps(outcome._asdict(), indent=1))
        if not any((attempt / "dir").iterdir()):
            (attempt / "dir").rmdir()
        shutil.rmtree(request.folder, ignore_errors=True)
        attempt.rename(request.folder)
        return outcome
    finally:
        for folder in (work, attempt):
            shutil.rmtree(folder, ignore_errors=True)
