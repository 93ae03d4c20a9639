"""Tables whose cells already have types: JSON, Python data, workbooks, Parquet and NumPy files."""

import io
import json
import re
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxbench.spec.errors import InputError
from jaxbench.tables import cells, delimited, files
from jaxbench.tables.table import Parsed

_LIST = r"""(?:['"]?([\w.-]+)['"]? *[=:] *)?[\w.]*\(?\[([^][{"']*)\]\)?"""


def _is_id(key: object) -> bool:
    return bool(re.fullmatch(r"(?i)(seed|run|rep)?[\W_]?\d+", str(key)))


def _frame(value: Any) -> "pd.DataFrame":
    """Nested data as rows. Each level of keys above a table becomes one more of its columns."""
    if isinstance(value, pd.Series):
        value = value.to_frame("score" if value.name is None else value.name)
    if isinstance(value, pd.DataFrame):
        return (value.reset_index() if any(value.index.names) else value).reset_index(drop=True)
    if not isinstance(value, Mapping):
        rows = [row.tolist() if hasattr(row, "tolist") else row for row in value]
        if rows and all(isinstance(row, Mapping) for row in rows):
            return pd.json_normalize(rows)
        if len(set(map(np.shape, rows))) > 1:
            raise ValueError("its rows differ in length")
        return pd.DataFrame(rows)
    if {"columns", "data"} <= value.keys():
        return pd.DataFrame(value["data"], columns=value["columns"])
    parts = {key: part for key, part in value.items() if pd.api.types.is_list_like(part)}
    inner = {key: list(p.values() if isinstance(p, Mapping) else p) for key, p in parts.items()}
    deep = {
        key: parts[key]
        for key, items in inner.items()
        if any(map(pd.api.types.is_list_like, items))
    }
    if deep := {key: part for key, part in deep.items() if not isinstance(part, Mapping)} or deep:
        name = (
            "seed"
            if all(map(_is_id, deep))
            else "key"
            if isinstance(next(iter(deep.values())), Mapping)
            else "method"
        )
        frames = {key: _frame(part) for key, part in deep.items()}
        while any(name in frame for frame in frames.values()):
            name += "_"
        joined = pd.concat(frames, names=[name, None]).reset_index(name)
        return joined if len(deep) > 1 else joined.drop(columns=name)
    if not all(isinstance(part, Mapping) for part in parts.values()):
        return pd.DataFrame(
            {key: pd.Series(list(p)) for key, p in parts.items() if not isinstance(p, Mapping)}
        )
    if not parts:
        keyed = {"seed": list(value), "score": list(value.values())}
        return pd.DataFrame(keyed if all(map(_is_id, value)) else [value])
    frame = pd.DataFrame(parts)
    if all(map(_is_id, parts)) and not all(map(_is_id, frame.index)):
        frame = frame.T.infer_objects()
    # {"adam": {"0": ...}} is keyed by seed, but pandas writes tables of words so too.
    counts = list(map(str, frame.index)) == list(map(str, range(len(frame))))
    bare = any("seed" in str(name).lower() for name in frame) or (
        counts and frame.select_dtypes("number").shape != frame.shape
    )
    return frame.reset_index(drop=bare, names="seed" if all(map(_is_id, frame.index)) else "key")


def from_data(value: Any) -> Parsed:
    """Records, columns by name, scores nested by method and seed, bare numbers, or a DataFrame."""
    frame = _frame(value)
    unnamed = list(frame.columns) == list(range(frame.shape[1]))
    return Parsed(frame, None if unnamed else list(map(str, frame.columns)), frame.index + 1)


def from_lists(text: str) -> Parsed | None:
    """One list as Python prints it, or several with names; None for any other text."""
    if not re.fullmatch(rf"(?>[\s{{,;]*{_LIST})+[\s}},;]*", text):
        return None
    found = re.findall(_LIST, text)
    lists = {name: re.findall(r"(?:\([^)]*\)|[^\s,])+", items) for name, items in found}
    if len(lists) < len(found):
        return None
    return from_data(lists if found[1:] else lists[found[0][0]])._replace(decimal=".")


def from_json(text: str, source: str) -> Parsed:
    """One JSON value, or one on each line."""
    decoder, values, position = json.JSONDecoder(), [], 0
    while start := re.compile(r"\S").search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except ValueError as error:
            raise InputError(f"{source} is cut short or is not valid JSON ({error}).") from None
        values.append(value)
    return from_data(values[0] if len(values) == 1 else values)


def from_parquet(raw: bytes, source: str) -> Parsed:
    """Its size is checked first, as a column of one value takes next to no room."""
    from pyarrow import parquet

    facts = parquet.read_metadata(io.BytesIO(raw))
    stored = sum(facts.row_group(k).total_byte_size for k in range(facts.num_row_groups))
    files.require_size(source, max(stored, 4 * facts.num_rows * facts.num_columns))
    return from_data(pd.read_parquet(io.BytesIO(raw)))


def from_archive(raw: bytes, source: str, decimal: str | None) -> Parsed:
    """The arrays of an npz file, or the largest visible sheet of a workbook."""
    members = zipfile.ZipFile(io.BytesIO(raw)).infolist()
    files.require_size(source, sum(member.file_size for member in members))
    if all(member.filename.endswith(".npy") for member in members):
        return from_data(dict(np.load(io.BytesIO(raw))))
    book = pd.ExcelFile(io.BytesIO(raw), engine="openpyxl")
    shown = [sheet.title for sheet in book.book.worksheets if sheet.sheet_state == "visible"]
    sheets = book.parse(shown, header=None, dtype=object, keep_default_na=False)
    name, sheet = max(sheets.items(), key=lambda item: item[1].size)
    sheet = sheet.fillna("").loc[:, (sheet != "").any()]
    # Its text shows where the header and the rows are. The cells themselves keep their types.
    text = sheet.map(lambda cell: " ".join(str(cell).split())).to_csv(
        sep="\t", header=False, index=False, lineterminator="\n"
    )
    _, header, lines, _, notes = delimited.parse(text, source, None, "\t")
    rows = sheet.iloc[np.subtract(lines, 1)]
    mark = decimal or cells.decimal_mark(
        (c.strip() for c in rows[:200].to_numpy().flat if isinstance(c, str)), None
    )
    note = (
        f"{source} has {len(book.sheet_names)} sheets; only the largest visible one, {name!r}, "
        "was read."
    )
    return Parsed(rows, header, lines, mark, [*notes, *[note] * (len(book.sheet_names) > 1)])
