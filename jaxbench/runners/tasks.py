"""From whatever a user gives as a track to the task that trains on it."""

from collections.abc import Mapping
from typing import Any

from jaxbench.spec.errors import InputError
from jaxbench.spec.experiment import require_track
from jaxbench.spec.runner import Task


def as_task(track: object, model: object = None, epochs: int | None = None) -> Task:
    """The task for a track or its name, with an experiment's own model and length."""
    if not isinstance(track, Task):
        from jaxbench.runners.engine import TrackTask  # Only a track needs JAX.

        track = TrackTask(require_track(track))  # type: ignore[arg-type]
    return track.changed(model, epochs)


def chosen_track(name: object, data: Mapping[str, Any]) -> Any:
    """The track that is named, or the one made from the file `data["data"]`; None for neither.

    The other keys of `data` are the options of `Track.from_file`.
    """
    options = {key: value for key, value in data.items() if value not in (None, [])}
    if (path := options.pop("data", None)) is None:
        if options:
            raise InputError(f"--{min(options)} describes a table. Give it with --data FILE.")
        return name
    if name is not None:
        raise InputError("Give --track or --data, not both.")
    from jaxbench.tracks.track import Track

    return Track.from_file(path, **options)
