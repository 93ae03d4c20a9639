"""The files of a campaign's arms: kept once each, written out again, and compared."""

import difflib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from jaxbench.campaign.events import Begin, Start, Stored
from jaxbench.project import kinds, snapshot
from jaxbench.project.kinds import Kind
from jaxbench.project.snapshot import Snapshot, SourceFile
from jaxbench.spec.errors import InputError, encodable, listing

FOLDER = "files"
_LARGEST_COMPARED = 1_000_000
_LONGEST_DIFF = 200_000


def keep(folder: Path, taken: Snapshot) -> dict[str, str]:
    """Copy the files that the campaign lacks, each under its id, and return those ids.

    A copy of data is private to the user, as is a copy of a file that was.
    """
    copies = {}
    for name, source in taken.items():
        if not (folder / FOLDER / source.id).exists():
            is_private = snapshot.PRIVATE in source.marks or kinds.by_name(name) is Kind.DATA
            copies[source.id] = snapshot.of_bytes(
                source.read(), snapshot.PRIVATE if is_private else ""
            )
    if copies:
        snapshot.write(copies, folder / FOLDER)
    return snapshot.ids(taken)


def copies(folder: Path, stored: Stored) -> dict[str, SourceFile]:
    """The snapshot that the campaign's copies make."""
    return {
        name: SourceFile(id_, folder / FOLDER / Path(id_).name)
        for name, id_ in stored.files.items()
    }


def contents(folder: Path, event: Start | Begin) -> dict[str, SourceFile]:
    """The files that an event records. An idea's own file comes first."""
    texts = {
        name: snapshot.of_bytes(os.fsencode(text))
        for name, text in event.source.items()
        if name.endswith(".py")
    }
    return texts | copies(folder, event.stored)


def shareable(folder: Path, event: Start | Begin) -> dict[str, SourceFile]:
    """The files that may be shown. Before format 3, private ones were stored with the others."""
    return {
        name: source
        for name, source in contents(folder, event).items()
        if event.stored.place or name in event.source or not kinds.has_private_name(name)
    }


def _hashes_at(path: Path) -> list[str]:
    """The hashes of what lies at `path`: that of a link itself, and then that of the content."""
    hashes = [snapshot.of_link(os.readlink(path)).hash] if path.is_symlink() else []
    if path.is_file():
        hashes.append(snapshot.file_hash(path))
    return hashes or (["a folder"] if path.exists() else [])


def restore(files: Snapshot, out: Path, held: Iterable[Snapshot]) -> None:
    """Write the files under `out`, but over none whose present contents are not `held`."""
    there = {name: _hashes_at(out / name) for name in files}
    stale = {name: source for name, source in files.items() if source.hash not in there[name]}
    unsaved = [name for name in stale if there[name]]
    for other in held:
        if not unsaved:
            break
        known = {source.hash for source in other.values()}
        unsaved = [name for name in unsaved if there[name][0] not in known]
    if unsaved:
        raise InputError(
            f"That would write over {listing(unsaved, 5)} in {out}, of which the campaign has no "
            "copy. Move that away first, or choose a new folder."
        )
    snapshot.write(stale, out)


def _lines(name: str, source: SourceFile | None) -> list[str] | None:
    """None for a file that is data, is large, or is not text."""
    content = source.read() if source else b""
    if kinds.by_name(name) is Kind.DATA or len(content) > _LARGEST_COMPARED or b"\0" in content:
        return None
    return content.decode(errors="replace").splitlines()


def diff(old: Snapshot, new: Snapshot) -> str:
    """The changes as a unified diff, for reading. A very long one is cut short."""

    def lines() -> Iterator[str]:
        for name in snapshot.changed(old, new):
            before = _lines(name, old.get(name))
            after = _lines(name, new.get(name))
            if before is None or after is None or before == after:
                yield f"Files a/{name} and b/{name} differ"
            else:
                yield from difflib.unified_diff(
                    before, after, f"a/{name}", f"b/{name}", lineterm=""
                )

    whole = encodable("".join(f"{line}\n" for line in lines()))
    if len(whole) > _LONGEST_DIFF:
        return whole[:_LONGEST_DIFF] + "\n(The rest is left out.)\n"
    return whole
