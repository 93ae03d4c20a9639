"""One attempt's lines in the ledger, and its time limit."""

import contextlib
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from jaxbench.campaign import events, status
from jaxbench.campaign.events import Begin, End
from jaxbench.campaign.ledger import Entry
from jaxbench.campaign.ledger_file import LedgerFile, attempt_lock
from jaxbench.spec.errors import InputError


class Record:
    """Records one attempt. It is a context manager, and while it is open the attempt is running.

    Attributes:
        begin: What is known of the idea so far.
        number: The attempt's; 0 until its beginning is in the ledger.
    """

    def __init__(self, log: LedgerFile, begin: Begin) -> None:
        self.begin = begin
        self.number = 0
        self._log = log
        self._started = time.monotonic()
        self._waited = 0.0
        self._waiting_since: float | None = None
        self._closed = threading.Event()
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> "Record":
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        self._stack.close()

    @property
    def entry(self) -> Entry:
        """The attempt as the ledger has it."""
        return self._log.ledger.entries[self.number - 1]

    @property
    def seconds(self) -> float:
        """The time so far, less what was spent waiting for other attempts."""
        return (self._waiting_since or time.monotonic()) - self._started - self._waited

    @contextlib.contextmanager
    def turn(self, name: str) -> Iterator[None]:
        """Hold one of the campaign's locks. The clock stops while it is waited for."""
        self._waiting_since = since = time.monotonic()
        with self._log.turn(name):
            self._waited = self._waited + time.monotonic() - since
            self._waiting_since = None
            yield

    def open(self) -> None:
        """Give the attempt its number, and record its beginning. It may be named after that."""
        with self._log.writing():
            if not self.number:
                number = len(self._log.ledger.entries) + 1
                self._stack.enter_context(self._log.turn(attempt_lock(number)))
                name = self.begin.name or f"edit {number}"
                self.begin = replace(self.begin, attempt=number, name=name)
                self._log.add(self.begin)
                self.number = number

    def open_unless_judged(self) -> Entry | None:
        """The attempt that already judged this idea, if any. One that is running is waited for."""
        assert self.begin.identity
        while True:
            with self._log.writing():
                ledger = self._log.ledger
                if earlier := ledger.recorded(self.begin):
                    return earlier
                alike = (entry for entry in ledger.alike(self.begin.identity) if not entry.finished)
                locks = [attempt_lock(entry.number) for entry in alike]
                running = next(filter(self._log.is_taken, locks), None)
                if not running:
                    self.open()
                    return None
            with self.turn(running):
                pass

    def close(self, end: End) -> None:
        """Record whichever of its beginning and its end the attempt still lacks."""
        with self._log.writing():
            self.open()
            if not self.entry.finished:
                self._log.add(replace(end, attempt=self.number, seconds=self.seconds))

    def limit(self, seconds: float, notify: Callable[[status.Attempt], object] | None) -> None:
        """When the time is up, record the attempt as crashed, call `notify` and end the process."""

        def watch() -> None:
            while (left := seconds - self.seconds) > 0:
                if self._closed.wait(min(max(left, 0.05), 3600)):
                    return
            error = f"It ran past the limit of {seconds:g} s."
            try:
                with self._log.writing():  # It is never let go, so nothing is recorded after this.
                    self.close(
                        events.ended("crashed", error, next_action="speed_it_up", error=error)
                    )
                    attempt = status.attempt(self.entry, self._log.folder)
                    if notify:
                        notify(attempt)
                    else:
                        print(attempt, file=sys.stderr, flush=True)
                    os._exit(2)
            except InputError as failure:
                print(f"error: {failure}", file=sys.stderr, flush=True)
            finally:
                os._exit(2)

        if math.isfinite(seconds):
            threading.Thread(target=watch, name="jaxbench-limit", daemon=True).start()
