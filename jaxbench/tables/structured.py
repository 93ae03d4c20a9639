"""Tables whose cells already have types: JSON, Python data, workbooks, Parquet and NumPy files."""

import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from jaxbench.spec.direction import says_higher
from jaxbench.spec.errors import InputError
from jaxbench.tables import cells, delimited, files
from jaxbench.tables.table import Parsed, require_shape

_LIST = r"""(?:['"]?([\w.-]+)['"]? *[=:] *)?[\w.]*\(?\[([^][{"']*)\]\)?"""


def _is_id(key: object) -> bool:
    return bool(re.fullmatch(r"(?i)(seed|run|rep)?[\W_]?\d+", str(key)))


def _has_metric(keys: Iterable[object]) -> bool:
    return any(says_higher(str(key)) is not None for key in keys)


def _is_nested(part: Iterable[object]) -> bool:
    return any(map(is_list_like, part.values() if isinstance(part, Mapping) else part))


def _keyed(parts: Mapping[Any, Mapping[Any, Any]]) -> "pd.DataFrame":
    """Two levels of keys, of which one may be the seeds. pandas writes whole tables so too."""
    inner = len({key for part in parts.values() for key in part})
    require_shape("The data", max(1, inner), min(max(1, inner), len(parts)))
    frame = pd.DataFrame(parts)
    by_seed = all(map(_is_id, parts)) and not all(map(_is_id, frame.index))
    if by_seed or (_has_metric(frame.index) and not _has_metric(parts)):
        frame = frame.T.infer_objects()
    counts = list(map(str, frame.index)) == list(map(str, range(len(frame))))
    has_words = not frame.select_dtypes(exclude="number").empty
    drop = (counts and has_words) or any("seed" in str(name).lower() for name in frame)
    return frame.reset_index(drop=drop, names="seed" if all(map(_is_id, frame.index)) else "key")


def _paths(
    record: Mapping[object, object], above: tuple[object, ...] = ()
) -> Iterator[tuple[object, ...]]:
    """The keys that lead to each value of a record. Each will be a column."""
    for key, part in record.items():
        yield from _paths(part, (*above, key)) if isinstance(part, Mapping) else [(*above, key)]


def _frame(value: Any) -> "pd.DataFrame":
    """Nested data as rows. Each level of keys above a table becomes one more of its columns."""
    if isinstance(value, pd.Series):
        value = value.to_frame("score" if value.name is None else value.name)
    if isinstance(value, pd.DataFrame):
        return value.reset_index(drop=not any(value.index.names))
    if not isinstance(value, Mapping):
        rows = [row.tolist() if hasattr(row, "tolist") else row for row in value]
        if len(set(map(np.shape, rows))) > 1:
            raise ValueError("its rows differ in length")
        if rows and isinstance(rows[0], Mapping):
            require_shape(
                "The data", len(rows), len({path for row in rows for path in _paths(row)})
            )
            return pd.json_normalize(rows)
        return pd.DataFrame(rows)
    if {"columns", "data"} <= value.keys():
        return pd.DataFrame(value["data"], columns=value["columns"])
    if isinstance(value.get("results"), Mapping):  # The rest says how a harness was run.
        groups = value.get("groups")
        sums = groups if isinstance(groups, Mapping) else ()
        return _frame({key: part for key, part in value["results"].items() if key not in sums})
    maps = {key: part for key, part in value.items() if isinstance(part, Mapping)}
    lists = {key: list(p) for key, p in value.items() if is_list_like(p) and key not in maps}
    records = {key: part for key, part in lists.items() if _is_nested(part)}
    deep: Mapping[Any, Any] = {k: p for k, p in maps.items() if len(lists) < 2 and _is_nested(p)}
    deep = records or deep
    if deep:
        frames = {key: _frame(part) for key, part in deep.items()}
        name = "method" if records else "key"
        if all(map(_is_id, deep)):
            name = "seed"
        while any(name in frame for frame in frames.values()):
            name += "_"
        return pd.concat(frames, names=[name, None]).reset_index(name, drop=len(deep) == 1)
    if lists:
        require_shape("The data", 1, len(lists))
        return pd.DataFrame({key: pd.Series(part) for key, part in lists.items()})
    by_seed = {"score": value} if all(map(_is_id, value)) else None
    keyed = maps or by_seed
    return _keyed(keyed) if keyed else pd.DataFrame([value])


def from_data(value: object) -> Parsed:
    """Records, columns by name, scores nested by method and seed, bare numbers, or a DataFrame."""
    frame = _frame(value)
    unnamed = list(frame.columns) == list(range(frame.shape[1]))
    return Parsed(frame, None if unnamed else list(map(str, frame.columns)), frame.index + 1)


def from_lists(text: str) -> Parsed | None:
    """One list as Python prints it, or several with names; None for any other text."""
    if not re.fullmatch(rf"(?>[\s{{,;]*{_LIST})+[\s}},;]*", text):
        return None
    matches = re.findall(_LIST, text)
    lists = {name: re.findall(r"(?:\([^)]*\)|[^\s,])+", items) for name, items in matches}
    if len(lists) < len(matches):
        return None
    return from_data(lists if matches[1:] else lists[matches[0][0]])._replace(decimal=".")


def from_json(text: str, source: str) -> Parsed:
    """One JSON value, or one on each line."""
    decoder = json.JSONDecoder()
    values = []
    position = 0
    while start := re.compile(r"\S").search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except ValueError as error:
            raise InputError(f"{source} is cut short or is not valid JSON ({error}).") from None
        values.append(value)
    return from_data(values[0] if len(values) == 1 else values)


def from_parquet(raw: bytes, source: str, is_log: bool) -> Parsed:
    """A Parquet file's table. Its expanded size is checked first, as it may compress very well."""
    from pyarrow import compute, parquet, types

    facts = parquet.read_metadata(io.BytesIO(raw))
    stored = sum(facts.row_group(k).total_byte_size for k in range(facts.num_row_groups))
    files.require_size(source, max(stored, 4 * facts.num_rows * facts.num_columns))
    table = parquet.read_table(io.BytesIO(raw))
    frame = table.to_pandas()
    for field in table.schema if is_log else ():  # pandas cannot tell NaN from null.
        if types.is_floating(field.type) and field.name in frame:
            is_nan = compute.is_nan(table[field.name]).fill_null(False).to_numpy()
            frame[field.name] = frame[field.name].mask(is_nan, np.inf)
    return from_data(frame)


def from_archive(raw: bytes, source: str, decimal: str | None) -> Parsed:
    """The arrays of an npz file, or the largest visible sheet of a workbook."""
    members = zipfile.ZipFile(io.BytesIO(raw)).infolist()
    files.require_size(source, sum(member.file_size for member in members))
    if all(member.filename.endswith(".npy") for member in members):
        return from_data(dict(np.load(io.BytesIO(raw))))
    book = pd.ExcelFile(io.BytesIO(raw), engine="openpyxl")
    shown = [sheet.title for sheet in book.book.worksheets if sheet.sheet_state == "visible"]
    sheets = book.parse(shown, header=None, dtype=object, keep_default_na=False)
    name, sheet = max(sheets.items(), key=lambda named_sheet: named_sheet[1].size)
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
    if len(book.sheet_names) > 1:
        note = (
            f"{source} has {len(book.sheet_names)} sheets; only the largest visible one, "
            f"{name!r}, was read."
        )
        notes = [*notes, note]
    return Parsed(rows, header, lines, mark, notes)
