"""A progress bar on standard error, shown only when that is a terminal."""

import contextlib
import datetime
import sys
import time
from collections.abc import Iterator

from jaxbench.spec import events


@contextlib.contextmanager
def display() -> Iterator[events.Listener]:
    """A listener that draws a bar, which is erased when the work ends."""
    if not sys.stderr.isatty():
        yield events.ignore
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
        runs = bars.add_task("compiling", total=None, unit="runs")
        cells = bars.add_task("suite", visible=False, unit="cells")
        started = time.monotonic()

        def show(event: events.Event) -> None:
            nonlocal started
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
