"""What a training script printed, read as the script runner reads it."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxbench.importers import printed
from jaxbench.importers.sources import numbered
from jaxbench.importers.sources.base import LogRows
from jaxbench.spec.errors import InputError
from jaxbench.storage import scratch
from jaxbench.tables import files

_COUNTER = re.compile(r"(?i)(?<![a-z])(epoch|step|iter(?:ation)?)['\"]?[\s:=\[]*(\d+(?:\.\d+)?)")
_LABEL = re.compile(r"(?i)(?<![\w/])(dataset|task|fold)['\"]?[\s:=\[]*['\"]?(\w+)")
_SPLIT = re.compile(r"(?i)\b(train|val(?:id(?:ation)?)?|test|eval|dev)\b")
_SEED = re.compile(r"(?i)(?<![\w.])seed['\"]?(?:\s*[:=]|\s+set to)?\s*(\d+)\b")

LINE = "line"
SEED = "printed_seed"
"""The columns for a line's own wording, and for the one seed that a log mentions."""


def _labels(lines: Sequence[str], name: str, has_steps: bool) -> "pd.DataFrame":
    """What else tells a score's lines apart: a task, a fold, a split, or wording of its own."""
    labels = pd.DataFrame(
        [{k.lower(): label for k, label in _LABEL.findall(line)} for line in lines]
    )
    before = [re.sub(r"[\W\d_]+", " ", line.rpartition(name)[0]).strip() for line in lines]
    splits = [_SPLIT.search(words) for words in before]
    if all(splits):
        labels["split"] = [match[0].lower() for match in splits if match]
    labels = labels.dropna(axis=1)
    is_listing = len(set(before)) == len(lines) > 1 and not re.search(
        "(?i)final|best", " ".join(before)
    )
    return (
        labels.assign(**{LINE: before}) if is_listing and labels.empty and not has_steps else labels
    )


def _rows(path: Path, name: str, source: Path) -> "pd.DataFrame":
    """A score's values, with the counters that all of their lines give."""
    values = printed.values(path, name)
    # Lines that each name their split become a column, by which one can be chosen.
    has_splits = all(_SPLIT.search(score.line.rpartition(name)[0]) for score in values)
    rivals = printed.rival_lines(path, name)
    if rivals and not (
        has_splits and set(rivals) <= {score.line.strip()[:200] for score in values}
    ):
        raise InputError(
            f"{source}: it is unclear whether {name} is that in {rivals[1]!r} or in "
            f"{rivals[0]!r}. Give --metric the whole name."
        )
    if values and printed.ends_diverged(path, values[-1].line):
        values.append(values[-1]._replace(value=np.nan))
    counters = pd.DataFrame(
        [{k.lower(): float(n) for k, n in _COUNTER.findall(score.line)} for score in values]
    ).dropna(axis=1)
    if "epoch" not in counters:  # A counter that starts again may count the steps of an epoch.
        counters = counters.loc[
            :, [counts.is_monotonic_increasing for _, counts in counters.items()]
        ]
    scores = {name: pd.Series([score.value for score in values]).fillna(np.inf)}
    labels = _labels([score.line for score in values], name, has_steps=len(counters.columns) > 0)
    return pd.concat([counters, labels, pd.DataFrame(scores)], axis=1)


def read(source: Path, wanted: Collection[str]) -> LogRows:
    """The values of these scores."""
    content = files.decode(files.read_bytes(source, expand=True), source)
    with scratch.folder() as folder:  # A script's own log is always plain UTF-8.
        path = Path(folder, "log")
        runs = numbered.runs_in(content, next(iter(wanted)))
        frames = []
        for number, run in (runs or {"": content}).items():
            path.write_bytes(run.encode())
            of_run = [frame for name in wanted if len(frame := _rows(path, name, source))]
            if runs:  # A run that never got to a score has a blank row.
                of_run = of_run or [pd.DataFrame({name: [np.nan] for name in wanted})]
            frames += [frame.assign(run=number) if runs else frame for frame in of_run]
        last = printed.last_lines(path, 20)
    names = list(dict.fromkeys(name for line in last for name in printed.names_in(line)))
    is_open = content[-1:].isdigit() and any(name in last[-1] for name in wanted)
    notes = []
    if is_open:
        notes.append(f"{source} ends within a number, so it is cut short or lacks a line end.")
    rows = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
    seeds = set(_SEED.findall(content[:1_000_000]))
    return LogRows(
        rows.assign(**{SEED: seeds.pop()}) if len(seeds) == 1 and frames else rows, names, notes
    )
