"""Running a command's work and showing its report."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from jaxbench.cli import runtime
from jaxbench.cli.options import Output
from jaxbench.spec import secrets
from jaxbench.spec.errors import encodable, printable

if TYPE_CHECKING:
    from jaxbench.experiment.planning import Plan
    from jaxbench.report.report import Report


class Showable(Protocol):
    """A result that prints as a summary, and can also be given as JSON."""

    def to_dict(self) -> Mapping[str, object]:
        """The result in plain JSON types."""


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keep standard output for the report, whatever Python or native code prints meanwhile."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)


def harmless(text: str) -> str:
    """`text` with its lines, and without the other characters that a terminal would obey."""
    return "\n".join(map(printable, text.split("\n")))


def complain(message: str, as_json: bool, prefix: str = "") -> None:
    """Say what went wrong on standard error, and with --json on standard output too."""
    message = encodable(secrets.scrubbed(message))
    print(prefix + harmless(message), file=sys.stderr)
    if as_json:
        print(json.dumps({"error": {"message": message}}))


def show(result: Showable, as_json: bool) -> None:
    """Print a result's summary, or its JSON."""
    print(json.dumps(result.to_dict(), indent=1, allow_nan=False) if as_json else result)


@contextlib.contextmanager
def working(as_json: bool, advice: str = "What was recorded is kept.") -> Iterator[None]:
    """Keep standard output clean while a command works, and end it shortly on Ctrl-C."""
    try:
        with _stdout_to_stderr():
            yield
    except KeyboardInterrupt:
        complain(f"Interrupted. {advice}", as_json)
        sys.exit(130)


@contextlib.contextmanager
def delivering(
    to: Output, distributed: bool | None = None
) -> "Iterator[Callable[[Report | Plan], None]]":
    """Print the report that the block hands over, and exit with the status that it calls for.

    A command that trains in JAX says whether it is `distributed`, and JAX is then set up. Only
    the first process of a distributed job prints.
    """
    (out, as_json, check) = to
    reports = list[Any]()
    advice = "The same command carries on." if out else "With --out, finished work is kept."
    with working(as_json, advice):
        shows = distributed is None or runtime.start(distributed)
        yield reports.append
    if not shows:
        return
    for report in reports:
        show(report, as_json)
        if not hasattr(report, "worked"):  # It is only a plan.
            return
        if out and report.folder is None:
            sys.exit(2)
        if out:
            print(f"Report: {out / 'report.html'}", file=sys.stderr if as_json else sys.stdout)
        if check and not report.worked:
            sys.exit(1)
