"""The engine's entries in the store of runs, from which an experiment carries on.

    checkpoints/<computation>/done-<random>.npz           finished runs
    checkpoints/<computation>/live-<step>-<random>.npz    long runs, part of the way through
    checkpoints/<computation>/done-kept-<random>.npz      the chosen ones again, with their weights
    checkpoints/<computation>/frozen                      the hash of its frozen weights, if any
    checkpoints/frozen/<hash>.npz                         those weights, once for all computations

A run's id is `<computation>/<seed and knobs>`. It says what the run computes, and nothing of the
runs that it was batched with, so any later call can take up any saved row.
"""

import contextlib
import itertools
import threading
import uuid
import warnings
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxbench.earlier import orbax_chunks
from jaxbench.models.base import Weights
from jaxbench.spec.errors import summary
from jaxbench.spec.runs import Runs
from jaxbench.storage import checkpoints, columns, folders
from jaxbench.storage.checkpoints import Columns
from jaxbench.storage.columns import UnfinishedRuns
from jaxbench.storage.runs import RunStore

_DROPPED = "weights dropped"
FOLDER = "checkpoints"
DONE = np.iinfo(np.int64).max
"""The step of a finished run."""


class _SavedRow(NamedTuple):
    step: int
    path: Path
    row: int


def _computation(run_id: str) -> str:
    return run_id.partition("/")[0]


def _ids(table: Columns | None) -> list[str]:
    return table["ids"].tobytes().decode().split() if table else []


def _step(path: Path) -> int:
    return DONE if path.name.startswith("done") else int(path.name.split("-")[1])


