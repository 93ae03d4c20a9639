"""Idea files: the reference ones, a user's, and the template for a new one."""

import ast
import dataclasses
import itertools
import sys
import types
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxbench.experiment.invocation import Command, IdeaText
from jaxbench.spec.errors import InputError, unknown
from jaxbench.tables import files

if TYPE_CHECKING:
    from jaxbench.spec.experiment import Arm, Experiment
    from jaxbench.spec.runs import AnyArm

_numbers = itertools.count()


def built_in() -> dict[str, Path]:
    """The reference ideas by name."""
    folder = Path(str(resources.files("jaxbench.ideas")))
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def summary(path: Path) -> str:
    """The first line of a file's docstring, read without running the file."""
    return (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]


def locate(name: str) -> Path:
    """The file that `name` stands for."""
    known = built_in()
    if name in known:
        return known[name]
    for path in (Path(name), Path(f"{name}.py")):
        if path.is_file():
            return path
    if name.endswith(".py"):
        raise InputError(
            f"There is no file {name}. Check the path, or start one with `jaxbench new`."
        )
    raise unknown("idea", name, known)


def names_in(
    path: Path, builtins: Mapping[str, object] | None = None, text: str | None = None
) -> dict[str, object]:
    """Run the file, as `python` would, and give its names. It may have `builtins` of its own.

    `text` is its content, if that has been read already.
    """
    name = f"jaxbench_idea_{next(_numbers)}"
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(path)
    if builtins:
        vars(module)["__builtins__"] = builtins
    if path not in built_in().values():
        sys.path.insert(0, str(path.resolve().parent))
    exec(compile(files.read_text(path) if text is None else text, str(path), "exec"), vars(module))
    return vars(module)


def command_of(words: Sequence[str], ideas: Iterable[str] = ()) -> Command:
    """The command, with the text that each of the user's idea files has as it begins."""
    paths = {word: locate(word) for word in ideas if word not in built_in()}
    return Command(words, {k: IdeaText(path, files.read_text(path)) for k, path in paths.items()})


def load(path: Path, **flags: object) -> "Experiment":
    """The file's `experiment`, with the fields that `flags` set."""
    return _with_flags(names_in(path).get("experiment"), path, flags)


def load_idea(path: Path, **flags: object) -> "tuple[Arm, dict[str, Any]]":
    """The file's idea, and the track, model and length that its experiment or `flags` give."""
    names = names_in(path)
    if "experiment" not in names:
        return arm_among(names, path, "idea"), flags | {"track": flags["track"] or "tabular"}
    experiment = _with_flags(names["experiment"], path, flags)
    return experiment.idea, {name: getattr(experiment, name) for name in flags}


def _with_flags(experiment: object, path: Path, flags: Mapping[str, Any]) -> "Experiment":
    from jaxbench.spec.experiment import Experiment

    if not isinstance(experiment, Experiment):
        raise InputError(
            f"{path} defines no `experiment`. At its top level, write "
            "experiment = jb.Experiment(track=..., baseline=..., idea=...)."
        )
    given = {field: value for field, value in flags.items() if value is not None}
    if given.keys() & {"epochs", "steps"}:
        given = {"epochs": None, "steps": None} | given
    return dataclasses.replace(experiment, name=experiment.name or path.stem, **given)


def is_file(name: str) -> bool:
    """Whether `name` stands for an idea file, where it could also be an optimizer."""
    return name in built_in() or name.endswith(".py")


def load_arm(name: str) -> "Arm":
    """The idea in the file that `name` stands for."""
    path = locate(name)
    return arm_among(names_in(path), path, "idea")


def arms_among(words: Sequence[str]) -> "list[Arm | str]":
    """The idea of each word that stands for a file. Any other word is an optimizer's name."""
    return [load_arm(word) if is_file(word) else word for word in words]


def arm_among(names: Mapping[str, object], path: Path, role: str) -> "AnyArm":
    """A file's `idea`, or else its `experiment`'s arm of that `role`, by default named after it."""
    from jaxbench.spec.experiment import Arm, Experiment
    from jaxbench.spec.function import Function

    arm = names.get("idea")
    experiment = names.get("experiment")
    if isinstance(experiment, Experiment) and (
        role == "baseline" or not isinstance(arm, Arm | Function)
    ):
        given: Arm = getattr(experiment, role)
        if role == "baseline":
            return given
        lacks_model = isinstance(given, Arm) and given.model is None
        arm = dataclasses.replace(given, model=experiment.model) if lacks_model else given
    if not isinstance(arm, Arm | Function):
        raise InputError(f"{path} defines no `idea`. At its top level, write idea = jb.Arm(...).")
    return dataclasses.replace(arm, name=arm.name or path.stem)


def create(name: str) -> tuple[Path, Path]:
    """Write a small working idea file and its test, but never over existing ones."""
    path = Path(name if name.endswith(".py") else f"{name}.py")
    if path.stem in ("jax", "jaxbench", "optax", "flax", "numpy", *sys.stdlib_module_names):
        raise InputError(f"{path} would hide the module {path.stem}. Choose another name.")
    places = {"idea": path, "test": path.with_name(f"test_{path.name}")}
    try:
        taken = [place for place in places.values() if place.exists()]
        if taken:
            raise InputError(f"{taken[0]} already exists. Choose another name.")
        path.parent.mkdir(parents=True, exist_ok=True)
        for kind, place in places.items():
            template = resources.files("jaxbench.cli").joinpath(f"{kind}.py.template")
            with place.open("x", encoding="utf-8") as file:
                file.write(template.read_text("utf-8").replace("$file", repr(path.name)))
    except OSError as error:
        raise InputError(f"Cannot create {path}: {error.strerror}. Choose another name.") from None
    return path, places["test"]
