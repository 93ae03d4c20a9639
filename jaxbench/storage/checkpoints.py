"""Named arrays on disk, through orbax. A damaged checkpoint reads as a missing one."""

import contextlib
import hashlib
import json
import threading
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxbench.engine.inputs import as_bytes, digest
from jaxbench.spec.errors import silenced

_PLAIN = "arrays.npz"
_HASHES = "hashes.json"
_one_at_a_time = threading.Lock()


@contextlib.contextmanager
def _orbax() -> Iterator[Any]:
    """Orbax, set so that a process reads alone, and keeps its own errors off the terminal."""
    with _one_at_a_time:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            from orbax.checkpoint import v1
        process = jax.process_index()
        alone = v1.options.MultiprocessingOptions(
            primary_host=process, active_processes={process}, barrier_sync_key_prefix=f"p{process}"
        )
        with silenced("absl"), v1.Context(multiprocessing_options=alone):
            yield v1


def _checksum(tree: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.frombuffer(digest(tree[name] for name in sorted(tree)), np.uint8)


def _file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _record_hashes(path: Path) -> None:
    files = [file for file in path.rglob("*") if file.is_file()]
    hashes = {file.relative_to(path).as_posix(): _file_hash(file) for file in files}
    (path / _HASHES).write_text(json.dumps(hashes))


def _require_intact(path: Path) -> None:
    """Keep damaged files from orbax, whose reads then print tracebacks from other threads."""
    if (path / _HASHES).exists():  # It is written last, and the arrays have a checksum anyway.
        for name, expected in json.loads((path / _HASHES).read_text()).items():
            if _file_hash(path / name) != expected:
                raise OSError(f"{path / name} has changed.")


def _save_alone(path: Path, tree: Mapping[str, Any]) -> None:
    """Write without orbax, which needs every process of a distributed job to join each save."""
    temporary = path.with_suffix(".tmp")
    temporary.mkdir()
    np.savez(temporary / _PLAIN, **tree)
    temporary.rename(path)


def save(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write `arrays` to the new directory `path`, which appears whole or not at all."""
    # Not every name, type or empty array can be stored, so a manifest describes numbered bytes.
    manifest = [[name, array.shape, array.dtype.name] for name, array in arrays.items()]
    tree = {f"a{i}": as_bytes(array) for i, array in enumerate(arrays.values()) if array.size}
    tree["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    tree["checksum"] = _checksum(tree)
    if jax.process_count() > 1:
        _save_alone(path, tree)
        return
    with _orbax() as orbax:
        orbax.save(path.absolute(), tree)
    _record_hashes(path)


def _read(path: Path) -> dict[str, np.ndarray]:
    if (path / _PLAIN).exists():
        with np.load(path / _PLAIN) as file:
            return dict(file)
    _require_intact(path)
    with _orbax() as orbax:
        return dict(orbax.load(path.absolute()))


def load(path: Path) -> dict[str, np.ndarray] | None:
    """The arrays at `path`, or None if they cannot be read or are not what was written."""
    try:
        tree = _read(path)
    except Exception:  # Damage shows as anything from a JSON error to a storage error.
        return None
    if not np.array_equal(tree.pop("checksum", ()), _checksum(tree)):
        return None
    return {
        name: np.frombuffer(tree.get(f"a{i}", b""), dtype).reshape(shape)
        for i, (name, shape, dtype) in enumerate(json.loads(tree["manifest"].tobytes()))
    }
