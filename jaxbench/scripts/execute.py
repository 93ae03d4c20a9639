"""One run, carried out on whichever machine its worker is on."""

import errno
import json
import marshal
import math
import os
import pickle
import re
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import psutil

from jaxbench.project import kinds, snapshot
from jaxbench.project.snapshot import SourceFile
from jaxbench.scripts import isolation, placeholders
from jaxbench.scripts.hopeless import Lookout
from jaxbench.scripts.isolation import Visible
from jaxbench.scripts.workdir import Workdir
from jaxbench.spec import secrets
from jaxbench.spec.errors import MachineError, explained
from jaxbench.storage import scratch
from jaxbench.storage.runs import RunStore

LOG = "log.txt"
RECORD = "run.json"

Variables: TypeAlias = Mapping[str, str | None]
"""Changes to a run's environment. None removes a variable."""

_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_INTERRUPTED = {
    "interrupted",
    "",
    *(str(-number) for number in _FROM_OUTSIDE),
    *(str(128 + number) for number in _FROM_OUTSIDE),
}
"""The endings that are not the script's own doing. A shell reports a signal as 128 more."""

_LOOK_SECONDS = 1.0
_UNCONFINED = "unconfined"
_LEAST_ROOM = 64 * 1024
_refused_overlays: set[tuple[Path, Path]] = set()
"""The projects for which this machine has refused an overlay, each with its temporary folder."""


class Launch(NamedTuple):
    """What all the runs of one arm share.

    Attributes:
        words: The command, with its placeholders; empty for a function.
        function: The file of the pickled function, the names that it takes, and the metric's.
        sources: The snapshot, by the real path at which each file belongs.
        edits: Each text to replace, its replacement, and the sources that hold it.
        origins: The user's folder, by its real path and by any other that they use for it.
        naming_origin: The sources that hold one of those paths.
        search_path: Where Python looks for modules.
        lease: A file that exists for as long as the runs are wanted.
        owner: The host and the id of the process that wants them.
    """

    words: Sequence[str]
    function: tuple[Path, frozenset[str], str] | None
    sources: Mapping[Path, SourceFile]
    edits: Sequence[tuple[str, str, Sequence[Path]]]
    bounds: Visible
    origins: Sequence[Path]
    naming_origin: Sequence[Path]
    search_path: Sequence[str]
    timeout: float | None
    lease: Path
    owner: tuple[str, int]


class RunOrder(NamedTuple):
    """One run: its seed and knobs by name, and the folder that its log and its record go to."""

    launch: Launch
    values: Mapping[str, object]
    folder: Path
    lookout: Lookout


class ProcessEnd(NamedTuple):
    """How a run's process ended: an exit status, "timeout", "interrupted" or one of `hopeless`."""

    ending: str
    seconds: float
    command: str
    values: Mapping[str, object]
    timeout: float | None


def saved(folder: Path) -> ProcessEnd | None:
    """The record of the run in `folder`; None if it is missing or damaged."""
    try:
        record = json.loads((folder / RECORD).read_text())
        return ProcessEnd(**record) if (folder / LOG).exists() else None
    except (OSError, ValueError, TypeError):
        return None


def shown(words: Sequence[str], values: Mapping[str, object]) -> str:
    """A run's command line, without its secrets."""
    return shlex.join(secrets.masked_words(placeholders.filled_words(words, values)))


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _pointed_into(copy: Path, origins: Sequence[Path], text: str) -> str:
    """`text` with each absolute path into the user's folder leading into the run's own.

    A path into an environment stays as it is, since that is no part of a copy.
    """
    known = "|".join(re.escape(str(origin)) for origin in sorted(origins, reverse=True))

    def moved(match: re.Match[str]) -> str:
        is_installed = match[1] and kinds.environment_of(Path(match[0]))
        return match[0] if is_installed else f"{copy}{match[1]}"

    return re.sub(rf"(?<![\w./-])(?:{known})(?=$|[/:,;'\"\s])([\w./-]*)", moved, text)


