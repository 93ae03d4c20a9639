"""Write the JSON schemas that are derived from the kit's types."""

import json
from pathlib import Path

import msgspec

from jaxbench.campaign.events import AnyEvent
from jaxbench.campaign.status import CampaignStatus
from jaxbench.experiment.recipe import Recipe
from jaxbench.exports.records import ExportRecord
from jaxbench.progress.status import Line
from jaxbench.report import sweep
from jaxbench.report.benchmarks.document import Benchmark
from jaxbench.report.suites.document import Suite

RECORDS = {
    "sweep": sweep.SweepRecord,
    "suite": Suite,
    "benchmark": Benchmark,
    "campaign": CampaignStatus,
    "ledger": AnyEvent,
}
RECORDS |= {"export": ExportRecord, "events": Line, "recipe": Recipe}


def schema(name: str) -> str:
    """The text of a kind's schema."""
    made = msgspec.json.schema(
        RECORDS[name], schema_hook=lambda kind: {"description": "Any value."}
    )
    return json.dumps(made, indent=1) + "\n"


if __name__ == "__main__":
    for name in RECORDS:
        Path(sweep.__file__).with_name(f"{name}.schema.json").write_text(schema(name))
