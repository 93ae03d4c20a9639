import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer.main

from jaxbench.cli.commands import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
"""scripts/tutorials.py follows the tutorials."""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture
def readers_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    area = np.random.default_rng(0).uniform(40, 200, 200)
    pd.DataFrame({"area": area, "street": list("abcde") * 40, "price": area**1.2}).to_csv(
        "houses.csv"
    )
    pd.DataFrame({"seed": range(8), "adam": area[:8], "mine": area[8:16]}).to_csv("scores.csv")
    Path("book.txt").write_text("The quick brown fox jumps over the lazy dog. " * 40)


@pytest.mark.usefixtures("readers_files")
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
@pytest.mark.slow
def test_the_python_examples_run(page, capsys):
    namespace = {"__name__": __name__}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), namespace)
    printed = capsys.readouterr().out
    assert printed
    assert "Not judged" not in printed
    for shown in blocks(page, "text"):  # The figures depend on the machine's rounding.
        words = [re.findall("[A-Za-z_]+", text.split("Results")[1]) for text in (shown, printed)]
        assert words[0] == words[1][: len(words[0])]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    commands = typer.main.get_command(app).commands
    for line in re.findall(
        r"jaxbench (\w+ [^#&\n]*)", "".join(blocks(page, "bash")).replace("\\\n", "")
    ):
        name, *arguments = shlex.split(line)
        command = commands[name]
        if name == "campaign":
            command = command.commands[arguments.pop(0)]
        assert command.make_context(name, arguments).params
    for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()
