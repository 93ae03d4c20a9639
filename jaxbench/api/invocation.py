"""How a result was asked for, so that its report can say how to repeat it."""

import contextvars

command: contextvars.ContextVar[str | None] = contextvars.ContextVar("command", default=None)
"""The shell command being carried out, if the caller is the command line."""


def how_to_run(function: str, subject: str, **arguments: object) -> str:
    """The shell command if there is one, and else the Python call."""
    given = [
        f"{name}={value!r}".replace("Ellipsis", "...")
        for name, value in arguments.items()
        if value is not None
    ]
    return command.get() or f"jb.{function}({', '.join([subject, *given])})"
