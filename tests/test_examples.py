import dataclasses
import runpy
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
