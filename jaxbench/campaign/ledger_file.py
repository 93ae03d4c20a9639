"""A campaign's ledger on the disk: JSON lines that are only ever added to, and its locks."""

import contextlib
import datetime
import json
import os
import threading
from collections.abc import Iterator
from pathlib import Path

import msgspec

from jaxbench.campaign.events import FORMAT_VERSION, AnyEvent, Begin, Confirm, End, Start, Upgrade
from jaxbench.campaign.ledger import Ledger
from jaxbench.report import serial
from jaxbench.spec.errors import InputError, MachineError, explained
from jaxbench.storage import folders, locks, ownership

LEDGER = "ledger.jsonl"

_RESERVE_BYTES = 64 * 1024
"""Set aside before any alpha is spent, so that an end can be recorded on a full disk."""


def now() -> str:
    """The time, for an event."""
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def attempt_lock(number: int) -> str:
    """The name of the lock that an attempt holds while it runs."""
    return f"attempt-{number}"


class LedgerFile:
    """The ledger's file, which survives a kill or a full disk. Only new lines are read.

    Each line is numbered, so one that was cut short can be told from one that was lost.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / LEDGER
        self._reading = threading.RLock()
        self._offset = self._count = 0
        self._begins: list[int] = []
        self._ledger: Ledger | None = None

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Keep every other writer out, so that what is read inside is still true when adding."""
        with self._reading, locks.holding(self.folder / ownership.LOCK):
            yield

    def turn(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Wait until no one else holds the lock of this name, and hold it. A kill lets it go."""
        return locks.holding(self.folder / "locks" / name)

    def is_taken(self, name: str) -> bool:
        """Whether anyone holds that lock now."""
        return locks.is_taken(self.folder / "locks" / name)

    def _new_lines(self) -> list[tuple[int, serial.Json]]:
        """The whole lines that have been added since the last call, each with its offset."""
        try:
            with self.path.open("rb") as file:
                whole = file.seek(0, os.SEEK_END) >= self._offset
                file.seek(self._offset)
                lines = file.readlines()
        except (FileNotFoundError, NotADirectoryError):
            whole = not self._offset
            lines = []
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from None
        entries = list[tuple[int, serial.Json]]()
        offset = self._offset
        for line in lines:
            try:
                entry = json.loads(line)
                whole &= entry["entry"] == self._count + len(entries)
                entries.append((offset, entry))
            except (ValueError, LookupError, TypeError):
                if not line.endswith(b"\n"):  # It may still be being written.
                    break
            offset += len(line)
        if not whole:
            raise InputError(
                f"{self.path} has lost entries, so what was spent is unknown. Restore it from a "
                "copy, or start a new campaign with another seed."
            )
        self._offset = offset
        self._count = self._count + len(entries)
        return entries

    @property
    def started(self) -> bool:
        """Whether the folder holds a campaign. Asking also catches up with other processes."""
        with self._reading:
            for offset, entry in self._new_lines():
                if entry.get("format_version", 0) > FORMAT_VERSION:
                    raise InputError(f"{self.folder} is from a newer jaxbench. Upgrade to read it.")
                try:
                    event = msgspec.convert(entry, AnyEvent)
                    ledger = self._ledger
                    self._ledger = ledger.after(event) if ledger else Ledger.of(event)
                except (msgspec.ValidationError, LookupError, AttributeError, AssertionError):
                    raise InputError(
                        f"Entry {entry['entry']} of {self.path} is damaged. Restore it from a copy."
                    ) from None
                if isinstance(event, Begin):
                    self._begins.append(offset)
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

    def arm(self, number: int) -> Start | Begin:
        """The event that brought in an arm, with its source."""
        count = len(self.ledger.entries)
        if isinstance(number, bool) or number not in range(count + 1):
            raise InputError(
                f"There is no attempt {number!r}. The first baseline is 0, and the last is {count}."
            )
        if not number:
            return self.ledger.start
        with self.path.open("rb") as file:
            file.seek(self._begins[number - 1])
            return msgspec.convert(json.loads(file.readline()), Begin)

    def add(self, event: AnyEvent) -> Ledger:
        """Put an event on the disk."""
        with self.writing():
            assert self.started != isinstance(event, Start)
            if self._ledger and self._ledger.format_version < FORMAT_VERSION:
                self._append(Upgrade(FORMAT_VERSION))
            reserve = self.folder / "locks" / "reserve"
            if isinstance(event, Confirm) and not reserve.exists():
                with explained(f"write in {self.folder}"):
                    reserve.parent.mkdir(exist_ok=True)
                    folders.put(reserve, os.urandom(_RESERVE_BYTES))
            count = self._count
            try:
                return self._append(event)
            except MachineError:
                if not (isinstance(event, End) and reserve.exists()):
                    raise
                reserve.unlink()
                is_whole = self.started and self._count > count
                return self.ledger if is_whole else self._append(event)

    def _append(self, event: AnyEvent) -> Ledger:
        entry = {"entry": self._count, **serial.finite(msgspec.to_builtins(event), text=str)}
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
            raise MachineError(
                f"Cannot write {self.path}: {error.strerror}. Free some space and try again; "
                "the earlier entries are intact."
            ) from None
        return self.ledger
