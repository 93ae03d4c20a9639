"""Progress on standard error: notices always, and a bar on a terminal or else a few lines."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from jaxbench.progress.run_counts import Tally, described, duration
from jaxbench.spec import events
from jaxbench.spec.errors import printable

_QUIET_SECONDS = 10
"""A call from Python that ends sooner prints no lines."""

Display = tuple[events.Listener, Callable[[], None]]
"""A listener, and what to call now and then while nothing happens."""


def _print_notices(event: events.Event) -> None:
    if isinstance(event, events.Notice):
        sys.stderr.write(f"{printable(event.text)}\n")


def _lines(tally: Tally, at_once: bool) -> Display:
    last_stage = ""
    quiet = 0 if at_once else _QUIET_SECONDS

    def say() -> None:
        nonlocal last_stage
        last_stage = tally.stage
        line = described(last_stage, tally.done, tally.least, tally.most, tally.seconds_left)
        print(line, file=sys.stderr, flush=True)

    def show(event: events.Event) -> None:
        _print_notices(event)
        if (
            isinstance(event, events.StageStarted)
            and event.stage != last_stage
            and tally.seconds >= quiet
        ):
            say()

    return show, say


@contextlib.contextmanager
def display(tally: Tally, at_once: bool) -> Iterator[Display]:
    """A progress bar on a terminal, which is erased when the work ends, and otherwise lines."""
    if not sys.stderr.isatty():
        yield _lines(tally, at_once)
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
                    left = (time.monotonic() - started) * (1 - share) / share
                    bars.update(cells, completed=done, unit=f"cells, about {duration(left)} left")
                case events.RunsEnded() if tally.seconds_left is not None:
                    bars.update(
                        runs, unit=f"runs, about {duration(tally.seconds_left)} left in all"
                    )

        yield show, lambda: None
