"""Bad input, and how a failure in the user's own code is told from one in ours."""

import contextlib
import difflib
import errno
import functools
import inspect
import logging
import math
import numbers
import os
import re
import site
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from types import TracebackType


class InputError(ValueError):
    """Something the caller gave cannot be used. The message names the cause and the fix.

    >>> try:
    ...     jb.log(0, 1)
    ... except jb.InputError as error:
    ...     print(error)
    jb.log needs 0 < low < high, not (0, 1). ...
    """


class MachineError(InputError):
    """The machine stopped the work, as a full disk does. It says nothing about the arms."""


@contextlib.contextmanager
def explained(action: str) -> Iterator[None]:
    """Turn a failure of the file system into a short error. `action` is such as "write x.txt"."""
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        fix = "Free some space" if is_full else f"Check {error.filename or 'the folder'}"
        raise MachineError(
            f"Cannot {action}: {error.strerror or error}. {fix}, and repeat the command."
        ) from None


def encodable(text: str) -> str:
    """`text` with an escape for each byte of a name that is not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def listing(items: Iterable[object], most: int = 12) -> str:
    """Join `items` with commas, counting those beyond the first `most`."""
    names = [str(value) for value in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def printable(text: str) -> str:
    """`text` on one line, without the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", " ", text)


def unknown(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`."""
    valid = list(choices)
    close = difflib.get_close_matches(str(name), valid, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    options = f"Choose from: {listing(valid, 40)}." if valid else "There is none to choose from."
    return InputError(f"Unknown {kind} {name!r}.{hint} {options}")


def mistake(role: str, function: object, returned: str, expected: str) -> InputError:
    """The error for a user's function that returned the wrong thing, with the line it is on."""
    while isinstance(function, functools.partial):
        function = function.func
    if not inspect.isroutine(function):
        kind = function if inspect.isclass(function) else type(function)
        function = getattr(kind, "__call__", None)  # noqa: B004
    code = getattr(inspect.unwrap(function), "__code__", None)  # type: ignore[arg-type]
    is_user_code = code and is_users(code.co_filename)
    place = f" ({code.co_filename}, line {code.co_firstlineno})" if code and is_user_code else ""
    return InputError(f"The {role}{place} returned {returned}. {expected}")


def require_count(name: str, value: object, least: int = 1, most: float = math.inf) -> None:
    """Insist on a whole number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if int(value) > most:
        raise InputError(f"{name} must be at most {most:,}, not {int(value):,}.")


def require_fraction(name: str, value: object, *, zero: bool = False) -> None:
    """Insist on a number between 0 and 1; `zero` admits 0 itself."""
    number = float(value) if isinstance(value, numbers.Real) else math.nan
    if not (0 < number < 1 or (zero and number == 0)):
        raise InputError(f"{name} must lie between 0 and 1 (0.05 means 5%), not {value!r}.")


@contextlib.contextmanager
def silenced(logger_name: str) -> Iterator[None]:
    """Drop a library's log messages for a while."""
    logger = logging.getLogger(logger_name)
    disabled = logger.disabled
    logger.disabled = True
    try:
        yield
    finally:
        logger.disabled = disabled


def debugging() -> bool:
    """Whether the user asked for whole tracebacks."""
    return os.environ.get("JAXBENCH_DEBUG", "0") not in ("", "0")


@functools.cache
def _library_roots() -> tuple[str, ...]:
    roots = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    package = os.path.dirname(os.path.dirname(__file__))
    return tuple(os.path.realpath(root) + os.sep for root in [*roots, package])


@functools.lru_cache(maxsize=8192)
def is_users(filename: str) -> bool:
    """Whether a file is the user's own, and not a library's."""
    if filename.startswith(("<frozen", "<string>")) or filename.endswith((".pyx", ".pxi")):
        return False
    path = os.path.realpath(filename)
    return not (path.startswith(_library_roots()) or re.search(r"/(site|dist)-packages/", path))


def user_traceback(error: BaseException) -> TracebackType | None:
    """The part of `error`'s traceback that lies in the user's files, if any does."""
    entries = []
    entry = error.__traceback__
    while entry is not None:
        if is_users(entry.tb_frame.f_code.co_filename):
            entries.append(entry)
        entry = entry.tb_next
    kept = None
    for entry in reversed(entries):
        kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return kept


def summary(error: BaseException) -> str:
    """The type and first paragraph of `error`."""
    paragraph = str(error).strip().split("\n\n")[0].splitlines()[:4]
    return f"{type(error).__name__}: " + "\n".join(paragraph)[:600]


def describe_user_error(error: BaseException) -> str | None:
    """The user's lines that led to `error` and its message; None if no line is theirs."""
    if isinstance(error, SyntaxError):
        return "".join(traceback.format_exception_only(error)).rstrip()
    frames = user_traceback(error)
    if frames is None:
        return None
    return "".join(traceback.format_tb(frames)[-3:]) + summary(error)


def account(error: BaseException) -> str:
    """What went wrong, with the user's failing line if one of theirs was running."""
    plain = str(error) if isinstance(error, InputError) else None
    return plain or describe_user_error(error) or summary(error)
