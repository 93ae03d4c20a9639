"""A run's own working folder: a copy of the sources, with everything else still within reach."""

import contextlib
import itertools
import os
import shutil
from pathlib import Path

from jaxbench.runners.scripts.snapshot import is_not_source

_MOST_ENTRIES, _MOST_IN_A_FOLDER, _MOST_SIBLINGS = 2_000, 200, 2_000
_SMALL_FILE, _MOST_SMALL_BYTES, _MOST_CHECKPOINT_BYTES = 4e6, 32e6, 512e6
_CHECKPOINTS = {".pt", ".pth", ".ckpt", ".pkl", ".msgpack", ".h5", ".keras", ".safetensors"}


def _entries(folder: Path, most: int) -> list[Path]:
    """Up to one more than `most` of a folder's entries, so that a huge one is not listed whole."""
    with contextlib.suppress(OSError), os.scandir(folder) as found:
        return sorted(Path(entry) for entry in itertools.islice(found, most + 1))
    return []


def _fill_in(origin: Path, copy: Path) -> None:
    """Add what is not a source, the shallowest first.

    Writing through a link would change the user's own file, and let runs read each other's. So
    small files and checkpoints are copied, and small folders are made anew. The rest is linked.
    """
    folders, entries = [(origin, copy)], _MOST_ENTRIES
    room = {False: _MOST_SMALL_BYTES, True: _MOST_CHECKPOINT_BYTES}
    for source, target in folders:
        for path in _entries(source, 10**6):
            own, is_checkpoint = target / path.name, path.suffix in _CHECKPOINTS
            with contextlib.suppress(OSError):  # The user may be deleting files meanwhile.
                if own.exists() or path.name == "__pycache__":
                    folders += [(path, own)] if own.is_dir() else []
                elif path.is_dir() and not (path.is_symlink() or is_not_source(path)):
                    count = len(_entries(path, _MOST_IN_A_FOLDER))
                    if count <= min(entries, _MOST_IN_A_FOLDER):
                        own.mkdir()
                        entries -= count
                        folders.append((path, own))
                    else:
                        own.symlink_to(path)
                elif path.is_file() and (size := path.stat().st_size) <= min(
                    room[is_checkpoint], _MOST_CHECKPOINT_BYTES if is_checkpoint else _SMALL_FILE
                ):
                    room[is_checkpoint] -= size
                    shutil.copy2(path, own)
                else:
                    own.symlink_to(path)


def make(origin: Path, snapshot: Path, root: Path, mentioned: frozenset[str]) -> Path:
    """Build the stand-in for `origin` under `root`, and return it.

    It lies as deep as `origin` does, and each folder above it links to the real one's other
    entries, so that `../data` leads where it did. Of a huge folder, only the entries whose names
    the sources have `mentioned` are linked.
    """
    copy = root / origin.relative_to(origin.anchor)
    shutil.copytree(snapshot, copy)
    _fill_in(origin, copy)
    for real, own in zip(origin.parents, copy.parents, strict=False):
        siblings = _entries(real, _MOST_SIBLINGS)
        if len(siblings) > _MOST_SIBLINGS:
            siblings = [real / name for name in mentioned if os.path.lexists(real / name)]
        for path in siblings:
            with contextlib.suppress(FileExistsError):
                os.symlink(path, own / path.name)
    return copy
