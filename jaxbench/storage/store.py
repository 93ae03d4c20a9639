"""Saved work in a run folder, so that an interrupted or extended experiment carries on.

    checkpoints/<program>/done-<random>           a finished chunk, with the id of each run
    checkpoints/<program>/live-<chunk>-<step>     a chunk of long runs, part of the way through

A run's id is a hash of its program, data, keys and configuration, so stale work never matches.
"""

import hashlib
import shutil
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxbench.engine import outcome
from jaxbench.engine.outcome import Outcome
from jaxbench.models.base import Weights
from jaxbench.spec.errors import summary
from jaxbench.storage import checkpoints

FOLDER = "checkpoints"
_HASH = 24


def run_id(fingerprint: str, data: bytes, settings: object) -> str:
    """`<program>/<run>`, from the program's hash, its inputs' hash and any other settings."""
    run = hashlib.sha256(fingerprint.encode() + data + repr(settings).encode()).hexdigest()
    return f"{fingerprint[:_HASH]}/{run[:_HASH]}"


def _program(run: str) -> str:
    return run.partition("/")[0]


def _committed(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if "." not in path.name)


class Store:
    """The checkpoints of one run folder."""

    def __init__(self, folder: Path) -> None:
        self._root = folder / FOLDER
        self._finished: dict[str, dict[str, Outcome]] = {}
        self._writable = True

    def _chunks(self, program: str) -> Iterator[tuple[list[str], dict[str, np.ndarray]]]:
        for path in _committed(self._root / program, "done-*"):
            if table := checkpoints.load(path):
                yield table.pop("ids").tobytes().decode().split(), table

    def finished(self, run: str) -> Outcome | None:
        """The outcome of a run that an earlier command saved."""
        program = _program(run)
        if program not in self._finished:
            self._finished[program] = {
                result.run_id: result
                for ids, table in self._chunks(program)
                for result in outcome.outcomes(table, ids)
            }
        return self._finished[program].get(run)

    def weights(self, run: str) -> Weights | None:
        """The final weights of a saved run."""
        for ids, table in self._chunks(_program(run)):
            if run in ids:
                return outcome.weights_in(table, ids.index(run))
        return None

    def save_finished(self, ids: Sequence[str], table: Mapping[str, np.ndarray]) -> None:
        """Keep a finished chunk, and drop its partial states."""
        path = self._root / _program(ids[0]) / f"done-{uuid.uuid4().hex}"
        if self._save(path, {"ids": np.frombuffer(" ".join(ids).encode(), np.uint8), **table}):
            self._drop_partial(ids)

    def _partial_prefix(self, ids: Sequence[str]) -> tuple[Path, str]:
        chunk = hashlib.sha256(" ".join(ids).encode()).hexdigest()[:_HASH]
        return self._root / _program(ids[0]), f"live-{chunk}-"

    def partial(self, ids: Sequence[str]) -> tuple[int, list[np.ndarray]] | None:
        """The latest readable step and carry of a chunk in progress."""
        folder, prefix = self._partial_prefix(ids)
        for path in reversed(_committed(folder, prefix + "*")):
            if table := checkpoints.load(path):
                return int(table.pop("step")[0]), list(table.values())
        return None

    def save_partial(self, ids: Sequence[str], step: int, carry: Sequence[np.ndarray]) -> None:
        """Keep a chunk's carry after `step` steps, in place of its earlier ones."""
        folder, prefix = self._partial_prefix(ids)
        path = folder / f"{prefix}{step:012d}-{uuid.uuid4().hex[:8]}"
        if self._save(path, {"step": np.array([step]), **{str(i): a for i, a in enumerate(carry)}}):
            self._drop_partial(ids, keep=path)

    def _drop_partial(self, ids: Sequence[str], keep: Path | None = None) -> None:
        folder, prefix = self._partial_prefix(ids)
        for path in folder.glob(prefix + "*"):
            if path != keep:
                shutil.rmtree(path, ignore_errors=True)

    def _save(self, path: Path, arrays: Mapping[str, np.ndarray]) -> bool:
        if self._writable:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                checkpoints.save(path, arrays)
            except Exception as error:  # A full disk reaches us as one of several types.
                self._writable = False
                for debris in path.parent.glob(path.name + "*"):
                    shutil.rmtree(debris, ignore_errors=True)
                warnings.warn(
                    f"Cannot save checkpoints in {self._root}. Is the disk full? Training goes on "
                    f"without them. {summary(error)[:200]}",
                    stacklevel=1,
                )
        return self._writable
