"""Output folders: one command at a time, and no report ever written over by another."""

import contextlib
import itertools
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from jaxbench.spec.errors import InputError, encodable, explained
from jaxbench.storage import locks, ownership, scratch

EARLIER = "earlier"

_UNFINISHED = re.compile(r"\..+\.[0-9a-f]{32}")


@contextlib.contextmanager
def claim(folder: Path, names: Iterable[str]) -> Iterator[None]:
    """Make `folder` and keep other commands out, unless one of `names` there is someone else's."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"Cannot use {folder} as the output folder: it is a file. Choose another.")
    ownership.require_ours(folder, names)
    busy = f"Another jaxbench command is using {folder}. Wait for it, or choose another folder."
    with locks.holding(folder / ownership.LOCK, busy):
        scratch.remove_abandoned()
        yield


def unfinished(path: Path) -> Path:
    """A new name beside `path`, under which it can be written before it takes its place."""
    return path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex}")


def remove_unfinished(folder: Path) -> None:
    """Remove what a killed command was writing in a folder that is ours alone."""
    for path in folder.glob(".*"):
        if _UNFINISHED.fullmatch(path.name):
            with contextlib.suppress(OSError):
                if path.is_dir():
                    scratch.remove(path)
                else:
                    path.unlink()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` in one step, so a failure leaves what was there."""
    temporary = unfinished(path)
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.is_file() and not path.is_symlink():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def put(path: Path, content: str | bytes) -> None:
    """Write a whole file in one step. A link at `path` is replaced, and never followed."""
    with replacing(path) as file:
        file.write(encodable(content).encode() if isinstance(content, str) else content)


def make_unlisted(folder: Path, mode: int = 0o777) -> None:
    """Make a folder that git, backups and snapshots pass over."""
    folder.mkdir(mode, parents=True, exist_ok=True)
    (folder / "CACHEDIR.TAG").touch()
    put(folder / ".gitignore", "*\n")


def _archive(paths: Iterable[Path], folder: Path) -> None:
    places = (folder / EARLIER / str(number) for number in itertools.count(1))
    archive = next(place for place in places if not os.path.lexists(place))
    archive.mkdir(parents=True)
    for path in paths:
        shutil.copy2(path, archive / path.name)


def write(folder: Path, texts: Mapping[str, str | bytes], is_same: Callable[[Path], bool]) -> None:
    """Write `texts` by file name. Files that differ in substance first go to `earlier/N`.

    The files are given one time of change, so that one which the user has edited can be told.
    """
    paths = [folder / name for name in texts]
    with claim(folder, [*texts, EARLIER]), explained(f"write the report in {folder}"):
        present = [path for path in paths if path.exists()]
        is_edited = len({path.stat().st_mtime_ns for path in present}) > 1
        if present and (is_edited or not is_same(folder)):
            _archive(present, folder)
        for path in paths:
            put(path, texts[path.name])
        written = paths[0].stat().st_mtime_ns
        for path in paths:
            os.utime(path, ns=(written, written))
