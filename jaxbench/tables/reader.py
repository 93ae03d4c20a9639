"""Reading any supported source into one kind of table."""

import contextlib
import io
import os
import re
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxbench.spec.errors import InputError, unknown
from jaxbench.tables import delimited, files, structured
from jaxbench.tables.table import Parsed, Table

_JSON = r'\s*(\{\s*["}]|\[\s*([-\d"\[\]{]|null|NaN))'


class Notation(NamedTuple):
    """What the user said about their file. In a `log`, NaN is read as infinite, not as a blank."""

    decimal: str | None = None
    separator: str | None = None
    log: bool = False


def _parse(source: object, name: str, notation: Notation) -> Parsed:
    if isinstance(source, str | os.PathLike):
        raw = files.read_bytes(Path(source), expand=True)
    elif hasattr(source, "read"):
        given = source.read(files.MAX_BYTES + 1)
        files.require_size(name, len(given))
        raw = given.encode() if isinstance(given, str) else given
    else:
        return structured.from_data(source)
    if raw.startswith(b"PK\x03\x04"):
        return structured.from_archive(raw, name, notation.decimal)
    if raw.startswith(b"PAR1") and raw.endswith(b"PAR1"):
        return structured.from_parquet(raw, name, notation.log)
    if raw.startswith(b"\x93NUMPY"):
        return structured.from_data(np.load(io.BytesIO(raw)))
    text = files.decode(raw, name)
    if not notation.log:
        return _parse_text(text, name, notation)
    text = re.sub(r"(?i)-?\bnan\b", "Infinity", text)
    whole, _, last = text.rpartition("\n")
    try:
        return _parse_text(text, name, notation)
    except InputError:
        if not (whole and last):
            raise
        with contextlib.suppress(InputError):  # The log's writer was stopped within a line.
            note = f"{name} is cut short. Its last record was left out."
            return _parse_text(whole, name, notation)._replace(notes=[note])
        raise


def _parse_text(text: str, name: str, notation: Notation) -> Parsed:
    if pasted := structured.from_lists(text):
        return pasted
    if name.lower().endswith((".json", ".jsonl", ".ndjson")) or re.match(_JSON, text):
        return structured.from_json(text, name)
    separator = delimited.SEPARATORS.get(notation.separator or "", notation.separator)
    return delimited.parse(text, name, notation.decimal, separator)


def read(
    source: object, notation: Notation | None = None, called: str = "the data", named: str = ""
) -> Table:
    """Read a path, an open file, or Python data.

    Messages refer to a path by its last part unless it is `named`, and to the others as `called`.
    """
    notation = notation or Notation()
    decimal = notation.decimal
    separator = notation.separator
    if decimal not in (None, ".", ","):
        raise unknown("decimal mark", decimal, (".", ","))
    if separator not in (None, "\t", " ", *delimited.SEPARATORS):
        raise unknown("separator", separator, delimited.SEPARATORS)
    called = (named or Path(source).name) if isinstance(source, str | os.PathLike) else called
    try:
        with warnings.catch_warnings(action="ignore"):
            parsed = _parse(source, called, notation)
    except InputError:
        raise
    except Exception as error:  # Damaged files fail in many ways.
        raise InputError(
            f"{called} is not a readable table ({error}). Give a whole CSV, JSON, xlsx or Parquet "
            "file, a list of records or numbers, or a dict of lists."
        ) from None
    return Table.of(parsed, called, decimal)
