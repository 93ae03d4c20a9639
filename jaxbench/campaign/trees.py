"""A campaign's arms as snapshots of a working tree, and the files that no attempt may change."""

import dataclasses
import glob
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxbench.campaign import files
from jaxbench.campaign.events import Stored, TreeRules
from jaxbench.runners.scripts import data, launch, snapshot
from jaxbench.runners.scripts.objective import Objective, ScriptTask
from jaxbench.runners.scripts.script import Script
from jaxbench.runners.scripts.snapshot import FrozenScript, Snapshot
from jaxbench.spec.errors import InputError
from jaxbench.spec.space import Axis, Linear, Log


def _axis_to_json(axis: Axis) -> object:
    return list(axis) if isinstance(axis, tuple) else dataclasses.asdict(axis)


def _axis_from_json(axis: Any) -> object:
    if not isinstance(axis, Mapping):
        return axis
    low, high = axis["low"], axis["high"]
    return Log(low, high, tuple(axis["bounds"])) if "bounds" in axis else Linear(low, high)


def _fields(script: Script) -> dict[str, Any]:
    return {field.name: getattr(script, field.name) for field in dataclasses.fields(Script)}


def _to_json(script: Script) -> dict[str, Any] | None:
    if callable(script.command):
        return None
    sources = [script.sources] if isinstance(script.sources, str | os.PathLike) else script.sources
    return _fields(script) | {
        "command": script.command if isinstance(script.command, str) else script.words,
        "space": {name: _axis_to_json(axis) for name, axis in (script.space or {}).items()},
        "sources": [os.fspath(path) for path in sources or ()] or None,
    }


def script_in(stored: Stored) -> Script | None:
    """The script that was stored; None if it was a function."""
    if stored.script is None:
        return None
    space = {name: _axis_from_json(axis) for name, axis in stored.script["space"].items()}
    return Script(**{**stored.script, "space": space})


def task_of(rules: TreeRules) -> ScriptTask:
    """What the campaign's scripts are scored by."""
    return ScriptTask(Objective(**rules.objective), rules.epochs)


def store(script: Script, tree: Path, folder: Path) -> Stored:
    """Keep the tree's sources, as they are now, in the campaign's folder."""
    if not tree.is_dir():
        raise InputError(
            f"{tree} is not a folder. This campaign judges a whole working tree, as in: jaxbench "
            "campaign try DIR ."
        )
    if tree.is_relative_to(folder):
        raise InputError("The campaign's folder holds the tree. Choose one such as runs/night.")
    found = snapshot.source_files(tree, script.sources)
    found |= {path.relative_to(tree).as_posix(): path for path in launch.code_named(script, tree)}
    own = {name: path for name, path in sorted(found.items()) if not path.is_relative_to(folder)}
    return Stored(files.keep(folder, own), None, os.path.relpath(tree, folder), _to_json(script))


def place_of(stored: Stored, folder: Path) -> Path:
    """Where the stored tree lay."""
    return Path(os.path.normpath(folder / (stored.tree or "")))


def frozen(
    script: Script, stored: Stored, copy: Path, tree: Path, others: Sequence[Path]
) -> FrozenScript:
    """The script on the stored sources, which lie in `copy`, and on the data that `tree` has now.

    The command may name any of the `others` where it means the tree.
    """
    hidden = frozenset(left_over(stored, tree))
    taken = Snapshot(tree, copy, stored.files)
    stamp = data.stamp(taken, script.words)
    return FrozenScript(
        **_fields(script), snapshot=taken, hidden=hidden, aliases=others, data=stamp
    )


def left_over(stored: Stored, tree: Path) -> list[str]:
    """The sources in `tree` that the stored one does not have."""
    patterns = (stored.script or {}).get("sources")
    return sorted(snapshot.source_files(tree, patterns).keys() - stored.files.keys())


def _matching(pattern: str, tree: Path, folder: Path) -> dict[str, Path]:
    """A pattern that names a folder stands for all its files."""
    found = {}
    whole = os.path.expanduser(pattern)
    names = [whole] if (tree / whole).exists() else glob.glob(whole, root_dir=tree, recursive=True)
    for path in (Path(os.path.normpath(tree / name)) for name in names):
        for file in path.rglob("*") if path.is_dir() else [path]:
            is_made = {"__pycache__", ".git"} & set(file.parts) or file.is_relative_to(folder)
            if file.is_file() and not is_made:
                found[
                    (file.relative_to(tree) if file.is_relative_to(tree) else file).as_posix()
                ] = file
    return found


def _hashes(patterns: Sequence[str], tree: Path, folder: Path) -> dict[str, str]:
    found = {k: path for one in patterns for k, path in _matching(one, tree, folder).items()}
    try:
        return {name: snapshot.file_hash(path) for name, path in sorted(found.items())}
    except OSError as error:
        raise InputError(f"Cannot read a protected file: {error}.") from None


def protected(patterns: Sequence[str], tree: Path, folder: Path) -> dict[str, str]:
    """The SHA-256 of each file that the patterns match."""
    for pattern in patterns:
        if not _matching(pattern, tree, folder):
            raise InputError(
                f"No file matches --protect {pattern}. Give a path from {tree}, or a pattern such "
                "as '**/eval*.py'."
            )
    return _hashes(patterns, tree, folder)


def tampered(rules: TreeRules, stored: Stored, tree: Path, folder: Path) -> list[str]:
    """The protected files that were edited, removed or added. Sources count as they were stored."""
    now = _hashes(rules.protect, tree, folder)
    now |= {
        k: files.hash_in(copy) for k, copy in stored.files.items() if k in {*now, *rules.protected}
    }
    return sorted(
        name for name in {*now, *rules.protected} if now.get(name) != rules.protected.get(name)
    )
