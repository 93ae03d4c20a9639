"""`jb.suite`: one experiment on several tracks, widths and lengths, with one verdict."""

import collections
import contextlib
import dataclasses
import itertools
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from jaxbench.api import pair, progress, starts, study
from jaxbench.api.invocation import how_to_run, quoted
from jaxbench.api.workspace import claimed, publish
from jaxbench.engine import hosts
from jaxbench.engine.trainer import Trainer
from jaxbench.judge import audit
from jaxbench.judge import suite as pooling
from jaxbench.judge.study import Look, Study, TrainedArm
from jaxbench.protocol.stages import Settings
from jaxbench.report import training
from jaxbench.report.report import Report
from jaxbench.report.suites import records, report
from jaxbench.report.suites.document import folder_of
from jaxbench.spec import experiment as arms
from jaxbench.spec.errors import InputError, require_count
from jaxbench.spec.experiment import Arm, Experiment
from jaxbench.spec.model import name_of
from jaxbench.storage.store import Store
from jaxbench.tracks.track import Track, prepare

MAX_CELLS = 200
_STEP_OVERHEAD = 1e6
"""The FLOPs that take as long as a step which does nothing, for guessing the time left."""


class _Plan(NamedTuple):
    place: pooling.Place
    track: Track
    arms: dict[str, Arm]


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


def _at_width(named: dict[str, Arm], track: Track, width: int | None) -> dict[str, Arm]:
    """The arms with a knob `width`, which also reaches any other function that takes one."""
    if width is None:
        return named
    spaces = {name: arms.search_space(arm, track.model) for name, arm in named.items()}
    own = {space.get("width") for space in spaces.values()} - {None}
    if len(own) > 1 or any(not isinstance(axis, tuple) or axis[1:] for axis in own):
        raise InputError(
            "The arms choose their own widths. Leave out widths, or take it from their spaces."
        )
    for arm in named.values():
        model = arms.receivers(arm, track.model)[1]
        if "width" not in model.defaults:
            raise InputError(
                f"The model {name_of(arms.model_of(arm, track.model))} on {track.name} has no "
                "parameter `width`. Give it one, or leave out widths."
            )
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
    named, seen = pair.named_arms(experiment), collections.Counter[str]()
    for given in tracks:
        name = str(prepare(given).name)
        seen[name] += 1
        name += f" ({seen[name]})" * (seen[name] > 1)
        for width, epochs in itertools.product(widths, lengths):
            track = prepare(given, experiment.model, epochs)
            yield _Plan(
                pooling.Place(name, width, track.epochs), track, _at_width(named, track, width)
            )


def _work(plan: _Plan, trainer: Trainer) -> float:
    """Trace both arms, so that whatever cannot be trained is refused before anything is."""
    try:
        found = [study.first_run(arm, trainer) for arm in plan.arms.values()]
    except InputError as error:
        raise InputError(f"[{plan.place}] {error}") from None
    return sum(one.feed.budget.steps * (one.written.step_flops + _STEP_OVERHEAD) for one in found)


def _until_decided(
    plans: Sequence[_Plan],
    growing: Sequence[Iterator[Study]],
    work: Sequence[float],
    bar: progress.Bar,
) -> tuple[list[Study], pooling.Pooled, list[Look]]:
    """Every cell takes each look's seeds in turn, until the suite as a whole is decided."""
    looks: list[Look] = []
    while True:
        studies = [next(growing[k]) for k in bar.cells(work)]
        evidence, first = [one.evidence()[0] for one in studies], studies[0]
        pairs = zip(plans, evidence, strict=True)
        pooled = pooling.judge(
            [pooling.Cell(p.place, e, audit.examine(e).findings) for p, e in pairs]
        )
        p_value = pooled.test.p_value if pooled.test else 1.0
        looks.append(
            Look(first.seeds, first.settings.alpha * evidence[0].share, p_value, [pooled.practical])
        )
        if pooled.decided or first.seeds == max(first.settings.looks()):
            return studies, pooled, looks


def _step_sizes(one: Study) -> dict[str, list[float]]:
    def chosen(arm: TrainedArm) -> list[float]:
        knob = arm.evidence.step_size or ""
        return (
            arm.tuned.confirmed.winners()[knob].tolist()
            if knob in arm.tuned.entrant.retuned
            else []
        )

    return {
        role: own for role, own in zip(records.ROLES, map(chosen, one.arms), strict=True) if own
    }


