"""What git knows of a folder."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from jaxbench.spec.errors import InputError


class Listing(NamedTuple):
    """The paths within a folder that git tracks, and the others that it does not ignore."""

    tracked: frozenset[str]
    untracked: frozenset[str]


def _git(folder: Path, *words: str) -> subprocess.CompletedProcess[bytes]:
    variables = os.environ | {"GIT_OPTIONAL_LOCKS": "0"}
    return subprocess.run(["git", *words], cwd=folder, env=variables, capture_output=True)


def _entries(folder: Path) -> list[str]:
    """Each path after a letter for its state, which is `?` if it is untracked."""
    ended = _git(folder, "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard")
    if ended.returncode:
        reason = " ".join(os.fsdecode(ended.stderr).split())
        raise InputError(
            f"git cannot list the files in {folder}: {reason}\nMend that, or name the code with "
            "--sources."
        )
    return os.fsdecode(ended.stdout).split("\0")[:-1]


def is_in_repository(folder: Path) -> bool:
    """Whether a folder has a `.git` in it or above it."""
    return any(os.path.lexists(place / ".git") for place in (folder, *folder.parents))


def listed(folder: Path, nested: Iterable[str] = ()) -> Listing | None:
    """What git lists in a folder, and in the repositories that are `nested` in it.

    It is None outside a repository, and in a folder that a repository above it ignores.
    """
    if not is_in_repository(folder):
        return None
    if not shutil.which("git"):
        raise InputError(
            f"{folder} is in a git repository, but git is not installed. Install it, or name the "
            "code with --sources."
        )
    states = {entry[2:].rstrip("/"): entry[0] for entry in _entries(folder)}
    for name in sorted(nested):
        if name in states:
            for entry in _entries(folder / name):
                states[f"{name}/{entry[2:].rstrip('/')}"] = entry[0]
    untracked = frozenset(name for name, state in states.items() if state == "?")
    return Listing(frozenset(states) - untracked, untracked) if states else None
