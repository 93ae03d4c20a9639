"""`jb.suite`: one experiment on several tracks, widths and lengths, with one verdict."""

import collections
import contextlib
import dataclasses
import itertools
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from jaxbench.experiment import checks, recipe, starts, workspace
from jaxbench.experiment.invocation import how_to_run, in_campaign, quoted
from jaxbench.judge.looks import until_decided
from jaxbench.judge.study import Study, grow
from jaxbench.judge.suite import Place, SuiteStudy
from jaxbench.progress.watching import OnRun, Watch
from jaxbench.project.sources import Paths
from jaxbench.report import training
from jaxbench.report.report import Report
from jaxbench.report.suites import records
from jaxbench.report.suites.document import folder_of
from jaxbench.runners.tasks import as_task
from jaxbench.spec.errors import InputError, require_count
from jaxbench.spec.events import CellsTrained, Listener
from jaxbench.spec.experiment import Experiment, named_arms
from jaxbench.spec.runner import Runner, RunnerOptions, ScriptOptions, Task
from jaxbench.spec.runs import AnyArm
from jaxbench.storage import ownership
from jaxbench.tuning.settings import Settings

if TYPE_CHECKING:
    from jaxbench.scripts.objective import Objective
    from jaxbench.tracks.track import Track

MAX_CELLS = 200
_STEP_OVERHEAD = 1e6
"""The FLOPs that take as long as a step which does nothing, for guessing the time left."""


class _Plan(NamedTuple):
    """What one cell trains."""

    place: Place
    task: Task
    arms: dict[str, AnyArm]


def _axis(name: str, given: object, own: object) -> list[Any]:
    if given is None:
        return [own]
    values: list[Any] = (
        list(itertools.islice(given, MAX_CELLS + 1))
        if isinstance(given, Iterable) and not isinstance(given, str)
        else [given]
    )
    if not values:
        raise InputError(f"{name} is empty. List at least one, or leave it out.")
    for value in values if name != "tracks" else ():
        require_count(f"Each of {name}", value)
    return list(dict.fromkeys(values if name == "tracks" else map(int, values)))


def _at_width(named: dict[str, AnyArm], task: Task, width: int | None) -> dict[str, AnyArm]:
    """The arms with a knob `width`, which also reaches any other function that takes one."""
    if width is None:
        return named
    spaces = {name: task.space(arm) for name, arm in named.items()}
    own = {space.get("width") for space in spaces.values()} - {None}
    if len(own) > 1 or any(not isinstance(axis, tuple) or axis[1:] for axis in own):
        raise InputError(
            "The arms choose their own widths. Leave out widths, or take it from their spaces."
        )
    for arm in named.values():
        task.require_width(arm)
    return {
        k: dataclasses.replace(arm, space={**spaces[k], "width": [width]})
        for k, arm in named.items()
    }


def _plans(
    experiment: Experiment,
    tracks: Sequence[object],
    widths: Sequence[int | None],
    lengths: Sequence[int | None],
) -> Iterator[_Plan]:
    if (count := len(tracks) * len(widths) * len(lengths)) > MAX_CELLS:
        raise InputError(
            f"That is {count} cells or more, each a whole experiment; the limit is {MAX_CELLS}. "
            "List a few values on each axis, such as widths=[32, 128, 512]."
        )
    named, seen = named_arms(experiment), collections.Counter[str]()
    for track in map(as_task, tracks):
        seen[track.name] += 1
        name = track.name + f" ({seen[track.name]})" * (seen[track.name] > 1)
        for width, epochs in itertools.product(widths, lengths):
            task = track.changed(experiment.model, epochs, None if epochs else experiment.steps)
            yield _Plan(Place(name, width, task.epochs), task, _at_width(named, task, width))


def _work(plan: _Plan, runner: Runner) -> float:
    """About how much work the cell is. A cell that cannot be trained is refused here."""
    try:
        described = list(map(runner.describe, plan.arms.values()))
    except InputError as error:
        raise InputError(f"[{plan.place}] {error}") from None
    return sum((one.steps or 1) * ((one.step_flops or 0) + _STEP_OVERHEAD) for one in described)


def _in_step(
    cells: Sequence[Iterator[Study]], work: Sequence[float], listener: Listener
) -> Iterator[list[Study]]:
    """Every cell's study at each planned look. The cells take turns to train its seeds."""
    while True:
        studies = list[Study]()
        for k, batches in enumerate(cells):
            listener(CellsTrained(k, len(cells), sum(work[:k]) / sum(work)))
            if (study := next((one for one in batches if one.at_planned_look), None)) is None:
                return
            studies.append(study)
        yield studies


