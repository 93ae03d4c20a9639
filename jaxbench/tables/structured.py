"""Tables that arrive as JSON, JSON Lines, a workbook or Python data."""

import csv
import io
import json
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxbench.spec.errors import InputError
from jaxbench.tables import delimited
from jaxbench.tables.delimited import Parsed


def _frame(value: Any) -> "pd.DataFrame":
    if isinstance(value, pd.Series):
        value = value.to_frame("score" if value.name is None else value.name)
    if isinstance(value, pd.DataFrame):
        return value.reset_index() if any(value.index.names) else value
    if isinstance(value, Mapping):
        if {"columns", "data"} <= value.keys():
            return pd.DataFrame(value["data"], columns=value["columns"])
        parts = {k: v for k, v in value.items() if isinstance(v, Mapping) or np.iterable(v)}
        parts = {name: part for name, part in parts.items() if not isinstance(part, str)}
        records = [
            p for p in parts.values() if isinstance(p, list) and p and isinstance(p[0], dict)
        ]
        if len(records) == 1:
            return _frame(records[0])
        if records:
            return _frame([{"method": name, **row} for name, rows in parts.items() for row in rows])
        if all(isinstance(part, Mapping) for part in parts.values()):
            frame = pd.DataFrame(parts or {name: [item] for name, item in value.items()})
            keyed = parts and not any("seed" in str(name).lower() for name in frame.columns)
            # {"adam": {"0": ...}} is keyed by seed, but pandas writes tables of words so too.
            return (
                frame.rename_axis("seed").reset_index() if keyed and _all_numbers(frame) else frame
            )
        return pd.DataFrame({name: pd.Series(list(part)) for name, part in parts.items()})
    rows = value.tolist() if hasattr(value, "tolist") else list(value)
    if rows and all(isinstance(row, Mapping) for row in rows):
        return pd.json_normalize(rows)
    if len(set(map(np.shape, rows))) > 1:
        raise ValueError("its rows differ in length")
    return pd.DataFrame([row.tolist() if hasattr(row, "tolist") else row for row in rows])


def _all_numbers(frame: "pd.DataFrame") -> bool:
    return all(dtype.kind in "iuf" for dtype in frame.dtypes)


def from_data(value: Any, source: str, decimal: str | None) -> Parsed:
    """Records, columns by name, scores by method and seed, bare numbers, or a DataFrame."""
    try:
        frame = _frame(value)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{source} is not a table ({error}). Give a list of records, a dict of lists, or a "
            "list of numbers."
        ) from None
    unnamed = list(frame.columns) == list(range(frame.shape[1]))
    header = None if unnamed else [str(name) for name in frame.columns]
    return Parsed(frame, header, range(1, len(frame) + 1), decimal)


def from_json(text: str, source: str, decimal: str | None) -> Parsed:
    """One JSON value, or one on each line."""
    decoder, values, position = json.JSONDecoder(), [], 0
    try:
        while (position := json.decoder.WHITESPACE.match(text, position).end()) < len(text):  # type: ignore[attr-defined]
            value, position = decoder.raw_decode(text, position)
            values.append(value)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{source} is cut short or is not valid JSON ({error}).") from None
    return from_data(values[0] if len(values) == 1 else values, source, decimal)


def from_workbook(raw: bytes, source: str, decimal: str | None) -> Parsed:
    """The sheet with the most cells."""
    try:
        with warnings.catch_warnings(action="ignore"):
            book = pd.read_excel(
                io.BytesIO(raw), sheet_name=None, header=None, dtype=object, keep_default_na=False
            )
    except Exception as error:  # A damaged zip fails in many ways.
        raise InputError(
            f"{source} is not a readable xlsx file ({error}). Save it as CSV."
        ) from None
    sheets = {name: sheet for name, sheet in book.items() if sheet.size}
    if not sheets:
        raise InputError(f"{source} has no cells. Check that it is the right file.")
    name, sheet = max(sheets.items(), key=lambda item: item[1].size)
    sheet = sheet.fillna("").loc[:, (sheet != "").any()]
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(sheet.to_numpy().tolist())
    parsed = delimited.parse(text.getvalue(), source, decimal, separator="\t")
    note = f"{source} has {len(sheets)} sheets; only the largest, {name!r}, was read."
    return parsed._replace(notes=[*parsed.notes, *[note] * (len(sheets) > 1)])
