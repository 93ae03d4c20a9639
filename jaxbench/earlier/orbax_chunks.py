"""Reading the checkpoints of release 0.1.0, for their weights.

Each `checkpoints/<program>/done-<random>` is a folder: an orbax checkpoint of a manifest, numbered
bytes and their checksum, or from a distributed job the same in `arrays.npz`.
"""

import hashlib
import json
import shutil
import warnings
from pathlib import Path

import numpy as np

from jaxbench.spec.errors import silenced
from jaxbench.storage import checkpoints, scratch
from jaxbench.storage.checkpoints import Columns


def _require_intact(folder: Path) -> None:
    """Keep damaged files from orbax, whose reads then print tracebacks from other threads."""
    if (folder / "hashes.json").exists():
        for name, expected in json.loads((folder / "hashes.json").read_text()).items():
            if hashlib.sha256((folder / name).read_bytes()).hexdigest() != expected:
                raise OSError(f"{folder / name} has changed.")


def _members(folder: Path) -> Columns:
    if (folder / "arrays.npz").exists():
        with np.load(folder / "arrays.npz") as file:
            return dict(file)
    _require_intact(folder)
    with warnings.catch_warnings(action="ignore"), silenced("absl"):
        from orbax.checkpoint import PyTreeCheckpointer

        with scratch.folder() as plain:  # Orbax takes brackets in a path for a glob.
            copy = shutil.copytree(folder / "state", Path(plain, "state"))
            shutil.copy(folder / "_CHECKPOINT_METADATA", copy)
            return dict(PyTreeCheckpointer().restore(copy))


def load(folder: Path) -> Columns | None:
    """The arrays of one finished chunk; None if they are damaged."""
    try:
        members = _members(folder)
        stated = members.pop("checksum").tobytes()
        checksum = hashlib.sha256()
    except ImportError:
        raise
    except Exception:  # Damage shows as anything from a JSON error to a storage error.
        return None
    for name in sorted(members):
        checksum.update(f"{members[name].shape}{members[name].dtype}".encode())
        checksum.update(members[name].tobytes())
    return checkpoints.unpack(members, lambda name: True) if stated == checksum.digest() else None
