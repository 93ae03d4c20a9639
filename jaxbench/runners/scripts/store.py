"""A script experiment's folder, and the pool that fills it. A suite's cells share one.

scripts/sources-<hash>/     the snapshot, and beside it the hash of each file
scripts/runs/<key>/         a run's log.txt and run.json, and what it wrote to {dir}
scripts/works-<hash>        says that one of an arm's runs has succeeded
scripts/live-<random>/      runs in progress. Removing it ends them, on any machine.
"""

import contextlib
import hashlib
import os
import queue
import shutil
import tempfile
import threading
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path

from jaxbench.runners.scripts import pools, snapshot
from jaxbench.runners.scripts.execute import Outcome, Request
from jaxbench.runners.scripts.script import Sources
from jaxbench.runners.scripts.snapshot import Snapshot
from jaxbench.spec.errors import InputError, summary
from jaxbench.spec.runner import RunnerOptions

_TRIES = 3


def digest(*parts: object) -> str:
    """A short hash of `parts` as they print."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="jaxbench-", ignore_cleanup_errors=True)


class RunStore:
    """Open from its creation until `close`, which ends every run that is still going.

    Attributes:
        origin: The user's current folder, from which the sources are taken.
        home: The output folder, or a temporary one.
        kept: Whether `home` outlasts the experiment.
    """

    def __init__(self, options: RunnerOptions) -> None:
        self.origin, self._from_snapshot = Path.cwd(), options.from_snapshot
        self._snapshots: dict[str, Snapshot] = {}
        self._futures: set[Future[Outcome]] = set()
        self._closed, self._lock = False, threading.Lock()
        out = options.home or options.folder
        self.kept = out is not None
        with contextlib.ExitStack() as stack:
            self.home = Path(out or stack.enter_context(_scratch())).resolve()
            if self.origin.is_relative_to(self.home):
                raise InputError(
                    "The output folder holds the sources. Choose one such as runs/mine."
                )
            self.folder = self.home / "scripts"
            for stale in self.folder.glob("live-*"):
                shutil.rmtree(stale, ignore_errors=True)
            self.live = self.folder / f"live-{uuid.uuid4().hex}"
            self.live.mkdir(parents=True)
            (self.folder / "runs").mkdir(exist_ok=True)
            (self.folder / ".gitignore").write_text("*\n")
            for marker in (self.folder / "CACHEDIR.TAG", self.live / "lease"):
                marker.touch()
            if not (self._from_snapshot or any(self.folder.glob("works-*"))):
                for manifest in self.folder.glob("sources-*.json"):
                    manifest.unlink()  # No run has succeeded, so the user is free to mend them.
            stack.callback(shutil.rmtree, self.live, ignore_errors=True)
            self._submit = stack.enter_context(pools.opened(options.executor))
            self._stack = stack.pop_all()

    def close(self) -> None:
        """Cancel the runs that are waiting, and end those that have started."""
        with self._lock:
            self._closed = True
        for future in list(self._futures):
            future.cancel()
        (self.live / "lease").unlink(missing_ok=True)
        self._stack.close()

    def _send(self, request: Request) -> Future[Outcome]:
        """Send a run to the pool."""
        with self._lock:
            if self._closed:
                raise InputError("The experiment has stopped.")
            self._futures.add(future := self._submit(request))
        future.add_done_callback(self._futures.discard)
        return future

    def carry_out(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Outcome]]:
        """Send all the runs, and yield each as it ends. One that is interrupted is sent again."""
        ended: queue.SimpleQueue[tuple[Request, int, Future[Outcome]]] = queue.SimpleQueue()

        def send(request: Request, tries: int) -> None:
            self._send(request).add_done_callback(lambda done: ended.put((request, tries, done)))

        for request in requests:
            send(request, 1)
        left = len(requests)
        while left:
            request, tries, future = ended.get()
            try:
                outcome = future.result()
            except Exception as error:  # Its worker died, or its job was cancelled.
                if tries == _TRIES:
                    raise InputError(
                        f"A run could not be carried out, {_TRIES} times. {summary(error)}\nEach "
                        "worker needs jaxbench installed, and room in the output folder."
                    ) from None
                outcome = None
            if outcome and (outcome.ending != "interrupted" or tries == _TRIES):
                left -= 1
                yield request, outcome
            else:
                send(request, tries + 1)

    def snapshot(self, sources: Sources, named: Sequence[Path]) -> Snapshot:
        """The snapshot of these sources, which is taken or checked when it is first asked for."""
        listed = [sources] if isinstance(sources, str | os.PathLike) else sources or ()
        files = snapshot.source_files(self.origin, sources)
        extra = sorted(set(named) - set(files.values()))
        key = digest(sorted(map(str, listed)), [path.relative_to(self.origin) for path in extra])[
            :8
        ]
        if key not in self._snapshots:
            files |= {path.relative_to(self.origin).as_posix(): path for path in extra}
            place = self.folder / f"sources-{key}"
            self._snapshots[key] = snapshot.take(self.origin, files, place, self._from_snapshot)
        return self._snapshots[key]