class EngineRuns:
    """The checkpoints of one run folder. Safe to share among threads.

    Finished runs are also looked for in the folder of an `earlier` experiment, and copied.
    """

    def __init__(self, folder: Path, earlier: Path | None = None) -> None:
        self._lender: RunStore | None = EngineRuns.beside(earlier)._store if earlier else None
        self._root = folder / FOLDER
        self._store: RunStore = RunStore(self._root)
        self._places: dict[str, dict[str, _SavedRow]] = {}
        self._needed_by: dict[Path, set[str]] = {}
        self._lock = threading.Lock()
        self._writable = True
        self._with_weights: list[Path] = []
        self._frozen_saved: set[str] = set()

    @classmethod
    def beside(cls, folder: Path) -> "EngineRuns":
        """The checkpoints of a result that lies in `folder`, which may be one in `earlier/`."""
        folder = folder.absolute()
        return cls(folder.parents[1] if folder.parent.name == folders.EARLIER else folder)

    def remove_drafts(self) -> None:
        """Remove what a killed command was saving."""
        self._store.remove_drafts()

    def _borrow(self, computation: str) -> None:
        if self._lender:
            frozen = self._lender.note(f"{computation}/frozen")
            with self._writing():
                for pattern in [f"frozen/{frozen}.npz", f"{computation}/frozen"] if frozen else ():
                    self._store.borrow(self._lender, pattern)
                self._store.borrow(self._lender, f"{computation}/done-*.npz")

    def _index(self, computation: str) -> dict[str, _SavedRow]:
        """The furthest that earlier commands got with each run."""
        if computation not in self._places:
            self._borrow(computation)
            places = self._places[computation] = {}
            patterns = f"{computation}/live-*.npz", f"{computation}/done-*.npz"
            for path in sorted(itertools.chain(*map(self._store.entries, patterns)), key=_step):
                ids = _ids(checkpoints.load(path, "ids".__eq__, verify=True))
                step = _step(path)
                places.update({run: _SavedRow(step, path, row) for row, run in enumerate(ids)})
                self._supersede(ids, path)
        return self._places[computation]

    def steps(self, ids: np.ndarray) -> np.ndarray:
        """The step that each of one computation's runs was saved at: 0 if none, or `DONE`."""
        places = self._index(_computation(ids[0]))
        return np.array([places[run].step if run in places else 0 for run in ids.tolist()])

    def _rows(self, ids: np.ndarray) -> Columns | None:
        """The saved rows of `ids`, without weights; None if a file has gone since it was seen."""
        places = self._index(_computation(ids[0]))
        by_file: dict[Path, list[tuple[int, int]]] = {}
        for position, run in enumerate(ids.tolist()):
            by_file.setdefault(places[run].path, []).append((position, places[run].row))
        gathered: Columns = {}
        for path, pairs in by_file.items():
            table = checkpoints.load(
                path, lambda k: k != "ids" and not k.startswith(columns.WEIGHT)
            )
            if table is None:
                return None
            positions, rows = np.transpose(pairs)
            for name, array in table.items():
                gathered.setdefault(name, np.empty((len(ids), *array.shape[1:]), array.dtype))
                gathered[name][positions] = array[rows]
        return gathered

    def finished(self, ids: np.ndarray) -> Runs | None:
        """The results of runs whose step is `DONE`."""
        table = self._rows(ids)
        return None if table is None else columns.to_runs(table, ids)

    def progress(self, ids: np.ndarray) -> UnfinishedRuns | None:
        """The states of runs that were saved at one step."""
        table = self._rows(ids)
        return None if table is None else columns.to_progress(table)

    def weights(self, run_id: str) -> Weights | None:
        """The final weights of a saved run, from this release or an earlier one."""
        for path in self._store.entries(f"{_computation(run_id)}/done-*"):
            if path.is_dir():
                table = orbax_chunks.load(path)
            elif run_id in _ids(checkpoints.load(path, "ids".__eq__)):
                table = checkpoints.load(path, lambda name: True)
            else:
                continue
            if table and run_id in _ids(table) and _DROPPED not in table:
                frozen = self._frozen(_computation(run_id))
                row = _ids(table).index(run_id)
                return None if frozen is None else columns.to_weights(table, row, frozen)
        return None

    def _frozen(self, computation: str) -> Columns | None:
        """A computation's frozen weights: empty if it has none, and None if they are damaged."""
        name = self._store.note(f"{computation}/frozen")
        if name is None:
            return {}
        return checkpoints.load(self._root / "frozen" / f"{name}.npz", lambda _: True)

    def save_frozen(
        self, run_id: str, name: str, arrays: Mapping[str, np.ndarray], like: Weights
    ) -> None:
        """Keep the frozen weights of a run, unless they are there. `like` has None for each."""
        path = self._root / "frozen" / f"{name}.npz"
        with self._lock, self._writing():
            if not self._writable:
                return
            if (
                name not in self._frozen_saved
                and checkpoints.load(path, lambda _: False, verify=True) is None
            ):
                self._add(f"frozen/{path.name}", columns.of_frozen(arrays, like))
            self._frozen_saved.add(name)
            self._store.add_note(f"{_computation(run_id)}/frozen", name)

    def keep_weights_of(self, chosen: Collection[str]) -> None:
        """Drop the weights that were saved since the last call, but for the chosen runs'."""
        paths = self._with_weights
        self._with_weights = []
        for path in paths:
            table = checkpoints.load(path, lambda _: True) or {}
            ids = _ids(table)
            rows = [row for row, run in enumerate(ids) if run in chosen]
            if len(rows) == len(ids):
                continue
            if rows:
                kept = {name: array[rows] for name, array in table.items() if name != "ids"}
                self._save("done-kept", [ids[row] for row in rows], kept)
            scores = {k: array for k, array in table.items() if not k.startswith(columns.WEIGHT)}
            with self._writing():
                if self._writable:
                    name = path.relative_to(self._root).as_posix()
                    self._add(name, scores | {_DROPPED: np.ones(len(ids), bool)})

    def save_finished(self, runs: Runs, weights: Weights | None) -> None:
        """Keep finished runs, in place of their earlier states."""
        path = self._save("done", runs.ids.tolist(), columns.of_runs(runs, weights))
        if path and weights:
            self._with_weights.append(path)

    def save_progress(self, ids: np.ndarray, step: int, progress: UnfinishedRuns) -> None:
        """Keep runs' states after `step` steps, in place of their earlier ones."""
        self._save(f"live-{step}", ids.tolist(), columns.of_progress(progress))

    def _supersede(self, ids: list[str], newer: Path) -> None:
        """Delete each file of unfinished runs once all of them have been saved further on."""
        with self._lock:
            for path, runs in list(self._needed_by.items()):
                runs.difference_update(ids)
                if not runs:
                    del self._needed_by[path]
                    path.unlink(missing_ok=True)
            if _step(newer) != DONE:
                self._needed_by[newer] = set(ids)

    def _add(self, name: str, table: Columns) -> Path:
        with self._store.drafting() as draft:
            checkpoints.save(draft, table)
            return self._store.add(draft, name)

    def _save(self, kind: str, ids: list[str], table: Columns) -> Path | None:
        with self._writing():
            if self._writable:
                names = np.frombuffer(" ".join(ids).encode(), np.uint8)
                name = f"{_computation(ids[0])}/{kind}-{uuid.uuid4().hex}.npz"
                path = self._add(name, {"ids": names, **table})
                self._supersede(ids, path)
                return path
        return None

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """If a write fails within this block, warn, and save nothing more from then on."""
        try:
            yield
        except OSError as error:
            self._writable = False
            warnings.warn(
                f"Cannot save checkpoints in {self._root}. Is the disk full? Training goes on "
                f"without them. {summary(error)[:200]}",
                stacklevel=1,
            )
