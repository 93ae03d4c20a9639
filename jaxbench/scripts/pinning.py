"""Holding an experiment to what it began with, so that a saved run is never a stale one.

scripts/sources-<key>/       a snapshot, with the id of each file in sources-<key>.json
scripts/inputs-<key>.json    the stamp of what else one command could read
scripts/outputs.json         the files that jaxbench's own output has been redirected to
scripts/pinned               says to carry on from the snapshots, as a rerun does
"""

import json
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxbench.project import kinds, snapshot, sources, stamps
from jaxbench.project.reach import Project
from jaxbench.project.snapshot import Snapshot, SourceFile
from jaxbench.project.stamps import Stamp, digest
from jaxbench.spec.errors import InputError, explained, listing, unknown
from jaxbench.storage import folders, scratch

IF_CHANGED = ("stop", "keep", "restart")
PINNED = "pinned"


class Pinned(NamedTuple):
    """A script's snapshot, and the project's files that are no data of its runs.

    Attributes:
        later: The sources that the project has gained since, which the runs must not see.
        outputs: The files that jaxbench's own output goes to.
    """

    snapshot: Snapshot
    later: frozenset[str]
    outputs: frozenset[str]


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes()) if path.exists() else None
    except (OSError, ValueError):
        raise InputError(f"{path} is damaged. Use a new output folder.") from None


def _write(path: Path, content: object) -> None:
    with explained(f"write {path}"):
        folders.put(path, json.dumps(content, indent=1))


def kept(manifest: Path) -> Snapshot:
    """The snapshot that a manifest lists, checked against it."""
    folder = manifest.with_suffix("")
    listed = {name: SourceFile(id_, folder / name) for name, id_ in _read(manifest).items()}
    present = snapshot.in_folder(folder)
    damaged = [name for name in snapshot.changed(listed, present) if name in listed]
    if damaged:
        raise InputError(f"The snapshot in {folder} has lost {listing(damaged)}. Use a new folder.")
    return {name: source._replace(id=present[name].id) for name, source in listed.items()}


def keep(manifest: Path, taken: Snapshot) -> None:
    """Write a snapshot beside its manifest, in place of any earlier one."""
    place = manifest.with_suffix("")
    scratch.remove(place)
    snapshot.write(taken, place)
    _write(manifest, snapshot.ids(taken))


def pin_to(first: Path, folder: Path) -> None:
    """Have the experiment in `folder` run on the snapshots of the one in `first`."""
    for manifest in first.glob("sources-*.json"):
        snapshot.write(kept(manifest), folder / manifest.stem)
        shutil.copyfile(manifest, folder / manifest.name)
    if outputs := _read(first / "outputs.json"):
        _write(folder / "outputs.json", outputs)
    (folder / PINNED).touch()


def changes_between(first: Path, second: Path) -> list[str]:
    """What the same commands could read in one experiment's folder and not in another's."""
    changed: set[str] = set()
    for path in second.glob("inputs-*.json"):
        before = _read(first / path.name)
        if before is not None:
            changed.update(stamps.changes(before, _read(path)))
    return sorted(changed)


