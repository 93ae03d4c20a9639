"""A script as JSON, and the baseline that an experiment's folder keeps for later ones.

scripts/baseline/               its sources, with the id of each in baseline.json
scripts/baseline-script.json    its fields, and the files that jaxbench's own output went to
"""

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxbench.project import sources
from jaxbench.project.snapshot import Snapshot
from jaxbench.scripts import pinning
from jaxbench.scripts.dispatch import FOLDER
from jaxbench.scripts.script import KeptScript, Script
from jaxbench.spec import secrets
from jaxbench.spec.errors import InputError, explained
from jaxbench.spec.space import Axis, Linear, Log
from jaxbench.storage import folders

_RECORD = "baseline-script.json"
_SOURCES = "baseline.json"


def _axis_to_json(axis: Axis) -> object:
    return list(axis) if isinstance(axis, tuple) else dataclasses.asdict(axis)


def _axis_from_json(axis: object) -> object:
    if not isinstance(axis, Mapping):
        return axis
    low = axis["low"]
    high = axis["high"]
    return Log(low, high, tuple(axis["bounds"])) if "bounds" in axis else Linear(low, high)


def fields(script: Script) -> dict[str, Any]:
    return {field.name: getattr(script, field.name) for field in dataclasses.fields(Script)}


def to_json(script: Script) -> dict[str, Any] | None:
    """The script's fields, with its secrets masked; None for a function."""
    if callable(script.command):
        return None
    command: str | list[str]
    if isinstance(script.command, str):
        command = secrets.masked(script.command)
    else:
        command = secrets.masked_words(script.words)
    return fields(script) | {
        "command": command,
        "replace": {old: secrets.masked(new) for old, new in (script.replace or {}).items()},
        "space": {name: _axis_to_json(axis) for name, axis in (script.space or {}).items()},
        "sources": sources.as_list(script.sources) or None,
    }


def from_json(stored: Mapping[str, Any], known: Mapping[str, str]) -> Script:
    """The reverse of `to_json`, with the secrets from `known` or from the environment."""
    command = stored["command"]
    unmasked = secrets.unmasked if isinstance(command, str) else secrets.unmasked_words
    edits = stored["replace"] or {}
    restored = {
        "command": unmasked(command, known),
        "replace": {old: secrets.unmasked(new, known) for old, new in edits.items()},
        "space": {name: _axis_from_json(axis) for name, axis in stored["space"].items()},
    }
    return Script(**{**stored, **restored})


def keep_baseline(out: Path, script: Script, taken: Snapshot, outputs: frozenset[str]) -> None:
    """Keep an experiment's baseline, in place of any earlier one."""
    folder = out / FOLDER
    if not (isinstance(script, KeptScript) and script.kept_in == out):
        with explained(f"write in {folder}"):
            (folder / _RECORD).unlink(missing_ok=True)
            pinning.keep(folder / _SOURCES, taken)
            record = {"script": to_json(script), "outputs": sorted(outputs)}
            folders.put(folder / _RECORD, json.dumps(record, indent=1))


def _record(out: Path) -> Mapping[str, Any]:
    try:
        record: Mapping[str, Any] = json.loads((out / FOLDER / _RECORD).read_bytes())
    except (OSError, ValueError):
        raise InputError(
            f"{out} keeps no baseline script. Give the folder of a finished experiment on scripts, "
            "from release 0.4 on. In the engine, start_from= reuses an unchanged arm's runs."
        ) from None
    return record


def baseline_in(out: str | os.PathLike[str]) -> KeptScript:
    """The baseline of the experiment in a folder, with its sources as they were."""
    folder = Path(out).resolve()
    stored = _record(folder)["script"]
    if stored is None:
        raise InputError(
            f"The baseline in {folder} is a function, which is not kept. Give that function again, "
            "and the folder as start_from=."
        )
    return KeptScript(**fields(from_json(stored, {})), kept_in=folder)


def sources_of(script: KeptScript) -> tuple[Snapshot, frozenset[str]]:
    """A kept baseline's snapshot, and the files that its experiment's own output went to."""
    outputs = frozenset(_record(script.kept_in)["outputs"])
    return pinning.kept(script.kept_in / FOLDER / _SOURCES), outputs
