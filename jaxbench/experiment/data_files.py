"""The track that the data flags describe. Importing this is cheap, so that `--help` is quick."""

from collections.abc import Mapping
from typing import Any

from jaxbench.spec.errors import InputError


def chosen_track(name: object, data: Mapping[str, Any]) -> Any:
    """The track that is named, or the one made from the file `data["data"]`; None for neither.

    The other keys of `data` are the options of `Track.from_file`.
    """
    options = {key: value for key, value in data.items() if value not in (None, [])}
    path = options.pop("data", None)
    if path is None:
        if options:
            raise InputError(f"--{min(options)} describes a table. Give it with --data FILE.")
        return name
    if name is not None:
        raise InputError("Give --track or --data, not both.")
    from jaxbench.tracks.track import Track

    return Track.from_file(path, **options)
