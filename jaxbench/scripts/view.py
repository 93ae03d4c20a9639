"""Planning a run's private view of the user's files: by overlays, or else by copies.

The view is a stand-in for the root folder, so the project lies as deep in it as it really does,
and `../data` leads where it did. Every path in a plan is the real one that it stands for.
"""

import contextlib
import dataclasses
import itertools
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from jaxbench.project import kinds, stamps
from jaxbench.project.reach import ScriptReach
from jaxbench.project.survey import is_the_systems

MOST_COPIED_BYTES = 512e6
MOST_COPIED_FILES = 10_000
"""What each run copies at most, besides its sources."""

_MOST_NEIGHBOURS = 2_000


@dataclasses.dataclass
class View:
    """How each part of a run's view is made.

    Attributes:
        overlays: The folders that the kernel shows whole, while it keeps the run's writes apart.
        folders: The folders that are made anew.
        copies: The files that are copied.
        links: The user's links that are made anew, with their targets. An absolute target is
            then pointed into the view.
        shown: What stays the real thing behind a link, and so must not be written to.
    """

    overlays: list[Path] = dataclasses.field(default_factory=list)
    folders: list[Path] = dataclasses.field(default_factory=list)
    copies: list[Path] = dataclasses.field(default_factory=list)
    links: dict[Path, str] = dataclasses.field(default_factory=dict)
    shown: list[Path] = dataclasses.field(default_factory=list)


def _entries(folder: Path, most: int | None = None) -> list[Path]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return sorted(map(Path, itertools.islice(entries, most)))
    return []


def _above(paths: Iterable[Path]) -> set[Path]:
    return {parent for path in paths for parent in path.parents}


def _target_of(link: Path, origin: Path) -> str:
    """A link's own text if it stays within the project. Otherwise, where it leads in the end."""
    text = os.readlink(link)
    stays = Path(os.path.normpath(link.parent / text)).is_relative_to(origin)
    return text if stays and not os.path.isabs(text) else os.path.realpath(link)


def mount_points() -> list[Path]:
    """Where file systems are mounted, as this process sees them."""
    lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    escaped = (line.split()[4] for line in lines)
    plain = (
        re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), path) for path in escaped
    )
    return [Path(os.fsdecode(path)) for path in plain]


def by_overlays(reach: ScriptReach, hidden: Collection[Path], mounts: Iterable[Path]) -> View:
    """A view of any size. What no overlay covers is shown for reading only.

    An overlay cannot span a mount point. So each lies as high as it can, and a folder with a mount
    point below it is made anew, with an overlay for each of its folders.
    """
    view = View()
    split = _above(mounts) | {Path("/")}
    room = MOST_COPIED_BYTES
    waiting = [reach.origin, *reach.outside]
    for path in waiting:
        whole = [place for place in (path, *path.parents) if place not in split]
        if path in hidden or not os.path.lexists(path):
            continue
        if path in split:
            view.folders.append(path)
            waiting += _entries(path)
        elif path.is_symlink():
            view.links[path] = _target_of(path, reach.origin)
        elif whole[-1].is_dir():
            view.overlays.append(whole[-1])
        elif path.is_file() and path.stat().st_size <= room:
            room -= path.stat().st_size
            view.copies.append(path)
        else:
            view.shown.append(path)
    view.overlays = stamps.outermost(view.overlays)
    placed = {*view.overlays, *view.folders, *view.copies, *view.links, *view.shown}
    ancestors = _above(placed) - placed
    view.folders += sorted(ancestors)
    for path in (entry for folder in ancestors for entry in _entries(folder, _MOST_NEIGHBOURS)):
        if path not in placed and path not in ancestors and path not in hidden:
            if path.is_symlink():
                view.links[path] = os.path.realpath(path)
            else:
                view.shown.append(path)
    tops = tuple(f"{top}/" for top in view.overlays)
    for link in reach.links:
        with contextlib.suppress(OSError):
            text = os.readlink(link.path)
            written = os.path.normpath(os.path.join(os.path.dirname(link.path), text))
            if link.path.startswith(tops) and (os.path.isabs(text) or written != link.target):
                view.links[Path(link.path)] = _target_of(Path(link.path), reach.origin)
    # The kernel cannot copy a folder whose owner a user namespace does not know.
    writable = (path for path in reach.foreign if os.access(path, os.W_OK))
    view.folders += [Path(path) for path in writable if path.startswith(tops)]
    return view


def _has_at_most(folder: Path, most: int) -> bool:
    waiting = [folder]
    for place in waiting:
        entries = _entries(place, most + 1)
        most -= len(entries)
        if most < 0:
            return False
        waiting += [path for path in entries if path.is_dir() and not path.is_symlink()]
    return True


def by_copies(
    reach: ScriptReach,
    hidden: Collection[Path],
    sources: Collection[Path],
    read_only: Collection[Path],
) -> View:
    """A view that needs nothing of the system. What is too large to copy is left in `shown`."""
    view = View()
    left_out = {*hidden, *sources, *reach.unneeded}
    opened = _above([*sources, *read_only, *reach.unneeded, *hidden]) | {reach.origin}
    room = MOST_COPIED_BYTES
    files_left = MOST_COPIED_FILES
    waiting = [*reach.outside, reach.origin]
    while waiting:
        path = waiting.pop()
        if path in left_out or path.name == "__pycache__" or not os.path.lexists(path):
            continue
        is_vouched = any(map(path.is_relative_to, read_only))
        files_left -= 1
        if path.is_symlink():
            is_installed = kinds.environment_of(path.parent) is not None
            if is_installed and not path.resolve().is_relative_to(reach.origin):
                view.shown.append(path)  # It leads to the interpreter.
            else:
                view.links[path] = _target_of(path, reach.origin)
        elif path.is_dir():
            if path in opened or (not is_vouched and _has_at_most(path, max(files_left, 0))):
                view.folders.append(path)
                waiting += sorted(_entries(path), key=lambda entry: not entry.is_dir())
            else:
                view.shown.append(path)
        elif path.is_file() and os.access(path, os.R_OK):
            if is_vouched or files_left < 0 or path.stat().st_size > room:
                view.shown.append(path)
            else:
                room -= path.stat().st_size
                view.copies.append(path)
    tops = [reach.origin, *reach.outside]
    ways = _above(tops)
    for path, target in ((Path(path), Path(target)) for path, target in reach.links):
        is_around = not any(map(path.is_relative_to, tops))
        if is_around and (target in ways or any(map(target.is_relative_to, tops))):
            view.links[path] = str(target)
    return view


def unprotected(view: View, read_only: Collection[Path]) -> list[Path]:
    """The real files that a view by copies leads to, and that no one has vouched for."""
    return [
        path
        for path in view.shown
        if not (path.is_symlink() or is_the_systems(str(path)))
        and not any(map(path.is_relative_to, read_only))
    ]
