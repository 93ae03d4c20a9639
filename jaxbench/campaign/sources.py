"""Where a campaign's arms come from, and how they are rebuilt from the text that it keeps."""

import contextlib
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxbench.api import idea_files
from jaxbench.api.data_files import chosen_track
from jaxbench.campaign.ledger import Begin, Start
from jaxbench.runners.tasks import as_task
from jaxbench.spec import errors
from jaxbench.spec.errors import InputError
from jaxbench.spec.experiment import Check, arm_name
from jaxbench.spec.runner import Task
from jaxbench.spec.runs import AnyArm
from jaxbench.tables import files

NAMED = "optimizer"
"""The key of the source of an optimizer that was given by name."""


class Idea(NamedTuple):
    """An arm to try.

    Attributes:
        source: The text of each file or function that it came from.
        names: Everything that its file defines, if it came from one.
    """

    arm: AnyArm
    source: Mapping[str, str]
    math_check: Callable[[], Check | bool] | None = None
    names: Mapping[str, Any] = {}


@contextlib.contextmanager
def _noting_imports(path: Path) -> Iterator[dict[str, str]]:
    """The text of `path` and, afterwards, of the modules from its folder that were imported.

    Those are then forgotten, so that another idea's module of the same name is not taken for them.
    """
    source, folder = {path.name: files.read_text(path)}, path.resolve().parent
    before, search_path = set(sys.modules), list(sys.path)
    try:
        yield source
    finally:
        sys.path[:] = search_path
        for name in sorted(set(sys.modules) - before):
            module = vars(sys.modules[name]) if hasattr(sys.modules[name], "__dict__") else {}
            places = (
                [module["__file__"]]
                if module.get("__file__")
                else getattr(module.get("__path__"), "_path", [])
            )
            for own in (Path(place).resolve() for place in places):
                if (
                    own.is_relative_to(folder)
                    and own != path.resolve()
                    and errors.is_users(str(own))
                ):
                    sys.modules.pop(name, None)
                    if own.suffix == ".py":
                        source[own.relative_to(folder).as_posix()] = files.read_text(own)


def load(name: str, role: str = "idea") -> Idea:
    """The arm that an idea file or an optimizer's name stands for."""
    if not idea_files.is_file(name):
        from jaxbench.learners import optimizers

        return Idea(optimizers.named(name), {NAMED: name})
    with _noting_imports(path := idea_files.locate(name)) as source:
        names = idea_files.names_in(path)
    check = names.get("math_check") or getattr(names.get("experiment"), "math_check", None)
    return Idea(idea_files.arm_among(names, path, role), source, check, names)  # type: ignore[arg-type]


def of_arm(arm: AnyArm, task: Task) -> Idea:
    """An arm that was given as an object."""
    return Idea(arm, task.sources(arm))


def pending(given: AnyArm | str, task: Task) -> tuple[str, Mapping[str, str], Callable[[], Idea]]:
    """An idea's name and source, and a function that loads it.

    A file is not run yet, so that an error in it can be recorded as the attempt's own.
    """
    if not isinstance(given, str | os.PathLike):
        idea = of_arm(given, task)
        return arm_name(given, "idea"), idea.source, lambda: idea
    if not idea_files.is_file(name := os.fspath(given)):
        idea = load(name)
        return name, idea.source, lambda: idea
    path = idea_files.locate(name)
    return path.stem, {path.name: files.read_text(path)}, lambda: load(name)


def rebuild(event: Start | Begin, role: str, scratch: Path) -> Idea:
    """The arm that the ledger records, from a copy of its source that is written in `scratch`."""
    first, folder = next(iter(event.source), ""), (scratch / role).resolve()
    if first == NAMED and "\n" not in event.source[first]:
        return load(event.source[first])
    if not first.endswith(".py"):
        raise InputError(f"{event.name} was given in Python, so carry the campaign on from there.")
    for name, text in event.source.items():
        if not (path := (folder / name).resolve()).is_relative_to(folder):
            raise InputError(f"The ledger names a file outside its idea's folder: {name}.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    return load(str(folder / first), role)


def task_of(flags: Mapping[str, Any], folder: Path, baseline: Idea) -> Task:
    """The task that the flags describe, or else the baseline's file. Data paths are in `folder`."""
    data = {
        name: value
        for name, value in flags.items()
        if name not in ("track", "model", "epochs", "steps")
    }
    data |= {name: folder / data[name] for name in ("data", "test") if data.get(name)}
    experiment = baseline.names.get("experiment")
    own = baseline.names.get("track") or getattr(experiment, "track", "tabular")
    model, lengths = flags.get("model") or getattr(experiment, "model", None), ("epochs", "steps")
    given = [flags.get(k) for k in lengths]
    length = given if any(given) else [getattr(experiment, k, None) for k in lengths]
    return as_task(chosen_track(flags.get("track"), data) or own, model, *length)


def keep_data(flags: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Copy the data files into the folder, and return the flags with their paths there."""
    places = {k: f"{k}/{Path(path).name}" for k in ("data", "test") if (path := flags.get(k))}
    try:
        for flag, place in places.items():
            (folder / flag).mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(shutil.SameFileError):
                shutil.copyfile(flags[flag], folder / place)
    except OSError as error:
        raise InputError(f"Cannot copy the data into {folder}: {error.strerror}.") from None
    return {**flags, **places}