@recipe.kept
def suite(
    experiment: Experiment,
    tracks: "Sequence[Track | Objective | Task | str] | None" = None,
    widths: Sequence[int] | None = None,
    epochs: Sequence[int] | None = None,
    *,
    seeds: int | Literal["auto"] = 8,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    protocol: str = "retune",
    alpha: float = 0.05,
    margin: float | None = None,
    precision: str | None = None,
    max_seeds: int | None = None,
    trials: int | None = None,
    budget: str = "steps",
    start_from: starts.Source = None,
    max_runs: int | None = None,
    executor: object = None,
    timeout: float | None = None,
    sources: Paths = None,
    from_snapshot: bool = False,
    if_changed: str = "stop",
    read_only: Paths = None,
    on_run: OnRun | None = None,
    tensorboard: str | os.PathLike[str] | None = None,
    accept: str | Sequence[str] = (),
) -> Report:
    """Run an experiment in every cell of a grid, each tuned by itself, and give one verdict.

    The result is a `jb.Report`, whose `cells` are the cells' own.

    Args:
        experiment: What to compare. An axis that is left out keeps the experiment's own value.
        tracks: Each is a name or a `jb.Track`.
        widths: Each becomes both arms' knob `width`, which their model must take. It fills a
            script's `{width}`.
        epochs: Lengths of training, which fill a script's `{epochs}`. Two or more give a speed-up.
        seeds: The same ones in every cell. "auto" adds them until the whole suite is decided.
        out: A folder for the reports. A later suite there trains only the cells that it adds.
        start_from: An earlier run or race, for all cells; or a suite, whose most alike cell counts.

    The other arguments are those of `jb.run`.

    >>> experiment = jb.Experiment("tabular", jb.Arm(optax.sgd), jb.Arm(optax.adam))
    >>> [cell["epochs"] for cell in jb.suite(experiment, epochs=[2, 30]).to_dict()["cells"]]
    [2, 30]
    """
    started, named = time.perf_counter(), named_arms(experiment)
    settings = Settings(
        seeds, seed, protocol, alpha, margin, max_seeds, trials, budget, max_runs, accept
    )
    axes = (
        _axis("tracks", tracks, experiment.track),
        _axis("widths", widths, None),
        _axis("epochs", epochs, experiment.epochs),
    )
    plans = list(_plans(experiment, *axes))
    asked = {"tracks": tracks, "widths": widths, "epochs": epochs}
    given = {
        name: list(map(quoted, values)) if name == "tracks" else values
        for (name, own), values in zip(asked.items(), axes, strict=True)
        if own is not None
    }
    options = settings.given() | {"precision": precision}
    call = how_to_run("suite", "experiment", **given, **options, start_from=quoted(start_from))
    earlier = starts.of_cells(start_from, named, [plan.place for plan in plans])
    folders = [None if out is None else Path(out, folder_of(plan.place)) for plan in plans]
    first, places = plans[0].task, [plan.place for plan in plans]
    for cell in filter(None, folders):
        ownership.require_ours(cell, ownership.EXPERIMENT)
    with (
        workspace.claimed(first, out, Watch(on_run, tensorboard), ownership.SUITE) as listener,
        contextlib.ExitStack() as stack,
    ):
        runners: list[Runner] = []
        of_scripts = ScriptOptions(executor, timeout, sources, from_snapshot, if_changed, read_only)
        shared = RunnerOptions(seed, precision=precision, of_scripts=of_scripts)
        home = None if out is None else Path(out)
        for plan, folder in zip(plans, folders, strict=True):
            opening = shared._replace(folder=folder, listener=listener, siblings=runners, home=home)
            runners.append(stack.enter_context(plan.task.runner(opening)))
        work = list(map(_work, plans, runners))
        settings, _, arm_ids = workspace.fitted(
            [(r, p.arms) for r, p in zip(runners, plans, strict=True)], settings, listener, folders
        )
        math = checks.math_check(experiment.math_check, first)
        passed, as_written = math.passed if math else None, in_campaign.get()
        growing = [
            grow(
                runner,
                plan.arms,
                settings,
                own,
                math_passed=passed,
                in_campaign=as_written,
                arm_ids=ids,
            )
            for plan, runner, own, ids in zip(plans, runners, earlier, arm_ids, strict=True)
        ]
        done = until_decided(SuiteStudy(places, one) for one in _in_step(growing, work, listener))
        name, cells = experiment.name or done.studies[0].arms[1].name, list[Report]()
        alone = f"This is one of {len(plans)} cells, and is not corrected for the others."
        for study, place, folder in zip(done.studies, places, folders, strict=True):
            study, mechanism = checks.mechanism_check(experiment.mechanism_check, study)
            study, results = until_decided([study]), (math, mechanism)
            document = training.of_run(study, f"{name} [{place}]", call, results, caveat=alone)
            cells.append(workspace.publish(document, first, folder))
        whole = records.of_trained(done, name, call, time.perf_counter() - started)
        return workspace.publish(whole, first, out, cells)
