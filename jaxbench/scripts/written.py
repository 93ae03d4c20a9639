"""Scores that a run wrote to a JSON or CSV file in its `{dir}`, and did not print."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path

from jaxbench.importers.printed import Printed
from jaxbench.spec.errors import InputError, listing

_MOST_BYTES = 50e6
_SUFFIXES = (".json", ".jsonl", ".csv")


def _leaves(value: object, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], float]]:
    """Each number under the keys that lead to it. JSON writes NaN as null."""
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _leaves(part, (*keys, key))
    elif isinstance(value, list):
        for part in value:
            yield from _leaves(part, keys)
    elif value is None or (isinstance(value, int | float) and not isinstance(value, bool)):
        yield keys, math.nan if value is None else float(value)


def _numbers(file: Path) -> Iterator[tuple[tuple[str, ...], float]]:
    if file.suffix == ".csv":
        import pandas as pd

        frame = pd.read_csv(file, keep_default_na=False, dtype=str)
        for name in frame:
            cells = frame[name][frame[name] != ""]  # A blank is a step that was not scored.
            yield from (((name,), value) for value in pd.to_numeric(cells, errors="coerce"))
        return
    content = file.read_bytes()
    records = content.splitlines() if file.suffix == ".jsonl" else [content]
    yield from _leaves([json.loads(record) for record in records if record.strip()], ())


def _plain(name: str) -> str:
    return re.sub(r"[ _./]", "_", name.strip())


def values(folder: Path, name: str) -> list[Printed]:
    """The values of a score, whose name may join nested keys. An unreadable file has none."""
    places: dict[str, list[float]] = {}
    for file in sorted(path for path in folder.rglob("*") if path.suffix in _SUFFIXES):
        try:
            numbers = list(_numbers(file)) if file.stat().st_size < _MOST_BYTES else []
        except (OSError, ValueError):
            continue
        for keys, value in numbers:
            if _plain(name) in (_plain("_".join(keys[k:])) for k in range(len(keys))):
                places.setdefault(f"{file.relative_to(folder)}: {'.'.join(keys)}", []).append(value)
    if len({repr(curve[-1]) for curve in places.values()}) > 1:
        raise InputError(
            f"A run wrote several values of {name} ({listing(places, 4)}). Give the whole name, "
            "write it once, or print it."
        )
    place = max(places, key=lambda place: len(places[place]), default="")
    return [Printed(value, f"{place} = {value}") for value in places.get(place, ())]
