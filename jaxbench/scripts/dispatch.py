"""A script experiment's folder, and the pool that fills it. A suite's cells share one.

scripts/runs/<key>/      a run's log.txt and run.json, and what it wrote to {dir}
scripts/live-<random>/   exists while runs are wanted. Removing it ends them, on any machine.

`pinning` has the rest of the folder.
"""

import contextlib
import queue
import threading
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path

from jaxbench.project.reach import Project
from jaxbench.scripts import endings, pools
from jaxbench.scripts.execute import ProcessEnd, RunOrder
from jaxbench.scripts.pinning import Pins
from jaxbench.spec.errors import InputError, MachineError, explained, summary
from jaxbench.spec.runner import RunnerOptions
from jaxbench.storage import folders, scratch
from jaxbench.storage.runs import RunStore

FOLDER = "scripts"

_TRIES = 3


def require_apart(out: Path) -> None:
    """Refuse an output folder that holds the project."""
    if Path.cwd().is_relative_to(out.resolve()):
        raise InputError("The output folder holds the sources. Choose one such as runs/mine.")


class Dispatcher:
    """Open from its creation until `close`, which ends every run that is still going.

    Attributes:
        project: The user's current folder, from which the sources are taken.
        home: The output folder, or a temporary one.
        kept: Whether `home` outlasts the experiment.
        notes: What has been learned about each arm, beside the `store` of its runs.
    """

    def __init__(self, options: RunnerOptions) -> None:
        given = options.of_scripts
        out = options.home or options.folder
        self.project = Project(Path.cwd())
        self.kept = out is not None
        self._futures: set[Future[ProcessEnd]] = set()
        self._closed = False
        self._lock = threading.Lock()
        with contextlib.ExitStack() as stack:
            self.home = Path(out or stack.enter_context(scratch.folder())).resolve()
            self.folder = self.home / FOLDER
            self.store = RunStore(self.folder / "runs")
            self.notes = RunStore(self.folder)
            self.live = self.folder / f"live-{uuid.uuid4().hex}"
            for stale in self.folder.glob("live-" + "[0-9a-f]" * 32):
                scratch.remove(stale)
            self.store.remove_drafts()
            stack.callback(scratch.remove, self.live)
            with explained(f"write in {self.home}"):
                folders.make_unlisted(self.folder)
                self.live.mkdir(mode=0o700)
                (self.live / "lease").touch()
            has_runs = bool(self.notes.entries("works-*"))  # Until then, the user may mend things.
            self.pins = Pins(
                self.folder, self.project, given.from_snapshot, given.if_changed, has_runs
            )
            self._submit = stack.enter_context(pools.opened(given.executor, self.kept))
            self._stack = stack.pop_all()

    def close(self) -> None:
        """Cancel the runs that are waiting, and end those that have started."""
        with self._lock:
            self._closed = True
        for future in list(self._futures):
            future.cancel()
        (self.live / "lease").unlink(missing_ok=True)
        self._stack.close()

    def _send(self, request: RunOrder) -> Future[ProcessEnd]:
        """Send a run to the pool."""
        with self._lock:
            if self._closed:
                raise InputError("The experiment has stopped.")
            future = self._submit(request)
            self._futures.add(future)
        future.add_done_callback(self._futures.discard)
        return future

    def carry_out(self, requests: Sequence[RunOrder]) -> Iterator[tuple[RunOrder, ProcessEnd]]:
        """Send all the runs, and yield each as it ends.

        A run that fails through a fault of the machine is sent again.
        """
        ended: queue.SimpleQueue[tuple[RunOrder, int, Future[ProcessEnd]]] = queue.SimpleQueue()

        def send(request: RunOrder, tries: int) -> None:
            self._send(request).add_done_callback(lambda done: ended.put((request, tries, done)))

        for request in requests:
            send(request, 1)
        left = len(requests)
        while left:
            request, tries, future = ended.get()
            try:
                outcome = future.result()
            except InputError:
                raise
            except Exception as error:  # Its worker died, or its job was cancelled.
                if tries == _TRIES:
                    raise MachineError(
                        f"A run could not be carried out, {_TRIES} times. {summary(error)}\nEach "
                        "worker needs jaxbench installed, and room in the output folder."
                    ) from None
                outcome = None
            if outcome and (tries == _TRIES or not endings.is_mishap(outcome, request.folder)):
                left -= 1
                yield request, outcome
            else:
                send(request, tries + 1)
