"""The designs: a pair, a race, an ablation, a grid and a table."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from jaxbench.experiment import against_standard, checks, models, starts
from jaxbench.experiment.description import ArmsOnTask, Design, Documents, Session
from jaxbench.judge import ablation
from jaxbench.judge.benchmark import BenchmarkStudy
from jaxbench.judge.looks import G, until_decided
from jaxbench.judge.study import Study
from jaxbench.judge.suite import Place, SuiteStudy
from jaxbench.report import ablation as ablation_records
from jaxbench.report import training
from jaxbench.report.benchmarks import records as benchmark_records
from jaxbench.report.document import Document
from jaxbench.report.suites import records as suite_records
from jaxbench.report.suites.document import folder_of
from jaxbench.spec.errors import InputError
from jaxbench.spec.events import CellsTrained
from jaxbench.spec.experiment import Experiment
from jaxbench.spec.runner import Runner
from jaxbench.storage import ownership

_STEP_OVERHEAD = 1e6
"""The FLOPs that take as long as a step which does nothing, for guessing the time left."""


def _finished(document: Document, study: Study, session: Session) -> Documents:
    """Set a winner against the standard baseline, and keep the best arm's model."""
    (runner,) = session.runners
    document = against_standard.added(document, study, runner, session.standard)
    models.hand_over(study, runner, session.listener, keeps=session.description.out is not None)
    return Documents(document)


@dataclasses.dataclass(frozen=True)
class Pair(Design[Study]):
    """An idea against its baseline."""

    experiment: Experiment
    meets_standard: bool = False

    def judged(self, cells: Sequence[Iterator[Study]], session: Session) -> Iterator[Study]:
        return cells[0]

    def documents(self, done: Study, session: Session) -> Documents:
        seconds = session.elapsed()
        study, mechanism = checks.mechanism_check(self.experiment.mechanism_check, done)
        call = session.description.how_to_run
        results = session.math, mechanism
        document = training.of_run(study, self.experiment.name, call, results, seconds)
        return _finished(document, study, session)


@dataclasses.dataclass(frozen=True)
class Race(Design[Study]):
    """Several arms, each against the first."""

    meets_standard: bool = False

    def judged(self, cells: Sequence[Iterator[Study]], session: Session) -> Iterator[Study]:
        return cells[0]

    def documents(self, done: Study, session: Session) -> Documents:
        document = training.of_race(done, session.description.how_to_run, session.elapsed())
        return _finished(document, done, session)


@dataclasses.dataclass(frozen=True)
class Variants(Design[ablation.Ablation]):
    """An arm, against itself with each of its parts switched off."""

    parts: ablation.Parts

    def judged(
        self, cells: Sequence[Iterator[Study]], session: Session
    ) -> Iterator[ablation.Ablation]:
        return (ablation.Ablation(self.parts, study) for study in cells[0])

    def documents(self, done: ablation.Ablation, session: Session) -> Documents:
        document = ablation_records.of(done, session.description.how_to_run, session.elapsed())
        return _finished(document, done.study, session)


@dataclasses.dataclass(frozen=True)
class _InCells(Design[G]):
    """A design whose cells are each tuned by themselves, in a folder of their own."""

    names: ClassVar[Sequence[str]] = ownership.SUITE

    places: Sequence[Place]

    def folders(self, out: Path) -> list[Path]:
        return [out / folder_of(place) for place in self.places]

    def starts(self, earlier: starts.Earlier, names: Sequence[str]) -> list[starts.Starts]:
        return starts.of_cells(earlier, names, self.places)

    def require_trainable(self, cells: Sequence[ArmsOnTask], runners: Sequence[Runner]) -> None:
        for place, cell, runner in zip(self.places, cells, runners, strict=True):
            try:
                super().require_trainable([cell], [runner])
            except InputError as error:
                raise InputError(f"[{place}] {error}") from None

    def _at_each_look(
        self, cells: Sequence[Iterator[Study]], session: Session
    ) -> Iterator[list[Study]]:
        """The cells take turns to train the seeds of each planned look."""
        work = list(map(_work, session.description.cells, session.runners))
        while True:
            studies: list[Study] = []
            for done, batches in enumerate(cells):
                session.listener(CellsTrained(done, len(cells), sum(work[:done]) / sum(work)))
                study = next((study for study in batches if study.at_planned_look), None)
                if study is None:
                    return
                studies.append(study)
            yield studies


@dataclasses.dataclass(frozen=True)
class Grid(_InCells[SuiteStudy]):
    """One pair in every cell, with one verdict for them all."""

    experiment: Experiment

    def judged(self, cells: Sequence[Iterator[Study]], session: Session) -> Iterator[SuiteStudy]:
        return (SuiteStudy(self.places, studies) for studies in self._at_each_look(cells, session))

    def documents(self, done: SuiteStudy, session: Session) -> Documents:
        name = self.experiment.name or done.studies[0].arms[1].name
        call = session.description.how_to_run
        caveat = f"This is one of {len(self.places)} cells, and is not corrected for the others."
        cells = []
        for study, place in zip(done.studies, self.places, strict=True):
            checked, mechanism = checks.mechanism_check(self.experiment.mechanism_check, study)
            results = session.math, mechanism
            alone = until_decided([checked])
            cells.append(training.of_run(alone, f"{name} [{place}]", call, results, caveat=caveat))
        return Documents(suite_records.of_trained(done, name, call, session.elapsed()), cells)


@dataclasses.dataclass(frozen=True)
class ArmsByTracks(_InCells[BenchmarkStudy]):
    """Several arms on every track, with one verdict for each arm."""

    names: ClassVar[Sequence[str]] = ownership.BENCHMARK

    size: str

    def judged(
        self, cells: Sequence[Iterator[Study]], session: Session
    ) -> Iterator[BenchmarkStudy]:
        return (BenchmarkStudy(self.places, at) for at in self._at_each_look(cells, session))

    def documents(self, done: BenchmarkStudy, session: Session) -> Documents:
        call = session.description.how_to_run
        caveat = "This is one track of a benchmark, whose own table has the verdicts."
        cells = [training.of_race(until_decided([s]), call, None, caveat) for s in done.studies]
        return Documents(benchmark_records.of(done, self.size, call, session.elapsed()), cells)


def _work(cell: ArmsOnTask, runner: Runner) -> float:
    """About how much work a cell is."""
    described = map(runner.describe, cell.arms.values())
    return sum((arm.steps or 1) * ((arm.step_flops or 0) + _STEP_OVERHEAD) for arm in described)
