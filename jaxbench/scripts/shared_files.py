"""Noticing that runs have written to one file that lies outside their own folders."""

import contextlib
import itertools
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from jaxbench.project import kinds
from jaxbench.project.mentions import Mentions

_MOST_IN_A_FOLDER = 100


class SharedFiles:
    """Watches the files that a script names, and that are no part of its snapshot.

    A run cannot write to those that a relative path leads to. They are watched if the command names
    them, since the user may edit one while the runs are going.
    """

    def __init__(self, mentions: Mentions, origin: Path, unwatched: Collection[Path]) -> None:
        outside = [path for path in mentions.absolute if not path.is_relative_to(origin)]
        named = [
            path
            for path in dict.fromkeys([*outside, *mentions.commanded])
            if path not in unwatched and not any(up in unwatched for up in path.parents)
        ]
        self._folders = [
            path
            for path in named
            if path in outside and not (path.is_file() or kinds.environment_of(path))
        ][:_MOST_IN_A_FOLDER]
        # A script often joins a folder's name to a file's.
        names = sorted(text for text in mentions.texts if Path(text).suffix and "/" not in text)
        joined = itertools.product(self._folders, names[:_MOST_IN_A_FOLDER])
        self._files = {*named, *(folder / name for folder, name in joined)}
        self._before = dict(self._states())
        self._first_written: dict[Path, int] = {}
        self._longest_run = 0.0

    def _paths(self) -> Iterator[Path]:
        yield from self._files
        for folder in self._folders:
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                yield from map(Path, itertools.islice(entries, _MOST_IN_A_FOLDER))

    def _states(self) -> Iterator[tuple[Path, tuple[int, int]]]:
        for path in self._paths():
            with contextlib.suppress(OSError, ValueError):
                if path.is_file():
                    yield path, (path.stat().st_mtime_ns, path.stat().st_size)

    def note_run(self, seconds: float) -> None:
        """Look at the named folders, now that a run of this length has ended."""
        self._longest_run = max(self._longest_run, seconds)
        if self._folders:
            for path, (written, _) in self._states():
                self._first_written.setdefault(path, written)

    def changed(self) -> list[Path]:
        """The files that several runs have written to.

        A new file in a named folder may belong to one run. It counts as shared only if it was
        written to over a longer time than any run has taken.
        """
        shared = set()
        for path, state in self._states():
            if path in self._files or path in self._before:
                is_shared = self._before.get(path) != state
            else:
                seconds = (state[0] - self._first_written.get(path, state[0])) / 1e9
                is_shared = seconds > 2 * self._longest_run
            if is_shared:
                shared.add(path)
        return sorted(shared)
