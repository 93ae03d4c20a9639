"""Telling what jaxbench made in a folder from what is someone else's.

Each name is known by what it holds, so that the folders of every release are recognised, and so
that a file which the user has put in the place of one of ours is not.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from jaxbench.spec.errors import InputError, listing

LOCK = ".lock"
EXPORT_MARK = ".jaxbench-export"
"""An empty file that keeps an export out of snapshots."""

REPORT = ("report.json", "report.md", "report.html", "report.csv", "report.tex", "earlier")
TRAINING = ("events.jsonl", "checkpoints", "scripts")
EXPERIMENT = (*REPORT, *TRAINING, "recipe", "model")
SUITE = (*REPORT, *TRAINING, "recipe", "cells")
FIGURES = ("gains.pdf", "step_sizes.pdf")
BENCHMARK = (*SUITE, *FIGURES)
SWEEP = (*TRAINING, "sweep.json", "sweep.npz", "earlier")
CAMPAIGN = (
    *("ledger.jsonl", "locks", "files", "attempts", "checks", "ablations", "checkpoints"),
    *("campaign.html", "INSTRUCTIONS.md"),
)
ON_A_TREE = (".gitignore", "workers.json")
"""The names that each kind of command may write. A campaign on a tree has a few more."""

Recogniser = Callable[[Path], bool]


def _stored(path: Path) -> Mapping[str, object]:
    """The keys of one of our JSON files; none for any other file."""
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    is_ours = isinstance(stored, dict) and stored.keys() & {"format_version", "bench_report"}
    return stored if is_ours and "kind" in stored else {}


def _is_page(path: Path) -> bool:
    files = _stored(path.with_name("report.json")).get("files")
    return isinstance(files, list) and path.name in files


def _begins(pattern: bytes) -> Recogniser:
    def is_ours(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(re.match(pattern, file.read(200)))

    return is_ours


def _holds(*patterns: str) -> Recogniser:
    """Recognises a folder that is empty, or has a path that matches one of these glob patterns."""

    def is_ours(path: Path) -> bool:
        is_empty = all(name.startswith(".") for name in os.listdir(path))
        return is_empty or any(any(path.glob(pattern)) for pattern in patterns)

    return is_ours


def _recorded_in(name: str) -> Recogniser:
    """Recognises a folder that is empty, or has our record of this name, which is written first."""
    is_record = _begins(rb'\{\s*"format_version"')
    return lambda path: _holds()(path) or is_record(path / name)


def _is_a_campaigns(path: Path) -> bool:
    """Whether the path lies beside a campaign's ledger, or the lock that a failed start left."""
    ledger = path.with_name("ledger.jsonl")
    has_ledger = ledger.is_file() and _RECOGNISERS[ledger.name](ledger)
    return has_ledger or (path.with_name("locks") / "start").exists()


def _is_copied_data(path: Path) -> bool:
    return _is_a_campaigns(path) and (path / "CACHEDIR.TAG").exists()


_RECOGNISERS: Mapping[str, Recogniser] = {
    **dict.fromkeys([*CAMPAIGN, *ON_A_TREE], _is_a_campaigns),
    **dict.fromkeys(["data", "test"], _is_copied_data),
    LOCK: lambda path: path.is_file() and not path.stat().st_size,
    "report.json": lambda path: bool(_stored(path)),
    **dict.fromkeys(["report.md", "report.html", "report.csv", "report.tex", *FIGURES], _is_page),
    "sweep.json": lambda path: bool(_stored(path)),
    "sweep.npz": _begins(rb"(?s)PK.{28}manifest\.npy"),
    "events.jsonl": _begins(rb'\Z|\{"event": ?"started", ?"format_version"'),
    "ledger.jsonl": _begins(rb'\Z|\{"entry": 0, "event": "start"'),
    "earlier": _holds("[0-9]*/report.json", "[0-9]*/sweep.*"),
    "checkpoints": _holds("[0-9a-f]" * 24, "frozen/" + "[0-9a-f]" * 12 + "*.npz"),
    "scripts": _holds("CACHEDIR.TAG"),
    "recipe": _recorded_in("recipe.json"),
    "model": _recorded_in("model.json"),
    "cells": _holds(f"*/{LOCK}", "*/report.json", "*/checkpoints"),
}


def is_ours(path: Path) -> bool:
    """Whether jaxbench made the entry at `path`. A link never counts, since it makes none."""
    recognise = _RECOGNISERS.get(path.name)
    try:
        return bool(recognise and not path.is_symlink() and recognise(path))
    except OSError:
        return False


def require_ours(folder: Path, names: Iterable[str]) -> None:
    """Refuse a folder in which one of these names, or the lock's, is someone else's."""
    paths = (folder / name for name in dict.fromkeys([LOCK, *names]))
    if others := [path.name for path in paths if os.path.lexists(path) and not is_ours(path)]:
        raise InputError(
            f"{folder} has {listing(others)}, which jaxbench did not make and would write to. "
            "Choose another folder, such as runs/mine."
        )


def require_empty(folder: Path) -> None:
    """Refuse a place for an export unless it is new, or an empty folder."""
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Choose a new folder for the export.")
