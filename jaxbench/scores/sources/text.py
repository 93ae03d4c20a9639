"""What a training script printed, read as the script runner reads it."""

import re
import tempfile
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from jaxbench.scores import printed
from jaxbench.scores.sources.base import Log
from jaxbench.spec.errors import InputError
from jaxbench.tables import files

_COUNTER = re.compile(r"(?i)(?<![a-z])(epoch|step|iter(?:ation)?)['\"]?[\s:=\[]*(\d+(?:\.\d+)?)")


def _rows(path: Path, name: str, source: Path) -> "pd.DataFrame":
    """A score's values, with the counters that all of their lines give."""
    found = printed.values(path, name)
    if found and (line := printed.passed_over(path, name)):
        raise InputError(
            f"{source}: it is unclear whether the last {name} is {found[-1].value:g}, or is in "
            f"{line!r}. Give --metric the whole name."
        )
    counters = pd.DataFrame(
        [{k.lower(): float(n) for k, n in _COUNTER.findall(one.line)} for one in found]
    ).dropna(axis=1)
    if "epoch" not in counters:  # A counter that starts again may count the steps of an epoch.
        counters = counters.loc[:, [own.is_monotonic_increasing for _, own in counters.items()]]
    return counters.assign(**{name: pd.Series([one.value for one in found]).fillna(np.inf)})


def read(source: Path, wanted: Collection[str]) -> Log:
    """The values of these scores."""
    content = files.decode(files.read_bytes(source, expand=True), source)
    with tempfile.TemporaryDirectory() as folder:  # A script's own log is always plain UTF-8.
        (path := Path(folder, "log")).write_bytes(content.encode())
        frames = [rows for name in wanted if len(rows := _rows(path, name, source))]
        last = printed.last_lines(path, 20)
    names = list(dict.fromkeys(name for line in last for name in printed.names_in(line)))
    is_open = content[-1:].isdigit() and any(name in last[-1] for name in wanted)
    notes = [f"{source} ends within a number, so it is cut short or lacks a line end."] * is_open
    return Log(pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(), names, notes)
