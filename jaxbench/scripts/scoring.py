"""From a finished run's log to its scores."""

import math
import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxbench.importers import printed
from jaxbench.scripts import endings, hopeless, written
from jaxbench.scripts.execute import LOG, ProcessEnd
from jaxbench.spec import secrets
from jaxbench.spec.errors import listing
from jaxbench.spec.runs import Course, Runs, has_settled
from jaxbench.storage import folders

_A_LENGTH = re.compile(r"(?i)epochs|steps|iter(ation)?s|time|seconds|patience")
_MOST_POINTS = 200
_LARGEST_LOG = 16e6
_KEPT_TAIL = 1 << 20


def _shown(count: int) -> np.ndarray:
    """The positions of the points that are kept of a curve this long."""
    return np.linspace(0, count - 1, min(count, _MOST_POINTS)).round().astype(int)


class Scoring(NamedTuple):
    """An objective, with its defaults filled in.

    Attributes:
        negated: Whether `select` points the other way, and so is used with its sign changed.
        take: "last" or "best", if the user has said which checkpoint counts.
    """

    metric: str
    select: str
    higher_is_better: bool
    negated: bool
    ideal: float | None
    patterns: Mapping[str, str]
    last: int
    take: str | None = None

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
        rivals: For a name that fits several scores, a line of each.
        progress: The last count of epochs or steps in its log, and which of those it is.
        is_mishap: Whether it was the machine that failed it.
        steps: "epoch" or "step", and which of those each value that tuning goes by is, if it says.
    """

    outcome: ProcessEnd
    folder: Path
    values: Mapping[str, Sequence[float]]
    lines: Mapping[str, Sequence[str]] = {}
    error: str | None = None
    rivals: Mapping[str, Sequence[str]] = {}
    progress: tuple[float, str] | None = None
    is_mishap: bool = False
    steps: tuple[str, Sequence[float]] = ("", ())

    def score(self, name: str, last: int) -> float:
        """The mean of the score's last values; NaN if the run failed or diverged."""
        final = self.values[name][-last:] if not self.error else [math.nan]
        return statistics.fmean(final) if all(map(math.isfinite, final)) else math.nan

    def errors(self, scoring: Scoring) -> np.ndarray:
        """The curve that tuning goes by, turned so that lower is better."""
        rises = scoring.higher_is_better != scoring.negated
        values = np.array(self.values[scoring.select])
        return np.where(np.isfinite(values), -values if rises else values, np.inf)

    def at_best(self, name: str, scoring: Scoring) -> float:
        """The score at the best checkpoint, or at the end if it was not printed at each."""
        errors = self.errors(scoring)
        if self.error or len(self.values[name]) != len(errors) or not np.isfinite(errors).any():
            return self.score(name, scoring.last)
        return self.values[name][int(np.argmin(errors))]

    def lacks_checkpoints(self, scoring: Scoring) -> bool:
        """Whether it printed a validation curve, but not the metric at each point of that."""
        counts = [len(self.values[name]) for name in (scoring.select, scoring.metric)]
        return not self.error and counts[0] > max(1, counts[1])

    def taken(self, name: str, scoring: Scoring) -> float:
        """The score that counts."""
        is_best = scoring.take == "best"
        return self.at_best(name, scoring) if is_best else self.score(name, scoring.last)

    def course(self, scoring: Scoring) -> Course:
        """How it went. Its length says nothing where that is what is tuned or scored."""
        length, unit = self.progress or (len(self.values[scoring.select]), "the count of scores")
        if self.error or any(map(_A_LENGTH.search, [scoring.metric, *self.outcome.values])):
            length = math.nan
        best = self.at_best(scoring.metric, scoring)
        errors = self.errors(scoring)
        if self.lacks_checkpoints(scoring):
            best = float(-errors.min() if scoring.higher_is_better else errors.min())
        has_turned = len(errors) > 1 and bool(errors.min() < errors[-1])
        curve = self.values[scoring.metric]
        first = curve[0] if curve[1:] else math.nan
        counted, steps = self.steps
        marks = counted, [steps[min(k, len(steps) - 1)] for k in _shown(len(errors)) if steps]
        return Course(length, unit, best, has_settled(errors), has_turned, first, marks)