class Pins:
    """What the experiment in `folder` began with, against what `project` holds now.

    Attributes:
        overlooked: What has changed, although the saved runs are kept at the user's wish.
    """

    def __init__(
        self, folder: Path, project: Project, from_snapshot: bool, if_changed: str, has_runs: bool
    ) -> None:
        if if_changed not in IF_CHANGED:
            raise unknown("if_changed", if_changed, IF_CHANGED)
        self.overlooked: list[str] = []
        self._folder = folder
        self._project = project
        self._if_changed = if_changed
        self._keeps_sources = from_snapshot or if_changed == "keep" or (folder / PINNED).exists()
        self._has_runs = has_runs
        self._taken: dict[str, tuple[Snapshot, frozenset[str]]] = {}
        self._stamps: dict[str, Stamp] = {}
        self._outputs: frozenset[str] | None = None

    def own_outputs(self) -> frozenset[str]:
        """The files that jaxbench's own output has been redirected to."""
        if self._outputs is None:
            path = self._folder / "outputs.json"
            earlier = frozenset(_read(path) or ())
            self._outputs = earlier | sources.own_output(self._project.survey())
            _write(path, sorted(self._outputs))
        return self._outputs

    def _edited(self, kept: Snapshot) -> list[str]:
        """The files of a snapshot that the project no longer has as they were."""
        survey = self._project.survey()
        present = [
            name for name in kept if name in survey.inner_links or os.path.isfile(survey.top / name)
        ]
        return snapshot.changed(kept, sources.read(survey, present))

    def _new(self, manifest: Path, names: Sequence[str]) -> Snapshot:
        """Take a snapshot. One that earlier runs were trained on is set aside, and not lost."""
        place = manifest.with_suffix("")
        with explained(f"copy the sources to {place}"):
            aside = place.with_name(f"replaced-{digest(_read(manifest))[:8]}")
            manifest.unlink(missing_ok=True)
            if self._has_runs and place.exists() and not aside.exists():
                place.rename(aside)
        taken = sources.read(self._project.survey(), names)
        keep(manifest, taken)
        return {name: SourceFile(source.id, place / name) for name, source in taken.items()}

    def _take(
        self, key: str, find: Callable[[], Sequence[str]], words: Sequence[str] = ()
    ) -> tuple[Snapshot, frozenset[str]]:
        """The snapshot of this key, and the sources that have come since. It is checked once."""
        if key not in self._taken:
            manifest = self._folder / f"sources-{key}.json"
            names = [name for name in find() if name not in self.own_outputs()]
            if not (manifest.exists() and (self._has_runs or self._keeps_sources)):
                self._taken[key] = self._new(manifest, names), frozenset()
                return self._taken[key]
            before = kept(manifest)
            later = frozenset(names) - before.keys()
            changed = sorted({*self._edited(before), *later})
            named = " ".join([*words, *snapshot.texts(before).values()]) if changed else ""
            changed = [k for k in changed if not kinds.is_by_product(k) or Path(k).name in named]
            if not changed or self._keeps_sources:
                self._taken[key] = before, later
            elif self._if_changed == "restart":
                self._taken[key] = self._new(manifest, names), frozenset()
            else:
                raise InputError(
                    "These sources have changed since the experiment in this folder began: "
                    f"{listing(changed)}. Pass --from-snapshot (from_snapshot=True) to carry on "
                    "with them as they were, or --if-changed restart to train again on today's."
                )
        return self._taken[key]

    def sources(self, patterns: Sequence[str], words: Sequence[str]) -> Pinned:
        """The snapshot of the sources, and of any other program that the command names."""
        survey = self._project.survey()
        key = digest(sorted(patterns), [])[:8]
        if self._keeps_sources and not (self._folder / f"sources-{key}.json").exists():
            # Release 0.3.0 put the programs that git ignores in the key.
            manifests = sorted(self._folder.glob("sources-????????.json"))
            key = manifests[0].stem.removeprefix("sources-") if len(manifests) == 1 else key
        taken, later = self._take(key, lambda: sources.chosen(survey, patterns).names, words)
        whole = dict(taken)
        for name in sources.programs_named(words, survey.top):
            if name not in whole:
                whole |= self._take(digest(name)[:10], [name].copy)[0]
        return Pinned(dict(sorted(whole.items())), later - whole.keys(), self.own_outputs())

    def stamp(self, key: str, now: Stamp) -> Stamp:
        """The stamp of the inputs that a command's saved runs could read.

        If the present stamp, `now`, differs from that, `if_changed` says what happens.
        """
        if key not in self._stamps:
            path = self._folder / f"inputs-{key}.json"
            before = _read(path) if self._has_runs else None
            changed = [] if before is None else stamps.changes(before, now)
            if changed and self._if_changed == "stop":
                raise InputError(
                    "The saved runs in this folder could read what has changed since: "
                    f"{listing(changed)}. Pass --if-changed restart to train again, or "
                    "--if-changed keep if that cannot bear on them (if_changed=)."
                )
            if changed and self._if_changed == "keep":
                self.overlooked = sorted({*self.overlooked, *changed})
                self._stamps[key] = before or {}
            else:
                self._stamps[key] = now
                _write(path, now)
        return self._stamps[key]
