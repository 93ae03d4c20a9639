"""The one kind of lock: a file that the system lets go of when its holder ends, however."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from jaxbench.spec.errors import InputError, explained

if TYPE_CHECKING:
    from filelock import BaseFileLock


@functools.lru_cache(maxsize=256)
def _shared(path: Path) -> "BaseFileLock":
    """One object for each file, so that a thread which holds the lock can take it again."""
    import filelock

    return filelock.FileLock(path)


@contextlib.contextmanager
def holding(path: Path, if_taken: str | None = None) -> Iterator[None]:
    """Hold the lock at `path`. If another has it, wait, or else raise the message `if_taken`."""
    with explained(f"use {path.parent}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            held = _shared(path.resolve()).acquire(0 if if_taken else -1, poll_interval=0.02)
        except TimeoutError:
            raise InputError(if_taken) from None
    with held:
        yield


def is_taken(path: Path, patience: float = 0.1) -> bool:
    """Whether anyone holds the lock at `path` for longer than `patience` seconds."""
    import filelock

    try:
        if path.exists():
            filelock.FileLock(path, timeout=patience).acquire().lock.release()
    except OSError as error:
        return isinstance(error, TimeoutError)
    return False
