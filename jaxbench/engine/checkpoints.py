"""Named arrays on disk, through orbax. A damaged checkpoint reads as a missing one."""

import contextlib
import json
import logging
import threading
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxbench.engine.inputs import digest

_one_at_a_time = threading.Lock()


@contextlib.contextmanager
def _orbax() -> Iterator[Any]:
    """Orbax, set so that each process works alone and keeps its own errors off the terminal."""
    with _one_at_a_time:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            from orbax.checkpoint import v1
        process = jax.process_index()
        alone = v1.options.MultiprocessingOptions(
            primary_host=process, active_processes={process}, barrier_sync_key_prefix=f"p{process}"
        )
        logger = logging.getLogger("absl")
        disabled, logger.disabled = logger.disabled, True
        try:
            with v1.Context(multiprocessing_options=alone):
                yield v1
        finally:
            logger.disabled = disabled


def _checksum(tree: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.frombuffer(digest(tree[name] for name in sorted(tree)), np.uint8)


def save(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write `arrays` to the new directory `path`, which appears whole or not at all."""
    # Orbax takes neither empty arrays nor every name, so a manifest describes numbered arrays.
    manifest = [[name, array.shape, array.dtype.name] for name, array in arrays.items()]
    tree = {f"a{i}": array for i, array in enumerate(arrays.values()) if array.size}
    tree["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    with _orbax() as orbax:
        orbax.save(path.absolute(), {**tree, "checksum": _checksum(tree)})


def load(path: Path) -> dict[str, np.ndarray] | None:
    """The arrays at `path`, or None if they cannot be read or are not what was written."""
    with _orbax() as orbax:
        try:
            tree = dict(orbax.load(path.absolute()))
            if not np.array_equal(tree.pop("checksum"), _checksum(tree)):
                return None
        except Exception:  # Damage shows as anything from a JSON error to a storage error.
            return None
    manifest = json.loads(tree["manifest"].tobytes())
    return {
        name: tree[f"a{i}"] if np.prod(shape) else np.zeros(shape, dtype)
        for i, (name, shape, dtype) in enumerate(manifest)
    }
