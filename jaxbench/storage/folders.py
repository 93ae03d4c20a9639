"""Run folders: one command at a time, and no report ever written over by another."""

import contextlib
import functools
import itertools
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxbench.spec.errors import InputError
from jaxbench.tables import files

EARLIER = "earlier"


@functools.cache
def _lock(folder: Path) -> Any:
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


def write(folder: Path, texts: Mapping[str, str], is_same: Callable[[Path], bool]) -> None:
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
                files.write_text(folder / name, text)
        except OSError as error:
            raise InputError(
                f"Cannot write the report in {folder}: {error.strerror}. "
                "Free some space or choose another folder."
            ) from None
