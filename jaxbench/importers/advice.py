"""Errors for ambiguous input. Each flag that an error suggests has been tried, and works."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from jaxbench.spec.errors import InputError

T = TypeVar("T")
Options = Mapping[str, Any]
"""The arguments of `jb.compare`, by name."""

_MOST_FLAGS = 3


class Way(NamedTuple):
    """Options that might resolve an ambiguity, and a sentence with `{}` in place of their flags."""

    words: str
    options: Options


class Unclear(InputError):
    """Input that can be read in more than one way. `otherwise` is a fix that needs no flag."""

    def __init__(self, cause: str, ways: Sequence[Way], otherwise: str = "") -> None:
        super().__init__(f"{cause} {otherwise}".strip())
        self.cause = cause
        self.ways = ways
        self.otherwise = otherwise


def _flags(options: Options) -> Iterator[str]:
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, Mapping):
            yield from (f"{flag} {shlex.quote(f'{k}={v}')}" for k, v in value.items())
        else:
            yield flag if value is True else f"{flag} {shlex.quote(value)}"


def _merged(options: Options, more: Options) -> Options:
    where = {**options.get("where", {}), **more.get("where", {})}
    return {**options, **more, **({"where": where} if "where" in more else {})}


def _completed(
    work: Callable[[Options], object], given: Options, more: Options, room: int
) -> Options | InputError:
    """Return `more` with any further options that `work` needs to succeed, or else the error.

    `room` is how many flags may still be added.
    """
    try:
        work(_merged(given, more))
    except Unclear as error:
        for way in error.ways[:2] if room > 1 else ():
            completed = _completed(work, given, _merged(more, way.options), room - 1)
            if not isinstance(completed, InputError):
                return completed
        return error
    except InputError as error:
        return error
    return more


def advised(work: Callable[[Options], T], options: Options) -> T:
    """`work(options)`. If it is unclear, the error names only flags with which it succeeds."""
    try:
        return work(options)
    except Unclear as error:
        doubt = error
    tried = [_completed(work, options, way.options, _MOST_FLAGS) for way in doubt.ways]
    working_advice = [
        way.words.replace("{}", " ".join(_flags(needed)))
        for way, needed in zip(doubt.ways, tried, strict=True)
        if not isinstance(needed, InputError)
    ]
    further_faults = [f"There is more to mend. {tried[0]}"] if tried and not working_advice else []
    if doubt.otherwise and further_faults and isinstance(tried[0], Unclear):
        further_faults = []
    raise InputError(
        " ".join(filter(None, [doubt.cause, *working_advice, doubt.otherwise, *further_faults]))
    )