def _edited(
    launch: Launch, values: Mapping[str, object], inside: Callable[[str], str]
) -> dict[Path, SourceFile]:
    """The run's own sources: with its replacements made, and its absolute paths kept inside."""
    sources = dict(launch.sources)

    def text_of(path: Path) -> str:
        return os.fsdecode(sources[path].read())

    def rewrite(path: Path, text: str) -> None:
        sources[path] = snapshot.of_bytes(os.fsencode(text), sources[path].marks)

    for old, new, paths in launch.edits:
        filled = placeholders.fill(new, values).replace("\\", r"\\")
        for path in paths:
            rewrite(path, placeholders.finder(old).sub(filled, text_of(path)))
    for path in launch.naming_origin:
        rewrite(path, inside(text_of(path)))
    return sources


def _command(
    request: RunOrder, values: Mapping[str, object], work: Path, inside: Callable[[str], str]
) -> tuple[list[str], list[str]]:
    """The words to start, and the folders that Python is to search after the run's own."""
    launch = request.launch
    search_path = list(map(inside, launch.search_path))
    if not launch.function:
        return placeholders.filled_words(map(inside, launch.words), values), search_path
    file, takes, metric = launch.function
    taken = {*takes, *(request.values if "**" in takes else ())}
    given = {name: value for name, value in values.items() if name in taken}
    arguments = [inside(str(launch.origins[0])), *search_path], given
    (work / "arguments").write_bytes(pickle.dumps(arguments))
    shutil.copyfile(file, work / "function")
    files = Path(__file__).with_name("call.py"), work / "function", work / "arguments"
    return [sys.executable, "-P", *map(str, files), metric], []


def _prepare(
    request: RunOrder, kept: Path, work: Path, overlay: bool
) -> tuple[list[str], dict[str, str]]:
    """Build the run's view and the supervisor's orders. Returns its command and its variables."""
    launch = request.launch
    origin = launch.origins[0]
    hidden = launch.bounds.hidden | {scratch.home()}
    bounds = launch.bounds._replace(hidden=hidden)
    view, denied = (isolation.by_overlays(bounds), []) if overlay else isolation.by_copies(bounds)
    workdir = Workdir(work, view)
    copy = workdir.stand_in(origin)

    def inside(text: str) -> str:
        return _pointed_into(copy, launch.origins, text)

    values = {**request.values, "dir": str(work / "dir" if overlay else kept), "port": _free_port()}
    workdir.build(_edited(launch, values, inside), hidden)
    copy.mkdir(parents=True, exist_ok=True)
    words, search_path = _command(request, values, work, inside)
    variables = {
        "JAXBENCH_SEED": str(values["seed"]),
        "PYTHONPATH": os.pathsep.join([str(copy), *search_path]),
        "PYTHONUNBUFFERED": "1",
        "PWD": str(copy),
    }
    orders: dict[str, object] = {"folder": str(copy)}
    if overlay:
        (work / "dir").mkdir()
        binds = [(str(kept), str(work / "dir"))]
        if not work.is_relative_to(origin):  # So even an absolute path leads to the run's own.
            binds.append((str(copy), str(origin)))
        orders["mount"] = str(workdir.machine), workdir.overlays, binds
    if denied:  # No new file can then be made directly in a folder above those, such as /tmp.
        (work / "tmp").mkdir()
        variables["TMPDIR"] = str(work / "tmp")
        orders["deny"] = list(map(str, denied)), [str(work), str(kept.parent)]
    (work / "orders").write_bytes(marshal.dumps(orders))
    return words, variables


