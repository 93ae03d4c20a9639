"""A campaign's ledger on the disk: JSON lines that are only ever added to."""

import contextlib
import datetime
import json
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import msgspec

from jaxbench.campaign.ledger import AnyEvent, Begin, End, Ledger, Start
from jaxbench.report import serial
from jaxbench.spec.errors import InputError

LEDGER = "ledger.jsonl"


def now() -> str:
    """The time, for an event."""
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


class LedgerFile:
    """Outlives a kill or a full disk, and reads only what other processes have added since.

    Each line is numbered, so one that was cut short can be told from one that was lost.

    Attributes:
        writing: Held by a thread of this process while it reads or adds events.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / LEDGER
        self.writing, self._lock = threading.RLock(), filelock.FileLock(folder / ".lock")
        self._offset = self._count = 0
        self._ledger: Ledger | None = None

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Wait until no other process is writing, and keep them out. A killed one lets go."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            held = self._lock.acquire()
        except OSError as error:
            raise InputError(
                f"Cannot use {self.folder}: {error.strerror}. Choose another folder."
            ) from None
        with held:
            yield

    @property
    def busy(self) -> bool:
        """Whether another process holds the ledger now."""
        try:
            with self._lock.acquire(timeout=0):
                return False
        except OSError as error:
            return isinstance(error, TimeoutError)

    def _new_lines(self) -> list[dict[str, Any]]:
        """The whole lines that have been added since the last call."""
        try:
            with self.path.open("rb") as file:
                whole = file.seek(0, os.SEEK_END) >= self._offset
                file.seek(self._offset)
                lines = file.readlines()
        except (FileNotFoundError, NotADirectoryError):
            whole, lines = not self._offset, []
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from None
        found, offset = list[dict[str, Any]](), self._offset
        for line in lines:
            try:
                entry = json.loads(line)
                whole &= entry["entry"] == self._count + len(found)
                found.append(entry)
            except (ValueError, LookupError, TypeError):
                if not line.endswith(b"\n"):  # It may still be being written.
                    break
            offset += len(line)
        if not whole:
            raise InputError(
                f"{self.path} has lost entries, so what was spent is unknown. Restore it from a "
                "copy, or start a new campaign with another seed."
            )
        self._offset, self._count = offset, self._count + len(found)
        return found

    @property
    def started(self) -> bool:
        """Whether the folder holds a campaign. Asking also catches up with other processes."""
        with self.writing:
            for entry in self._new_lines():
                if entry.get("format_version", 0) > serial.FORMAT_VERSION:
                    raise InputError(f"{self.folder} is from a newer jaxbench. Upgrade to read it.")
                try:
                    event, ledger = msgspec.convert(entry, AnyEvent), self._ledger
                    self._ledger = ledger.after(event) if ledger else Ledger(event, event)
                    assert isinstance(self._ledger.start, Start)
                except (msgspec.ValidationError, LookupError, AttributeError, AssertionError):
                    raise InputError(
                        f"Entry {entry['entry']} of {self.path} is damaged. Restore it from a copy."
                    ) from None
        return self._ledger is not None

    @property
    def ledger(self) -> Ledger:
        """The campaign as it stands."""
        if not (self.started and self._ledger):
            raise InputError(
                f"{self.folder} holds no campaign. Start one with `jaxbench campaign start`, or "
                "give jb.Campaign a baseline."
            )
        return self._ledger

    def add(self, event: AnyEvent) -> Ledger:
        """Put an event on the disk. The caller must be inside `held`."""
        with self.writing:
            assert self.started != isinstance(event, Start)
            entry = {"entry": self._count, **serial.strict(msgspec.to_builtins(event))}
            line = json.dumps(entry).encode() + b"\n"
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
            return self.ledger

    def finish(self, number: int, begin: Begin, end: End) -> None:
        """Record whichever of its beginning and its end attempt `number` still lacks."""
        with self.writing:
            if len(self.ledger.entries) < number:
                self.add(begin)
            if not self.ledger.entries[-1].finished:
                self.add(end)
