"""The track that the data flags describe. Importing this is cheap, so that `--help` is quick."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from jaxbench.spec.errors import InputError

if TYPE_CHECKING:
    from jaxbench.spec.runner import TrackFacts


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


def with_earlier_guesses(data: Mapping[str, Any], recorded: "TrackFacts") -> dict[str, Any]:
    """The flags of a stored table, with what release 0.3.0 guessed and today's would ask for."""
    said = "Left out, as they look like identifiers: "
    lists = [note.removeprefix(said).removesuffix(".") for note in recorded.notes if said in note]
    dropped = [*(data.get("drop") or ()), *(name for text in lists for name in text.split(", "))]
    is_table = any(note.startswith("Predicting") for note in recorded.notes)
    task = data.get("task") or ("regression" if is_table and recorded.metric == "MSE" else None)
    return {**data, "drop": dropped, "task": task}
