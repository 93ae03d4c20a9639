"""Idea files: the reference ones, a user's, and the template for a new one."""

import ast
import sys
import types
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from jaxbench.spec.errors import InputError, unknown
from jaxbench.tables import files

if TYPE_CHECKING:
    from jaxbench.spec.experiment import Experiment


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


def load(path: Path) -> "Experiment":
    """Run the file, as `python` would, and take its `experiment`."""
    import dataclasses

    from jaxbench.spec.experiment import Experiment

    module = sys.modules["jaxbench_idea"] = types.ModuleType("jaxbench_idea")
    module.__file__ = str(path)
    if path not in built_in().values():
        sys.path.insert(0, str(path.resolve().parent))
    exec(compile(files.read_text(path), str(path), "exec"), vars(module))
    experiment = getattr(module, "experiment", None)
    if not isinstance(experiment, Experiment):
        raise InputError(
            f"{path} defines no `experiment`. At its top level, write "
            "experiment = jb.Experiment(track=..., baseline=..., idea=...)."
        )
    return dataclasses.replace(experiment, name=experiment.name or path.stem)


def create(name: str) -> Path:
    """Write a small working idea file, but never over an existing one."""
    path = Path(name if name.endswith(".py") else f"{name}.py")
    if path.stem in ("jax", "jaxbench", "optax", "flax", "numpy", *sys.stdlib_module_names):
        raise InputError(f"{path} would hide the module {path.stem}. Choose another name.")
    template = resources.files("jaxbench.cli").joinpath("idea.py.template").read_text("utf-8")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(template)
    except OSError as error:
        raise InputError(f"Cannot create {path}: {error.strerror}. Choose another name.") from None
    return path
