"""A file of JSON lines that is only ever added to, and that outlives a kill or a full disk."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from jaxbench.spec.errors import InputError


class Journal:
    """Each entry is numbered, so a line that was cut short can be told from one that was lost."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, filelock.FileLock(path.with_name(".lock"))
        self._offset = self._count = 0

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Wait until no one else is writing, and keep them out. A killed process lets go."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            held = self._lock.acquire()
        except OSError as error:
            raise InputError(
                f"Cannot use {self.path.parent}: {error.strerror}. Choose another folder."
            ) from None
        with held:
            yield

    @property
    def busy(self) -> bool:
        """Whether another command holds it now."""
        try:
            with self._lock.acquire(timeout=0):
                return False
        except OSError as error:
            return isinstance(error, TimeoutError)

    def news(self) -> list[dict[str, Any]]:
        """The entries that have been added since the last call."""
        try:
            with self.path.open("rb") as file:
                whole = file.seek(0, os.SEEK_END) >= self._offset
                file.seek(self._offset)
                lines = file.readlines()
        except (FileNotFoundError, NotADirectoryError):
            whole, lines = not self._offset, []
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from None
        entries, offset = list[dict[str, Any]](), self._offset
        for line in lines:
            try:
                entry = json.loads(line)
                whole &= entry["entry"] == self._count + len(entries)
                entries.append(entry)
            except (ValueError, LookupError, TypeError):
                if not line.endswith(b"\n"):  # It may still be being written.
                    break
            offset += len(line)
        if not whole:
            raise InputError(
                f"{self.path} has lost entries, so what was spent is unknown. Restore it from a "
                "copy, or start a new campaign with another seed."
            )
        self._offset, self._count = offset, self._count + len(entries)
        return entries

    def add(self, entry: dict[str, Any]) -> None:
        """Put `entry` on the disk. The caller holds the journal, and has read all its news."""
        line = json.dumps({"entry": self._count, **entry}, allow_nan=False).encode() + b"\n"
        try:
            with self.path.open("a+b", buffering=0) as file:
                if file.seek(0, os.SEEK_END):
                    file.seek(-1, os.SEEK_END)
                    line = line if file.read() == b"\n" else b"\n" + line
                while line:
                    line = line[file.write(line) :]
                os.fsync(file.fileno())
        except OSError as error:
            raise InputError(
                f"Cannot write {self.path}: {error.strerror}. Free some space and try again; "
                "the earlier entries are intact."
            ) from None
