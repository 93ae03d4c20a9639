"""Progress on standard error: notices always, and a bar when that is a terminal."""

import contextlib
import datetime
import sys
import time
from collections.abc import Iterator

from jaxbench.spec import events
from jaxbench.spec.errors import printable


def _print_notices(event: events.Event) -> None:
    if isinstance(event, events.Notice):
        sys.stderr.write(f"{printable(event.text)}\n")


@contextlib.contextmanager
def display() -> Iterator[events.Listener]:
    """A listener that draws a bar, which is erased when the work ends."""
    if not sys.stderr.isatty():
        yield _print_notices
        return
    from rich import console, progress

    with progress.Progress(
        progress.SpinnerColumn(finished_text=" "),
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[unit]}"),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bars:
        runs = bars.add_task("starting", total=None, unit="runs")
        cells = bars.add_task("suite", visible=False, unit="cells")
        started = time.monotonic()

        def show(event: events.Event) -> None:
            nonlocal started
            _print_notices(event)
            match event:
                case events.StageStarted(stage, count):
                    bars.update(runs, description=stage, total=count, completed=0)
                case events.RunsTrained(more):
                    bars.advance(runs, more)
                case events.CellsTrained(0, count, _):
                    started = time.monotonic()
                    bars.update(cells, total=count, completed=0, unit="cells", visible=True)
                case events.CellsTrained(done, _, share):
                    left = round((time.monotonic() - started) * (1 - share) / share)
                    unit = f"cells, about {datetime.timedelta(seconds=left)} left"
                    bars.update(cells, completed=done, unit=unit)

        yield show
