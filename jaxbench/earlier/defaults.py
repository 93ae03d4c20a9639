"""The choices that release 0.3.0 made unasked, and that now have to be stated."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxbench.spec.runner import TrackFacts

RECORDED_AS = {"muon": "jb.muon"}
MEANING_OF = {"jb.muon": "muon", "muon": "optax_muon"}
"""In a ledger, "muon" has always meant optax's, so today's has another name there."""


def with_earlier_guesses(data: Mapping[str, Any], recorded: TrackFacts) -> dict[str, Any]:
    """The flags of a stored table, with what release 0.3.0 guessed and today's would ask for."""
    said = "Left out, as they look like identifiers: "
    lists = [note.removeprefix(said).removesuffix(".") for note in recorded.notes if said in note]
    dropped = [*(data.get("drop") or ()), *(name for text in lists for name in text.split(", "))]
    is_table = any(note.startswith("Predicting") for note in recorded.notes)
    task = data.get("task") or ("regression" if is_table and recorded.metric == "MSE" else None)
    return {**data, "drop": dropped, "task": task}


def flags_for(words: Sequence[str], recorded: TrackFacts) -> Iterator[str]:
    """The flags that say what release 0.3.0 took for granted in a command."""
    flags = {word.partition("=")[0] for word in words}
    if "script" in flags and "--higher-is-better" not in flags:
        yield "--lower-is-better"
    if "--data" in flags:
        guesses = with_earlier_guesses({}, recorded)
        yield from (f"--drop={name}" for name in guesses["drop"])
        if guesses["task"] and "--task" not in flags:
            yield f"--task={guesses['task']}"
