"""The packages that a script's Python can import: their versions, and where loose code lies."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import urllib.parse
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxbench.project import kinds

_ASK = "import json, os, sys; print(json.dumps([os.path.dirname(os.__file__), *sys.path]))"
_VERSION = re.compile(rb"^Version: (\S+)", re.MULTILINE)


class Installed(NamedTuple):
    """What the interpreters of a script have.

    Attributes:
        versions: Of each package. One that was installed from a repository has its commit too.
        search_path: The folders of code that they import without its having a version.
        editable: The projects that are installed as they lie, but for jaxbench.
    """

    versions: dict[str, str]
    search_path: list[Path]
    editable: list[Path]


def search_path_of(python: str) -> list[str]:
    """Where an interpreter looks for modules, but for its standard library."""
    try:
        printed = subprocess.check_output([python, "-c", _ASK], timeout=60, stderr=subprocess.PIPE)
        standard, *paths = json.loads(printed.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return []  # The script may not be Python at all.
    return [p for p in paths if p and (p.endswith("-packages") or not p.startswith(standard))]


def interpreter_in(words: Sequence[str]) -> str:
    """The Python that a command names, or else the one that a launcher would find.

    A function has no words, and is run by this one.
    """
    if not words:
        return sys.executable
    named = (word for word in words if re.fullmatch(r"python[\d.]*", Path(word).name))
    return next(named, "python" if shutil.which("python") else "python3")


def _site_folders(environments: Iterable[Path]) -> Iterator[Path]:
    """Each environment's packages, and the folders that its `.pth` files add."""
    for environment in environments:
        for site in environment.glob("lib/python*/site-packages"):
            yield site
            for file in sorted(site.glob("*.pth")):
                lines = os.fsdecode(file.read_bytes()).splitlines()
                yield from (site / line for line in lines if line and os.path.isdir(site / line))


def _records(folder: Path) -> Iterator[tuple[str, str, dict[str, object]]]:
    """The name, the version and the origin of each package in a folder.

    Only the head of each record is read, which is many times quicker than `importlib.metadata`.
    """
    for record in sorted(
        [*folder.glob("*.dist-info/METADATA"), *folder.glob("*.egg-info/PKG-INFO")]
    ):
        with contextlib.suppress(OSError, ValueError), record.open("rb") as file:
            version = _VERSION.search(file.read(2000))
            note = record.with_name("direct_url.json")
            origin = json.loads(note.read_bytes()) if note.exists() else {}
            name = record.parent.stem.partition("-")[0].lower()
            yield name, os.fsdecode(version[1]) if version else "", origin


def installed(search_path: Iterable[str], places: Iterable[Path]) -> Installed:
    """What lies on a search path, and in the environments that any of `places` are in."""
    environments = dict.fromkeys(filter(None, map(kinds.environment_of, places)))
    paths = (*search_path, *map(str, _site_folders(environments)))
    folders = list(dict.fromkeys(Path(os.path.abspath(path)) for path in paths))
    versions: dict[str, list[str]] = {}
    editable = []
    for folder in folders:
        for name, version, origin in _records(folder):
            commit = re.search(r"'commit_id': '(\w{8})", str(origin))
            versions.setdefault(name, []).append(f"{version}+{commit[1]}" if commit else version)
            if "'editable': True" in str(origin) and name != "jaxbench":
                address = urllib.parse.urlparse(str(origin["url"]))
                editable.append(Path(urllib.parse.unquote(address.path)))
    loose = [folder for folder in folders if not folder.name.endswith("-packages")]
    joined = {name: " and ".join(sorted(set(each))) for name, each in versions.items()}
    return Installed(joined, loose, editable)
