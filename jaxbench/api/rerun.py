"""`jb.rerun`: an experiment again, from what its folder keeps."""

import contextlib
import dataclasses
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import cloudpickle
import numpy as np

from jaxbench.earlier import defaults
from jaxbench.experiment import pickled_calls, recipe
from jaxbench.experiment.recipe import Recipe
from jaxbench.project import snapshot
from jaxbench.report import report as reports
from jaxbench.report.report import Report
from jaxbench.report.serial import Json
from jaxbench.scripts import dispatch, pinning, workdir
from jaxbench.spec import secrets
from jaxbench.spec.errors import InputError, explained, listing, printable
from jaxbench.storage import folders, ownership, scratch

if TYPE_CHECKING:
    from jaxbench.tracks.track import Track

_FROM_PICKLE = """
import pathlib, sys, jaxbench, jaxbench.experiment.pickled_calls
name, given = jaxbench.experiment.pickled_calls.load(*map(pathlib.Path, sys.argv[1:3]))
getattr(jaxbench, name)(**given, out=sys.argv[3])
"""
_WITH_VALUES = ("--out", "--tensorboard", "--if-changed")
_ALONE = ("--json", "--check", "--from-snapshot")


@dataclasses.dataclass(frozen=True)
class Rerun:
    """What `jb.rerun` gives: the new `report`, and a sentence for each of its `differences`.

    >>> _ = jb.race(["sgd", "adam"], epochs=1, out="first")
    >>> jb.rerun("first", out="second").differences
    []
    """

    report: Report
    differences: Sequence[str]

    def to_dict(self) -> Json:
        """The report's JSON, with the `differences`."""
        return self.report.to_dict() | {"differences": list(self.differences)}

    def __str__(self) -> str:
        same = "The scores, data, versions and device are the same as before."
        lines = [f"  - {printable(line)}" for line in self.differences]
        return "\n".join([str(self.report), "", "What differs" if lines else same, *lines])


def _words(kept: Recipe, folder: Path, origin: Path, work: Path) -> Iterator[str]:
    """The command, less its output, and with each idea file in a stand-in for its folder."""
    words = iter(secrets.unmasked_words(kept.words or (), holds_commands=True))
    for word in words:
        if word in _WITH_VALUES:
            next(words)
        elif word in kept.ideas:
            number = str(kept.ideas.index(word))
            path = Path(os.path.abspath(origin / word))
            taken = snapshot.in_folder(folder / recipe.FOLDER / number)
            copy = workdir.beside(path.parent, taken, work / number)
            yield str(copy / (path.name if path.name in taken else f"{path.name}.py"))
        elif word.partition("=")[0] not in (*_WITH_VALUES, *_ALONE):
            yield word.replace(f"{kept.origin}/", f"{origin}/")


def _command(
    kept: Recipe, folder: Path, origin: Path, out: Path, tracks: Sequence[object], work: Path
) -> list[str]:
    """The arguments with which Python repeats the experiment."""
    if len(tracks) != len(kept.tracks):
        raise InputError(
            f"The folder keeps no rows of {listing(kept.tracks)}, which came from arrays in "
            "memory. Make the same again, and call jb.rerun with track=, or with a list there."
            if kept.tracks
            else "track= is for a track that came from arrays in memory. Leave it out."
        )
    if kept.words:
        words = list(_words(kept, folder, origin, work))
        if kept.format_version == 1:
            words += defaults.flags_for(kept.words, kept.data)
        return ["-m", "jaxbench", *words, "--out", str(out)]
    for variable in kept.variables:
        secrets.require(variable)
    gone = sorted(kept.files.keys() - recipe.hashes(kept.files, origin).keys())
    if gone:
        raise InputError(f"The experiment read {listing(gone)}. Put that back, from {origin}.")
    with pickled_calls.by_value():
        (work / "tracks").write_bytes(cloudpickle.dumps(tracks))
    call = folder / recipe.FOLDER / recipe.CALL
    return ["-c", _FROM_PICKLE, str(call), str(work / "tracks"), str(out)]


