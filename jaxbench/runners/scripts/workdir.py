"""A run's own working folder: a copy of the sources, with everything else still within reach."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Collection
from pathlib import Path

from jaxbench.runners.scripts.snapshot import is_not_source

_SMALL_FOLDER, _MOST_IN_SMALL_FOLDERS, _LARGEST_FOLDER, _MOST_SIBLINGS = 200, 2_000, 20_000, 2_000
_SMALL_FILE, _MOST_SMALL_BYTES, _MOST_CHECKPOINT_BYTES = 4e6, 32e6, 512e6
_CHECKPOINTS = {".pt", ".pth", ".ckpt", ".pkl", ".msgpack", ".h5", ".keras", ".safetensors"}


def _entries(folder: Path, most: int) -> list[Path]:
    """Up to one more than `most` of a folder's entries, so that a huge one is not listed whole."""
    with contextlib.suppress(OSError), os.scandir(folder) as found:
        return sorted(Path(entry) for entry in itertools.islice(found, most + 1))
    return []


def _fill_in(origin: Path, copy: Path, mentioned: frozenset[str], hidden: set[Path]) -> None:
    """Add what is not a source, the shallowest first.

    Writing through a link would change the user's own file, and let runs read each other's. So
    small files and checkpoints are copied, and small folders are made anew. So is a larger folder
    that holds a checkpoint or a file that the sources mention, but only those are copied from it.
    """
    folders, entries_left = [(origin, copy)], _MOST_IN_SMALL_FOLDERS
    room = {False: _MOST_SMALL_BYTES, True: _MOST_CHECKPOINT_BYTES}

    def may_be_written(path: Path) -> bool:
        return path.suffix in _CHECKPOINTS or path.name in mentioned

    def is_made_anew(folder: Path) -> bool:
        nonlocal entries_left
        if folder.is_symlink() or is_not_source(folder):
            return False
        most = _LARGEST_FOLDER if folder.name in mentioned else _SMALL_FOLDER
        inside = _entries(folder, most)
        if len(inside) <= min(entries_left, _SMALL_FOLDER):
            entries_left -= len(inside)
            return True
        written = sum(map(may_be_written, inside))
        return len(inside) <= most and 0 < written <= _SMALL_FOLDER

    def is_copied(file: Path) -> bool:
        size, is_checkpoint = file.stat().st_size, file.suffix in _CHECKPOINTS
        fits = size <= room[is_checkpoint] and (is_checkpoint or size <= _SMALL_FILE)
        room[is_checkpoint] -= size * fits
        return fits

    for source, target in folders:
        paths = _entries(source, 10**6)
        for path in (path for path in paths if path.name != "__pycache__" and path not in hidden):
            own, wanted = target / path.name, len(paths) <= _SMALL_FOLDER or may_be_written(path)
            with contextlib.suppress(OSError):  # The user may be deleting files meanwhile.
                if own.is_dir() or (path.is_dir() and is_made_anew(path)):
                    own.mkdir(exist_ok=True)
                    folders.append((path, own))
                elif own.exists():
                    continue
                elif wanted and path.is_file() and is_copied(path):
                    shutil.copy2(path, own)
                else:
                    own.symlink_to(path)


def make(
    origin: Path,
    snapshot: Path,
    root: Path,
    mentioned: frozenset[str],
    hidden: Collection[str] = (),
) -> Path:
    """Build the stand-in for `origin` under `root`, and return it.

    It lies as deep as `origin` does, and each folder above it links to the real one's other
    entries, so that `../data` leads where it did. Of a huge folder, only the entries whose names
    the sources have `mentioned` are linked. The `hidden` files of `origin` are left out.
    """
    copy = root / origin.relative_to(origin.anchor)
    shutil.copytree(snapshot, copy)
    _fill_in(origin, copy, mentioned, {origin / name for name in hidden})
    for real, own in zip(origin.parents, copy.parents, strict=False):
        siblings = _entries(real, _MOST_SIBLINGS)
        if len(siblings) > _MOST_SIBLINGS:
            siblings = [real / name for name in mentioned if os.path.lexists(real / name)]
        for path in siblings:
            with contextlib.suppress(FileExistsError):
                os.symlink(path, own / path.name)
    return copy
