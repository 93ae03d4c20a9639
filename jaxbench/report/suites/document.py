"""A suite's report as typed values. Each field has the name of its key in `report.json`."""

import dataclasses
import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Literal

from jaxbench.judge.evidence import Finding
from jaxbench.judge.looks import Look
from jaxbench.judge.speedup import Speedup
from jaxbench.judge.suite import Place
from jaxbench.report.document import ArmRecord, Direction, Number, Numbers, Summary, Test


@dataclasses.dataclass(frozen=True)
class MeanGain:
    """A mean over seeds, with its interval and its p-value against zero."""

    estimate: Number
    ci: tuple[Number, Number]
    p_value: float


@dataclasses.dataclass(frozen=True)
class PooledTest(MeanGain):
    """The test on each seed's pooled gain."""

    per_seed: Numbers
    exact: bool
    row_luck: tuple[float, int] | None = None


@dataclasses.dataclass(frozen=True)
class CellRecord:
    """One experiment. Its p-value and its verdict are corrected for the number of cells.

    Attributes:
        gain: Uncorrected. Positive is better.
        weight: Its share of the pooled gain.
        step_sizes: The one that each seed chose, for the baseline and the idea.
    """

    track: str
    width: int | None
    epochs: int | None
    practical_verdict: str
    comparison: Test | None
    gain: MeanGain
    weight: float
    metric: str
    metric_direction: Direction
    ideal: Number
    references: Mapping[str, Summary]
    baseline: ArmRecord
    idea: ArmRecord
    step_sizes: Mapping[str, Numbers]
    findings: Sequence[Finding]

    @property
    def place(self) -> Place:
        """Where it is."""
        return Place(self.track, self.width, self.epochs)


@dataclasses.dataclass(frozen=True)
class Trends:
    """Slopes for each doubling: of the gain, and of each arm's step size in doublings."""

    width: MeanGain | None
    epochs: MeanGain | None
    step_size_by_width: Mapping[str, MeanGain]


@dataclasses.dataclass(frozen=True)
class LineSpeedup(Speedup):
    """The speed-up at one track and width, to the baseline's score after `epochs`."""

    track: str
    width: int | None
    epochs: int | None


@dataclasses.dataclass(frozen=True)
class Suite:
    """A suite's report. `tuned_on` is None if the scores were trained elsewhere."""

    kind: Literal["suite"]
    format_version: int
    name: str
    headline: str
    verdict: str
    worked: bool
    practical_verdict: str
    comparison: PooledTest | None
    trends: Trends
    speedup: Speedup | None
    speedups: Sequence[LineSpeedup]
    findings: Sequence[Finding]
    cells: Sequence[CellRecord]
    n_seeds: int
    alpha: float
    margin: float
    margin_binds: bool
    math_passed: bool | None
    looks: Sequence[Look]
    how_to_run: str
    limitations: str
    environment: Mapping[str, str | int]
    seed: int | None = None
    budget: str | None = None
    protocol: str | None = None
    tuned_on: str | None = None
    runtime_sec: float | None = None
    resumed_runs: int = 0
    notes: Sequence[str] = ()
    not_checked: Sequence[str] = ()
    seeds_seen: Sequence[int] = ()
    accepted: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not self.cells:
            raise ValueError("A suite has cells.")


def folder_of(place: Place) -> str:
    """Where a cell's own report is, within the suite's folder. No name can lead out of it."""
    name = re.sub("[^a-z0-9_]+", "_", place.track.lower())[:40]
    if name != place.track:
        name += "-" + hashlib.sha256(ascii(place.track).encode()).hexdigest()[:6]
    return "cells/" + "-".join([name, *place.sizes("w{}", "e{}")])