@contextlib.contextmanager
def _on_snapshots(folder: Path, out: Path) -> Iterator[None]:
    """Have the scripts that run in `out` meanwhile take the sources that `folder` holds."""
    first, second = (place / dispatch.FOLDER for place in (folder, out))
    if not first.is_dir():
        yield
        return
    dispatch.require_apart(out)
    with folders.claim(out, ownership.EXPERIMENT), explained(f"write in {out}"):
        folders.make_unlisted(second)
        pinning.pin_to(first, second)
    try:
        yield
    finally:
        (second / pinning.PINNED).unlink(missing_ok=True)


def _environment(report: Report) -> Mapping[str, object]:
    stored = report.to_dict()
    stored = stored.get("bench_report", stored)
    return {**stored["environment"], **{k: stored.get(k) for k in ("precision", "layout")}}


def _differences(
    old: Report, new: Report, before: Recipe, after: Recipe, inputs: Sequence[str]
) -> Iterator[str]:
    changed = [
        name for name, file_hash in before.files.items() if after.files.get(name) != file_hash
    ]
    yield from (f"The file {name} has changed." for name in changed)
    others = [name for name in inputs if name not in changed]
    if others:
        yield f"The scripts could read what has changed: {listing(others)}."
    alike = before.data.outline == after.data.outline
    if not (changed or (alike and np.allclose(before.data.sums, after.data.sums, rtol=1e-6))):
        yield f"The data of {before.data.name} have changed."
    was = _environment(old)
    now = _environment(new)
    yield from (f"{k} was {was[k]}, and is {now.get(k)}." for k in was if was[k] != now.get(k))
    a, b = (np.array(report.to_frame()["score"], float) for report in (old, new))
    if a.shape != b.shape:
        yield f"There were {len(a)} scores, and there are {len(b)}."
    else:
        unlike = (a != b) & ~(np.isnan(a) & np.isnan(b))
        if unlike.any():
            gap = np.nan_to_num(abs(a - b)[unlike], nan=np.inf).max()
            yield f"{unlike.sum()} of {len(a)} scores differ, by up to {gap:.3g}."
    headline = old.to_dict()["headline"]
    if headline != new.to_dict()["headline"]:
        yield f"The verdict was: {headline}"


def rerun(
    folder: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    track: "Track | Sequence[Track] | None" = None,
) -> Rerun:
    """Repeat the experiment in a folder, in a new process, and say what differs.

    It runs the Python that the folder holds, so use it only on a folder that you trust. Data files
    are looked for where the experiment ran, or if that is gone, in the current folder. A secret
    that was masked is taken from the environment variable of its name.

    Args:
        folder: The `out` of a run, race, suite or ablation.
        out: A new folder.
        track: The track again, if it was made of arrays in memory, whose rows no folder keeps.

    >>> _ = jb.race(["sgd", "adam"], epochs=1, out="first")
    >>> jb.rerun("first", out="second").report.folder.name
    'second'
    """
    folder = Path(folder).absolute()
    out = Path(out).absolute()
    kept = recipe.read(folder)
    old = reports.load(folder)
    if kept.lacking:
        raise InputError(
            f"This call could not be kept ({kept.lacking}). Run your own program again."
        )
    if (out / reports.FILES[0]).exists():
        raise InputError(
            f"{out} holds a report, whose runs would only be read. Choose a new folder."
        )
    origin = Path(kept.origin) if Path(kept.origin).is_dir() else Path.cwd()
    tracks: Sequence[object] = []
    if track is not None:
        tracks = track if isinstance(track, Sequence) else [track]
    with scratch.folder() as work:
        command = [sys.executable, "-P", *_command(kept, folder, origin, out, tracks, work)]
        print(
            f"Running the Python that {printable(str(folder))} holds.", file=sys.stderr, flush=True
        )
        with _on_snapshots(folder, out):
            ended = subprocess.run(command, cwd=origin, stdout=subprocess.DEVNULL)
    if ended.returncode:
        raise InputError(f"The rerun failed, for the reason above. It ran in {origin}.")
    recipe.adopt(out, folder, recipe.hashes(kept.files, origin))
    inputs = pinning.changes_between(folder / dispatch.FOLDER, out / dispatch.FOLDER)
    new = reports.load(out)
    return Rerun(new, list(_differences(old, new, kept, recipe.read(out), inputs)))
