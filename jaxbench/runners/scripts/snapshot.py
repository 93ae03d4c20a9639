"""The sources as they were when an experiment began. Every run works on a copy of these."""

import dataclasses
import functools
import hashlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from jaxbench.runners.scripts.script import Script, Sources
from jaxbench.spec.errors import InputError, listing
from jaxbench.storage import folders

CODE = {
    *[
        ".py",
        ".pyx",
        ".sh",
        ".bash",
        ".jl",
        ".r",
        ".lua",
        ".c",
        ".cc",
        ".cpp",
        ".cu",
        ".cuh",
        ".h",
        ".hpp",
        ".js",
        ".mjs",
        ".rs",
        ".go",
    ]
}
SETTINGS = {
    *[
        ".yaml",
        ".yml",
        ".toml",
        ".json",
        ".jsonnet",
        ".gin",
        ".cfg",
        ".conf",
        ".ini",
        ".txt",
        ".env",
    ]
}

MOST_FILES, MOST_BYTES, LARGEST_FILE = 20_000, 256e6, 16e6
"""Each run copies the snapshot, so it has limits. A larger file is taken for data, and linked."""

_MOST_SETTINGS_IN_A_FOLDER = 200


def is_not_source(path: Path) -> bool:
    """Whether a folder is an environment, a cache or some experiment's output, and so no source."""
    ours = (".lock", "ledger.jsonl", folders.EXPORT_MARK)
    markers = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", *ours)
    named = path.name in ("__pycache__", "node_modules", ".git")
    return named or any(os.path.exists(path / marker) for marker in markers)


def _listed_by_git(origin: Path) -> list[Path]:
    """What git tracks or does not ignore, submodules included; nothing outside a repository."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    if not shutil.which("git"):
        return []
    names = subprocess.run(command, cwd=origin, capture_output=True, check=False).stdout.split(
        b"\0"
    )
    found = []
    for path in (origin / os.fsdecode(name) for name in names if name):
        nested = path != origin and not path.is_symlink() and os.path.exists(path / ".git")
        found += _listed_by_git(path) if nested else [path]
    return found


def _walk(top: Path, everything: bool) -> Iterator[Path]:
    """The files under `top`, or only its code and settings. Hundreds of `.json` files are data."""
    for folder, inner, names in os.walk(top):
        inner[:] = [k for k in inner if k[0] != "." and not is_not_source(Path(folder, k))]
        paths = [Path(folder, name) for name in names]
        few = sum(path.suffix in SETTINGS for path in paths) <= _MOST_SETTINGS_IN_A_FOLDER
        kinds = CODE | SETTINGS if few else CODE
        yield from (path for path in paths if everything or path.suffix.lower() in kinds)


def _given(origin: Path, sources: Sources) -> Iterator[Path]:
    for source in [sources] if isinstance(sources, str | os.PathLike) else sources or ():
        path = Path(os.path.normpath(origin / source))
        if not path.is_relative_to(origin):
            raise InputError(
                f"The source {source} is outside {origin}. Start in a folder above it."
            )
        paths = [path] if path.exists() else list(origin.glob(str(path.relative_to(origin))))
        if not paths:
            raise InputError(f"No file matches the source {source}. Check the path.")
        for one in paths:
            yield from _walk(one, everything=True) if one.is_dir() else [one]


def _is_our_output(path: Path) -> bool:
    """Whether this command's own output is being redirected into the file."""
    return any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2))


def source_files(origin: Path, sources: Sources) -> dict[str, Path]:
    """The files to snapshot, by their paths within `origin`."""
    paths = list(_given(origin, sources)) if sources else _listed_by_git(origin)
    not_source = functools.cache(is_not_source)
    found, size = {}, 0
    for path in paths or _walk(origin, everything=False):
        name = path.relative_to(origin)
        if any(not_source(origin / parent) for parent in name.parents[:-1]) or not path.is_file():
            continue
        if (sources or path.stat().st_size <= LARGEST_FILE) and not _is_our_output(path):
            found[name.as_posix()], size = path, size + path.stat().st_size
        if len(found) > MOST_FILES or size > MOST_BYTES:
            raise InputError(
                f"The sources under {origin} pass {MOST_FILES:,} files or {MOST_BYTES / 1e6:.0f} "
                "MB, and each run copies them. Have git ignore the data, or name the code with "
                "--sources."
            )
    return dict(sorted(found.items()))


class Snapshot:
    """A folder of sources, with a hash of each file.

    Attributes:
        origin: The folder that they were taken from.
        folder: Where the copy is.
    """

    def __init__(self, origin: Path, folder: Path, hashes: Mapping[str, str]) -> None:
        self.origin, self.folder, self.hashes = origin, folder, hashes

    @functools.cached_property
    def texts(self) -> dict[str, str]:
        """The code and the settings. Bytes that are not UTF-8 survive being written back."""
        return {
            name: (self.folder / name).read_bytes().decode(errors="surrogateescape")
            for name in self.hashes
            if Path(name).suffix.lower() in CODE | SETTINGS | {""}
        }

    def holding(self, old: str) -> list[str]:
        """The files in which `old` stands by itself."""
        if not (names := [name for name, text in self.texts.items() if finder(old).search(text)]):
            raise InputError(
                f"The text to replace, {old!r}, is not in the sources under {self.origin}. Give it "
                "exactly as the script has it, with whole names and numbers."
            )
        return names


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class FrozenScript(Script):
    """A script that brings a snapshot of its own, in place of one of the current folder.

    Attributes:
        hidden: Sources that the snapshot's origin has gained, and that its runs must not see.
        aliases: Other folders by which the command may mean that origin.
        data: A stamp of the data in that origin. Saved runs are reused only on the same data.
    """

    snapshot: Snapshot
    hidden: frozenset[str]
    aliases: Sequence[Path]
    data: str


def finder(old: str) -> re.Pattern[str]:
    """Finds `old`, but not `seed = 42` inside `data_seed = 42` or `seed = 421`."""
    before = r"(?<!\w)" if re.match(r"\w", old) else ""
    after = r"(?!\w|\.\d)" if re.match(r"\w", old[-1]) else ""
    return re.compile(before + re.escape(old) + after)


def file_hash(path: Path) -> str:
    """A file's SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def take(origin: Path, files: Mapping[str, Path], folder: Path, from_snapshot: bool) -> Snapshot:
    """Copy `files` into `folder`, or go on with the snapshot that an earlier command left there."""
    manifest = folder.with_suffix(".json")
    if manifest.exists():
        kept: dict[str, str] = json.loads(manifest.read_text())
        if damaged := [
            k for k in kept if not (folder / k).is_file() or file_hash(folder / k) != kept[k]
        ]:
            raise InputError(
                f"The snapshot in {folder} has lost {listing(damaged)}. Use a new folder."
            )
        changed = [k for k in kept if k not in files or file_hash(files[k]) != kept[k]]
        changed += [k for k in files if k not in kept and Path(k).suffix.lower() in CODE]
        if changed and not from_snapshot:
            raise InputError(
                f"These sources have changed since the experiment in this folder began: "
                f"{listing(changed)}. Pass --from-snapshot (from_snapshot=True) to carry on with "
                "them as they were, or choose a new output folder."
            )
        return Snapshot(origin, folder, kept)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name, path in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, folder / name)
    hashes = {name: file_hash(folder / name) for name in files}
    with folders.replacing(manifest) as file:
        file.write(json.dumps(hashes, indent=1).encode())
    return Snapshot(origin, folder, hashes)
