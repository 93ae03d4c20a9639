"""The process around a command: its errors, warnings and exit status."""

import atexit
import collections
import gc
import sys
import warnings
from collections.abc import Sequence

import typer.main

from jaxbench.cli import output
from jaxbench.cli.commands import app
from jaxbench.spec import errors


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    output.complain(str(message), as_json=False, prefix="warning: ")


def _short(error: Exception) -> str | None:
    """A short account of an error that the user can mend; None for a fault of ours."""
    if isinstance(error, errors.InputError):
        return str(error)
    if isinstance(error, MemoryError):
        return "Out of memory. Use less data, a smaller model or fewer epochs."
    if lines := errors.describe_user_error(error):
        return f"Your code failed:\n{lines}"
    if isinstance(error, OSError):
        return f"{error}. Mend that, and repeat the command."
    return None


def _warn_of_repeats(arguments: Sequence[str]) -> None:
    """A flag that takes one value keeps its last, which should not pass in silence."""
    command = typer.main.get_command(app)
    for word in arguments[:2]:
        command = getattr(command, "commands", {}).get(word, command)
    given = collections.Counter(argument.partition("=")[0] for argument in arguments)
    for option in command.params:
        flag = option.opts[0]
        if (
            flag.startswith("--")
            and given[flag] > 1
            and not (option.multiple or getattr(option, "is_flag", False))
        ):
            _show_warning(f"{flag} is given {given[flag]} times; only the last counts.")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit: with 0 if it did its job, 1 if --check failed, 2 for bad input."""
    if arguments is None:  # The process is ours.
        arguments = sys.argv[1:]
        # Importing and tracing make many lasting objects, which the collector would scan in vain.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")
    as_json = "--json" in arguments
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            _warn_of_repeats(arguments)
            status = app(
                list(arguments), prog_name="jaxbench", standalone_mode=False, obj=list(arguments)
            )
    except Exception as error:
        # Typer's releases keep the class of a usage error in different modules.
        if hasattr(error, "format_message"):
            hint = "\nTry 'jaxbench --help'." if arguments else ""
            prefix = "error: " if arguments else ""
            output.complain(error.format_message() + hint, as_json, prefix)
        else:
            message = None if errors.debugging() else _short(error)
            if message is None:
                output.complain(errors.summary(error), as_json, "error: ")
                raise
            output.complain(message, as_json, "error: ")
        status = 2
    sys.exit(status or 0)
