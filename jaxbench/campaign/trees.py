"""A campaign's arms as snapshots of a working tree, and the files that no attempt may change."""

import glob
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxbench.campaign import files
from jaxbench.campaign.events import Stored, TreeRules
from jaxbench.project import kinds, snapshot, sources, survey
from jaxbench.project.kinds import Kind
from jaxbench.project.reach import Project
from jaxbench.project.survey import Survey
from jaxbench.scripts import launch
from jaxbench.scripts.objective import Objective, ScriptTask
from jaxbench.scripts.script import Frozen, FrozenScript, Script
from jaxbench.scripts.stored import fields, from_json, to_json
from jaxbench.spec.errors import InputError, listing


def script_in(stored: Stored, known: Mapping[str, str]) -> Script | None:
    """The stored script, with its secrets from `known` or the environment; None for a function."""
    return None if stored.script is None else from_json(stored.script, known)


def task_of(rules: TreeRules) -> ScriptTask:
    """What the campaign's scripts are scored by."""
    return ScriptTask(Objective(**rules.objective), rules.epochs)


def require_apart(tree: Path, folder: Path) -> None:
    """Refuse a working tree that is no folder, or that lies in the campaign's."""
    if not tree.is_dir():
        raise InputError(
            f"{tree} is not a folder. This campaign judges a whole working tree, as in: jaxbench "
            "campaign try DIR ."
        )
    if tree.is_relative_to(folder):
        raise InputError("The campaign's folder holds the tree. Choose one such as runs/night.")


def _require_unchanged(private: Sequence[str], walked: Survey, since: float) -> None:
    """An edit to a program that is in no snapshot would reach the champion too."""
    edited = [
        name
        for name in private
        if kinds.by_name(name) is Kind.PROGRAM
        and not kinds.has_private_name(name)
        and walked.files[name].st_mtime > since
    ]
    if edited:
        raise InputError(
            f"{listing(edited, 5)} has changed, but is private by its mode and so in no snapshot: "
            "the champion would run the change too. Have git track it, or let others read it."
        )


def store(script: Script, tree: Path, folder: Path, started: float = math.inf) -> Stored:
    """Keep the tree's sources, as they are now, in the folder of a campaign that `started` then."""
    require_apart(tree, folder)
    walked = survey.of(tree)
    names, private = sources.chosen(walked, sources.as_list(script.sources))
    _require_unchanged(private, walked, started)
    taken = sources.read(walked, {*names, *sources.programs_named(script.words, tree)})
    return Stored(
        files=files.keep(folder, taken),
        tree=os.path.relpath(tree, folder),
        script=to_json(script),
        place=str(tree),
    )


def _likeness(stored: Stored, place: Path) -> int:
    return sum(os.path.lexists(place / name) for name in stored.files)


def place_of(stored: Stored, folder: Path, others: Sequence[Path] = ()) -> Path:
    """Where the stored tree lies now, since it or the campaign may have been moved.

    It is the first place with half of its files: where it lay from the campaign's folder, where it
    lay on the machine, one of the `others`, or the current folder.
    """
    places = [folder / (stored.tree or ""), *map(Path, filter(None, [stored.place])), *others]
    for place in (Path(os.path.normpath(place)) for place in places):
        if place.is_dir() and 2 * _likeness(stored, place) >= len(stored.files):
            return place
    return Path.cwd()


def left_over(stored: Stored, walked: Survey) -> list[str]:
    """The sources in a tree that the stored one does not have, but for links and data.

    Before format 3, fewer kinds of file were stored, and none from behind a link.
    """
    patterns = (stored.script or {}).get("sources") or ()
    names = set(sources.chosen(walked, patterns).names) - {*stored.files, *walked.inner_links}
    if not stored.place:
        endings = {Path(name).suffix for name in stored.files}
        names = {name for name in names if Path(name).suffix in endings}
        names = {name for name in names if not walked.is_behind_a_link(name)}
    return sorted(name for name in names if kinds.by_name(name) is not Kind.DATA)


def frozen(
    script: Script, stored: Stored, folder: Path, tree: Path, others: Sequence[Path]
) -> FrozenScript:
    """The script on the stored sources, and on the data that `tree` has now.

    The command may name any of the `others` where it means the tree.
    """
    project = Project(tree)
    taken = files.copies(folder, stored)
    later = frozenset(left_over(stored, project.survey()))
    inputs = launch.inputs_of(script, project, taken, later | sources.own_output(project.survey()))
    unseen = [folder / name for name in ("attempts", "checks", "ablations", files.FOLDER)]
    return FrozenScript(**fields(script), frozen=Frozen(taken, later, inputs, others, unseen))


def _matching(pattern: str, tree: Path, folder: Path) -> dict[str, Path]:
    """A pattern that names a folder stands for all its files."""
    matches = {}
    whole = os.path.expanduser(pattern)
    names = [whole] if (tree / whole).exists() else glob.glob(whole, root_dir=tree, recursive=True)
    for path in (Path(os.path.normpath(tree / name)) for name in names):
        for file in path.rglob("*") if path.is_dir() else [path]:
            is_made = {"__pycache__", ".git"} & set(file.parts) or file.is_relative_to(folder)
            if file.is_file() and not is_made:
                shown = file.relative_to(tree) if file.is_relative_to(tree) else file
                matches[shown.as_posix()] = file
    return matches


def _hashes(patterns: Sequence[str], tree: Path, folder: Path) -> dict[str, str]:
    paths = {
        name: path
        for pattern in patterns
        for name, path in _matching(pattern, tree, folder).items()
    }
    try:
        return {name: snapshot.file_hash(path) for name, path in sorted(paths.items())}
    except OSError as error:
        raise InputError(f"Cannot read a protected file: {error}.") from None


def protected(patterns: Sequence[str], tree: Path, folder: Path) -> dict[str, str]:
    """The SHA-256 of each file that the patterns match."""
    for pattern in patterns:
        if not _matching(pattern, tree, folder):
            raise InputError(
                f"No file matches --protect {pattern}. Give a path from {tree}, or a pattern such "
                "as '**/eval*.py'."
            )
    return _hashes(patterns, tree, folder)


def tampered(rules: TreeRules, stored: Stored, tree: Path, folder: Path) -> list[str]:
    """The protected files that were edited, removed or added. Sources count as they were stored."""
    now = _hashes(rules.protect, tree, folder)
    now |= {
        name: source.hash
        for name, source in files.copies(folder, stored).items()
        if name in {*now, *rules.protected} and snapshot.LINK not in source.marks
    }
    return sorted(
        name for name in {*now, *rules.protected} if now.get(name) != rules.protected.get(name)
    )
