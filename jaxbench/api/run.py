"""`jb.run`: from an experiment to a report."""

import os
import time
from collections.abc import Sequence
from typing import Literal

from jaxbench.experiment import against_standard, checks, recipe, starts, workspace
from jaxbench.experiment.invocation import how_to_run, quoted
from jaxbench.judge.looks import until_decided
from jaxbench.judge.study import grow
from jaxbench.progress.watching import OnRun, Watch
from jaxbench.project.sources import Paths
from jaxbench.report import training
from jaxbench.report.report import Report
from jaxbench.runners.tasks import as_task
from jaxbench.spec.experiment import Experiment, named_arms
from jaxbench.spec.runner import RunnerOptions, ScriptOptions
from jaxbench.tuning.settings import Settings


@recipe.kept
def run(
    experiment: Experiment,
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
    standard: bool = True,
) -> Report:
    """Tune both arms alike, train them on paired seeds, test, audit and report.

    Args:
        experiment: What to compare.
        seeds: The number of pairs, or "auto" to add them until the verdict is decided. Raising
            a number keeps the earlier pairs, and in the same `out` is held to a stricter level.
        seed: The root of every random stream.
        out: A folder for the report and for checkpoints, from which the same call carries on.
        protocol: "retune" tunes again in every seed. "fixed" trains only the located
            configuration, which is cheaper but does not cover tuning luck.
        alpha: The level of the test.
        margin: The share of what the baseline has left to gain within which a difference is
            negligible. By default it is 0.01 if the ideal score is known, and else there is none.
        precision: Of the products in training: "float32", "tensorfloat32", or "bfloat16" with
            float32 weights and optimizer. By default "tensorfloat32" where the device has it.
        max_seeds: Where "auto" gives up; 128 by default.
        trials: The runs that each seed tunes each arm on. By default 5 if no arm has more than one
            axis, and else 10 for each axis. Fewer make the tuning coarser, not narrower.
        budget: "steps" gives the arms as many examples. "compute" gives each the baseline's FLOPs,
            so that a dearer step means fewer steps.
        start_from: An earlier report or its folder. Each arm of the same name begins where that
            one's tuning seeds ended, and is searched afresh only if a wall has moved.
        max_runs: A cap on the runs. Seeds are given up to fit under it, as far as a verdict allows.
        executor: Where scripts run: `jb.Local`, any `concurrent.futures.Executor`, a Dask client or
            a submitit executor. By default, one at a time on this machine.
        timeout: The seconds after which a script's run has failed.
        sources: The files, folders or patterns that each script's run gets a copy of. By default
            what git does not ignore under the current folder, or else its code and settings.
        from_snapshot: Whether to carry on with the sources that `out` holds, if they have changed.
        if_changed: What to do if anything that the scripts' saved runs could read has changed:
            "stop" and name it, "restart" to train again, or "keep" the runs all the same.
        read_only: Large files or folders that the scripts never write to. It is needed only where
            the machine can neither give each run an overlay nor deny it writes.
        on_run: A function that is given each `jb.FinishedRun`, one at a time, as it ends.
        tensorboard: A folder for event files of every run's validation curve.
        accept: The codes of findings that are not to block the verdict.
        standard: Whether an optimizer that beats another baseline also meets `jb.standard()`.

    >>> report = jb.run(jb.Experiment("tabular", jb.Arm(optax.sgd), jb.Arm(optax.adam)))
    >>> report
    <Report: Helps: adam beats sgd, with ...% lower MSE (p = ...).>
    """
    started, arms = time.perf_counter(), named_arms(experiment)
    settings = Settings(
        seeds, seed, protocol, alpha, margin, max_seeds, trials, budget, max_runs, accept
    )
    task = as_task(experiment.track, experiment.model, experiment.epochs, experiment.steps)
    call = how_to_run(
        "run",
        "experiment",
        **settings.given(),
        precision=precision,
        standard=None if standard else False,
        start_from=quoted(start_from),
    )
    earlier = starts.of_arms(start_from, arms)
    of_scripts = ScriptOptions(executor, timeout, sources, from_snapshot, if_changed, read_only)
    options = RunnerOptions(seed, precision=precision, of_scripts=of_scripts)
    with workspace.opened(task, options, out, Watch(on_run, tensorboard)) as (runner, listener):
        usual = against_standard.arm_for(task, arms) if standard else None
        settings, usual, (ids,) = workspace.fitted(
            [(runner, arms)], settings, listener, [out], usual
        )
        math = checks.math_check(experiment.math_check, task)
        study = until_decided(
            grow(
                runner,
                arms,
                settings,
                earlier,
                math_passed=math.passed if math else None,
                arm_ids=ids,
            )
        )
        seconds = time.perf_counter() - started
        study, mechanism = checks.mechanism_check(experiment.mechanism_check, study)
        document = training.of_run(study, experiment.name, call, (math, mechanism), seconds)
        document = against_standard.added(document, study, runner, usual)
        workspace.hand_over(study, runner, listener, out)
        return workspace.publish(document, task, out)
