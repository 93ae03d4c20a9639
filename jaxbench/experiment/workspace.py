"""What surrounds training: the output folder, its lock and the progress display."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxbench.progress.watching import Watch, watched
from jaxbench.spec.events import Listener
from jaxbench.spec.runner import Runner, RunnerOptions, Task
from jaxbench.storage import folders, ownership

Out = str | os.PathLike[str] | None


@contextlib.contextmanager
def claimed(
    task: Task, out: Out, watch: Watch | None, names: Sequence[str], at_once: bool = False
) -> Iterator[Listener]:
    """Keep other commands out of `out`, and show the progress events that the listener gets.

    It refuses a folder in which one of the `names` that the command writes is someone else's.
    """
    is_primary = task.can.is_primary()
    folder = Path(out) if out is not None and is_primary else None
    lock: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
    if folder is not None:
        task.can.require_folder(folder)
        lock = folders.claim(folder, names)
    with lock, watched(folder, watch if is_primary else None, at_once) as listener:
        yield listener


@contextlib.contextmanager
def opened(
    task: Task,
    options: RunnerOptions,
    out: Out,
    watch: Watch | None = None,
    names: Sequence[str] = ownership.EXPERIMENT,
) -> Iterator[tuple[Runner, Listener]]:
    """A runner that saves its work in `out`, which no other command may use meanwhile."""
    folder = None if out is None else Path(out)
    with (
        claimed(task, out, watch, names) as listener,
        task.runner(options._replace(folder=folder, listener=listener)) as runner,
    ):
        yield runner, listener
