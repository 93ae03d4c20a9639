"""The store of saved runs, for the engine and for scripts.

A run belongs to a computation: a hash of all that it reads, but for its seed and its knobs. So a
run is found again only by work that would compute the very same. An entry is a file or a folder.
It appears whole or not at all, and only its runner knows what is in it.
"""

import contextlib
import dataclasses
import shutil
from collections.abc import Iterator
from pathlib import Path

from jaxbench.storage import folders, scratch


@dataclasses.dataclass(frozen=True)
class RunStore:
    """The entries under `root`. It is a plain value, so a worker on any machine can add one."""

    root: Path

    def entries(self, pattern: str) -> list[Path]:
        """The entries whose names match a glob pattern."""
        return sorted(self.root.glob(pattern))

    @contextlib.contextmanager
    def drafting(self) -> Iterator[Path]:
        """A path at which to make an entry. What is not then given to `add` is removed."""
        self.root.mkdir(parents=True, exist_ok=True)
        draft = folders.unfinished(self.root / "draft")
        try:
            yield draft
        finally:
            if draft.is_dir():
                scratch.remove(draft)
            else:
                draft.unlink(missing_ok=True)

    def add(self, draft: Path, name: str) -> Path:
        """Make a draft the entry of this name, in place of any earlier one."""
        entry = self.root / name
        entry.parent.mkdir(exist_ok=True)
        if entry.is_dir():
            scratch.remove(entry)
        return draft.replace(entry)

    def borrow(self, lender: "RunStore", pattern: str) -> None:
        """Copy the entries that match a glob pattern from another store, unless they are here."""
        for entry in lender.entries(pattern):
            name = entry.relative_to(lender.root).as_posix()
            if not (self.root / name).exists():
                with self.drafting() as draft:
                    if entry.is_dir():
                        shutil.copytree(entry, draft, symlinks=True)
                    else:
                        shutil.copy(entry, draft)
                    self.add(draft, name)

    def remove_drafts(self) -> None:
        """Remove what a killed command left. Call it only while holding the folder."""
        folders.remove_unfinished(self.root)

    def note(self, name: str) -> str | None:
        """A short text that was kept about a computation."""
        path = self.root / name
        return path.read_text("utf-8") if path.exists() else None

    def add_note(self, name: str, text: str = "") -> None:
        """Keep a short text about a computation."""
        with self.drafting() as draft:
            folders.put(draft, text)
            self.add(draft, name)
