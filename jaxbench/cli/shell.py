"""The process around a command: its errors, warnings and exit status."""

import atexit
import gc
import shlex
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from jaxbench.api import invocation
from jaxbench.cli.commands import app
from jaxbench.spec import errors


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def _short(error: Exception) -> str | None:
    """A short account of an error that the user can mend; None for a fault of ours."""
    if isinstance(error, errors.InputError):
        return f"error: {error}"
    if isinstance(error, MemoryError):
        return "error: Out of memory. Use less data, a smaller model or fewer epochs."
    if lines := errors.describe_user_error(error):
        return f"error in your code:\n{lines}"
    return None


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit: with 0 if it did its job, 1 if --check failed, 2 for bad input."""
    if arguments is None:  # The process is ours.
        arguments = sys.argv[1:]
        # Importing and tracing make many lasting objects, which the collector would scan in vain.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")
    token = invocation.command.set(shlex.join(["jaxbench", *arguments]))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(list(arguments), prog_name="jaxbench")
    except Exception as error:
        message = None if errors.debugging() else _short(error)
        if message is None:
            raise
        print(message, file=sys.stderr)
        sys.exit(2)
    finally:
        invocation.command.reset(token)
