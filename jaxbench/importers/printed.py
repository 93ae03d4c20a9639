"""Reading scores out of what a training script prints.

A score is the last number printed after its name, and the earlier ones make its curve. A log is
read backwards in blocks, so its size costs no memory.
"""

import functools
import itertools
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

MOST_VALUES = 20_000
"""A curve is made of this many of the last values at most."""

_BLOCK = 1 << 20
_LONGEST_LINE = 1 << 16

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")
_BREAK = re.compile(r"[\n\r\x08]+")
_NUMBER = (
    r"[-+−]?(?:(?i:nan|inf(?:inity)?)(?![A-Za-z])"
    r"|(?>[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?(?!\d)|\d+\.\d*|\.\d+|\d+(?![,:]\d))"
    r"(?>[eE][-+]?\d+)?+(?!\.?\d))"
)
"""A clock time, a version and a number with a decimal comma are not read, rather than misread."""

_SEPARATOR = r"""['"\]]?(?:\s*[:=|│┃]\s*|\s+(?:is\s+|of\s+)?)"""
_WRAPPERS = r"""(?:[A-Za-z_][\w.]*\(|['"]|\s)*+"""
_AFTER_NAME = (
    rf"{_SEPARATOR}{_WRAPPERS}(?:\[(?P<list>(?:[\[,]?{_WRAPPERS}{_NUMBER}['\")]*)++)\s*\]"
    rf"|(?:{_NUMBER}\s*(?:--?>|→)\s*)?(?P<value>{_NUMBER}|(?:null|None)\b)"
    rf"(?:\s*(?:/|out of)\s*(?P<total>[1-9][\d,]*+)(?![./]\d)|\s*\(\s*(?P<mean>{_NUMBER})\s*\))?)"
)
"""A list of numbers, or one number. That may have an old value before it, and a total or a
mean after it."""

_IN_A_LIST = re.compile(rf"(?<![\w.]){_NUMBER}")
_NAME_STARTS = r"(?<![\w/@.-])"
_ANY_NAME = re.compile(
    rf"{_NAME_STARTS}(?P<name>(?:[^\W\d][\w/@'-]{{0,40}} )?[^\W\d][\w/@.-]{{0,60}}){_AFTER_NAME}"
)
_COUNTER = re.compile(r"\[\s*\d+\s*/\s*\d+")
_QUALIFIER = re.compile(
    r"(?i)(?<![\w/-])(train(ing)?|val(id|idation)?|dev|test|eval|best|min|max|running|ema) $"
)
"""After such a word a name is part of a longer one, so `val loss` is not `loss`."""

_SPLIT = re.compile(r"(?i)(?<![a-z])(train|val|dev|test|eval)(?:ing|id|idation|uation)?(?![a-z])")
_PROGRESS = re.compile(
    r"""(?i)(?<![a-z])(?<!best.)(?<!per.)(?<!max.)(epoch|step|iter)(?:ation|_num)?['"]?[\s:=\[#]{0,4}(\d[\d,]*+)(?![.]\d)"""
)
_LOST_LOSS = re.compile(rf"(?i)loss{_SEPARATOR}{_WRAPPERS}[-+]?(nan|inf)\b")


class Printed(NamedTuple):
    """One value of a score, and the line that it was read from. A null is NaN."""

    value: float
    line: str
    is_null: bool = False


def _blocks_backwards(path: Path, end: int | None = None) -> Iterator[str]:
    """Whole lines of the file up to byte `end`, without colour codes, the last block first."""
    with path.open("rb") as file:
        end = file.seek(0, os.SEEK_END) if end is None else end
        carried = b""
        while end:
            start = file.seek(max(0, end - _BLOCK))
            block = file.read(end - start) + carried
            end = start
            first_break = re.search(rb"[\n\r\x08]", block) if start else None
            if first_break:
                cut = first_break.end()
            elif start:
                cut = min(len(block), _LONGEST_LINE)
            else:
                cut = 0
            carried = block[:cut][-_LONGEST_LINE:]
            text = block[cut:].decode(errors="replace")
            yield _ESCAPE.sub("", text) if "\x1b" in text else text


def _as_float(text: str) -> float:
    return float(text.replace("−", "-").replace(",", ""))


@functools.lru_cache
def _finder(name: str) -> re.Pattern[str]:
    spelled = "[ _]".join(map(re.escape, re.split("[ _]", name)))
    return re.compile(_NAME_STARTS + spelled + _AFTER_NAME)


def _clue(name: str) -> str:
    """Text that every line with this name holds, and that is far quicker to look for."""
    return max(re.split("[ _]", name), key=len)


def _lines_backwards(path: Path, clue: str) -> Iterator[str]:
    for block in _blocks_backwards(path):
        if clue in block:
            yield from (line for line in reversed(_BREAK.split(block)) if clue in line)


def _is_qualified(match: re.Match[str]) -> bool:
    return bool(_QUALIFIER.search(match.string[max(0, match.start() - 12) : match.start()]))


def _read(match: re.Match[str]) -> list[Printed]:
    """The values after one mention of a name. A count out of a total is a share."""
    line = match.string
    shown = line[max(0, match.start() - 300) : match.end() + 300]
    if match["list"]:
        return [Printed(_as_float(text), shown) for text in _IN_A_LIST.findall(match["list"])]
    if match["value"] in ("null", "None"):
        return [Printed(math.nan, shown, is_null=True)]
    value = _as_float(match["mean" if match["mean"] and _COUNTER.search(line) else "value"])
    if match["total"] and value.is_integer() and 0 <= value <= _as_float(match["total"]):
        value /= _as_float(match["total"])
    return [Printed(value, shown)]


