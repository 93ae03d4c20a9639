"""Which of a project's files are its sources. The rest are data, which are never copied out."""

import collections
import contextlib
import fcntl
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from jaxbench.project import git, kinds, snapshot
from jaxbench.project.kinds import Kind
from jaxbench.project.snapshot import SourceFile
from jaxbench.project.survey import Survey, is_within
from jaxbench.spec.errors import InputError

Paths: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None

MOST_FILES = 20_000
MOST_BYTES = 256e6
"""Each run gets a copy of the sources, so they have limits."""

_LARGEST_SETTINGS = 1e6
_MOST_SETTINGS_TOGETHER = 1_000
"""Larger files, and larger crowds of them, are data unless they are programs."""


def as_list(paths: Paths) -> list[str]:
    """An argument that is one path, several or none."""
    if isinstance(paths, str | os.PathLike):
        return [os.fspath(paths)]
    return [os.fspath(path) for path in paths or ()]


def own_output(survey: Survey) -> set[str]:
    """The files that this process has open only to write to, as when its output is redirected."""
    streams = {}
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):
            if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY:
                status = os.fstat(descriptor)
                streams[status.st_ino] = status.st_dev
    return {name for name, file in survey.files.items() if streams.get(file.st_ino) == file.st_dev}


def _matching(survey: Survey, patterns: Iterable[str]) -> Iterator[str]:
    top = survey.top
    for pattern in patterns:
        path = Path(os.path.normpath(top / pattern))
        if not path.is_relative_to(top):
            raise InputError(f"The source {pattern} is outside {top}. Start in a folder above it.")
        matches = [path] if path.exists() else list(top.glob(str(path.relative_to(top))))
        if not matches:
            raise InputError(f"No file matches the source {pattern}. Check the path.")
        for match in matches:
            place = match.relative_to(top).as_posix()
            if match.is_dir():
                names = (*survey.files, *survey.inner_links)
                yield from (name for name in names if match == top or is_within(name, place))
            else:
                yield place


def _is_program(name: str) -> bool:
    return kinds.by_name(name) is Kind.PROGRAM


def _without_crowds(names: Iterable[str]) -> list[str]:
    """The programs, and the other files unless their part of the tree is crowded with them.

    A file's part is the highest folder above it that has no program, or else its own folder.
    """
    by_folder = collections.defaultdict(list)
    for name in names:
        by_folder[name.rpartition("/")[0]].append(name)
    programs: list[str] = []
    for inside in by_folder.values():
        # In a folder of data, one file of each suffix shows that none is a program.
        samples = {name.rpartition(".")[2]: name for name in inside}
        if any(map(_is_program, samples.values())):
            programs += filter(_is_program, inside)
            inside[:] = itertools.filterfalse(_is_program, inside)
    with_programs = {parent for name in programs for parent in Path(name).parents}
    parts: dict[Path, list[str]] = collections.defaultdict(list)
    for name, inside in by_folder.items():
        places = (*reversed(Path(name).parents[:-1]), Path(name))
        without_programs = (place for place in places if place not in with_programs)
        parts[next(without_programs, Path(name))] += inside
    few = (part for part in parts.values() if len(part) <= _MOST_SETTINGS_TOGETHER)
    return [*programs, *(name for part in few for name in part)]


def _usual(survey: Survey, listing: git.Listing | None) -> Iterator[str]:
    """What git tracks, the other text that it does not ignore, and else code and settings."""
    names = [*survey.files, *survey.inner_links]
    if listing:
        listed = listing.tracked | listing.untracked
        exits = tuple(f"{name}/" for name in survey.exits if name in listed)
        names = [name for name in names if name in listed or name.startswith(exits)]
    for name in _without_crowds(names):
        if not listing and "/." in "/" + name.rpartition("/")[0]:
            continue  # It lies in a hidden folder.
        if name in survey.inner_links:
            yield name
        elif os.access(survey.top / name, os.R_OK):
            kind = kinds.of_file(survey.top / name)
            is_wanted = kind is Kind.SETTINGS
            if listing and name in listing.untracked:
                is_wanted = kind is not Kind.DATA and not kinds.is_by_product(name)
            elif listing and name in listing.tracked:
                is_wanted = True
            is_small = survey.files[name].st_size <= _LARGEST_SETTINGS
            is_tracked = listing is not None and name in listing.tracked
            if kind is Kind.PROGRAM or (
                is_wanted and is_small and (is_tracked or not kinds.holds_rows(survey.top / name))
            ):
                yield name


def is_private(name: str, top: Path) -> bool:
    """Whether a file within `top` is private by its name or its mode."""
    path = top / name
    return kinds.is_private(name, path.stat().st_mode, path.parent.stat().st_mode)


def private_among(names: Iterable[str], top: Path) -> set[str]:
    """Those of the files within `top` that are private, and that git does not track."""
    private = {name for name in names if is_private(name, top)}
    listing = git.listed(top) if private else None
    return private - listing.tracked if listing else private


class SourceNames(NamedTuple):
    """The names of a project's sources, and of the files that would be if they were not private."""

    names: Sequence[str]
    private: Sequence[str]


def chosen(survey: Survey, patterns: Sequence[str] = ()) -> SourceNames:
    """The sources: those that `patterns` match, or else the usual ones.

    A private file is left out, unless git tracks it or a pattern is its very name.
    """
    if patterns:
        names = set(_matching(survey, patterns))
        vouched = frozenset(map(os.path.normpath, patterns))
    else:
        listing = git.listed(survey.top, survey.repositories)
        names = set(_usual(survey, listing))
        vouched = listing.tracked if listing else frozenset()
    names -= own_output(survey)
    size = sum(survey.files[name].st_size for name in names & survey.files.keys())
    if len(names) > MOST_FILES or size > MOST_BYTES:
        raise InputError(
            f"The sources under {survey.top} pass {MOST_FILES:,} files or {MOST_BYTES / 1e6:.0f} "
            "MB, and each run copies them. Have git ignore the data, or name the code with "
            "--sources."
        )
    doubtful = names - vouched - survey.inner_links.keys()
    private = {name for name in doubtful if is_private(name, survey.top)}
    return SourceNames(sorted(names - private), sorted(private))


def read(survey: Survey, names: Iterable[str]) -> dict[str, SourceFile]:
    """The snapshot of these files as they are now. A link within the project stays a link."""
    taken = {}
    for name in sorted(names):
        path = survey.top / name
        target = survey.inner_links.get(name)
        if target is None:
            taken[name] = snapshot.of_file(path)
            continue
        if os.path.isabs(target):
            real = path.resolve()
            if real.is_relative_to(survey.top):
                target = os.path.relpath(real, path.parent)
        taken[name] = snapshot.of_link(target)
    return taken


def programs_named(words: Iterable[str], top: Path) -> list[str]:
    """The programs within `top` that a command names. They are sources even if git ignores them."""
    paths = (Path(os.path.normpath(top / word.rpartition("=")[2])) for word in words)
    names = [
        path.relative_to(top).as_posix()
        for path in paths
        if path.is_relative_to(top)
        and kinds.by_name(path.name) is Kind.PROGRAM
        and os.path.isfile(path)
        and not kinds.environment_of(path.parent)
    ]
    return sorted({name for name in names if not is_private(name, top)})