def _shorten(log: Path, scoring: Scoring) -> None:
    """Of a huge log, keep the end and the earlier lines that a score was read from."""
    size = log.stat().st_size
    if size <= _LARGEST_LOG:
        return
    with log.open("rb") as file:
        file.seek(size - _KEPT_TAIL)
        file.readline(_KEPT_TAIL // 2)
        end = file.tell()
        tail = file.read()
    kept = printed.lines_with(
        log, {name: scoring.patterns.get(name) for name in scoring.names}, end
    )
    with folders.replacing(log) as file:
        note = "[Up to here, only the lines with a score were kept.]\n"
        file.write("\n".join([*kept, note]).encode() + tail)


def _error(outcome: ProcessEnd, log: Path, missing: Sequence[str]) -> str | None:
    if outcome.ending == "timeout":
        return f"It ran past the time limit of {outcome.timeout:g} s."
    if outcome.ending == hopeless.STALLED:
        return (
            f"It was ended, having taken {hopeless.PATIENCE} times as long as any that finished. "
            "--timeout gives the tested seeds a limit of your own."
        )
    if outcome.ending == "interrupted":
        return "A signal from outside ended it, three times. It may have run out of memory."
    if outcome.ending != "0":
        return " ".join([f"It exited with status {outcome.ending}.", *printed.last_lines(log, 1)])
    if not missing:
        return None
    lines = reversed(printed.last_lines(log, 500))
    seen = dict.fromkeys(name for line in lines for name in printed.names_in(line))
    hint = f"Numbers were printed after: {listing(seen, 30)}." if seen else "It named no number."
    return (
        f"It printed no {missing[0]}. {hint} Choose one of its names, give a --pattern, or write "
        "it to a JSON or CSV file in {dir}."
    )


def read(
    outcome: ProcessEnd, folder: Path, scoring: Scoring, secret_values: Sequence[str]
) -> Result:
    """The scores in the log of the run in `folder`. What is quoted from it holds no secret."""

    def scrubbed(text: str) -> str:
        return secrets.scrubbed(text, secret_values)

    log = folder / LOG
    printouts = {
        name: printed.values(log, name, scoring.patterns.get(name))
        or written.values(folder / "dir", name)
        for name in scoring.names
    }
    values = {
        name: [printout.value for printout in printed_scores]
        for name, printed_scores in printouts.items()
    }
    error = _error(
        outcome, log, [name for name, printed_scores in printouts.items() if not printed_scores]
    )
    last_scored = next(
        (
            printed_scores[-1].line
            for printed_scores in reversed(printouts.values())
            if printed_scores
        ),
        None,
    )
    stops_on_nan = outcome.ending == "0" and last_scored and printed.ends_diverged(log, last_scored)
    if stops_on_nan or (endings.is_divergence(outcome, folder)):
        values = {name: [*curve, math.nan] for name, curve in values.items()}
        error = None
    named = (name for name in scoring.names if name not in scoring.patterns)
    rivals = {name: list(map(scrubbed, printed.rival_lines(log, name))) for name in named}
    last_read = [curve[-1].line for curve in printouts.values() if curve]
    progress = printed.progress([*last_read, *printed.last_lines(log, 300)])
    steps = printed.stated_steps([printout.line for printout in printouts[scoring.select]])
    _shorten(log, scoring)
    lines = {
        name: list(map(scrubbed, _shapes(printed_scores)))
        for name, printed_scores in printouts.items()
        if printed_scores
    }
    is_mishap = endings.is_mishap(outcome, folder)
    return Result(
        outcome,
        folder,
        values,
        lines,
        error and scrubbed(error),
        rivals,
        progress,
        is_mishap,
        steps,
    )


def _shapes(printouts: Sequence[printed.Printed]) -> list[str]:
    """Two lines have the same shape if the same names are followed by numbers in both."""
    latest: dict[frozenset[str], str] = {}
    for printout in reversed(printouts[-_MOST_POINTS:]):
        latest.setdefault(frozenset(printed.names_in(printout.line)), printout.line.strip())
    return list(latest.values())[::-1]


def as_runs(results: Sequence[Result], scoring: Scoring, home: Path | None) -> Runs:
    """The results as arrays. A run's id is its folder within `home`, if that is kept."""

    def one_run(result: Result) -> Runs:
        score = result.taken(scoring.select, scoring)
        curve = np.array([*result.values[scoring.select][:-1], score])
        curve = curve[_shown(len(curve))]
        curve = np.where(np.isfinite(curve), -curve if scoring.negated else curve, np.nan)
        loss = -curve[-1:] if scoring.higher_is_better else curve[-1:]
        test = result.taken(scoring.metric, scoring)
        seconds = result.outcome.seconds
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
            courses={0: result.course(scoring)},
            mishaps=frozenset([0] if result.is_mishap else []),
        )

    return Runs.join(list(map(one_run, results))) if results else Runs.none()
