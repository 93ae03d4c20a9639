"""`jb.race`: several arms, tuned alike, ranked and tested against the first."""

import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from jaxbench.experiment import against_standard, recipe, starts, workspace
from jaxbench.experiment.invocation import how_to_run, quoted, written
from jaxbench.judge.looks import until_decided
from jaxbench.judge.study import grow
from jaxbench.progress.watching import OnRun, Watch
from jaxbench.project.sources import Paths
from jaxbench.report import ranking, training
from jaxbench.report.report import Report
from jaxbench.runners.tasks import as_task
from jaxbench.spec.errors import InputError
from jaxbench.spec.experiment import arm_name
from jaxbench.spec.model import ModelSpec
from jaxbench.spec.runner import RunnerOptions, ScriptOptions, Task
from jaxbench.spec.runs import AnyArm
from jaxbench.tuning.settings import Settings

if TYPE_CHECKING:
    from jaxbench.scripts.objective import Objective
    from jaxbench.tracks.track import Track


def _named(given: Sequence[AnyArm | str], task: Task, second_knob: bool) -> dict[str, AnyArm]:
    if isinstance(given, str) or not isinstance(given, Sequence) or len(given) < 2:
        raise InputError("A race needs a list of two or more optimizer names or arms.")
    arms = {}
    for place, arm in enumerate(given, start=1):
        if isinstance(arm, str):
            from jaxbench.learners import optimizers

            arm = optimizers.named(arm, second_knob)
        task.space(arm)
        if (name := arm_name(arm, f"arm {place}")) in arms:
            raise InputError(f"Two arms are called {name!r}. Enter each once, or set Arm(name=).")
        arms[name] = arm
    return arms


@recipe.kept
def race(
    arms: Sequence[AnyArm | str],
    track: "Track | Objective | Task | str" = "tabular",
    *,
    seeds: int | Literal["auto"] | None = None,
    seed: int = 0,
    model: ModelSpec = None,
    epochs: int | None = None,
    out: str | os.PathLike[str] | None = None,
    protocol: str = "retune",
    alpha: float = 0.05,
    margin: float | None = None,
    precision: str | None = None,
    max_seeds: int | None = None,
    trials: int | None = None,
    second_knob: bool = False,
    budget: str = "steps",
    start_from: starts.Source = None,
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
    accept: str | Sequence[str] = (),
    standard: bool = True,
) -> Report:
    """Tune several arms alike, rank them, and test each against the first.

    Args:
        arms: Arms, or the names of optax optimizers.
        track: A name or a `jb.Track`; or for `jb.Script` arms, a `jb.Objective`.
        seeds: By default 8 for one rival and one more for each doubling, so that a clear win
            survives Holm's correction. "auto" adds seeds until every rival is decided.
        model: In place of the track's, for arms that bring none.
        epochs: In place of the track's.
        steps: The length of training, in place of `epochs`.
        second_knob: Whether each named optimizer also tunes its weight decay, or else its momentum.

    The other arguments are those of `jb.run`.

    >>> [arm["name"] for arm in jb.race(["sgd", "adam"]).to_dict()["ranking"]]
    ['adam', 'sgd']
    """
    started, task = time.perf_counter(), as_task(track, model, epochs, steps)
    named = _named(arms, task, second_knob)
    count = ranking.default_seeds(len(named) - 1) if seeds is None else seeds
    settings = Settings(
        count, seed, protocol, alpha, margin, max_seeds, trials, budget, max_runs, accept
    )
    given = settings.given() | {"epochs": epochs, "steps": steps, "precision": precision}
    given |= {
        "second_knob": second_knob or None,
        "standard": None if standard else False,
        "model": quoted(model),
    }
    subject = f"{written(list(map(quoted, arms)))}, {written(quoted(track))}"
    call = how_to_run("race", subject, **given, start_from=quoted(start_from))
    earlier = starts.of_arms(start_from, named)
    of_scripts = ScriptOptions(executor, timeout, sources, from_snapshot, if_changed, read_only)
    options = RunnerOptions(seed, precision=precision, of_scripts=of_scripts)
    with workspace.opened(task, options, out, Watch(on_run, tensorboard)) as (runner, listener):
        usual = against_standard.arm_for(task, named) if standard else None
        settings, usual, (ids,) = workspace.fitted(
            [(runner, named)], settings, listener, [out], usual
        )
        study = until_decided(grow(runner, named, settings, earlier, arm_ids=ids))
        document = training.of_race(study, call, time.perf_counter() - started)
        document = against_standard.added(document, study, runner, usual)
        workspace.hand_over(study, runner, listener, out)
        return workspace.publish(document, task, out)
