"""`jb.suite`: one experiment on several tracks, widths and lengths, with one verdict."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

from jaxbench.experiment.description import ArmsOnTask, Description
from jaxbench.experiment.designs import Grid
from jaxbench.experiment.entry_points import entry_point
from jaxbench.experiment.invocation import quoted, written
from jaxbench.experiment.options import Options
from jaxbench.judge.suite import Place
from jaxbench.runners.tasks import as_task, by_name
from jaxbench.spec.errors import InputError, require_count
from jaxbench.spec.experiment import Experiment, named_arms
from jaxbench.spec.runner import Task
from jaxbench.spec.runs import AnyArm

if TYPE_CHECKING:
    from jaxbench.scripts.objective import Objective
    from jaxbench.tracks.track import Track

MAX_CELLS = 200


def _axis(name: str, given: object, default: object) -> list[Any]:
    if given is None:
        return [default]
    values: list[Any] = [given]
    if isinstance(given, Iterable) and not isinstance(given, str):
        values = list(itertools.islice(given, MAX_CELLS + 1))
    if not values:
        raise InputError(f"{name} is empty. List at least one, or leave it out.")
    if name == "tracks":
        return list(dict.fromkeys(values))
    for value in values:
        require_count(f"Each of {name}", value)
    return list(dict.fromkeys(map(int, values)))


def _at_width(named: dict[str, AnyArm], task: Task, width: int | None) -> dict[str, AnyArm]:
    """The arms with a knob `width`, which also reaches any other function that takes one."""
    if width is None:
        return named
    spaces = {name: task.space(arm) for name, arm in named.items()}
    width_axes = {space.get("width") for space in spaces.values()} - {None}
    if len(width_axes) > 1 or any(not isinstance(axis, tuple) or axis[1:] for axis in width_axes):
        raise InputError(
            "The arms choose their own widths. Leave out widths, or take it from their spaces."
        )
    for arm in named.values():
        task.can.require_width(arm)
    return {
        name: dataclasses.replace(arm, space={**spaces[name], "width": [width]})
        for name, arm in named.items()
    }


def _cells(
    experiment: Experiment,
    tracks: Sequence[object],
    widths: Sequence[int | None],
    lengths: Sequence[int | None],
) -> Iterator[tuple[Place, ArmsOnTask]]:
    count = len(tracks) * len(widths) * len(lengths)
    if count > MAX_CELLS:
        raise InputError(
            f"That is {count} cells or more, each a whole experiment; the limit is {MAX_CELLS}. "
            "List a few values on each axis, such as widths=[32, 128, 512]."
        )
    named = named_arms(experiment)
    for name, track in by_name(as_task(given, experiment.baseline) for given in tracks).items():
        for width, epochs in itertools.product(widths, lengths):
            task = track.changed(experiment.model, epochs, None if epochs else experiment.steps)
            yield Place(name, width, task.epochs), ArmsOnTask(task, _at_width(named, task, width))


@entry_point
def suite(
    experiment: Experiment,
    tracks: "Sequence[Track | Objective | Task | str] | None" = None,
    widths: Sequence[int] | None = None,
    epochs: Sequence[int] | None = None,
    *,
    seeds: int | Literal["auto"] = 8,
    **options: Any,
) -> Description:
    """Run an experiment in every cell of a grid, each tuned by itself, and give one verdict.

    The result is a `jb.Report`, whose `cells` are the cells' own. A later suite in the same `out`
    trains only the cells that it adds. From a suite in `start_from`, the most alike cell counts.

    Args:
        experiment: What to compare. An axis that is left out keeps the experiment's own value.
        tracks: Each is a name or a `jb.Track`.
        widths: Each becomes both arms' knob `width`, which their model must take. It fills a
            script's `{width}`.
        epochs: Lengths of training, which fill a script's `{epochs}`. Two or more give a speed-up.
        seeds: The same ones in every cell. "auto" adds them until the whole suite is decided.
        **options: The shared ones.

    >>> experiment = jb.Experiment("tabular", jb.Arm(optax.sgd), jb.Arm(optax.adam))
    >>> [cell["epochs"] for cell in jb.suite(experiment, epochs=[2, 30]).to_dict()["cells"]]
    [2, 30]
    """
    named_arms(experiment)
    asked = {"tracks": tracks, "widths": widths, "epochs": epochs}
    defaults = {"tracks": experiment.track, "widths": None, "epochs": experiment.epochs}
    axes = {name: _axis(name, asked[name], defaults[name]) for name in asked}
    places, cells = zip(*_cells(experiment, *axes.values()), strict=True)
    shown = axes | {"tracks": list(map(quoted, axes["tracks"]))}
    given = [f"{name}={written(shown[name])}" for name in asked if asked[name] is not None]
    return Description(
        function="suite",
        cells=cells,
        design=Grid(places, experiment),
        options=Options.of(seeds=seeds, **options),
        subject=", ".join(["experiment", *given]),
        math_check=experiment.math_check,
    )
