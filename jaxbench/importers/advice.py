"""Refusals whose advice is tried before it is given."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from jaxbench.spec.errors import InputError

T = TypeVar("T")
Options = Mapping[str, Any]
"""The arguments of `jb.compare`, by name."""

_MOST_FLAGS = 3


class Way(NamedTuple):
    """Options that might settle a doubt, and a sentence with `{}` in place of their flags."""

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
    """`more` and whatever else `work` then needs in order to succeed, or why it cannot."""
    try:
        work(_merged(given, more))
    except Unclear as error:
        for way in error.ways[:2] if room > 1 else ():
            found = _completed(work, given, _merged(more, way.options), room - 1)
            if not isinstance(found, InputError):
                return found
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
    sound = [
        way.words.replace("{}", " ".join(_flags(found)))
        for way, found in zip(doubt.ways, tried, strict=True)
        if not isinstance(found, InputError)
    ]
    beyond = [f"There is more to mend. {tried[0]}"] if tried and not sound else []
    if doubt.otherwise and beyond and isinstance(tried[0], Unclear):
        beyond = []
    raise InputError(" ".join(filter(None, [doubt.cause, *sound, doubt.otherwise, *beyond])))
