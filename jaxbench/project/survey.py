"""One walk through a folder, which finds all that it leads to and reads none of it."""

import contextlib
import dataclasses
import itertools
import os
import stat
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from jaxbench.project import kinds
from jaxbench.storage import ownership, scratch

_NEVER_READ = (".git", "__pycache__")
_SYSTEM = ("/dev", "/proc", "/sys")


class Link(NamedTuple):
    """A symbolic link: where it really lies, and where it leads in the end."""

    path: str
    target: str


@dataclasses.dataclass
class Survey:
    """What a folder holds, by paths within it. A link that leaves the folder is followed.

    Environments, caches, git's own files and the results of jaxbench are passed over.

    Attributes:
        files: The status of each regular file.
        links: Every link that was met.
        inner_links: The links that lead to another place in the folder, or nowhere.
        exits: The links that lead out of it, with their targets.
        environments: The folders of installed packages.
        repositories: The folders below it that have a `.git` of their own.
        asides: The results, exports and caches, which count as data only if something names them.
        foreign: The real paths of the folders that have another owner or group than the user's.
    """

    top: Path
    files: dict[str, os.stat_result] = dataclasses.field(default_factory=dict)
    links: list[Link] = dataclasses.field(default_factory=list)
    inner_links: dict[str, str] = dataclasses.field(default_factory=dict)
    exits: dict[str, str] = dataclasses.field(default_factory=dict)
    environments: list[Path] = dataclasses.field(default_factory=list)
    repositories: list[str] = dataclasses.field(default_factory=list)
    asides: list[Path] = dataclasses.field(default_factory=list)
    foreign: list[str] = dataclasses.field(default_factory=list)

    def is_behind_a_link(self, name: str) -> bool:
        """Whether a file lies in a linked folder outside."""
        return any(parent.as_posix() in self.exits for parent in Path(name).parents)


def is_within(path: str, folder: str) -> bool:
    """Whether a path is a folder's own, or lies below it. It is quicker than `pathlib`."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def is_the_systems(path: str) -> bool:
    """Whether a path leads to devices or to the kernel, and so to no one's files."""
    return not is_within(path, "/dev/shm") and any(is_within(path, top) for top in _SYSTEM)


def _entries(folder: str) -> dict[str, os.stat_result]:
    """The status of each entry. The user may be deleting files meanwhile."""
    entries = {}
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        descriptor = os.open(folder, os.O_RDONLY)  # It spares the system a path for each entry.
        stack.callback(os.close, descriptor)
        for name in sorted(os.listdir(descriptor)):
            try:
                entries[name] = os.lstat(name, dir_fd=descriptor)
            except OSError:
                continue
    return entries


def _ours(folder: str, names: Collection[str]) -> list[str]:
    """Those of a folder's entries that are the results of jaxbench."""
    has_results = any(sign in names for sign in (ownership.LOCK, "report.json", "locks"))
    return [name for name in names if ownership.is_ours(Path(folder, name))] if has_results else []


def _follow(survey: Survey, name: str, path: str, followed: set[str]) -> str | None:
    """Note a link. Returns the folder that it leads to, if that is still to be walked."""
    top = str(survey.top)
    target = os.path.realpath(path)
    survey.links.append(Link(path, target))
    if is_within(target, top) or not os.path.exists(target) or is_the_systems(target):
        survey.inner_links[name] = os.readlink(path)
        return None
    survey.exits[name] = target
    if os.path.isfile(target):
        survey.files[name] = os.stat(target)
    if target in followed or is_within(top, target) or not os.path.isdir(target):
        return None
    followed.add(target)
    return target


def of(top: Path) -> Survey:
    """Walk a folder."""
    survey = Survey(top)
    me = os.geteuid(), os.getegid()
    temporary = str(scratch.home())
    followed: set[str] = set()
    waiting = [("", str(top))]
    for prefix, folder in waiting:
        entries = _entries(folder)
        if prefix and kinds.is_environment(Path(folder)):
            survey.environments.append(Path(folder))
            continue
        if prefix and ("CACHEDIR.TAG" in entries or ownership.EXPORT_MARK in entries):
            survey.asides.append(Path(folder))
            continue
        if prefix and ".git" in entries:
            survey.repositories.append(prefix[:-1])
        ours = _ours(folder, entries)
        survey.asides += [Path(folder, name) for name in ours]
        for name in (*ours, *_NEVER_READ):
            entries.pop(name, None)
        for name, status in entries.items():
            if stat.S_ISREG(status.st_mode):
                survey.files[prefix + name] = status
                continue
            path = os.path.join(folder, name)
            if stat.S_ISDIR(status.st_mode) and path != temporary:
                waiting.append((f"{prefix}{name}/", path))
                if (status.st_uid, status.st_gid) != me:
                    survey.foreign.append(path)
            elif stat.S_ISLNK(status.st_mode):
                with contextlib.suppress(OSError):
                    if inside := _follow(survey, prefix + name, path, followed):
                        waiting.append((f"{prefix}{name}/", inside))
    return survey


def links_near(folder: Path, most: int) -> list[Link]:
    """The links among the first `most` entries around a folder, the nearest first."""
    links: list[Link] = []
    seen = {str(folder), str(scratch.home())}
    for above in folder.parents[:-1]:
        waiting = [str(above)]
        seen.add(str(above))
        for place in itertools.filterfalse(lambda path: kinds.is_environment(Path(path)), waiting):
            with contextlib.suppress(OSError), os.scandir(place) as entries:
                for entry in entries:
                    most -= 1
                    if most < 0:
                        return links
                    if entry.is_symlink():
                        links.append(Link(entry.path, os.path.realpath(entry.path)))
                    elif entry.is_dir() and entry.path not in seen and entry.name[0] != ".":
                        waiting.append(entry.path)
    return links