def suite(
    experiment: Experiment,
    tracks: Sequence[Track | str] | None = None,
    widths: Sequence[int] | None = None,
    epochs: Sequence[int] | None = None,
    *,
    seeds: int | Literal["auto"] = 8,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    protocol: str = "retune",
    alpha: float = 0.05,
    margin: float = 0.01,
    precision: str | None = None,
    max_seeds: int | None = None,
    trials: int | None = None,
    budget: str = "steps",
    start_from: starts.Source = None,
) -> report.SuiteReport:
    """Run an experiment in every cell of a grid, each tuned by itself, and give one verdict.

    The result is a `jb.Report`, whose `cells` are the cells' own.

    Args:
        experiment: What to compare. An axis that is left out keeps the experiment's own value.
        tracks: Names or `jb.Track`s.
        widths: Each becomes both arms' knob `width`, which their model must take.
        epochs: Lengths of training. Two or more give a speed-up.
        seeds: The same ones in every cell. "auto" adds them until the whole suite is decided.
        out: A folder for the reports. A later suite there trains only the cells that it adds.
        start_from: An earlier run or race, for all cells; or a suite, whose most alike cell counts.

    The other arguments are those of `jb.run`.

    >>> experiment = jb.Experiment("tabular", jb.Arm(optax.sgd), jb.Arm(optax.adam))
    >>> [cell["epochs"] for cell in jb.suite(experiment, epochs=[2, 30]).to_dict()["cells"]]
    [2, 30]
    """
    started, experiment = time.perf_counter(), pair.require_experiment(experiment)
    settings = Settings(seeds, seed, protocol, alpha, margin, max_seeds, trials, budget)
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
    options = dataclasses.asdict(settings) | {"precision": precision}
    call = how_to_run("suite", "experiment", **given, **options, start_from=quoted(start_from))
    earlier = starts.of_cells(start_from, plans[0].arms, [plan.place for plan in plans])
    folders = [None if out is None else Path(out, folder_of(plan.place)) for plan in plans]
    with claimed(out), progress.bar() as bar, contextlib.ExitStack() as stack:
        trainers: list[Trainer] = []
        for plan, folder in zip(plans, folders, strict=True):
            shared = next((t.data for t in trainers if t.track.draw is plan.track.draw), None)
            trainer = Trainer(
                plan.track, seed, precision, Store(folder) if folder else None, bar, data=shared
            )
            trainers.append(stack.enter_context(trainer))
        work = list(map(_work, plans, trainers))
        math = pair.math_check(experiment.math_check)
        growing = [
            study.growing(plan.arms, settings, trainer, folder, math, starts=own)
            for plan, trainer, folder, own in zip(plans, trainers, folders, earlier, strict=True)
        ]
        studies, pooled, looks = _until_decided(plans, growing, work, bar)
        name, cells = experiment.name or studies[0].arms[1].name, list[Report]()
        for one, plan, folder in zip(studies, plans, folders, strict=True):
            alone = f"This is one of {len(plans)} cells, and is not corrected for the others."
            own = pair.document(
                one.looked(),
                f"{name} [{plan.place}]",
                experiment.mechanism_check,
                math,
                call,
                alone,
            )
            cells.append(publish(own, folder))
        limits = [
            f"The verdict and the trends speak of these {len(plans)} cells only.",
            *dict.fromkeys(line for one in studies for line in training.limitations(one)[1:]),
        ]
        metrics, chosen = [one.setup.metric for one in studies], list(map(_step_sizes, studies))
        document = records.of(pooled, name, metrics, chosen, looks, call, "\n".join(limits))
        document = dataclasses.replace(
            document,
            verdict=document.verdict
            + training.advice(dataclasses.replace(studies[0], looks=looks)),
            seed=seed,
            budget=budget,
            protocol=protocol,
            tuned_on="validation",
            runtime_sec=time.perf_counter() - started,
            resumed_runs=sum(one.resumed for one in studies),
            environment={**document.environment, **studies[0].setup.environment},
        )
        result = report.issue(document, out if hosts.is_primary() else None, cells)
        result.folder = result.folder if hosts.is_primary() or out is None else Path(out)
        return result
