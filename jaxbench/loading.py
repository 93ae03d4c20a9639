"""`jb.load`: whatever the kit has saved."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxbench.campaign.log import LEDGER
from jaxbench.report import report, sweep
from jaxbench.report.serial import Json
from jaxbench.report.suites.report import SuiteReport

_KINDS: dict[str, Callable[[Json, Path], object]] = {"sweep": sweep.restore, "suite": SuiteReport}


def load(path: str | os.PathLike[str]) -> Any:
    """Read a `Report`, a `Sweep` or a `Campaign` back from its folder, or from its JSON file.

    >>> _ = jb.compare({"old": [5, 3, 8, 4, 7, 6], "new": [4, 2, 6, 2, 6, 4]}, out="scores")
    >>> jb.load("scores").worked
    True
    """
    file = Path(path)
    if (file / LEDGER).exists():
        from jaxbench.campaign.campaign import Campaign

        return Campaign(file)
    if file.name in report.FILES:
        file = file.with_name(report.FILES[0])
    if file.is_dir():
        names = [name for name in (report.FILES[0], sweep.FILES[0]) if (file / name).exists()]
        file /= names[0] if names else report.FILES[0]

    def restore(stored: Json) -> object:
        return _KINDS.get(stored.get("kind", ""), report.Report)(stored, file.parent)

    return report.read(file, restore)
