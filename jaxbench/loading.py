"""`jb.load`: whatever the kit has saved."""

import os
from pathlib import Path
from typing import Any

from jaxbench.campaign.campaign import Campaign
from jaxbench.campaign.ledger_file import LEDGER
from jaxbench.exports.export import Export
from jaxbench.exports.records import RECORD
from jaxbench.report import report, sweep


def load(path: str | os.PathLike[str]) -> Any:
    """Read a `Report`, `Sweep`, `Campaign` or `Export` from its folder, or from its JSON file.

    >>> _ = jb.compare({"old": [5, 3, 8, 4, 7, 6], "new": [4, 2, 6, 2, 6, 4]},
    ...                metric="loss", out="scores")
    >>> jb.load("scores").worked
    True
    """
    file = Path(path)
    if (file / LEDGER).exists():
        return Campaign(file)
    if (file / RECORD).exists() or file.name == RECORD:
        return Export(file if file.is_dir() else file.parent)
    if (file / sweep.FILES[0]).exists() and not (file / report.FILES[0]).exists():
        file /= sweep.FILES[0]
    named_otherwise = file.is_file() and file.name not in report.FILES
    if named_otherwise and report.read(file, dict).get("kind") == "sweep":
        return report.read(file, lambda stored: sweep.restore(stored, file.parent))
    return report.load(file)
