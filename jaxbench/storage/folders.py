"""Run folders: one command at a time, and no report ever written over by another."""

import contextlib
import functools
import itertools
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from jaxbench.spec.errors import InputError

if TYPE_CHECKING:
    from filelock import BaseFileLock

EARLIER = "earlier"
EXPORT_MARK = ".jaxbench-export"
"""An empty file that keeps an export out of snapshots, as a lock file does an output folder."""


@functools.lru_cache(maxsize=256)
def _lock(folder: Path) -> "BaseFileLock":
    """One lock object a folder, so that a thread which holds it can take it again."""
    import filelock

    return filelock.FileLock(folder / ".lock", timeout=0)


@contextlib.contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Create `folder` and keep other commands out. The claim ends with the process, however."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = _lock(folder.resolve()).acquire()
    except TimeoutError:
        raise InputError(
            f"Another jaxbench command is using {folder}. Wait for it, or choose another folder."
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot use {folder} as the output folder: {error.strerror}. Choose another."
        ) from None
    with held:
        yield


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` in one step, so a failure leaves what was there."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write(folder: Path, texts: Mapping[str, str | bytes], is_same: Callable[[Path], bool]) -> None:
    """Write `texts` by file name, first copying such files to `earlier/N` unless `is_same`."""
    with claim(folder):
        try:
            present = [name for name in texts if (folder / name).exists()]
            if present and not is_same(folder):
                places = (folder / EARLIER / str(number) for number in itertools.count(1))
                archive = next(place for place in places if not place.exists())
                archive.mkdir(parents=True)
                for name in present:
                    shutil.copy2(folder / name, archive / name)
            for name, text in texts.items():
                with replacing(folder / name) as file:
                    file.write(text.encode() if isinstance(text, str) else text)
        except OSError as error:
            raise InputError(
                f"Cannot write the report in {folder}: {error.strerror}. "
                "Free some space or choose another folder."
            ) from None
