"""A benchmark's report as typed values. Each field has the name of its key in `report.json`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal

from jaxbench.judge.evidence import Finding
from jaxbench.judge.looks import Look
from jaxbench.judge.suite import Place
from jaxbench.report.document import Direction, Number, Numbers, Summary
from jaxbench.report.suites.document import MeanGain
from jaxbench.spec.space import Config


@dataclasses.dataclass(frozen=True)
class ArmOnTrack:
    """One arm on one track. The baseline has no verdict and no gain.

    Attributes:
        gain: Positive is better. Its p-value is corrected for all arms on all tracks.
        level_with_best: Whether no arm is significantly ahead of it.
        step_sizes: The one that each seed chose, whatever the knob is called.
        step_seconds: A chosen run's median time, with its scoring, over its steps.
        optimizer_memory: What training holds besides the weights, as a multiple of their bytes.
    """

    practical_verdict: str | None
    gain: MeanGain | None
    level_with_best: bool
    scores: Summary
    best_cfg: Config | None
    step_sizes: Numbers
    step_seconds: Number
    optimizer_memory: Number
    runs: int


@dataclasses.dataclass(frozen=True)
class BenchmarkArm:
    """One row of the table.

    Attributes:
        gain: Pooled over the tracks. Its p-value is corrected for the number of arms.
        step_time: The geometric mean of its step's time, as a multiple of the baseline's.
        optimizer_memory: Its mean over the tracks.
    """

    name: str
    practical_verdict: str | None
    gain: MeanGain | None
    level_with_best: bool
    step_time: Number
    optimizer_memory: Number
    tracks: Mapping[str, ArmOnTrack]


@dataclasses.dataclass(frozen=True)
class TrackRecord:
    """One column of the table. The model and the steps are the baseline's."""

    name: str
    metric: str
    metric_direction: Direction
    ideal: Number
    model: str
    steps: int | None

    @property
    def place(self) -> Place:
        """Where its own report is."""
        return Place(self.name)


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """A benchmark's report. Its `arms` are in the order in which they were given."""

    kind: Literal["benchmark"]
    format_version: int
    name: str
    headline: str
    verdict: str
    worked: bool
    size: str
    baseline: BenchmarkArm
    arms: Sequence[BenchmarkArm]
    tracks: Sequence[TrackRecord]
    findings: Sequence[Finding]
    n_seeds: int
    seed: int
    alpha: float
    budget: str
    looks: Sequence[Look]
    how_to_run: str
    limitations: str
    environment: Mapping[str, str | int]
    runtime_sec: float
    resumed_runs: int

    @property
    def cells(self) -> Sequence[TrackRecord]:
        """The parts that have reports of their own."""
        return self.tracks

    @property
    def ranked(self) -> list[BenchmarkArm]:
        """The baseline and the arms, by falling gain. Any that has none comes last."""

        def merit(arm: BenchmarkArm) -> tuple[bool, float]:
            gain = arm.gain.estimate if arm.gain else None
            return gain is None and arm is not self.baseline, -(gain or 0.0)

        return sorted([self.baseline, *self.arms], key=merit)
