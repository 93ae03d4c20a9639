"""What a folder keeps so that its experiment can be repeated, in `recipe/`.

A command keeps its words, a copy of the user's Python files, and hashes of the files that it names.
A call from Python keeps its arguments, pickled. Nothing here is run but by `jb.rerun`.
"""

import contextlib
import contextvars
import functools
import hashlib
import inspect
import io
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, ParamSpec, TypeVar

import cloudpickle
import msgspec

from jaxbench.api import idea_files, invocation
from jaxbench.runners.scripts.script import Local
from jaxbench.spec import errors
from jaxbench.spec.runner import Task, TrackFacts

P = ParamSpec("P")
T = TypeVar("T")

FOLDER, RECORD, CALL = "recipe", "recipe.json", "call.pickle"
FORMAT_VERSION = 1
_MOST_BYTES = 50_000_000
_OF_THIS_TIME = ("out", "on_run", "tensorboard", "from_snapshot")


class Recipe(msgspec.Struct, frozen=True):
    """The contents of `recipe.json`.

    Attributes:
        origin: The folder in which it ran.
        words: The command; None for a call from Python.
        ideas: The words that name idea files. The folder `N/` holds the sources beside the Nth.
        files: The SHA-256 of each other file that the command names.
        lacking: Why a call from Python could not be kept; None if it was.
    """

    format_version: int
    origin: str
    words: Sequence[str] | None
    ideas: Sequence[str]
    files: Mapping[str, str]
    data: TrackFacts
    lacking: str | None = None


class _Call(NamedTuple):
    name: str
    arguments: Mapping[str, Any]


_call: contextvars.ContextVar[_Call | None] = contextvars.ContextVar("call", default=None)


def kept(function: Callable[P, T]) -> Callable[P, T]:
    """An entry point whose arguments `keep` can see."""

    @functools.wraps(function)
    def noting(*arguments: P.args, **options: P.kwargs) -> T:
        given = inspect.signature(function).bind(*arguments, **options).arguments
        token = _call.set(_Call(function.__name__, given))
        try:
            return function(*arguments, **options)
        finally:
            _call.reset(token)

    return noting


def hashed(path: Path) -> str:
    """A file's SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _users_modules() -> dict[Path, ModuleType]:
    files = (
        (vars(module).get("__file__"), module)
        for module in list(sys.modules.values())
        if isinstance(module, ModuleType)
    )
    return {
        Path(file).absolute(): m
        for file, m in files
        if isinstance(file, str) and errors.is_users(file)
    }


class _Capped(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _MOST_BYTES:
            raise ValueError(f"its arrays take over {_MOST_BYTES // 10**6} MB")
        return super().write(data)


def _pickle(call: _Call, path: Path) -> str | None:
    """Keep the call with the user's own functions by value. Returns why not, if it cannot be."""
    given = {name: value for name, value in call.arguments.items() if name not in _OF_THIS_TIME}
    if not isinstance(
        given.get("executor"), Local
    ):  # A cluster's client does not outlive its process.
        given.pop("executor", None)
    modules = [m for m in _users_modules().values() if sys.modules.get(m.__name__) is m]
    with contextlib.ExitStack() as stack:
        for module in modules:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            cloudpickle.dump((call.name, given), held := _Capped())
        except Exception as error:
            return errors.summary(error)
    path.write_bytes(held.getvalue())
    return None


def _keep_sources(word: str, folder: Path) -> None:
    """The idea's file as it was run, and the modules that it imported from beside it."""
    path = idea_files.named_by(word)
    assert path
    home = path.absolute().parent
    for file in (file for file in _users_modules() if file.is_relative_to(home) and file.is_file()):
        (folder / file.relative_to(home)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / file.relative_to(home))
    folder.mkdir(exist_ok=True)
    (folder / path.name).write_text(idea_files.AS_RUN[path], "utf-8")


def keep(out: Path, task: Task) -> None:
    """Write the recipe of the entry point that is running, if `out` is its own folder."""
    call, command = _call.get(), invocation.command.get()
    if call is None or Path(call.arguments.get("out") or "") != out:
        return
    folder, words = out / FOLDER, shlex.split(command)[1:] if command else None
    ideas = list(dict.fromkeys(word for word in words or () if idea_files.named_by(word)))
    named = (word.rpartition("=")[2] for own in words or () for word in (own, *own.split()))
    with contextlib.suppress(OSError):  # Saving the report will say that the disk is full.
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for number, word in enumerate(ideas):
            _keep_sources(word, folder / str(number))
        files = {k: hashed(Path(k)) for k in named if os.path.isfile(k) and not k.endswith(".py")}
        lacking = None if words else _pickle(call, folder / CALL)
        here = str(Path.cwd())
        _write(Recipe(FORMAT_VERSION, here, words, ideas, files, task.facts(), lacking), folder)


def read(out: Path) -> Recipe:
    """The recipe in an output folder."""
    try:
        found = msgspec.json.decode((out / FOLDER / RECORD).read_bytes(), type=Recipe)
    except (OSError, msgspec.DecodeError):
        raise errors.InputError(
            f"{out} keeps no recipe. Runs, races, suites and ablations keep one with --out, from "
            "release 0.3 on. Its report says how it was run."
        ) from None
    if found.format_version > FORMAT_VERSION:
        raise errors.InputError(f"{out} is from a newer jaxbench. Upgrade to repeat it.")
    return found


def adopt(out: Path, first: Path, own: Recipe) -> None:
    """Give a rerun the recipe that it followed, since its own names folders that are gone."""
    shutil.copytree(first / FOLDER, out / FOLDER, dirs_exist_ok=True)
    _write(msgspec.structs.replace(read(first), files=own.files, data=own.data), out / FOLDER)


def _write(recipe: Recipe, folder: Path) -> None:
    (folder / RECORD).write_bytes(msgspec.json.format(msgspec.json.encode(recipe), indent=1))
