"""Noticing that the data beside a script's sources have changed."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from jaxbench.runners.scripts.snapshot import CODE, SETTINGS, Snapshot, file_hash, is_not_source
from jaxbench.runners.scripts.store import digest

_MOST_FILES, _LARGEST_READ = 2_000, 1e6


def _named(folder: Path, snapshot: Snapshot, words: set[str], is_named: bool) -> Iterator[Path]:
    """The files that are not sources, and whose own name or whose folder's is among `words`."""
    with os.scandir(folder) as found:
        paths = sorted(map(Path, itertools.islice(found, 10 * _MOST_FILES)))
    for path in paths:
        name = path.relative_to(snapshot.origin).as_posix()
        if path.is_file():
            if name not in snapshot.hashes and (is_named or path.name in words):
                yield path
        elif os.access(path, os.R_OK) and path.is_dir() and not is_not_source(path):
            has_sources = any(source.startswith(f"{name}/") for source in snapshot.hashes)
            named = not has_sources and (is_named or path.name in words)
            if has_sources or (named and not (is_named and path.is_symlink())):
                yield from _named(path, snapshot, words, named)


def stamp(snapshot: Snapshot, command: Iterable[str]) -> str:
    """A hash of the files under the snapshot's origin that its code or the command may read.

    Logs and notes that no code names are left out. A large file counts by its size and time.
    """
    code = (text for name, text in snapshot.texts.items() if Path(name).suffix in CODE | SETTINGS)
    words = {word for text in (*command, *code) for word in re.findall(r"[\w.-]+", text)}
    states = []
    for path in itertools.islice(_named(snapshot.origin, snapshot, words, False), _MOST_FILES):
        if os.access(path, os.R_OK):
            size, time = (own := path.stat()).st_size, own.st_mtime_ns
            state = file_hash(path) if size < _LARGEST_READ else (size, time)
            states.append((path.relative_to(snapshot.origin).as_posix(), state))
    return digest(states)[:12]
