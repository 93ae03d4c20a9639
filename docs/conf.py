"""Sphinx's settings. `make docs` builds the site, and first writes its reference pages."""

import importlib
import inspect
import shutil
from pathlib import Path
from typing import Any

import typer.main

import jaxbench as jb
from jaxbench.cli.commands import app

project, release = "jaxbench", jb.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title = "furo", f"jaxbench {release}"
html_show_copyright = html_show_sourcelink = False
myst_heading_anchors = 3
default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar, add_module_names = True, False

REFERENCE = Path(__file__).parent / "reference"
TRANSFORMS = ("double_bracket", "entropy_cooling", "predictive_gain")


def _python_pages() -> dict[str, str]:
    """A page for each public name, which holds its docstring."""
    names = [name for name in jb.__all__ if name not in ("stats", "testing", "__version__")]
    places = {f"jb.{name}": (jb, name) for name in names}
    for part in ("stats", "testing"):
        module = getattr(jb, part)
        places |= {f"jb.{part}.{name}": (module, name) for name in module.__all__}
    for name in TRANSFORMS:
        places[f"jaxbench.ideas.{name}"] = (importlib.import_module(f"jaxbench.ideas.{name}"), name)
    pages = {}
    for title, (module, name) in sorted(places.items(), key=lambda item: item[0].lower()):
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        pages[title] = f".. autofunction:: {path}\n"
        if inspect.isclass(value):
            fields = ", ".join(getattr(value, "_fields", ["__init__"]))
            pages[title] = f".. autoclass:: {path}\n   :members:\n   :exclude-members: {fields}\n"
    return pages


def _command_pages(command: Any, words: str, parent: Any = None) -> dict[str, str]:
    """A page for each command, which holds its --help."""
    context = command.context_class(command, parent, words.split()[-1], terminal_width=88)
    if not (inner := getattr(command, "commands", None)):
        lines = command.get_help(context).splitlines()
        return {words: ".. code-block:: text\n\n" + "".join(f"   {line}\n" for line in lines)}
    found = (_command_pages(one, f"{words} {name}", context) for name, one in inner.items())
    return {title: page for pages in found for title, page in pages.items()}


def _write(kind: str, heading: str, pages: dict[str, str]) -> None:
    def titled(title: str, body: str) -> str:
        return f"{title}\n{'=' * len(title)}\n\n{body}"

    (REFERENCE / kind).mkdir(parents=True)
    entries = ""
    for title, body in pages.items():
        # Without the suffix, jb.sweep and jb.Sweep would be one file on some file systems.
        name = title.replace(" ", "-") + "-class" * ("autoclass" in body)
        (REFERENCE / kind / f"{name}.rst").write_text(titled(title, body), "utf-8")
        entries += f"   {kind}/{name}\n"
    contents = f".. toctree::\n   :maxdepth: 1\n\n{entries}"
    (REFERENCE / f"{kind}.rst").write_text(titled(heading, contents), "utf-8")


shutil.rmtree(REFERENCE, ignore_errors=True)
_write("python", "Functions and classes", _python_pages())
_write("commands", "Commands", _command_pages(typer.main.get_command(app), "jaxbench"))
