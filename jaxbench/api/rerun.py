"""`jb.rerun`: an experiment again, from what its folder keeps."""

import dataclasses
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxbench.api import recipe
from jaxbench.api.recipe import Recipe
from jaxbench.report import report as reports
from jaxbench.report.report import Report
from jaxbench.runners.scripts import workdir
from jaxbench.spec.errors import InputError, printable

_FROM_PICKLE = """
import pickle, sys, jaxbench
name, given = pickle.load(open(sys.argv[1], "rb"))
getattr(jaxbench, name)(**given, out=sys.argv[2])
"""
_WITH_VALUES, _ALONE = ("--out", "--tensorboard"), ("--json", "--check", "--from-snapshot")


@dataclasses.dataclass(frozen=True)
class Rerun:
    """What `jb.rerun` gives: the new `report`, and a sentence for each of its `differences`.

    >>> _ = jb.race(["sgd", "adam"], epochs=1, out="first")
    >>> jb.rerun("first", out="second").differences
    []
    """

    report: Report
    differences: Sequence[str]

    def to_dict(self) -> dict[str, Any]:
        """The report's JSON, with the `differences`."""
        return self.report.to_dict() | {"differences": list(self.differences)}

    def __str__(self) -> str:
        same = "The scores, data, versions and device are the same as before."
        lines = [f"  - {printable(line)}" for line in self.differences]
        return "\n".join([str(self.report), "", "What differs" if lines else same, *lines])


def _words(found: Recipe, folder: Path, origin: Path, scratch: Path) -> Iterator[str]:
    """The command, less its output, and with each idea file in a stand-in for its folder."""
    words = iter(found.words or ())
    for word in words:
        if word in _WITH_VALUES:
            next(words)
        elif word in found.ideas:
            number, path = str(found.ideas.index(word)), Path(os.path.abspath(origin / word))
            kept = folder / recipe.FOLDER / number
            copy = workdir.make(path.parent, kept, scratch / number, frozenset())
            yield str(copy / (path.name if (kept / path.name).exists() else f"{path.name}.py"))
        elif word.partition("=")[0] not in (*_WITH_VALUES, *_ALONE):
            yield word


def _working_folder(folder: Path, origin: Path, scratch: Path) -> Path:
    """For scripts, a stand-in for `origin` that has their snapshot in place of its sources."""
    snapshots = sorted(path for path in folder.glob("scripts/sources-*") if path.is_dir())
    for snapshot in snapshots:
        shutil.copytree(snapshot, scratch / "sources", dirs_exist_ok=True)
    if not snapshots:
        return origin
    return workdir.make(origin, scratch / "sources", scratch / "scripts", frozenset())


def _environment(report: Report) -> Mapping[str, object]:
    stored: Mapping[str, Any] = report.to_dict()
    stored = stored.get("bench_report", stored)
    return {**stored["environment"], **{k: stored.get(k) for k in ("precision", "layout")}}


def _differences(old: Report, new: Report, before: Recipe, after: Recipe) -> Iterator[str]:
    changed = [name for name, own in before.files.items() if after.files.get(name) != own]
    yield from (f"The file {name} has changed." for name in changed)
    alike = before.data.outline == after.data.outline
    if not (changed or (alike and np.allclose(before.data.sums, after.data.sums, rtol=1e-6))):
        yield f"The data of {before.data.name} have changed."
    was, now = _environment(old), _environment(new)
    yield from (f"{k} was {was[k]}, and is {now.get(k)}." for k in was if was[k] != now.get(k))
    a, b = (np.array(own.to_frame()["score"], float) for own in (old, new))
    if a.shape != b.shape:
        yield f"There were {len(a)} scores, and there are {len(b)}."
    elif (unlike := (a != b) & ~(np.isnan(a) & np.isnan(b))).any():
        gap = np.nan_to_num(abs(a - b)[unlike], nan=np.inf).max()
        yield f"{unlike.sum()} of {len(a)} scores differ, by up to {gap:.3g}."
    if (headline := old.to_dict()["headline"]) != new.to_dict()["headline"]:
        yield f"The verdict was: {headline}"


def rerun(folder: str | os.PathLike[str], *, out: str | os.PathLike[str]) -> Rerun:
    """Repeat the experiment in a folder, in a new process, and say what differs.

    It runs the Python that the folder holds, so use it only on a folder that you trust. Data files
    are looked for where the experiment ran, or if that is gone, in the current folder.

    Args:
        folder: The `out` of a run, race, suite or ablation.
        out: A new folder.

    >>> _ = jb.race(["sgd", "adam"], epochs=1, out="first")
    >>> jb.rerun("first", out="second").report.folder.name
    'second'
    """
    folder, out = Path(folder).absolute(), Path(out).absolute()
    found, old = recipe.read(folder), reports.load(folder)
    if found.lacking:
        raise InputError(
            f"This call could not be kept ({found.lacking}). Run your own program again."
        )
    if (out / reports.FILES[0]).exists():
        raise InputError(
            f"{out} holds a report, whose runs would only be read. Choose a new folder."
        )
    origin = Path(found.origin) if Path(found.origin).is_dir() else Path.cwd()
    print(f"Running the Python that {printable(str(folder))} holds.", file=sys.stderr, flush=True)
    with tempfile.TemporaryDirectory(prefix="jaxbench-") as place:
        command = ["-c", _FROM_PICKLE, str(folder / recipe.FOLDER / recipe.CALL), str(out)]
        if found.words:
            words = _words(found, folder, origin, Path(place))
            command = ["-m", "jaxbench", *words, "--out", str(out)]
        home = _working_folder(folder, origin, Path(place))
        ended = subprocess.run(
            [sys.executable, "-P", *command], cwd=home, stdout=subprocess.DEVNULL
        )
    if ended.returncode:
        raise InputError(f"The rerun failed, for the reason above. It ran in {origin}.")
    after = recipe.read(out)
    recipe.adopt(out, folder, after)
    new = reports.load(out)
    return Rerun(new, list(_differences(old, new, found, after)))
