"""`jb.ablate`: which parts of an idea earn its gain."""

import dataclasses
import os
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from jaxbench.experiment import recipe, starts, workspace
from jaxbench.experiment.invocation import how_to_run, quoted, written
from jaxbench.judge import ablation
from jaxbench.judge.looks import until_decided
from jaxbench.judge.study import grow
from jaxbench.progress.watching import OnRun, Watch
from jaxbench.project.sources import Paths
from jaxbench.report import ablation as records
from jaxbench.report import ranking
from jaxbench.report.report import Report
from jaxbench.runners.tasks import as_task
from jaxbench.spec.errors import InputError
from jaxbench.spec.experiment import arm_name
from jaxbench.spec.model import ModelSpec
from jaxbench.spec.runner import RunnerOptions, ScriptOptions, Task
from jaxbench.spec.runs import AnyArm
from jaxbench.spec.space import plain_value
from jaxbench.tuning.settings import Settings

if TYPE_CHECKING:
    from jaxbench.scripts.objective import Objective
    from jaxbench.tracks.track import Track

_MOST_FACTORS = 4


def _variants(
    arm: AnyArm, off: Mapping[str, Any], design: ablation.Design, task: Task
) -> dict[str, AnyArm]:
    """The whole arm, and then each variant, by name."""
    space = task.space(arm)
    for name, value in off.items():
        is_pinned = name in space and space[name] == (plain_value(name, value),)
        if is_pinned or (name not in space and getattr(arm, name, ...) == value):
            raise InputError(f"{name} is {value!r} already. Give the value that switches it off.")
    named = {arm_name(arm, "whole"): arm}
    for lacking in design.variants[1:]:
        parts = [name for name in design.parts if name in lacking]
        variant = task.with_values(arm, {name: off[name] for name in parts})
        task.space(variant)
        named[f"no {'/'.join(parts)}"] = variant
    return {name: dataclasses.replace(own, name=name) for name, own in named.items()}


@recipe.kept
def ablate(
    arm: AnyArm,
    off: Mapping[str, Any],
    track: "Track | Objective | Task | str" = "tabular",
    *,
    factorial: bool = False,
    seeds: int | Literal["auto"] | None = None,
    seed: int = 0,
    model: ModelSpec = None,
    epochs: int | None = None,
    steps: int | None = None,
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
    """Switch off each part of an arm, tune every variant afresh, and test what each part gains.

    Args:
        arm: A `jb.Arm` or a `jb.Script`, with all its parts on.
        off: For each knob, or field of the `Arm`, the value that switches it off.
        factorial: Whether to train every combination of up to four parts. Each part's gain is then
            averaged over the others, and each pair's interaction is tested too.
        seeds: By default 8 for one test and one more for each doubling, as in `jb.race`.

    The other arguments are those of `jb.race`.

    >>> arm = jb.Arm(optax.sgd, {"learning_rate": jb.log(0.01, 0.1), "momentum": [0.9]})
    >>> [part["name"] for part in jb.ablate(arm, {"momentum": 0.0}, epochs=2).to_dict()["parts"]]
    ['momentum']
    """
    if not (isinstance(off, Mapping) and off and all(isinstance(name, str) for name in off)):
        raise InputError("off must name what to switch off, such as {'momentum': 0.0}.")
    if factorial and len(off) > _MOST_FACTORS:
        raise InputError(
            f"A factorial ablation takes up to {_MOST_FACTORS} parts, not {len(off)}. Choose "
            "fewer, or switch them off one at a time."
        )
    started, task = time.perf_counter(), as_task(track, model, epochs, steps)
    design = ablation.Design(tuple(off), factorial)
    named = _variants(arm, off, design, task)
    tests = max(len(design.parts), len(design.pairs))
    count = ranking.default_seeds(tests) if seeds is None else seeds
    settings = Settings(
        count, seed, protocol, alpha, margin, max_seeds, trials, budget, max_runs, accept
    )
    given = settings.given() | {"epochs": epochs, "steps": steps, "precision": precision}
    given |= {"factorial": factorial or None, "model": quoted(model)}
    subject = f"arm, {{{', '.join(f'{name!r}: ...' for name in off)}}}, {written(quoted(track))}"
    call = how_to_run("ablate", subject, **given, start_from=quoted(start_from))
    earlier = starts.of_arms(start_from, named)
    of_scripts = ScriptOptions(executor, timeout, sources, from_snapshot, if_changed, read_only)
    options = RunnerOptions(seed, precision=precision, of_scripts=of_scripts)
    with workspace.opened(task, options, out, Watch(on_run, tensorboard)) as (runner, listener):
        settings, _, (ids,) = workspace.fitted([(runner, named)], settings, listener, [out])
        studies = grow(runner, named, settings, earlier, arm_ids=ids)
        done = until_decided(ablation.Ablation(design, study) for study in studies)
        document = records.of(done, call, time.perf_counter() - started)
        workspace.hand_over(done.study, runner, listener, out)
        return workspace.publish(document, task, out)