def _supervised(
    words: Sequence[str], request: RunOrder, work: Path, log: Path, variables: Variables
) -> str:
    """Run the command under the supervisor, in a session that Ctrl-C does not reach."""
    launch = request.launch
    started = time.monotonic()
    host, pid = launch.owner
    local_owner = pid if host == socket.gethostname() else 0
    limits = launch.timeout or math.inf, launch.lease, local_owner
    program = Path(__file__).with_name("supervisor.py"), Path(psutil.__file__).parents[1]
    environment = {**os.environ, **variables}
    given = map(str, (*program, *limits, work / "orders"))
    with (
        log.open("ab") as output,
        subprocess.Popen(
            [sys.executable, "-I", "-S", *given, *words],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            env={name: value for name, value in environment.items() if value is not None},
            start_new_session=True,
        ) as process,
    ):
        assert process.stdout
        while not select.select([process.stdout], [], [], _LOOK_SECONDS)[0]:
            if hopeless := request.lookout.ending(log, time.monotonic() - started):
                process.communicate()  # The supervisor ends the run when its input closes.
                return hopeless
        ending = process.stdout.read().decode().strip()
    return "interrupted" if ending in _INTERRUPTED else ending


def _require_room(folder: Path) -> None:
    """A run that filled the disk may have failed for that, or lost the end of its log."""
    if shutil.disk_usage(folder).free < _LEAST_ROOM:
        raise OSError(errno.ENOSPC, f"the disk of {folder} is full")


def _try(request: RunOrder, draft: Path, of_worker: Variables, overlay: bool) -> tuple[str, float]:
    """How the run ended, and its seconds."""
    with scratch.folder() as work:
        try:
            words, variables = _prepare(request, draft / "dir", work, overlay)
        except PermissionError as error:
            if not overlay:
                raise
            return f"{_UNCONFINED} {error}", 0.0
        started = time.monotonic()
        ending = _supervised(words, request, work, draft / LOG, {**variables, **of_worker})
        seconds = time.monotonic() - started
        _require_room(draft)
        _require_room(work)
    return ending, seconds


def _isolated(request: RunOrder, draft: Path, of_worker: Variables) -> tuple[str, float]:
    """Run under an overlay. Where the machine refuses that, nothing has started, so run a copy."""
    place = request.launch.origins[0], scratch.home()
    if "overlay" in isolation.ways() and place not in _refused_overlays:
        ending, seconds = _try(request, draft, of_worker, overlay=True)
        if not ending.startswith(_UNCONFINED):
            return ending, seconds
        _refused_overlays.add(place)
    ending, seconds = _try(request, draft, of_worker, overlay=False)
    if ending.startswith(_UNCONFINED):
        raise MachineError(f"A run could not be kept apart:{ending.removeprefix(_UNCONFINED)}.")
    return ending, seconds


def execute(
    request: RunOrder,
    of_worker: Variables | None = None,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> ProcessEnd:
    """Carry out a run. Its folder appears whole, and only once the process has ended.

    `is_cancelled` asks the scheduler, which may have signalled the script and not its supervisor.
    """
    launch = request.launch
    if not (shared := launch.lease.parent.parent).exists():
        raise MachineError(
            f"{socket.gethostname()} cannot see {shared}. Give --out a folder that every node can."
        )
    store = RunStore(request.folder.parent)
    with explained("carry out a run"), store.drafting() as draft:
        (draft / "dir").mkdir(parents=True)
        ending, seconds = _isolated(request, draft, of_worker or {})
        if is_cancelled():
            ending = "interrupted"
        command = shown(launch.words, request.values)
        outcome = ProcessEnd(ending, seconds, command, request.values, launch.timeout)
        if ending == "interrupted":
            later = saved(request.folder)
            if later and later.ending == "0":
                return later  # This try was given up for lost, and the next has already ended.
        (draft / RECORD).write_text(json.dumps(outcome._asdict(), indent=1))
        if (draft / "dir").is_dir() and not any((draft / "dir").iterdir()):
            (draft / "dir").rmdir()
        store.add(draft, request.folder.name)
        return outcome
