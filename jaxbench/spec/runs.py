"""What a runner is asked for and what it gives back: arrays with a row for each run."""

import dataclasses
import enum
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from jaxbench.spec.seeds import Seeds
from jaxbench.spec.space import Config

AnyArm: TypeAlias = Any
"""An arm of whichever kind its task trains, such as a `jb.Arm`.

Every kind is a frozen dataclass that is compared by identity, and has the fields `space`, `retune`
and `name`.
"""


class _Absent(enum.Enum):
    ABSENT = enum.auto()


ABSENT = _Absent.ABSENT
"""In a column of `Configs`, a row that does not set the knob."""


@dataclasses.dataclass(frozen=True, eq=False)
class Configs:
    """Hyperparameters by column: float64 if every value is a float, and else Python objects."""

    columns: Mapping[str, np.ndarray]
    size: int

    @classmethod
    def of(cls, rows: Sequence[Config]) -> Self:
        """`rows` as columns."""
        columns = {}
        for name in {name: None for row in rows for name in row}:
            values = [row[name] if name in row else ABSENT for row in rows]  # noqa: SIM401
            kind = np.float64 if set(map(type, values)) == {float} else object
            columns[name] = np.fromiter(values, kind, len(rows))
        return cls(columns, len(rows))

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, row: int) -> Config:
        values = {name: column.item(row) for name, column in self.columns.items()}
        return {name: value for name, value in values.items() if value is not ABSENT}

    def take(self, rows: np.ndarray) -> Self:
        """The configurations at the positions `rows`."""
        return type(self)({name: column[rows] for name, column in self.columns.items()}, len(rows))


@dataclasses.dataclass(frozen=True, eq=False)
class Jobs:
    """Runs of one arm to train: run `k` has configuration `k` and seed `k`."""

    arm: AnyArm
    configs: Configs
    seeds: Seeds

    @classmethod
    def grid(cls, arm: AnyArm, configs: Configs, seeds: Seeds) -> Self:
        """Every configuration on every seed, so that results reshape to `[config, seed]`."""
        row, seed = np.indices((len(configs), len(seeds))).reshape(2, -1)
        return cls(arm, configs.take(row), seeds.take(seed))

    def __len__(self) -> int:
        return len(self.seeds)

    def take(self, rows: np.ndarray) -> Self:
        """The jobs at the positions `rows`."""
        return type(self)(self.arm, self.configs.take(rows), self.seeds.take(rows))


class Course(NamedTuple):
    """How a run that printed or logged its scores went.

    Attributes:
        length: How far it got, in `unit`; NaN if that is unknown.
        best: Its score at its best checkpoint, or else its validation score there; NaN if that is
            unknown.
        has_settled: Whether it had stopped improving, as it has if it was stopped early on purpose.
        has_turned: Whether its best checkpoint may be another than its last.
        first: Its first score of several; NaN if that is unknown.
        marks: "epoch" or "step", and which of those each point of its curve is, if its log says.
    """

    length: float = math.nan
    unit: str = ""
    best: float = math.nan
    has_settled: bool = False
    has_turned: bool = True
    first: float = math.nan
    marks: tuple[str, Sequence[float]] = ("", ())


def has_settled(errors: Sequence[float] | np.ndarray) -> bool:
    """Whether a curve, on which lower is better, has had two points or more since its best."""
    if len(errors) <= 2:
        return False
    best_point = int(np.argmin(np.nan_to_num(errors, nan=np.inf)))
    return best_point < len(errors) - 2


