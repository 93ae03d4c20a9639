"""Ending a run early, once it can no longer give a useful score.

The runner notes what an arm's finished runs were like, and each worker reads that while it waits.
"""

import contextlib
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxbench.importers import printed
from jaxbench.storage import folders

DIVERGED = "diverged"
STALLED = "stalled"
"""The two endings."""

PATIENCE = 10
"""A run that seeks a wall may take this many times as long as the slowest, and this many seconds.
"""


class Precedent(NamedTuple):
    """What the finished runs with the same listed values were like.

    Attributes:
        slowest: Their longest time in seconds; 0 if none has finished.
        recovers: Whether one printed NaN before its finite score, as some do before they evaluate.
    """

    slowest: float = 0.0
    recovers: bool = False


def _read(file: Path) -> Precedent:
    with contextlib.suppress(OSError):
        return Precedent(*json.loads(file.read_bytes()))
    return Precedent()


def note(file: Path, seconds: float, curve: Sequence[float]) -> None:
    """Add a run that has finished with a score."""
    before = _read(file)
    after = Precedent(max(before.slowest, seconds), before.recovers or any(map(math.isnan, curve)))
    if after != before:
        with contextlib.suppress(OSError):  # A full disk is reported where a run is saved.
            folders.put(file, json.dumps(after))


class Lookout(NamedTuple):
    """What a worker watches for.

    Attributes:
        precedent: The file of the `Precedent`.
        score: The name of the score that tuning goes by, and its pattern if it has one.
    """

    precedent: Path
    score: tuple[str, str | None]
    seeks_wall: bool

    def ending(self, log: Path, seconds: float) -> str | None:
        """Why a run that has gone on for so long is to be ended, if it is."""
        slowest, recovers = _read(self.precedent)
        if self.seeks_wall and slowest and seconds > PATIENCE * max(slowest, 1.0):
            return STALLED
        if recovers or not any("nan" in line.lower() for line in printed.last_lines(log, 50)):
            return None
        values = [one.value for one in printed.values(log, *self.score) if not one.is_null]
        is_telling = slowest or any(map(math.isfinite, values))
        return DIVERGED if values and math.isnan(values[-1]) and is_telling else None
