"""A progress bar on standard error, shown only when that is a terminal."""

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


class Bar:
    """Counts runs. With no display it does nothing."""

    def __init__(self, display: "Progress | None" = None) -> None:
        self._display = display
        self._task = display.add_task("compiling", total=None) if display else None

    def expect(self, stage: str, runs: int) -> None:
        """Start counting towards `runs`."""
        if self._display and self._task is not None:
            self._display.update(self._task, description=stage, total=runs, completed=0)

    def advance(self, runs: float) -> None:
        """Count finished runs, or parts of them."""
        if self._display and self._task is not None:
            self._display.advance(self._task, runs)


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
        progress.TextColumn("runs"),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as display:
        yield Bar(display)
