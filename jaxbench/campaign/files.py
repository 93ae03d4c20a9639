"""The files of a campaign's arms: kept once each, written out again, and compared."""

import difflib
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from jaxbench.campaign.events import Begin, Start, Stored
from jaxbench.runners.scripts.snapshot import file_hash
from jaxbench.spec.errors import InputError, listing

FOLDER = "files"
_EXECUTABLE = ".x"
_LARGEST_COMPARED, _LONGEST_DIFF = 1_000_000, 200_000

Contents = Mapping[str, bytes | Path]
"""An arm's files by name, each as its bytes or as the campaign's copy."""


def hash_in(copy: str) -> str:
    """The SHA-256 of the copy that has this name."""
    return copy.removesuffix(_EXECUTABLE)


def keep(folder: Path, paths: Mapping[str, Path]) -> dict[str, str]:
    """Copy the files that the campaign lacks, and return the names of the copies."""
    home, names = folder / FOLDER, {}
    scratch = home / f".{uuid.uuid4().hex}"
    try:
        for name, path in paths.items():
            suffix = _EXECUTABLE * bool(path.stat().st_mode & 0o100)
            if not (home / (copy := file_hash(path) + suffix)).exists():
                home.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, scratch)
                scratch.replace(
                    home / (copy := file_hash(scratch) + suffix)
                )  # It may have changed.
            names[name] = copy
    except OSError as error:
        raise InputError(f"Cannot copy {name} into {home}: {error.strerror}.") from None
    return names


def copies(folder: Path, stored: Stored) -> dict[str, Path]:
    """The campaign's copy of each stored file."""
    return {name: folder / FOLDER / Path(copy).name for name, copy in stored.files.items()}


def contents(folder: Path, event: Start | Begin) -> Contents:
    """The files that an event records. An idea's own file comes first."""
    texts = {name: text.encode() for name, text in event.source.items() if name.endswith(".py")}
    return {**texts, **copies(folder, event.stored)}


def write(files: Contents, out: Path) -> None:
    """Write the files under `out`."""
    for name, content in files.items():
        if not (path := Path(os.path.abspath(out / name))).is_relative_to(os.path.abspath(out)):
            raise InputError(f"The ledger names a file outside its idea's folder: {name}.")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, bytes):
                path.write_bytes(content)
            else:
                shutil.copyfile(content, path)
                path.chmod(path.stat().st_mode | 0o111 * (content.suffix == _EXECUTABLE))
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error}.") from None


def restore(files: Contents, out: Path, held: Iterable[Contents]) -> None:
    """Write the files under `out`, but over none whose present contents are not `held`."""
    there = {name: file_hash(out / name) for name in files if (out / name).is_file()}
    stale = [name for name, content in files.items() if there.get(name) != _hash_of(content)]
    unsaved = [name for name in stale if name in there]
    for other in held:
        if not unsaved:
            break
        known = set(map(_hash_of, other.values()))
        unsaved = [name for name in unsaved if there[name] not in known]
    if unsaved:
        raise InputError(
            f"That would write over {listing(unsaved, 5)} in {out}, of which the campaign has no "
            "copy. Move that away first, or choose a new folder."
        )
    write({name: files[name] for name in stale}, out)


def _hash_of(content: bytes | Path) -> str:
    if isinstance(content, Path):
        return hash_in(content.name)
    return hashlib.sha256(content).hexdigest()


def changed(old: Contents, new: Contents) -> list[str]:
    """The names of the files that were added, removed or edited."""
    return sorted(name for name in {*old, *new} if old.get(name) != new.get(name))


def _lines(content: bytes | Path | None) -> list[str] | None:
    """None for a file that is large, or is not text."""
    if isinstance(content, Path):
        content = content.read_bytes() if content.stat().st_size < _LARGEST_COMPARED else b"\0"
    text = (content or b"").decode(errors="replace")
    return None if "\0" in text else text.splitlines()


def diff(old: Contents, new: Contents) -> str:
    """The changes as a unified diff, for reading. A very long one is cut short."""

    def lines() -> Iterator[str]:
        for name in changed(old, new):
            before, after = _lines(old.get(name)), _lines(new.get(name))
            if before is None or after is None or before == after:
                yield f"Files a/{name} and b/{name} differ"
            else:
                yield from difflib.unified_diff(
                    before, after, f"a/{name}", f"b/{name}", lineterm=""
                )

    whole = "".join(f"{line}\n" for line in lines())
    return whole[:_LONGEST_DIFF] + "\n(The rest is left out.)\n" * (len(whole) > _LONGEST_DIFF)
