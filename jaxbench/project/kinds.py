"""What a file is, by its name and its mode.

This decides only what is copied and shown. Whatever its kind, a file is safe from the runs, and a
change to it is noticed.
"""

import enum
import fnmatch
import functools
import json
import os
import re
import stat
from pathlib import Path

from identify import identify


class Kind(enum.Enum):
    """A file's part in a project."""

    PROGRAM = enum.auto()
    SETTINGS = enum.auto()
    DATA = enum.auto()
    UNKNOWN = enum.auto()


_BY_TAG = (
    (Kind.DATA, {"binary", "csv", "tsv", "image", "jupyter"}),
    (Kind.UNKNOWN, {"markdown", "rst", "tex", "html"}),
    (Kind.SETTINGS, {"json", "yaml", "toml", "ini", "xml", "plain-text"}),
)
_MOST_ROWS = 20
_UNTAGGED = {".gin": Kind.SETTINGS, ".jsonl": Kind.DATA}


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)), re.IGNORECASE)


_PRIVATE = _any_of(
    *(".env*", "*.env", ".netrc", ".pypirc", ".npmrc", ".pgpass"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "id_rsa*", "id_ecdsa*", "id_ed25519*"),
    *("*credential*", "*secret*", "*password*", "*api[_-]key*", "*service[_-]account*"),
    *(
        "*token",
        "*token.txt",
        "*token.json",
        "kaggle.json",
        "*[_.-]key",
        "*[_.-]key.txt",
        "*[_.-]key.json",
    ),
)
_PRIVATE_FOLDERS = {".ssh", ".aws", ".gnupg", ".kube", ".kaggle", "secrets", ".secrets"}
_BY_PRODUCTS = (".log", ".out", ".ipynb", ".swp", ".DS_Store", ".jaxbench")


def by_name(name: str) -> Kind:
    """The kind that a file's name shows."""
    return _by_ending(_ending(name))


def _ending(name: str) -> str:
    """A file's suffix, or its whole name if it has none."""
    return name[max(name.rfind("."), name.rfind("/") + 1) :]


@functools.lru_cache(maxsize=4096)
def _by_ending(ending: str) -> Kind:
    tags = identify.tags_from_filename(f"a{ending}" if "." in ending else ending)
    if not tags:
        return _UNTAGGED.get(ending, Kind.UNKNOWN)
    language = Kind.PROGRAM if tags - {"text"} else Kind.SETTINGS
    return next((kind for kind, telling in _BY_TAG if tags & telling), language)


def of_file(path: Path) -> Kind:
    """The kind that a file's name shows, or else its first bytes."""
    kind = by_name(path.name)
    if kind is not Kind.UNKNOWN:
        return kind
    with path.open("rb") as file:
        head = file.read(8000)
    if b"\0" in head:
        return Kind.DATA
    return Kind.PROGRAM if head.startswith(b"#!") else Kind.UNKNOWN


def _longest_list(value: object) -> int:
    if isinstance(value, dict):
        return max(map(_longest_list, value.values()), default=0)
    return len(value) if isinstance(value, list) else 0


def holds_rows(path: Path) -> bool:
    """Whether a small file of text has more than a few records, and so is no file of settings."""
    tags = identify.tags_from_filename(path.name)
    if tags & {"yaml", "toml", "ini", "markdown", "rst"} or path.suffix == ".gin":
        return False
    content = path.read_bytes()
    try:
        return _longest_list(json.loads(content)) > _MOST_ROWS
    except (ValueError, RecursionError):
        lines = [line for line in content.splitlines() if line.strip()]
    assigning = sum(bool(re.match(rb"\s*(#|\[|[\w.-]+\s*[=:<>]|--\w)", line)) for line in lines)
    return len(lines) - assigning > _MOST_ROWS


def has_private_name(name: str) -> bool:
    """Whether a path within the project is named as secrets usually are."""
    *folders, base = name.split("/")
    return bool(_PRIVATE.match(base) or _PRIVATE_FOLDERS.intersection(folders))


def is_private(name: str, mode: int, folder_mode: int) -> bool:
    """Whether a file is private by its name, or by a mode that only its owner can read.

    In a folder that was made under a strict umask, every file has such a mode, and it says nothing.
    """
    shared = stat.S_IRGRP | stat.S_IROTH
    is_usual = not folder_mode & shared and umask() & shared == shared
    return has_private_name(name) or (not mode & shared and not is_usual)


@functools.cache
def umask() -> int:
    """The permissions that this process's new files lack."""
    mask = os.umask(0o077)
    os.umask(mask)
    return mask


def is_by_product(name: str) -> bool:
    """Whether a file is a log, a notebook or an editor's, which change by themselves."""
    return name.endswith(_BY_PRODUCTS)


def is_environment(folder: Path) -> bool:
    """Whether a folder holds installed packages."""
    markers = (folder / "pyvenv.cfg", folder / "conda-meta")
    return folder.name == "node_modules" or any(map(os.path.exists, markers))


def environment_of(path: Path) -> Path | None:
    """The environment that `path` lies in, if any."""
    return next(filter(is_environment, (path, *path.parents)), None)
