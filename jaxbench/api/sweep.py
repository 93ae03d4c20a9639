"""`jb.sweep`: a runner offered directly, with no tuning and no verdict."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxbench.experiment import workspace
from jaxbench.progress.watching import OnRun, Watch
from jaxbench.project.sources import Paths
from jaxbench.report import records, serial
from jaxbench.report.report import SCRIPTS_OWN_WEIGHTS
from jaxbench.report.sweep import Origin, Sweep, SweepRecord, save
from jaxbench.runners.tasks import as_task
from jaxbench.spec.errors import InputError, require_count
from jaxbench.spec.events import Notice, Planned
from jaxbench.spec.experiment import arm_name
from jaxbench.spec.model import ModelSpec
from jaxbench.spec.runner import RunnerOptions, ScriptOptions, Task
from jaxbench.spec.runs import AnyArm, Configs, Jobs
from jaxbench.spec.seeds import Seeds
from jaxbench.spec.space import Config, as_space, plain_value, with_floats
from jaxbench.storage import ownership, scratch
from jaxbench.tuning import spaces

if TYPE_CHECKING:
    from jaxbench.models.base import Weights
    from jaxbench.scripts.objective import Objective
    from jaxbench.tracks.track import Track

_MOST_RUNS = 10_000_000


def _checked(configs: object, arm: AnyArm, task: Task) -> list[Config]:
    """`configs` as plain values, with the knobs that the arm's space sets to a single value.

    It makes few calls for each configuration, as there may be thousands.
    """
    listed = configs if isinstance(configs, Sequence) else ()
    if not (listed and all(issubclass(kind, Mapping) for kind in set(map(type, listed)))):
        raise InputError("configs must be a list of dicts, such as [{'learning_rate': 0.01}].")
    axes = as_space(arm.space).items() if getattr(arm, "space", None) else ()
    fixed = {name: axis[0] for name, axis in axes if isinstance(axis, tuple) and len(axis) == 1}
    rows = [{**fixed, **config} for config in listed]
    for names in dict.fromkeys(map(tuple, rows)):
        task.can.require_knobs(arm, names)
    for name in {name for row in rows for name in row}:
        having = [row for row in rows if name in row]
        values = [row[name] for row in having]
        if set(map(type, values)) <= {float, np.float32, np.float64} and np.isfinite(values).all():
            values = np.array(values, np.float64).tolist()
        else:
            values = with_floats([plain_value(name, value) for value in values])
        for row, value in zip(having, values, strict=True):
            row[name] = value
    return list(rows)


def sweep(
    track: "Track | Objective | Task | str",
    arm: AnyArm,
    configs: Sequence[Mapping[str, object]] | None = None,
    *,
    seeds: int = 8,
    seed: int = 0,
    model: ModelSpec = None,
    epochs: int | None = None,
    out: str | os.PathLike[str] | None = None,
    precision: str | None = None,
    points: int | None = None,
    max_runs: int | None = None,
    executor: object = None,
    timeout: float | None = None,
    sources: Paths = None,
    from_snapshot: bool = False,
    if_changed: str = "stop",
    read_only: Paths = None,
    steps: int | None = None,
    on_run: OnRun | None = None,
    tensorboard: str | os.PathLike[str] | None = None,
) -> Sweep:
    """Train every configuration on every seed.

    Args:
        track: A name or a `jb.Track`.
        arm: What to train.
        configs: The hyperparameters of each row; by default the whole starting grid of the
            arm's space. A knob to which that space gives a single value may be left out.
        seeds: How many seeds. They are the ones that `jb.run` confirms on.
        seed: The root of all of them.
        model: In place of the track's, if the arm brings none.
        epochs: In place of the track's.
        steps: The length of training, in place of `epochs`.
        out: A folder for the sweep and every run's weights, from which the same call carries on.
        precision: As in `jb.run`.
        points: On each learning curve; at most one a step. By default 10, or fewer where scoring
            would cost more than training.
        max_runs: A larger sweep is refused.
        executor, timeout, sources, from_snapshot, if_changed, read_only: For a `jb.Script` on a
            `jb.Objective`, as in `jb.run`. Its curves are the values that it printed.
        on_run, tensorboard: As in `jb.run`.

    >>> grid = jb.sweep("tabular", jb.Arm(optax.adam), seeds=2, epochs=2, points=4)
    >>> grid.curves.shape, grid.steps
    ((3, 2, 4), array([ 4,  8, 12, 16]))
    """
    require_count("seeds", seeds, most=_MOST_RUNS)
    require_count("seed", seed, least=0)
    if points is not None:
        require_count("points", points)
    task = as_task(track, arm, model, epochs, steps)
    if configs is None:
        configs = spaces.grid(task.space(arm), _MOST_RUNS // seeds)
        if not configs:
            raise InputError(f"The arm's whole grid is over {_MOST_RUNS:,} runs. Pass configs=.")
    rows = _checked(configs, arm, task)
    require_count(
        "configs times seeds", len(rows) * seeds, most=min(max_runs or _MOST_RUNS, _MOST_RUNS)
    )
    jobs = Jobs.grid(arm, Configs.of(rows), Seeds.of(seed, range(seeds)))
    of_scripts = ScriptOptions(executor, timeout, sources, from_snapshot, if_changed, read_only)
    options = RunnerOptions(seed, precision=precision, of_scripts=of_scripts)
    options = options._replace(points=points)
    watch = Watch(on_run, tensorboard)
    with workspace.opened(task, options, out, watch, ownership.SWEEP) as (runner, listener):
        higher = {runner.setup.track: runner.setup.higher_is_better}
        listener(Planned({arm: arm_name(arm, "arm")}, len(jobs), len(jobs), higher))
        if runner.can.separate_runs:
            noun = "runs" if len(jobs) > 1 else "run"
            listener(Notice(f"This takes {len(jobs):,} {noun}."))
        (runs,) = runner.train("training", [jobs], keep_weights=True)
    setup = runner.setup

    def retrain(config: int, number: int) -> "Weights":
        if setup.selected_by:
            raise InputError(SCRIPTS_OWN_WEIGHTS)
        from jaxbench.storage.engine_runs import EngineRuns

        job = Jobs(arm, Configs.of([rows[config]]), Seeds.of(seed, [number]))
        same_precision = options._replace(precision=setup.precision)
        with scratch.folder() as place:
            with workspace.opened(task, same_precision, place) as (again, _):
                (run,) = again.train("training", [job], keep_weights=True)
            if not np.allclose(run.test[0], result.test[config, number], 0.01, equal_nan=True):
                warnings.warn(
                    f"Trained again, the run scores {run.test[0]:.4g} and not "
                    f"{result.test[config, number]:.4g}. Its code or arrays have changed, or its "
                    "training is unstable. Run the sweep with out= to keep the weights themselves.",
                    stacklevel=3,
                )
            weights = EngineRuns(place).weights(run.ids[0])
            if weights is None:
                raise InputError(f"Cannot save the weights in {place}. Free some space there.")
            return weights

    def grid(values: np.ndarray) -> np.ndarray:
        return values.reshape(len(rows), seeds, *values.shape[1:])

    result = Sweep(
        configs=rows,
        validation=grid(runs.validation).copy(),
        test=grid(runs.test),
        curves=grid(runs.curves),
        steps=np.array(setup.budget.marks if setup.budget else range(1, runs.curves.shape[1] + 1)),
        probes={name: grid(values) for name, values in runs.probes.items()},
    )
    name = arm_name(arm, "arm")
    direction = records.direction(setup.higher_is_better)
    record = SweepRecord(
        "sweep", serial.FORMAT_VERSION, name, setup.track, setup.metric, direction, seed, rows
    )
    metrics = {name: grid(values) for name, values in runs.metrics.items()}
    folder = None if out is None else Path(out)
    result._with(Origin(record, metrics, grid(runs.ids.astype("S")), folder, retrain))
    if folder and task.can.is_primary():
        try:
            save(result, folder)
        except InputError as error:  # The result survives.
            warnings.warn(str(error), stacklevel=2)
    return result
