"""Scores that a run wrote to a JSON or CSV file in its `{dir}`, and did not print."""

import contextlib
import csv
import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxbench.importers import printed
from jaxbench.importers.printed import Printed
from jaxbench.spec.errors import InputError, listing

_MOST_BYTES = 50e6
_SUFFIXES = (".json", ".jsonl", ".csv")

Row = dict[str, list[float]]
"""One record's numbers, each under its keys joined by underscores."""


def _plain(name: str) -> str:
    return re.sub(r"[ _./]", "_", name.strip())


def _numbers(value: object) -> list[float]:
    """The number or the curve in a cell; none if it is blank or text. JSON writes NaN as null."""
    if isinstance(value, list):
        return [number for part in value for number in _numbers(part)]
    with contextlib.suppress(ValueError, TypeError):
        return [math.nan if value is None else float(value)]  # type: ignore[arg-type]
    return []


def _rows(value: object, above: str = "") -> list[Row]:
    """A record is one row, and each record in a list within it is another."""
    if isinstance(value, list) and any(isinstance(part, dict) for part in value):
        return [{}, *(row for part in value for row in _rows(part, above))]
    if not isinstance(value, dict):
        return [{above: numbers} if (numbers := _numbers(value)) else {}]
    parts = [_rows(part, _plain(f"{above} {key}")) for key, part in value.items()]
    first = {name: numbers for rows in parts for name, numbers in rows[0].items()}
    return [first, *(row for rows in parts for row in rows[1:])]


def _records(file: Path) -> Iterator[object]:
    """As many as can be read. The last line of a killed run may be cut short."""
    with contextlib.suppress(OSError, ValueError, csv.Error):
        text = file.read_text("utf-8-sig") if file.stat().st_size < _MOST_BYTES else ""
        if file.suffix == ".csv":
            yield from csv.DictReader(text.splitlines(), restval="")
        else:
            lines = text.splitlines() if file.suffix == ".jsonl" else [text]
            yield from map(json.loads, filter(str.strip, lines))


def _curve(place: str, rows: Sequence[Row], key: str) -> list[Printed]:
    """The values under `key`, each with a line that states its row's epoch or step."""

    def line(row: Row) -> str:
        counts = (f"{name} {v[0]:.0f}" for name, v in row.items() if name != key and len(v) == 1)
        return " ".join([f"{place}:", *(count for count in counts if printed.progress([count]))])

    scored = [k for k, row in enumerate(rows) if key in row]
    if scored[1:] and not printed.stated_steps([line(rows[k]) for k in scored])[0]:
        raise InputError(
            f"A run wrote several rows of {key} in {place}, and no epoch or step rises with them. "
            "Write one score, or add such a column if they are a curve."
        )
    curve = [Printed(v, f"{line(rows[k])} {key} = {v}") for k in scored for v in rows[k][key]]
    later = (v[-1] for row in rows[scored[-1] + 1 :] for name, v in row.items() if "loss" in name)
    has_diverged = not math.isfinite([0.0, *later][-1])
    return [*curve, curve[-1]._replace(value=math.nan)] if has_diverged else curve


def values(folder: Path, name: str) -> list[Printed]:
    """The values of a score. Its name may join nested keys, or leave out the outer ones."""
    wanted = _plain(name)
    holders = []
    for file in sorted(path for path in folder.rglob("*") if path.suffix in _SUFFIXES):
        rows = [row for record in _records(file) for row in _rows(record)]
        keys = dict.fromkeys(key for row in rows for key in row if f"_{key}".endswith(f"_{wanted}"))
        holders += [(str(file.relative_to(folder)), rows, key) for key in keys]
    exact = [holder for holder in holders if holder[2] == wanted]
    curves = {
        f"{key} in {place}": _curve(place, rows, key) for place, rows, key in exact or holders
    }
    if len({repr(curve[-1].value) for curve in curves.values()}) > 1:
        raise InputError(
            f"A run wrote several values of {name} ({listing(curves, 4)}). Name one in full, write "
            "it once, or print it."
        )
    return max(curves.values(), key=len, default=[])
