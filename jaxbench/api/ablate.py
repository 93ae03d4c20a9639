"""`jb.ablate`: which parts of an idea earn its gain."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from jaxbench.experiment.description import ArmsOnTask, Description
from jaxbench.experiment.designs import Variants
from jaxbench.experiment.entry_points import entry_point
from jaxbench.experiment.invocation import quoted, written
from jaxbench.experiment.options import Options
from jaxbench.judge import ablation
from jaxbench.report import ranking
from jaxbench.runners.tasks import as_task
from jaxbench.spec.errors import InputError
from jaxbench.spec.experiment import arm_name
from jaxbench.spec.model import ModelSpec
from jaxbench.spec.runner import Task
from jaxbench.spec.runs import AnyArm
from jaxbench.spec.space import plain_value

if TYPE_CHECKING:
    from jaxbench.scripts.objective import Objective
    from jaxbench.tracks.track import Track

_MOST_FACTORS = 4


def _variants(
    arm: AnyArm, off: Mapping[str, Any], design: ablation.Parts, task: Task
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
    return {name: dataclasses.replace(variant, name=name) for name, variant in named.items()}


@entry_point
def ablate(
    arm: AnyArm,
    off: Mapping[str, Any],
    track: "Track | Objective | Task | str" = "tabular",
    *,
    factorial: bool = False,
    seeds: int | Literal["auto"] | None = None,
    model: ModelSpec = None,
    epochs: int | None = None,
    steps: int | None = None,
    **options: Any,
) -> Description:
    """Switch off each part of an arm, tune every variant afresh, and test what each part gains.

    Args:
        arm: A `jb.Arm` or a `jb.Script`, with all its parts on.
        off: For each knob, or field of the `Arm`, the value that switches it off.
        factorial: Whether to train every combination of up to four parts. Each part's gain is then
            averaged over the others, and each pair's interaction is tested too.
        seeds: By default 8 for one test and one more for each doubling, as in `jb.race`.
        track, model, epochs, steps: As in `jb.race`.
        **options: The shared ones.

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
    task = as_task(track, arm, model, epochs, steps)
    design = ablation.Parts(tuple(off), factorial)
    named = _variants(arm, off, design, task)
    tests = max(len(design.parts), len(design.pairs))
    count = ranking.default_seeds(tests) if seeds is None else seeds
    parts = ", ".join(f"{name!r}: ..." for name in off)
    return Description(
        function="ablate",
        cells=[ArmsOnTask(task, named)],
        design=Variants(design),
        options=Options.of(seeds=count, **options),
        subject=f"arm, {{{parts}}}, {written(quoted(track))}",
        shown={
            "epochs": epochs,
            "steps": steps,
            "factorial": factorial or None,
            "model": quoted(model),
        },
    )
