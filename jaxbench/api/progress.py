"""A progress bar on standard error, shown only when that is a terminal."""

import contextlib
import datetime
import sys
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


class Bar:
    """Counts runs. With no display it does nothing."""

    def __init__(self, display: "Progress | None" = None) -> None:
        self._display = display
        self._task = display.add_task("compiling", total=None, unit="runs") if display else None

    def expect(self, stage: str, runs: int) -> None:
        """Start counting towards `runs`."""
        if self._display and self._task is not None:
            self._display.update(self._task, description=stage, total=runs, completed=0)

    def advance(self, runs: float) -> None:
        """Count finished runs, or parts of them."""
        if self._display and self._task is not None:
            self._display.advance(self._task, runs)

    def cells(self, work: Sequence[float]) -> Iterator[int]:
        """The position of each cell in turn, while showing how many are done and the time left."""
        display, started = self._display, time.monotonic()
        task = display.add_task("suite", total=len(work), unit="cells") if display else None
        for k in range(len(work)):
            yield k
            left = (time.monotonic() - started) * sum(work[k + 1 :]) / sum(work[: k + 1])
            if display and task is not None:
                unit = f"cells, about {datetime.timedelta(seconds=round(left))} left"
                display.update(task, advance=1, unit=unit)
        if display and task is not None:
            display.remove_task(task)


@contextlib.contextmanager
def bar() -> Iterator[Bar]:
    """A bar that is erased when the work ends."""
    if not sys.stderr.isatty():
        yield Bar()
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
    ) as display:
        yield Bar(display)
