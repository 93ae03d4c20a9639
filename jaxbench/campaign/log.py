"""A campaign's ledger on the disk, and its page. Needs no JAX."""

import datetime
import threading
from pathlib import Path

import msgspec

from jaxbench.campaign import status as status_records
from jaxbench.campaign.journal import Journal
from jaxbench.campaign.ledger import AnyEvent, Begin, End, Ledger, Start
from jaxbench.report import serial
from jaxbench.spec.errors import InputError

LEDGER = "ledger.jsonl"


def now() -> str:
    """The time, for an event."""
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


class Book:
    """Reads only what is new, so a late attempt costs no more than an early one."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.journal = folder, Journal(folder / LEDGER)
        self.writing = threading.RLock()
        self._ledger: Ledger | None = None

    @property
    def started(self) -> bool:
        """Whether the folder holds a campaign. It also catches up with other processes."""
        with self.writing:
            for entry in self.journal.news():
                if entry.get("format_version", 0) > serial.FORMAT_VERSION:
                    raise InputError(f"{self.folder} is from a newer jaxbench. Upgrade to read it.")
                try:
                    event = msgspec.convert(entry, AnyEvent)
                    self._ledger = (
                        self._ledger.after(event) if self._ledger else Ledger(event, event)
                    )
                    assert isinstance(self._ledger.start, Start)
                except (msgspec.ValidationError, LookupError, AttributeError, AssertionError):
                    raise InputError(
                        f"Entry {entry['entry']} of {self.journal.path} is damaged. "
                        "Restore it from a copy."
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
        """Record an event. The caller holds the journal."""
        with self.writing:
            assert self.started != isinstance(event, Start)
            self.journal.add(serial.strict(msgspec.to_builtins(event)))
            return self.ledger

    def finish(self, number: int, begin: Begin, end: End) -> None:
        """Record whichever of its beginning and its end attempt `number` lacks."""
        with self.writing:
            if len(self.ledger.entries) < number:
                self.add(begin)
            if not self.ledger.entries[-1].finished:
                self.add(end)

    def status(self) -> status_records.Status:
        """What there is to show."""
        return status_records.status(self.ledger, self.folder, self.journal.busy)
