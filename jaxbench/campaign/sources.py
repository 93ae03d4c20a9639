"""A campaign's arms for the engine: from a file, a name or an object, and from the ledger again."""

import contextlib
import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from jaxbench.campaign import files
from jaxbench.campaign.events import Begin, Start, Stored
from jaxbench.campaign.modules import IdeaFile
from jaxbench.earlier.defaults import MEANING_OF, RECORDED_AS
from jaxbench.experiment import idea_files
from jaxbench.experiment.data_files import chosen_track
from jaxbench.project import snapshot, sources
from jaxbench.runners.tasks import as_task
from jaxbench.spec.errors import InputError, explained
from jaxbench.spec.experiment import Check, arm_name
from jaxbench.spec.runner import Task
from jaxbench.spec.runs import AnyArm
from jaxbench.storage import folders
from jaxbench.tables.files import read_text

Flags: TypeAlias = Mapping[str, Any]
"""The command line's flags that describe a track, by name, as the ledger's JSON holds them."""

NAMED = "optimizer"
"""The key of the source of an optimizer that was given by name."""


class Idea(NamedTuple):
    """An arm to try.

    Attributes:
        source: The text of each file or function that it came from.
        names: Everything that its file defines, if it came from one.
        data: A stamp of the data that it reads, if those may change.
    """

    arm: AnyArm
    source: Mapping[str, str]
    stored: Stored = Stored()
    math_check: Callable[[], Check | bool] | None = None
    names: Mapping[str, object] = {}
    file: IdeaFile | None = None
    data: str | None = None

    def watched(self) -> contextlib.AbstractContextManager[None]:
        """Note the files that it reads meanwhile, as it may while it is traced."""
        return self.file.watched() if self.file else contextlib.nullcontext()

    def kept_in(self, folder: Path) -> "Idea":
        """The idea, once the campaign has a copy of each file that it has read from beside it."""
        if not self.file:
            return self
        home = self.file.folder
        read = {k: p for k, p in self.file.files_read().items() if not p.is_relative_to(folder)}
        first, *modules = self.source
        private = sources.private_among([*modules, *read], home) - {first}
        here = Path.cwd()
        stored = Stored(
            files=files.keep(
                folder, {k: snapshot.of_file(p) for k, p in read.items() if k not in private}
            ),
            cwd=here.relative_to(home).as_posix() if read and here.is_relative_to(home) else None,
            place=str(home),
            private=sorted(private),
        )
        source = {name: text for name, text in self.source.items() if name not in private}
        return self._replace(source=source, stored=stored)


class Pending(NamedTuple):
    """An idea that is not loaded yet, so that an error in it can be recorded as its attempt's.

    Attributes:
        place: The folder whose data it reads, if it has one.
    """

    name: str
    source: Mapping[str, str]
    load: Callable[[], Idea]
    stored: Stored = Stored()
    place: Path | None = None


def load(name: str, role: str = "idea") -> Idea:
    """The arm that an idea file or an optimizer's name stands for."""
    if not idea_files.is_file(name):
        from jaxbench.learners import optimizers

        arm = optimizers.named(name)
        return Idea(arm, {NAMED: RECORDED_AS.get(name.lower(), name)})
    path = idea_files.locate(name)
    file = IdeaFile(path)
    with file.watched():
        names = file.run()
    check: Any = names.get("math_check") or getattr(names.get("experiment"), "math_check", None)
    return Idea(idea_files.arm_among(names, path, role), file.source, Stored(), check, names, file)


def pending(given: AnyArm | str, task: Task) -> Pending:
    """The idea that an arm, a file's path or an optimizer's name stands for."""
    if not isinstance(given, str | os.PathLike):
        idea = Idea(given, task.can.sources(given))
        return Pending(arm_name(given, "idea"), idea.source, lambda: idea)
    name = os.fspath(given)
    if os.path.isdir(name) and (os.sep in name or name.startswith(".")):
        raise InputError(
            f"{name} is a folder, but this campaign was not started with --script. Give an idea "
            "file, or an optimizer's name."
        )
    if not idea_files.is_file(name):
        idea = load(name)
        return Pending(name, idea.source, lambda: idea)
    path = idea_files.locate(name)
    return Pending(path.stem, {path.name: read_text(path)}, lambda: load(name))


def optimizer_in(event: Start | Begin) -> str | None:
    """The optimizer's name, if the arm was given as one."""
    name = event.source.get(NAMED, "\n")
    return None if "\n" in name else MEANING_OF.get(name.lower(), name)


def can_rebuild(event: Start | Begin) -> bool:
    """Whether the arm was given as a file or a name, and not as an object."""
    return bool(optimizer_in(event)) or next(iter(event.source), "").endswith(".py")


def rebuild(event: Start | Begin, folder: Path, scratch: Path) -> Idea:
    """The arm that the ledger in `folder` records, from a copy of its files in `scratch`.

    An arm that release 0.2.0 recorded may lack files, which the user can put in `missing/`.
    """
    if name := optimizer_in(event):
        return load(name)
    if (folder / "missing").is_dir():
        shutil.copytree(folder / "missing", scratch, dirs_exist_ok=True)
    links = {
        name: snapshot.of_link(f"{event.stored.place}/{name}") for name in event.stored.private
    }
    snapshot.write(files.contents(folder, event) | links, scratch)
    cwd = scratch / (event.stored.cwd or "")
    cwd.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(cwd) if event.stored.cwd else contextlib.nullcontext():
        role = "baseline" if isinstance(event, Start) else "idea"
        return load(str(scratch / next(iter(event.source))), role)


def task_of(flags: Flags, folder: Path, baseline: Idea) -> Task:
    """The task that the flags describe, or else the baseline's file. Data paths are in `folder`."""
    data = {
        name: value
        for name, value in flags.items()
        if name not in ("track", "model", "epochs", "steps")
    }
    data |= {name: folder / data[name] for name in ("data", "test") if data.get(name)}
    experiment = baseline.names.get("experiment")
    files_track = baseline.names.get("track") or getattr(experiment, "track", "tabular")
    model = flags.get("model") or getattr(experiment, "model", None)
    lengths = ("epochs", "steps")
    given = [flags.get(k) for k in lengths]
    length = given if any(given) else [getattr(experiment, k, None) for k in lengths]
    return as_task(
        chosen_track(flags.get("track"), data) or files_track, baseline.arm, model, *length
    )


def keep_data(flags: Flags, folder: Path) -> Flags:
    """Make private copies of the data files, and return the flags with the copies' paths."""
    given = [flag for flag in ("data", "test") if flags.get(flag)]
    places = {flag: f"{flag}/{Path(flags[flag]).name}" for flag in given}
    with explained(f"copy the data into {folder}"):
        for flag, place in places.items():
            folders.make_unlisted(folder / flag, mode=0o700)
            with open(flags[flag], "rb") as original, folders.replacing(folder / place) as copy:
                os.fchmod(copy.fileno(), 0o600)
                shutil.copyfileobj(original, copy)
    return {**flags, **places}