def _without_gaps(latest_first: Sequence[Printed]) -> list[Printed]:
    """Leave out the nulls that some logs write for a step that was not scored.

    JSON also writes NaN as null. So if the log ends with more nulls in a row than it has between
    any two scores, the run has diverged and its last null is kept.
    """
    groups = itertools.groupby(latest_first, lambda printed: printed.is_null)
    nulls = [len(list(group)) if is_null else 0 for is_null, group in groups]
    scored = [printed for printed in latest_first if not printed.is_null]
    has_diverged = bool(scored) and nulls[0] > max(nulls[1:-1], default=0)
    if has_diverged:  # A null in a line of another kind, such as a summary, is no checkpoint's.
        has_diverged = set(names_in(latest_first[0].line)) <= set(names_in(scored[0].line))
    return [latest_first[0], *scored] if has_diverged else scored


def _by_name(path: Path, name: str) -> list[Printed]:
    whole: list[Printed] = []
    qualified: list[Printed] = []
    for line in _lines_backwards(path, _clue(name)):
        for match in reversed(list(_finder(name).finditer(line))):
            collected = qualified if _is_qualified(match) else whole
            collected += _read(match)[::-1][: MOST_VALUES - len(collected)]
        if len(whole) == MOST_VALUES:
            break
    return _without_gaps(whole) or _without_gaps(qualified)


def _by_pattern(path: Path, pattern: str) -> list[Printed]:
    latest_first = list[Printed]()
    compiled = re.compile(pattern)
    for line in _lines_backwards(path, ""):
        for match in reversed(list(compiled.finditer(line))):
            text = next((group for group in match.groups() if group is not None), match[0])
            if number := re.match(rf"\s*({_NUMBER})", text):
                latest_first.append(Printed(_as_float(number[1]), line[:600]))
        if len(latest_first) >= MOST_VALUES:
            break
    return latest_first


def values(path: Path, name: str, pattern: str | None = None) -> list[Printed]:
    """Each value of the score `name` in a log, in the order printed.

    A `pattern` is a regular expression that is used in place of the name. Its group is the value.
    """
    return (_by_pattern(path, pattern) if pattern else _by_name(path, name))[::-1]


def rival_lines(path: Path, name: str) -> list[str]:
    """If the name fits a held-out score and another, a line of each; otherwise none."""
    if _SPLIT.search(name):
        return []
    lines: dict[str, str] = {}
    for line in itertools.islice(_lines_backwards(path, _clue(name)), 500):
        for match in _finder(name).finditer(line):
            before = line[: match.start()]
            splits = _SPLIT.findall(before)
            if not _QUALIFIER.search(before) or _SPLIT.search(before[-12:]):
                lines.setdefault(splits[-1].lower() if splits else "train", line.strip()[:200])
    return list(lines.values()) if len(lines) > 1 else []


def ends_diverged(path: Path, last_scored: str) -> bool:
    """Whether the last loss of any kind is NaN, and came after the line of the last score."""
    for line in reversed(last_lines(path, 200)):
        if last_scored in line or last_scored.startswith(line[:600]):
            return False
        if _LOST_LOSS.search(line):
            return True
        if any("loss" in name.lower() for name in names_in(line)):
            return False
    return False


def progress(lines: Sequence[str]) -> tuple[float, str] | None:
    """The last count of epochs in these lines, or else of steps."""
    latest: dict[str, float] = {}
    for line in lines:
        for unit, count in _PROGRESS.findall(line):
            latest["epoch" if unit.lower() == "epoch" else "step"] = _as_float(count)
    return next(((latest[unit], unit) for unit in ("epoch", "step") if unit in latest), None)


def lines_with(path: Path, patterns: Mapping[str, str | None], end: int) -> list[str]:
    """The last lines before byte `end` that hold one of these scores, each a name or a pattern."""
    finders = {
        name: re.compile(pattern) if pattern else _finder(name)
        for name, pattern in patterns.items()
    }
    room = dict.fromkeys(patterns, MOST_VALUES)
    kept = list[str]()
    for block in _blocks_backwards(path, end):
        wanted = [k for k in room if room[k] > 0 and (patterns[k] or _clue(k) in block)]
        for line in reversed(_BREAK.split(block)) if wanted else ():
            if holds := [name for name in wanted if finders[name].search(line)]:
                kept.append(line[-4000:])
                room.update({name: room[name] - 1 for name in holds})
    return kept[::-1]


def holds(text: str, name: str) -> bool:
    """Whether a value of the score stands in this text."""
    return _clue(name) in text and bool(_finder(name).search(text))


def stated_steps(lines: Sequence[str]) -> tuple[str, list[float]]:
    """The epoch, or else the step, of each of a curve's lines, if all state one and it rises."""
    counts = [
        {"epoch" if unit.lower() == "epoch" else "step": _as_float(count) for unit, count in pairs}
        for pairs in map(_PROGRESS.findall, lines)
    ]
    for unit in ("epoch", "step"):
        steps = [count.get(unit, math.nan) for count in counts]
        if steps[1:] and all(before < after for before, after in itertools.pairwise(steps)):
            return unit, steps
    return "", []


def names_in(line: str) -> list[str]:
    """The names that a number follows in this line."""
    return [
        match["name"]
        for match in _ANY_NAME.finditer(line)
        if match["value"] not in ("null", "None")
    ]


def last_lines(path: Path, count: int) -> list[str]:
    """The last lines that hold anything, each cut to a readable length."""
    lines = _BREAK.split(next(_blocks_backwards(path), ""))
    return [line[:1000] for line in lines if line.strip()][-count:]
