"""`jb.race`: several arms, tuned alike, ranked and tested against the first."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from jaxbench.experiment.description import ArmsOnTask, Description
from jaxbench.experiment.designs import Race
from jaxbench.experiment.entry_points import entry_point
from jaxbench.experiment.invocation import quoted, written
from jaxbench.experiment.options import Options
from jaxbench.report import ranking
from jaxbench.runners.tasks import as_task
from jaxbench.spec.errors import InputError
from jaxbench.spec.experiment import arm_name
from jaxbench.spec.model import ModelSpec
from jaxbench.spec.runner import Task
from jaxbench.spec.runs import AnyArm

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
        name = arm_name(arm, f"arm {place}")
        if name in arms:
            raise InputError(f"Two arms are called {name!r}. Enter each once, or set Arm(name=).")
        arms[name] = arm
    return arms


@entry_point
def race(
    arms: Sequence[AnyArm | str],
    track: "Track | Objective | Task | str" = "tabular",
    *,
    seeds: int | Literal["auto"] | None = None,
    model: ModelSpec = None,
    epochs: int | None = None,
    steps: int | None = None,
    second_knob: bool = False,
    standard: bool = True,
    **options: Any,
) -> Description:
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
        standard: As in `jb.run`.
        **options: The shared ones.

    >>> [arm["name"] for arm in jb.race(["sgd", "adam"]).to_dict()["ranking"]]
    ['adam', 'sgd']
    """
    task = as_task(
        track, arms[0] if isinstance(arms, Sequence) and arms else None, model, epochs, steps
    )
    named = _named(arms, task, second_knob)
    count = ranking.default_seeds(len(named) - 1) if seeds is None else seeds
    return Description(
        function="race",
        cells=[ArmsOnTask(task, named)],
        design=Race(standard),
        options=Options.of(seeds=count, **options),
        subject=f"{written(list(map(quoted, arms)))}, {written(quoted(track))}",
        shown={
            "epochs": epochs,
            "steps": steps,
            "second_knob": second_knob or None,
            "standard": None if standard else False,
            "model": quoted(model),
        },
    )
