"""An attempt's time limit."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator

from jaxbench.campaign import status
from jaxbench.campaign.ledger import Begin, End
from jaxbench.campaign.log import LedgerFile
from jaxbench.spec.errors import InputError


@contextlib.contextmanager
def time_limit(
    seconds: float | None,
    log: LedgerFile,
    begin: Begin,
    notify: Callable[[status.Attempt], object] | None,
) -> Iterator[None]:
    """When the time is up, record the attempt as crashed, call `notify` and end the process."""
    number, limit = len(log.ledger.entries) + 1, seconds or 0

    def expire() -> None:
        try:
            with log.writing:  # It is never let go, so nothing is recorded after this.
                error = f"It ran past the limit of {limit:g} s."
                log.finish(number, begin, End("crashed", "speed_it_up", error=error, seconds=limit))
                attempt = status.attempt(log.ledger.entries[number - 1], log.folder)
                notify(attempt) if notify else print(attempt, file=sys.stderr, flush=True)
                os._exit(2)
        except InputError as error:
            print(f"error: {error}", file=sys.stderr, flush=True)
        finally:
            os._exit(2)

    timer = threading.Timer(limit, expire)
    try:
        if limit:
            timer.start()
        yield
    finally:
        timer.cancel()
