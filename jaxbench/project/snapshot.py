"""The snapshot: a project's sources at one moment.

Scripts, idea files, recipes, campaigns and exports all hold their sources as one of these.
"""

import hashlib
import os
import shutil
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias

from jaxbench.project import kinds
from jaxbench.spec.errors import InputError, explained
from jaxbench.storage import folders

EXECUTABLE = "x"
PRIVATE = "p"
LINK = "l"


class SourceFile(NamedTuple):
    """One file of a snapshot.

    Attributes:
        id: The SHA-256 of its content. A point and letters may follow, which say that it is
            executable, private to its owner, or a link whose content is its target.
        content: Its bytes, or a file that has them.
    """

    id: str
    content: bytes | Path

    @property
    def hash(self) -> str:
        """The SHA-256 of its content."""
        return self.id.partition(".")[0]

    @property
    def marks(self) -> str:
        """The letters of its id."""
        return self.id.partition(".")[2]

    def read(self) -> bytes:
        """Its content."""
        if isinstance(self.content, bytes):
            return self.content
        if LINK in self.marks and self.content.is_symlink():
            return os.fsencode(os.readlink(self.content))
        return self.content.read_bytes()


Snapshot: TypeAlias = Mapping[str, SourceFile]
"""Sources by their paths within the project."""


def file_hash(path: Path) -> str:
    """A file's SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def of_bytes(content: bytes, marks: str = "") -> SourceFile:
    """A source that is held in memory."""
    return SourceFile(f"{hashlib.sha256(content).hexdigest()}.{marks}".rstrip("."), content)


def of_link(target: str) -> SourceFile:
    """A source that is a link."""
    return of_bytes(os.fsencode(target), LINK)


def of_file(path: Path) -> SourceFile:
    """The file as it is now. It is read once, so that its hash and its copies always agree."""
    with explained(f"read {path}"):
        mode = path.stat().st_mode
        marks = EXECUTABLE if mode & stat.S_IXUSR else ""
        if not mode & stat.S_IROTH:
            marks += PRIVATE
        return of_bytes(path.read_bytes(), marks)


def in_folder(folder: Path) -> dict[str, SourceFile]:
    """The snapshot that `write` put in a folder."""
    snapshot = {}
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if path.is_symlink():
            snapshot[name] = of_link(os.readlink(path))
        elif path.is_file():
            snapshot[name] = of_file(path)
    return snapshot


def ids(snapshot: Snapshot) -> dict[str, str]:
    """Each source's id, which is all that has to be kept to know it again."""
    return {name: source.id for name, source in snapshot.items()}


def behaviour(snapshot: Snapshot) -> dict[str, str]:
    """Each source's id, without what cannot bear on a run: who else may read it."""
    return {name: source.id.replace(PRIVATE, "").rstrip(".") for name, source in snapshot.items()}


def changed(old: Snapshot, new: Snapshot) -> list[str]:
    """The names of the sources that were added, removed or edited."""
    before = {name: source.hash for name, source in old.items()}
    after = {name: source.hash for name, source in new.items()}
    return sorted(name for name in {*old, *new} if before.get(name) != after.get(name))


def texts(snapshot: Snapshot) -> dict[str, str]:
    """The code and the settings. Bytes that are not UTF-8 survive being written back."""
    code = (kinds.Kind.PROGRAM, kinds.Kind.SETTINGS)
    return {
        name: os.fsdecode(source.read())
        for name, source in snapshot.items()
        if LINK not in source.marks and (kinds.by_name(name) in code or not Path(name).suffix)
    }


def write_one(source: SourceFile, path: Path) -> None:
    """Make a new file or link at `path`, with the source's mode."""
    if LINK in source.marks:
        path.symlink_to(os.fsdecode(source.read()))
        return
    mode = 0o777 if EXECUTABLE in source.marks else 0o666
    if PRIVATE in source.marks:
        mode &= stat.S_IRWXU
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        if isinstance(source.content, bytes):
            file.write(source.content)
        else:
            with source.content.open("rb") as original:
                shutil.copyfileobj(original, file)


def _require_plain_way(name: str, snapshot: Snapshot, folder: Path) -> None:
    """Refuse a name that would lead out of the folder, or through a link."""
    path = Path(name)
    if path.is_absolute() or ".." in path.parts:
        raise InputError(f"A stored file's name leads outside its folder: {name}.")
    for parent in path.parents[:-1]:
        if (folder / parent).is_symlink() or parent.as_posix() in snapshot:
            raise InputError(
                f"{name} would be written through the link {folder / parent}. Choose a new folder."
            )


def write(snapshot: Snapshot, folder: Path) -> None:
    """Write the sources under `folder`. Each takes its place in one step, and follows no link."""
    for name in snapshot:
        _require_plain_way(name, snapshot, folder)
    with explained(f"copy the sources to {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        for name, source in snapshot.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = folders.unfinished(path)
            try:
                write_one(source, draft)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