@dataclasses.dataclass(frozen=True, eq=False)
class Runs:
    """Trained runs. Scores are in the track's reported units, and NaN where a run diverged.

    Attributes:
        curves: `[run, mark]`: the validation score during training.
        validation_loss: `[run]`, at the end.
        test: `[run]`.
        seconds: `[run]`: each run's share of its call's time.
        ids: `[run]`: its name in a checkpoint folder; empty if there is none.
        probes: `[run, ...]` for each probe.
        metrics: `[run]`: the test value of each of the track's extra metrics.
        errors: For each run that failed, by its position, the reason. Its scores are NaN too.
        best: 0 if the runs are scored at their end. If they are scored at the best point of their
            curve, 1 where that is the highest and -1 where it is the lowest.
        blocks: `[run, block]`: what each block of test rows added to `test`, if seeds share them.
        courses: For each run that a script printed, by its position, how it went.
        mishaps: The positions of the runs that the machine failed, and not their method.
    """

    curves: np.ndarray
    validation_loss: np.ndarray
    test: np.ndarray
    seconds: np.ndarray
    ids: np.ndarray
    probes: Mapping[str, np.ndarray]
    metrics: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    errors: Mapping[int, str] = dataclasses.field(default_factory=dict)
    best: int = 0
    blocks: np.ndarray | None = None
    courses: Mapping[int, Course] = dataclasses.field(default_factory=dict)
    mishaps: frozenset[int] = frozenset()

    def __len__(self) -> int:
        return len(self.test)

    def status(self, row: int) -> Literal["finished", "diverged", "failed"]:
        """How a run ended. If it failed, `errors` says why."""
        if row in self.errors:
            return "failed"
        return "finished" if np.isfinite(self.validation[row]) else "diverged"

    @property
    def validation(self) -> np.ndarray:
        """`[run]`: the validation score of the weights that were tested."""
        if not self.best:
            return self.curves[:, -1]
        return np.asarray(self.best * np.fmax.reduce(self.best * self.curves, axis=1))

    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return self.curves, self.validation_loss, self.test, self.seconds, self.ids

    def take(self, rows: np.ndarray) -> "Runs":
        """The runs at the positions `rows`."""
        curves, loss, test, seconds, ids = (array[rows] for array in self._arrays())
        probes = {name: values[rows] for name, values in self.probes.items()}
        metrics = {name: values[rows] for name, values in self.metrics.items()}
        listed = list(enumerate(rows.tolist())) if self.errors or self.courses else []
        return Runs(
            curves,
            loss,
            test,
            seconds,
            ids,
            probes,
            metrics,
            errors={k: self.errors[row] for k, row in listed if row in self.errors},
            best=self.best,
            blocks=None if self.blocks is None else self.blocks[rows],
            courses={k: self.courses[row] for k, row in listed if row in self.courses},
            mishaps=frozenset(k for k, row in listed if row in self.mishaps),
        )

    def failed(self, reason: str) -> "Runs":
        """As many runs of the same shapes, which all failed for this reason."""

        def blank(array: np.ndarray) -> np.ndarray:
            return np.full_like(array, np.nan if np.issubdtype(array.dtype, np.inexact) else 0)

        probes = {name: blank(values) for name, values in self.probes.items()}
        metrics = {name: blank(values) for name, values in self.metrics.items()}
        curves, loss, test = map(blank, self._arrays()[:3])
        seconds = np.zeros(len(self))
        ids = np.full(len(self), "")
        errors = dict.fromkeys(range(len(self)), reason)
        blocks = None if self.blocks is None else blank(self.blocks)
        return Runs(curves, loss, test, seconds, ids, probes, metrics, errors, self.best, blocks)

    def with_points(self, points: int) -> "Runs":
        """The runs with curves this long. A run that stopped sooner keeps its last score."""
        missing = points - self.curves.shape[1]
        if missing == 0:
            return self
        padded = np.hstack([self.curves, np.repeat(self.curves[:, -1:], missing, axis=1)])
        return dataclasses.replace(self, curves=padded)

    @staticmethod
    def join(parts: Sequence["Runs"]) -> "Runs":
        """`parts` end to end, less any probe whose shape depends on a knob such as a width."""
        points = max(part.curves.shape[1] for part in parts)
        columns = zip(*(part.with_points(points)._arrays() for part in parts), strict=True)
        curves, loss, test, seconds, ids = map(np.concatenate, columns)
        probes = {
            name: np.concatenate([part.probes[name] for part in parts])
            for name, first in parts[0].probes.items()
            if all(name in p.probes and p.probes[name].shape[1:] == first.shape[1:] for p in parts)
        }
        metrics = {k: np.concatenate([part.metrics[k] for part in parts]) for k in parts[0].metrics}
        placed = list(zip(itertools.accumulate(map(len, parts), initial=0), parts, strict=False))
        blocks = [part.blocks for part in parts if part.blocks is not None]
        return Runs(
            curves,
            loss,
            test,
            seconds,
            ids,
            probes,
            metrics,
            errors={
                first + k: reason for first, part in placed for k, reason in part.errors.items()
            },
            best=parts[0].best,
            blocks=np.concatenate(blocks) if len(blocks) == len(parts) else None,
            courses={
                first + k: course for first, part in placed for k, course in part.courses.items()
            },
            mishaps=frozenset(first + k for first, part in placed for k in part.mishaps),
        )

    @staticmethod
    def none() -> "Runs":
        """The result of no jobs."""
        return Runs(np.empty((0, 1)), np.empty(0), np.empty(0), np.empty(0), np.empty(0, str), {})


Train: TypeAlias = Callable[[Sequence[Jobs]], list[Runs]]
"""Trains several arms' jobs together. It is all that the searches know of a runner."""


def finite_mean(scores: Sequence[float]) -> float:
    """The mean of the finite scores; NaN if there is none."""
    finite = [score for score in scores if math.isfinite(score)]
    return sum(finite) / len(finite) if finite else math.nan


def badness(scores: Sequence[float], higher_is_better: bool) -> tuple[int, float]:
    """A sort key that puts the best first: fewest diverged runs, then the best mean."""
    failed = sum(not math.isfinite(score) for score in scores)
    mean = 0.0 if failed == len(scores) else finite_mean(scores)
    return failed, -mean if higher_is_better else mean
