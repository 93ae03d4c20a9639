"""From whatever a user gives as a track to the task that trains on it."""

import collections
from collections.abc import Iterable

from jaxbench.scripts.objective import Objective, ScriptTask
from jaxbench.spec.experiment import require_length, require_track
from jaxbench.spec.function import Function
from jaxbench.spec.runner import Task


def as_task(
    track: object,
    arm: object,
    model: object = None,
    epochs: int | None = None,
    steps: int | None = None,
) -> Task:
    """The task for a track or its name, with an experiment's own model and length.

    An objective is trained as its first `arm` needs.
    """
    if isinstance(track, Objective) and isinstance(arm, Function):
        from jaxbench.runners.functions import FunctionTask

        track = FunctionTask(track)
    if isinstance(track, Objective):
        track = ScriptTask(track)
    if not isinstance(track, Task):
        from jaxbench.runners.engine import TrackTask  # Only a track needs JAX.

        track = TrackTask(require_track(track))  # type: ignore[arg-type]
    require_length(epochs, steps)
    return track.changed(model, epochs, steps)


def by_name(tasks: Iterable[Task]) -> dict[str, Task]:
    """The tasks by their names. One that repeats an earlier name gets a number."""
    seen = collections.Counter[str]()
    named = {}
    for task in tasks:
        seen[task.name] += 1
        named[task.name + (f" ({seen[task.name]})" if seen[task.name] > 1 else "")] = task
    return named
