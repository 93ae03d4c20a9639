"""Several runs, one after another, in one printed log."""

import itertools
import re
from collections.abc import Sequence

from jaxbench.importers import printed

_RUN = re.compile(
    r"(?i)(?:(?<![\w./])(?<!eval )(?<!test )(?<!env )(?<!validation )(?<!evaluation )|random_)"
    r"(run|seed)['\"]?(?:\s*[:=#]|\s+set to)?\s*(\d+)\b(?![.,]\d)"
)
_COUNTER = re.compile(r"(?i)(?<![a-z])(epoch|step|iter|episode)(?:ation)?['\"]?[\s:=\[]*(\d+)")
_SUMMARY = re.compile(r"(?i)\b(summary|all runs|overall|final results)\b")


def _is_one_run(content: str) -> bool:
    """Whether some count of steps goes on rising through the log, and none starts again."""
    counts: dict[str, list[int]] = {}
    for word, count in _COUNTER.findall(content):
        counts.setdefault(word.lower(), []).append(int(count))
    rising = [steps == sorted(steps) for steps in counts.values() if len(set(steps)) > 1]
    return bool(rising) and all(rising)


def _without_summary(last: Sequence[str], others: Sequence[Sequence[str]], name: str) -> list[str]:
    """The last run's lines, up to a score or a heading of a kind that no other run has."""

    def shape(line: str) -> str:
        return re.sub(r"(?i)[\W\d_]+|\b(nan|inf)\b|(?<=\d)e", "", line)

    usual = set(map(shape, itertools.chain(*others)))
    counts = {sum(printed.holds(line, name) for line in run) for run in others}
    room = counts.pop() if len(counts) == 1 else len(last)
    for k, line in enumerate(last):
        has_score = printed.holds(line, name)
        room -= has_score
        if room < 0 or (shape(line) not in usual and (has_score or _SUMMARY.search(line))):
            return list(last[:k])
    return list(last)


def runs_in(content: str, name: str) -> dict[str, str]:
    """The text of each run, by its number; nothing if the log is one run's.

    The number stands in each line with a score, or in a line of its own above them.
    """
    if len({int(number) for _, number in _RUN.findall(content)}) < 2 or _is_one_run(content):
        return {}
    lines = content.splitlines()
    marks = [_RUN.search(line) for line in lines]
    word = min(mark[1].lower() for mark in marks if mark)
    scored = [printed.holds(line, name) for line in lines]
    is_inline = any(mark and has_score for mark, has_score in zip(marks, scored, strict=True))
    runs: dict[str, list[str]] = {}
    current: list[str] = []
    for line, mark, has_score in zip(lines, marks, scored, strict=True):
        if mark and mark[1].lower() == word:
            current = runs.setdefault(str(int(mark[2])), [])
        if has_score and not (runs or is_inline):
            return {}
        if mark or not (is_inline and has_score):
            current.append(line)
    others = [run for run in runs.values() if run is not current]
    if others and not is_inline:
        current[:] = _without_summary(current, others, name)
    texts = {number: "\n".join(run) for number, run in runs.items()}
    return texts if sum(printed.holds(text, name) for text in texts.values()) > 1 else {}
