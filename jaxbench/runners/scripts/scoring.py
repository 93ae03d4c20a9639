"""From a finished run's log to its scores."""

import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxbench.runners.scripts.execute import LOG, Outcome
from jaxbench.scores import printed
from jaxbench.spec import secrets
from jaxbench.spec.errors import listing
from jaxbench.spec.runs import Runs
from jaxbench.storage import folders

_MOST_POINTS = 200
_LARGEST_LOG, _KEPT_TAIL = 16e6, 1 << 20


class Scoring(NamedTuple):
    """An objective, with its defaults filled in.

    Attributes:
        negated: Whether `select` points the other way, and so is used with its sign changed.
    """

    metric: str
    select: str
    higher_is_better: bool
    negated: bool
    ideal: float | None
    patterns: Mapping[str, str]
    last: int

    @property
    def names(self) -> list[str]:
        """The scores to read, each once."""
        return list(dict.fromkeys([self.select, self.metric]))


class Result(NamedTuple):
    """A run that has ended.

    Attributes:
        values: Every printed value of each score.
        lines: For each score, the last line of each shape that it was read from. Its own is last.
        error: Why the run failed, if it did.
        passed_over: For a score, a later line that may have been meant in place of the one read.
    """

    outcome: Outcome
    folder: Path
    values: Mapping[str, Sequence[float]]
    lines: Mapping[str, Sequence[str]]
    error: str | None
    passed_over: Mapping[str, str]

    def score(self, name: str, last: int) -> float:
        """The mean of the score's last values; NaN if the run failed or diverged."""
        final = self.values[name][-last:] if not self.error else [math.nan]
        return statistics.fmean(final) if all(map(math.isfinite, final)) else math.nan


def _shorten(log: Path, scoring: Scoring) -> None:
    """Of a huge log, keep the end and the earlier lines that a score was read from."""
    if (size := log.stat().st_size) <= _LARGEST_LOG:
        return
    with log.open("rb") as file:
        file.seek(size - _KEPT_TAIL)
        file.readline(_KEPT_TAIL // 2)
        end, tail = file.tell(), file.read()
    kept = printed.lines_with(
        log, {name: scoring.patterns.get(name) for name in scoring.names}, end
    )
    with folders.replacing(log) as file:
        note = "[Up to here, only the lines with a score were kept.]\n"
        file.write("\n".join([*kept, note]).encode() + tail)


def _error(outcome: Outcome, log: Path, missing: Sequence[str]) -> str | None:
    if outcome.ending == "timeout":
        return f"It ran past the time limit of {outcome.timeout:g} s."
    if outcome.ending == "interrupted":
        return "A signal from outside ended it, three times. It may have run out of memory."
    if outcome.ending != "0":
        return " ".join([f"It exited with status {outcome.ending}.", *printed.last_lines(log, 1)])
    if not missing:
        return None
    lines = reversed(printed.last_lines(log, 500))
    seen = dict.fromkeys(name for line in lines for name in printed.names_in(line))
    hint = f"Numbers were printed after: {listing(seen, 30)}." if seen else "It named no number."
    return f"It printed no {missing[0]}. {hint} Choose one of its names, or give a --pattern."


def read(outcome: Outcome, folder: Path, scoring: Scoring, secret_values: Sequence[str]) -> Result:
    """The scores in the log of the run in `folder`. What is quoted from it holds no secret."""

    def scrubbed(text: str) -> str:
        return secrets.scrubbed(text, secret_values)

    log = folder / LOG
    found = {name: printed.values(log, name, scoring.patterns.get(name)) for name in scoring.names}
    error = _error(outcome, log, [name for name, own in found.items() if not own])
    named = (name for name in scoring.names if name not in scoring.patterns)
    later = {name: scrubbed(line) for name in named if (line := printed.passed_over(log, name))}
    _shorten(log, scoring)
    values = {name: [one.value for one in own] for name, own in found.items()}
    lines = {name: list(map(scrubbed, _shapes(each))) for name, each in found.items()}
    return Result(outcome, folder, values, lines, error and scrubbed(error), later)


def _shapes(found: Sequence[printed.Printed]) -> list[str]:
    """Two lines have the same shape if the same names are followed by numbers in both."""
    latest: dict[frozenset[str], str] = {}
    for one in reversed(found[-_MOST_POINTS:]):
        latest.setdefault(frozenset(printed.names_in(one.line)), one.line.strip())
    return list(latest.values())[::-1]


def as_runs(results: Sequence[Result], scoring: Scoring, home: Path | None) -> Runs:
    """The results as arrays. A run's id is its folder within `home`, if that is kept."""

    def one_run(result: Result) -> Runs:
        score = result.score(scoring.select, scoring.last)
        curve = np.array([*result.values[scoring.select][:-1], score])
        curve = curve[
            np.linspace(0, len(curve) - 1, min(len(curve), _MOST_POINTS)).round().astype(int)
        ]
        curve = np.where(np.isfinite(curve), -curve if scoring.negated else curve, np.nan)
        loss = -curve[-1:] if scoring.higher_is_better else curve[-1:]
        test, seconds = result.score(scoring.metric, scoring.last), result.outcome.seconds
        name = result.folder.relative_to(home).as_posix() if home else ""
        errors = {0: result.error} if result.error else {}
        return Runs(
            curve[None],
            loss,
            np.array([test]),
            np.array([seconds]),
            np.array([name]),
            {},
            {},
            errors,
        )

    return Runs.join(list(map(one_run, results))) if results else Runs.none()
