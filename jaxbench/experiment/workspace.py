"""What surrounds training: the output folder and its lock, the progress display, the report."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxbench.experiment import earlier_looks, planning, recipe
from jaxbench.judge.audit import require_known
from jaxbench.judge.study import Study
from jaxbench.progress.watching import Watch, watched
from jaxbench.report import report
from jaxbench.report.serial import AnyDocument
from jaxbench.spec.events import Listener, Notice, Planned, RunsChosen
from jaxbench.spec.runner import Runner, RunnerOptions, Task
from jaxbench.spec.runs import AnyArm, badness
from jaxbench.spec.seeds import Seed
from jaxbench.storage import folders, ownership
from jaxbench.tuning import cost
from jaxbench.tuning.settings import Settings

Out = str | os.PathLike[str] | None


@contextlib.contextmanager
def claimed(task: Task, out: Out, watch: Watch | None, names: Sequence[str]) -> Iterator[Listener]:
    """Keep other commands out of `out`, and show the progress events that the listener gets.

    It refuses a folder in which one of the `names` that the command writes is someone else's.
    """
    claims = out is not None and task.is_primary
    if claims:
        task.require_folder(Path(out or ""))
    lock = folders.claim(Path(out or ""), names) if claims else contextlib.nullcontext()
    with (
        lock,
        watched(
            Path(out or "") if claims else None, watch if task.is_primary else None
        ) as listener,
    ):
        yield listener


@contextlib.contextmanager
def opened(
    task: Task,
    options: RunnerOptions,
    out: Out,
    watch: Watch | None = None,
    names: Sequence[str] = ownership.EXPERIMENT,
) -> Iterator[tuple[Runner, Listener]]:
    """A runner that saves its work in `out`, which no other command may use meanwhile."""
    folder = None if out is None else Path(out)
    with (
        claimed(task, out, watch, names) as listener,
        task.runner(options._replace(folder=folder, listener=listener)) as runner,
    ):
        yield runner, listener


class Fitted(NamedTuple):
    """What will be trained.

    Attributes:
        settings: With as many seeds as `max_runs` pays for, and with the folder's earlier looks.
        standard: The standard baseline, if it may be trained too.
        arm_ids: For each cell, what a later look will know its arms by.
    """

    settings: Settings
    standard: AnyArm | None
    arm_ids: Sequence[Sequence[str]]


def fitted(
    cells: Sequence[tuple[Runner, Mapping[str, AnyArm]]],
    settings: Settings,
    listener: Listener,
    folders: Sequence[Out],
    standard: AnyArm | None = None,
) -> Fitted:
    """Fit the cells, each with its folder, under `max_runs`. If runs are dear, announce them."""
    require_known(settings.accept)
    for runner, arms in cells:
        runner.task.require_direction()
        for arm in arms.values():
            runner.describe(arm)  # An arm that cannot be trained is refused before any is.
    fitting, runs = cost.fitted([(runner, list(arms.values())) for runner, arms in cells], settings)
    if standard is not None:
        with_standard = cost.with_extra(runs, cells[0][0], standard, fitting)
        if with_standard.most <= (settings.max_runs or math.inf):
            runs = with_standard
        else:
            standard = None
            listener(Notice("max_runs leaves no room for the standard baseline."))
    if planning.only_planning.get():
        raise planning.Ready(planning.of_cells(cells, fitting, runs))
    ids = []
    seen: list[int] = []
    for (runner, arms), folder in zip(cells, folders, strict=True):
        ids.append([] if folder is None else earlier_looks.arm_ids(runner, arms.values()))
        seen = max(
            seen, earlier_looks.seen_by_training(folder, list(arms), ids[-1], fitting), key=len
        )
    names = {arm: name for _, arms in cells for name, arm in arms.items()}
    names |= {standard: "standard"} if standard else {}
    listener(Planned(names, *runs, {r.setup.track: r.setup.higher_is_better for r, _ in cells}))
    if cells[0][0].separate_runs or settings.max_runs:
        seeds = "as many seeds as it takes" if fitting.seeds == "auto" else f"{fitting.seeds} seeds"
        listener(Notice(f"This takes {runs} runs, on {seeds}."))
    return Fitted(dataclasses.replace(fitting, seen=seen), standard, ids)


def hand_over(study: Study, runner: Runner, listener: Listener, out: Out) -> None:
    """Announce the runs that the seeds chose, and keep the model of the arm that did best."""
    for arm in study.arms:
        budget = arm.description.budget if study.setup.budget else None
        listener(RunsChosen(arm.name, arm.confirmed.chosen, budget.marks if budget else ()))
    if out is None or not runner.task.is_primary:
        return
    higher = study.setup.higher_is_better
    best = min(study.arms, key=lambda arm: badness(arm.confirmed.chosen.test.tolist(), higher))
    runs = [
        (Seed(study.settings.seed, k), config, run_id)
        for k, (config, run_id) in enumerate(
            zip(best.configs, best.confirmed.chosen.ids.tolist(), strict=True)
        )
    ]
    with contextlib.suppress(OSError):  # Saving the report will say that the disk is full.
        runner.keep_model(best.name, best.tuning.arm, runs)


def publish(
    document: AnyDocument, task: Task, out: Out, cells: Sequence[report.Report] = ()
) -> report.Report:
    """The report of `document`. Of several processes, only the first writes it."""
    if out is not None and task.is_primary:
        recipe.keep(Path(out), task)
    result = report.issue(document, out if task.is_primary else None, cells)
    if out is not None and not task.is_primary:
        result.folder = Path(out)
    return result
