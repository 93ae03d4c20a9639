"""What a folder keeps so that its experiment can be repeated, in `recipe/`.

A command keeps its words, a copy of the user's Python files, and hashes of the files that it names.
A call from Python keeps its arguments, pickled. Neither keeps rows of data or secrets.
Nothing here is run but by `jb.rerun`.
"""

import contextlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from jaxbench.experiment import pickled_calls
from jaxbench.experiment.invocation import Command, IdeaText, Invocation
from jaxbench.project import snapshot, sources
from jaxbench.project.snapshot import Snapshot
from jaxbench.scripts.script import Local
from jaxbench.spec import errors, secrets
from jaxbench.spec.runner import Task, TrackFacts
from jaxbench.storage import folders, scratch

FOLDER = "recipe"
RECORD = "recipe.json"
CALL = "call.pickle"
FORMAT_VERSION = 2
_OF_THIS_TIME = ("out", "on_run", "tensorboard", "from_snapshot", "if_changed")


class Recipe(msgspec.Struct, frozen=True):
    """The contents of `recipe.json`.

    Attributes:
        origin: The folder in which it ran.
        words: The command, with its secrets masked; None for a call from Python.
        ideas: The words that name idea files. The folder `N/` holds the sources beside the Nth.
        files: The SHA-256 of each other file that the command names, or that a track was read from.
        lacking: Why the call could not be kept; None if it was.
        tracks: The names of the tracks that were made of arrays in memory, and must be given again.
        variables: The environment variables from which a call from Python takes its secrets.
    """

    format_version: int
    origin: str
    words: Sequence[str] | None
    ideas: Sequence[str]
    files: Mapping[str, str]
    data: TrackFacts
    lacking: str | None = None
    tracks: Sequence[str] = ()
    variables: Sequence[str] = ()


def hashes(names: Iterable[str], origin: Path) -> dict[str, str]:
    """The SHA-256 of each of these files that exists."""
    paths = {name: origin / os.path.expanduser(name) for name in names}
    return {name: snapshot.file_hash(path) for name, path in paths.items() if os.path.isfile(path)}


def _sources_of(idea: IdeaText) -> Snapshot:
    """The idea's file as it was run, and the modules that it imported from beside it."""
    path = idea.path
    home = path.absolute().parent
    files = (
        file
        for file in pickled_calls.users_modules()
        if file.is_relative_to(home) and file.is_file()
    )
    names = {file.relative_to(home).as_posix() for file in files}
    taken = {
        name: snapshot.of_file(home / name) for name in names - sources.private_among(names, home)
    }
    marks = snapshot.of_file(path).marks if path.is_file() else ""
    return taken | {path.name: snapshot.of_bytes(idea.text.encode(), marks)}


def _of_command(command: Command, blank: Recipe) -> tuple[Recipe, Snapshot]:
    words = command.words
    ideas = list(command.ideas)
    parts = {
        f"{number}/{name}": source
        for number, word in enumerate(ideas)
        for name, source in _sources_of(command.ideas[word]).items()
    }
    named = (word.rpartition("=")[2] for word in words if not word.endswith(".py"))
    values = set(secrets.values_in(words, holds_commands=True))
    is_ambiguous = len(dict(values)) < len(values)
    recipe = replace(
        blank,
        words=secrets.masked_words(words, holds_commands=True),
        ideas=ideas,
        files=hashes(named, Path.cwd()),
        lacking="it has two secrets of one name" if is_ambiguous else None,
    )
    return recipe, parts


def _of_call(call: Invocation, blank: Recipe) -> tuple[Recipe, Snapshot]:
    given = {name: value for name, value in call.arguments.items() if name not in _OF_THIS_TIME}
    if not isinstance(given.get("executor"), Local):  # A cluster's client ends with its process.
        given.pop("executor", None)
    try:
        content, files, tracks, variables = pickled_calls.pickled(call.function, given)
    except Exception as error:
        return replace(blank, lacking=secrets.scrubbed(errors.summary(error))), {}
    recipe = replace(blank, files=hashes(files, Path.cwd()), tracks=tracks, variables=variables)
    return recipe, {CALL: snapshot.of_bytes(content)}


def _write(recipe: Recipe, parts: Snapshot, folder: Path) -> None:
    """Write a recipe in place of the last. Whatever else the folder holds stays."""
    folder.mkdir(exist_ok=True)
    (folder / CALL).unlink(missing_ok=True)
    for earlier in folder.iterdir():
        if earlier.name.isdigit():
            scratch.remove(earlier)
    folders.put(folder / RECORD, json.dumps(msgspec.to_builtins(recipe), indent=1))
    snapshot.write(parts, folder)


def keep(out: Path, call: Invocation, task: Task) -> None:
    """Write the recipe of a call in its output folder."""
    blank = Recipe(FORMAT_VERSION, str(Path.cwd()), None, [], {}, task.facts())
    # Saving the report will say that the disk is full.
    with contextlib.suppress(OSError, errors.MachineError):
        recipe, parts = (
            _of_command(call.command, blank) if call.command.words else _of_call(call, blank)
        )
        _write(recipe, parts, out / FOLDER)


def read(out: Path) -> Recipe:
    """The recipe in an output folder."""
    try:
        recipe = msgspec.convert(json.loads((out / FOLDER / RECORD).read_bytes()), Recipe)
    except (OSError, ValueError, msgspec.ValidationError):
        raise errors.InputError(
            f"{out} keeps no recipe. Runs, races, suites and ablations keep one with --out, from "
            "release 0.3 on. Its report says how it was run."
        ) from None
    if recipe.format_version > FORMAT_VERSION:
        raise errors.InputError(f"{out} is from a newer jaxbench. Upgrade to repeat it.")
    return recipe


def adopt(out: Path, first: Path, files: Mapping[str, str]) -> None:
    """Give a rerun the recipe that it followed, since its own names folders that are gone.

    `files` are the hashes that the recipe's files have now.
    """
    parts = snapshot.in_folder(first / FOLDER)
    del parts[RECORD]
    _write(replace(read(first), files=files, data=read(out).data), parts, out / FOLDER)
