"""The one way from an experiment's description to its report, or to its plan."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxbench.experiment import against_standard, checks, earlier_looks, planning, recipe, workspace
from jaxbench.experiment.description import Description, Documents, Session
from jaxbench.experiment.growth import grow
from jaxbench.experiment.starts import Starts
from jaxbench.judge.audit import require_known
from jaxbench.judge.looks import until_decided
from jaxbench.report import report
from jaxbench.report.serial import AnyDocument
from jaxbench.spec import events
from jaxbench.spec.runner import Runner, RunnerOptions
from jaxbench.spec.runs import AnyArm
from jaxbench.storage import ownership
from jaxbench.tuning import fitting
from jaxbench.tuning.settings import Settings
from jaxbench.tuning.tuner import RunCount


class _Fitted(NamedTuple):
    """What fits under `max_runs`: the seeds, and the standard baseline if there is room for it."""

    settings: Settings
    runs: RunCount
    standard: AnyArm | None


@contextlib.contextmanager
def _runners(
    description: Description, listener: events.Listener, starts: Sequence[Starts]
) -> Iterator[list[Runner]]:
    """A runner for each cell. They may share their data and their workers."""
    options = description.options
    runners: list[Runner] = []
    with contextlib.ExitStack() as stack:
        for cell, folder, earlier in zip(
            description.cells, description.folders, starts, strict=True
        ):
            opening = RunnerOptions(
                root=options.settings.seed,
                folder=folder,
                listener=listener,
                precision=options.general.precision,
                siblings=list(runners),
                home=description.out,
                of_scripts=options.scripts,
                earlier=earlier.folder,
            )
            runners.append(stack.enter_context(cell.task.runner(opening)))
        yield runners


def _fitted(description: Description, runners: Sequence[Runner], say: events.Listener) -> _Fitted:
    asked = description.options.settings
    cells = description.cells
    require_known(asked.accept)
    for cell in cells:
        cell.task.can.require_direction()
    description.design.require_trainable(cells, runners)
    arms = [list(cell.arms.values()) for cell in cells]
    settings, runs = fitting.fitted(list(zip(runners, arms, strict=True)), asked)
    standard = against_standard.arm_for(*cells[0]) if description.design.meets_standard else None
    if standard is None:
        return _Fitted(settings, runs, None)
    with_standard = fitting.with_extra(runs, runners[0], standard, settings)
    if with_standard.most <= (asked.max_runs or math.inf):
        return _Fitted(settings, with_standard, standard)
    say(events.Notice("max_runs leaves no room for the standard baseline."))
    return _Fitted(settings, runs, None)


def _announce(fitted: _Fitted, session: Session) -> None:
    """Announce what is about to be trained. If runs are costly or capped, say how many."""
    names = {arm: name for cell in session.description.cells for name, arm in cell.arms.items()}
    if fitted.standard:
        names[fitted.standard] = "standard"
    directions = {runner.setup.track: runner.setup.higher_is_better for runner in session.runners}
    session.listener(events.Planned(names, *fitted.runs, directions))
    if session.runners[0].can.separate_runs or fitted.settings.max_runs:
        count = fitted.settings.seeds
        seeds = "as many seeds as it takes" if count == "auto" else f"{count} seeds"
        session.listener(events.Notice(f"This takes {fitted.runs} runs, on {seeds}."))


def _published(description: Description, documents: Documents) -> report.Report:
    """The report. Of a distributed job's processes, only the first writes it."""
    task = description.cells[0].task
    is_primary = task.can.is_primary()

    def issue(
        document: AnyDocument, folder: Path | None, cells: Sequence[report.Report] = ()
    ) -> report.Report:
        issued = report.issue(document, folder if is_primary else None, cells)
        if not is_primary:
            issued.folder = folder
        return issued

    cells = list(map(issue, documents.cells, description.folders))
    if description.out and description.invocation and is_primary:
        recipe.keep(description.out, description.invocation, task)
    return issue(documents.whole, description.out, cells)


def carry_out(description: Description) -> report.Report:
    """Tune and train the arms until their comparisons are decided, and report."""
    started = time.perf_counter()
    design = description.design
    first = description.cells[0]
    starts = design.starts(description.options.general.start_from, list(first.arms))
    for folder in filter(None, description.folders):
        if folder != description.out:
            ownership.require_ours(folder, ownership.EXPERIMENT)
    watch = description.options.watch
    is_command = bool(description.command.words)
    with (
        workspace.claimed(first.task, description.out, watch, design.names, is_command) as listener,
        _runners(description, listener, starts) as runners,
    ):
        fitted = _fitted(description, runners, listener)
        ids, seen = earlier_looks.of_cells(description, runners, fitted.settings)
        settings = dataclasses.replace(fitted.settings, seen=seen)
        math_result = checks.math_check(description.math_check, first.task)

        def elapsed() -> float:
            return time.perf_counter() - started

        session = Session(description, runners, listener, fitted.standard, math_result, elapsed)
        _announce(fitted, session)
        growing = [
            grow(
                runner,
                cell.arms,
                settings,
                cell_starts.configs(cell.arms, cell_ids, settings.seed),
                math_passed=math_result.passed if math_result else None,
                in_campaign=description.as_written,
                arm_ids=cell_ids,
            )
            for runner, cell, cell_starts, cell_ids in zip(
                runners, description.cells, starts, ids, strict=True
            )
        ]
        done = until_decided(design.judged(growing, session))
        if description.out:
            runners[0].can.keep_baseline(*next(iter(first.arms.items())))
        return _published(description, design.documents(done, session))


def plan(description: Description) -> planning.Plan:
    """What carrying it out would cost. Nothing is written in its output folder."""
    general = description.options.general._replace(out=None)
    unsaved = dataclasses.replace(
        description, options=description.options._replace(general=general)
    )
    with _runners(unsaved, events.ignore, [Starts()] * len(unsaved.cells)) as runners:
        fitted = _fitted(unsaved, runners, events.ignore)
        cells = [(runner, cell.arms) for runner, cell in zip(runners, unsaved.cells, strict=True)]
        return planning.of_cells(cells, fitted.settings, fitted.runs)
