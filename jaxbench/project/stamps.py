"""A stamp: the state of all that a run could read besides its sources, by names to show."""

import hashlib
import itertools
import operator
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np

from jaxbench.project import kinds, snapshot
from jaxbench.project.mentions import Mentions
from jaxbench.project.survey import Survey, is_within

Stamp: TypeAlias = Mapping[str, str]

PACKAGE = "the package "

_MOST_NAMED = 2_000
_LARGEST_READ = 1e5


def digest(*parts: object) -> str:
    """A short hash of `parts` as they print."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def summary(stamp: Stamp) -> str:
    """A short hash of a stamp."""
    return digest(sorted(stamp.items()))


_times = operator.attrgetter("st_size", "st_mtime_ns", "st_ctime_ns")


def of_file(path: Path, status: os.stat_result) -> str:
    """A small file counts by its content. A large or a private one counts by its size and times."""
    is_private = kinds.is_private(path.name, status.st_mode, path.parent.stat().st_mode)
    if status.st_size <= _LARGEST_READ and not is_private and os.access(path, os.R_OK):
        return snapshot.file_hash(path)[:24]
    return digest(_times(status))


def of_files(survey: Survey, names: Collection[str], prefix: str = "") -> dict[str, str]:
    """The stamp of some of a folder's files. Very many are summed up by the folders at its top."""
    if len(names) <= _MOST_NAMED:
        return {prefix + name: of_file(survey.top / name, survey.files[name]) for name in names}
    stamp: dict[str, str] = {}
    for top, group in itertools.groupby(sorted(names), lambda name: name[: name.find("/") + 1]):
        inside = list(group)
        times = list(map(_times, map(survey.files.__getitem__, inside)))
        label = prefix + top if top else f"a file in {prefix or './'}"
        content = (
            os.fsencode("\0".join([stamp.get(label, ""), *inside])) + np.array(times).tobytes()
        )
        stamp[label] = hashlib.sha256(content).hexdigest()[:24]
    return stamp


def data_in(survey: Survey, left_out: Collection[str], mentions: Mentions) -> list[str]:
    """A folder's files, less those `left_out`. A log or a notebook counts only if it is named."""
    endings = {os.path.splitext(text)[1] or text for text in mentions.texts}

    def is_named(name: str) -> bool:
        if os.path.splitext(name)[1] in endings:
            return True
        folders = (parent.name for parent in Path(name).parents[:-1])
        return any(folder in mentions.texts or f"{folder}/" in mentions.texts for folder in folders)

    return [
        name
        for name in survey.files
        if name not in left_out and (not kinds.is_by_product(name) or is_named(name))
    ]


def of_links(survey: Survey, left_out: Collection[str], prefix: str = "") -> dict[str, str]:
    """The stamp of where a folder's links lead."""
    links = sorted(link for link in survey.inner_links.items() if link[0] not in left_out)
    return {f"a link in {prefix or './'}": digest(links)} if links else {}


def outermost(paths: Iterable[Path]) -> list[Path]:
    """The paths that lie within none of the others."""
    kept: list[Path] = []
    for path in sorted(set(paths)):
        if not (kept and is_within(str(path), str(kept[-1]))):
            kept.append(path)
    return kept


def changes(old: Stamp, new: Stamp) -> list[str]:
    """What differs, in words."""
    told = []
    for name in sorted({*old, *new}):
        before = old.get(name, "absent")
        after = new.get(name, "absent")
        if before != after:
            told.append(f"{name} ({before}, now {after})" if name.startswith(PACKAGE) else name)
    return told
