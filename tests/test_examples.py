import dataclasses
import importlib.util
import json
import os
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from helpers import validate

import jaxbench as jb

EXAMPLES = sorted((Path(__file__).parents[1] / "scripts/examples").glob("*.py"))
EXAMPLES = [path for path in EXAMPLES if path.stem != "muon"]  # A suite's test runs it.


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
@pytest.mark.slow
def test_an_example_is_short_and_learns(path):
    assert len(path.read_text().splitlines()) < 30
    experiment = dataclasses.replace(runpy.run_path(str(path))["experiment"], epochs=4)
    report = jb.run(experiment, seeds=2, protocol="fixed").to_dict()
    validate(report)
    body = report["bench_report"]
    first, *_, last = body["idea"]["curves"][0]
    assert (last > first) == (body["metric_direction"] == "higher is better")
    assert body["idea"]["per_seed"] != body["baseline"]["full"]["per_seed"]


MANUAL = (Path(__file__).parents[1] / "docs/scripts.md").read_text().replace("\\\n", "")


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("library", ["torch", "flax"])
def test_a_script_gets_its_verdict_from_the_manuals_command(library, cli, tmp_path, monkeypatch):
    if not (importlib.util.find_spec(library) or os.getenv("CI")):
        pytest.skip(f"It needs {library}.")
    monkeypatch.chdir(shutil.copytree(EXAMPLES[0].parent / "scripts", tmp_path / "scripts"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    (command,) = re.findall(rf"^jaxbench (script .*train_{library}.py.*)$", MANUAL, re.MULTILINE)
    status, printed, _ = cli(*shlex.split(command), "--seeds", 6, "--json")
    validate(report := json.loads(printed))
    assert (status, report["system_judged"]) == (0, True)
    assert len(set(report["bench_report"]["idea"]["per_seed"])) == 6
    assert not Path("model.pt").exists()
