import ast
import dataclasses
import doctest
import inspect
import json
import pathlib
import re
import runpy
import tomllib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import typer.main
from helpers import python
from jaxbench.ideas import double_bracket, entropy_cooling, predictive_gain

import jaxbench as jb
from jaxbench.cli.commands import app

ROOT = Path(__file__).parents[1]


def signature(function):
    found = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty, default=stable(parameter.default))
        for parameter in found.parameters.values()
    ]
    return str(found.replace(parameters=parameters, return_annotation=found.empty))


def stable(default):
    return default.__name__ if inspect.isfunction(default) else default


def public_names():
    public = {
        name: getattr(jb, name)
        for name in jb.__all__
        if name not in ("stats", "testing", "__version__")
    }
    public |= {f"stats.{name}": getattr(jb.stats, name) for name in jb.stats.__all__}
    public |= {f"testing.{name}": getattr(jb.testing, name) for name in jb.testing.__all__}
    return public


def interface():
    public = public_names()
    for module in (double_bracket, entropy_cooling, predictive_gain):
        name = module.__name__.rpartition(".")[2]
        public[f"ideas.{name}.{name}"] = getattr(module, name)
    for name, value in public.items():
        yield name + ("" if value in (jb.InputError, jb.Report, jb.Attempt) else signature(value))
        if dataclasses.is_dataclass(value) or value in (jb.Report, jb.Campaign):
            for member, held in vars(value).items():
                if member[0] != "_" and isinstance(held, property):
                    yield f"{name}.{member}"
                elif member[0] != "_" and inspect.isroutine(getattr(value, member)):
                    yield f"{name}.{member}{signature(getattr(value, member))}"
    commands = typer.main.get_command(app).commands
    inner = {f"campaign {name}": one for name, one in commands.pop("campaign").commands.items()}
    for name, command in (commands | inner).items():
        flags = [flag for parameter in command.params for flag in parameter.opts if flag[0] == "-"]
        yield " ".join(["jaxbench", name, *sorted(flags)])


def test_the_public_interface_is_pinned():
    assert list(interface()) == (ROOT / "tests/data/public_interface.txt").read_text().splitlines()


def test_the_command_line_uses_nothing_private_from_another_module():
    for path in (ROOT / "jaxbench/cli").glob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        used |= {node.name for node in nodes if isinstance(node, ast.alias)}
        private = {name for name in used if re.fullmatch("_[a-z_]*[a-z]", name)}
        assert private <= {"_asdict", "_fields", "_replace", "_exit"}, (
            "Only the standard library's."
        )


def test_only_training_in_the_engine_needs_jax():
    modules = [
        ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for folder in [
            "spec",
            "stats",
            "tables",
            "protocol",
            "judge",
            "scores",
            "report",
            "api",
            "campaign",
            "cli",
        ]
        for path in (ROOT / "jaxbench" / folder).rglob("[!_]*.py")
    ]
    code = f"import sys, {', '.join(modules)}; print('jax' in sys.modules)"
    assert python("-c", code) == "False\n"


@pytest.mark.slow
def test_the_library_changes_no_jax_setting():
    code = """
import os, jax, optax
before = dict(jax.config.values), dict(os.environ)
import jaxbench as jb
from helpers import toy
jb.run(toy(jb.Arm(optax.adam)))
print(before == (dict(jax.config.values), dict(os.environ)))
"""
    assert python("-c", code) == "True\n"


SLOW_EXAMPLES = {"rerun", "Rerun", "Export", "testing.check_optimizer"}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW_EXAMPLES))
        for name in public_names()
    ],
)
def test_everything_public_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"jax": jax, "jnp": jnp, "np": np, "optax": optax, "jb": jb, "pathlib": pathlib}
    value, runner = public_names()[name], doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    assert ">>>" in value.__doc__
    for example in doctest.DocTestFinder().find(value, name, globs=vars(jb.stats) | names):
        assert runner.run(example).failed == 0


def test_a_wheel_gets_every_folder_of_source():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {
        ".".join(file.parent.relative_to(ROOT).parts) for file in ROOT.glob("jaxbench/**/*.py")
    }
    assert set(listed) == folders | {"jaxbench.ideas"}


def test_the_derived_schemas_are_current():
    script = runpy.run_path(str(ROOT / "scripts/schemas.py"))
    for name in script["RECORDS"]:
        stored = (ROOT / f"jaxbench/report/{name}.schema.json").read_text()
        assert _meaning(json.loads(stored)) == _meaning(json.loads(script["schema"](name)))


def _meaning(schema):
    """A schema without what msgspec's releases differ on: prose, order and empty defaults."""
    if isinstance(schema, dict):
        return {
            key: _meaning(value)
            for key, value in schema.items()
            if key != "description" and (key, value) != ("default", {})
        }
    return sorted(map(_meaning, schema), key=repr) if isinstance(schema, list) else schema
