"""Building a run's view in its temporary folder.

root/       stands in for the root folder
layers/N/   what one overlay adds to the real folder: the sources, and then the run's writes
machine/    comes to show the real root folder, for reading only
"""

import contextlib
import os
import shutil
import stat
from collections.abc import Collection, Mapping
from pathlib import Path

from jaxbench.project import snapshot
from jaxbench.project.snapshot import SourceFile
from jaxbench.project.survey import is_the_systems
from jaxbench.scripts.view import View


class Workdir:
    """The folder `work`, laid out as `view` says."""

    def __init__(self, work: Path, view: View) -> None:
        self.work = work
        self.machine = work / "machine"
        self._view = view
        self._made: set[Path] = set()
        self._layers = {top: work / "layers" / str(k) for k, top in enumerate(view.overlays)}

    def stand_in(self, real: Path) -> Path:
        """Where the run sees a real path."""
        return self.work / "root" / real.relative_to("/")

    @property
    def overlays(self) -> list[tuple[str, str]]:
        """Each layer's folder, and where it is to be mounted."""
        return [(str(layer), str(self.stand_in(top))) for top, layer in self._layers.items()]

    def _place(self, real: Path) -> Path:
        """Where to put what the run is to see at a real path. Its folder is made."""
        place = self.stand_in(real)
        for top, layer in self._layers.items():
            if real.is_relative_to(top):
                place = layer / "upper" / real.relative_to(top)
        if place.parent not in self._made:
            place.parent.mkdir(parents=True, exist_ok=True)
            self._made.add(place.parent)
        return place

    def _link(self, real: Path, target: str) -> None:
        leads_away = os.path.isabs(target) and not is_the_systems(target)
        self._place(real).symlink_to(self.stand_in(Path(target)) if leads_away else target)

    def _hide(self, real: Path) -> None:
        """In an overlay, a device numbered 0 hides the file of that name."""
        if any(map(real.is_relative_to, self._layers)) and os.path.lexists(real):
            os.mknod(self._place(real), stat.S_IFCHR, 0)

    def _put(self, real: Path, source: SourceFile) -> None:
        if snapshot.LINK in source.marks:
            self._link(real, os.fsdecode(source.read()))
        else:
            snapshot.write_one(source, self._place(real))

    def build(self, sources: Mapping[Path, SourceFile], hidden: Collection[Path] = ()) -> None:
        """Lay the view out, with `sources` in place of the files that have their real paths."""
        view = self._view
        for top, layer in self._layers.items():
            for folder in (layer / "upper", layer / "work", self.stand_in(top), self.machine):
                folder.mkdir(parents=True, exist_ok=True)
            (layer / "lower").symlink_to(top)
        for real, source in sources.items():
            self._put(real, source)
        # Python would take the bytecode of today's sources for the snapshot's, by its time.
        caches = {real.with_name("__pycache__") for real in sources if real.suffix == ".py"}
        covered = {*sources, *hidden}
        holders = {parent for real in sources for parent in real.parents}

        def is_free(real: Path) -> bool:
            return real not in sources and covered.isdisjoint(real.parents)

        def is_open(real: Path) -> bool:
            return is_free(real) and real not in holders and real not in hidden

        for real in filter(is_free, {*hidden, *caches} - holders):
            self._hide(real)
        for real in filter(is_open, view.folders):
            self._place(real).mkdir(exist_ok=True)
        for real in filter(is_open, view.copies):
            with contextlib.suppress(FileNotFoundError):  # The user may be deleting files.
                shutil.copy2(real, self._place(real))
        for real in filter(is_open, view.shown):
            is_mounted = bool(self._layers)
            self._place(real).symlink_to(
                self.machine / real.relative_to("/") if is_mounted else real
            )
        for real in filter(is_open, view.links):
            self._link(real, view.links[real])


def beside(origin: Path, sources: snapshot.Snapshot, work: Path) -> Path:
    """A stand-in for `origin` that has these sources, and links to all else. It protects nothing.

    It is for an idea file, which runs in this process as the user's own program does.
    """
    placed = {origin / name: source for name, source in sources.items()}
    holders = {parent for real in placed for parent in real.parents}
    entries = []
    for folder in holders:
        with contextlib.suppress(OSError):
            entries += [path for path in folder.iterdir() if path.name != "__pycache__"]
    workdir = Workdir(work, View(shown=entries))
    workdir.build(placed)
    return workdir.stand_in(origin)
