"""Finding the table in delimited text: its separator, its header and its rows."""

import collections
import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from jaxbench.spec.errors import InputError, listing
from jaxbench.tables import cells

MAX_COLUMNS = 2_000
_SAMPLE = 200
_WIDE_GAPS, _ANY_GAPS, _ONE_COLUMN = "  ", " ", "\x1f"
_SEPARATORS = ("\t", ";", ",", "|", _WIDE_GAPS, _ANY_GAPS)


class Parsed(NamedTuple):
    """Cells by position, with the header if there is one and the line that each row starts on."""

    frame: "pd.DataFrame"
    header: Sequence[str] | None
    lines: Sequence[int]
    decimal: str | None
    notes: Sequence[str] = ()


class _Record(NamedTuple):
    start: int
    stop: int
    cells: list[str]


def _tabbed(lines: Sequence[str], separator: str) -> tuple[Sequence[str], str]:
    """Lines and a one-character separator, with runs of spaces turned into tabs."""
    if separator not in (_WIDE_GAPS, _ANY_GAPS):
        return lines, separator
    gap = r"\s{2,}" if separator == _WIDE_GAPS else r"\s+"
    pattern = re.compile(rf'("[^"]*")|{gap}')
    return [pattern.sub(lambda match: match[1] or "\t", line.strip()) for line in lines], "\t"


def _records(lines: Sequence[str], separator: str) -> Iterator[_Record]:
    """The records that are not blank. A quoted cell may span lines."""
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    for row in reader:
        # pandas writes a missing value in a table of one column as "".
        if any(map(str.strip, row)) or (separator == _ONE_COLUMN and '"' in lines[start]):
            yield _Record(start, reader.line_num, row)
        start = reader.line_num


def _sample(lines: Sequence[str], separator: str) -> list[_Record]:
    records = itertools.islice(_records(lines, separator), _SAMPLE)
    return [record._replace(cells=[cell.strip() for cell in record.cells]) for record in records]


def _width(sample: Sequence[_Record]) -> int:
    """The usual number of cells. Rows with numbers outvote titles and footnotes."""
    with_numbers = [record for record in sample if any(map(cells.readings, record.cells))]
    counts = collections.Counter(len(record.cells) for record in with_numbers or sample)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _fit(lines: Sequence[str], separator: str) -> float:
    """How table-like the lines are when cut at `separator`: regular, and made of numbers."""
    sample = _sample(*_tabbed(lines, separator))
    width = _width(sample)
    if not width or (width == 1) != (separator == _ONE_COLUMN):
        return 0.0
    rows = [record.cells for record in sample if len(record.cells) == width]
    filled = [cell for row in rows for cell in row if not cells.is_blank(cell)]
    numeric = sum(bool(cells.readings(cell)) for cell in filled) / max(1, len(filled))
    return len(rows) / len(sample) * (numeric + (0.0 if width == 1 else 1.0))


def _separator(lines: Sequence[str], source: str, decimal: str | None) -> str:
    head = [line for line in lines[: 10 * _SAMPLE] if line.strip()][:_SAMPLE]
    fits = {separator: _fit(head, separator) for separator in (_ONE_COLUMN, *_SEPARATORS)}
    separator = max(fits, key=lambda candidate: round(fits[candidate], 6))
    data = [line.strip() for line in head if line.strip()[0] in "+-0123456789"]
    is_two_names = any(line.count(",") == 1 and re.search("[a-df-z]", line, re.I) for line in head)
    is_numbers = len(data) > len(head) / 2 and all("," in cells.readings(cell) for cell in data)
    if separator != "," or is_two_names or not is_numbers:
        return separator
    # Each line reads both as two whole numbers and as one number with a decimal comma.
    wholes = [line.partition(",")[0] for line in data]
    if decimal is None and len(set(wholes)) == len(wholes):
        raise InputError(
            f"{source}: {data[0]!r} could be two columns or one number with a decimal comma. "
            "Add a header, or set --decimal to '.' or ','."
        )
    return separator if decimal == "." else _ONE_COLUMN


def _numeric_columns(sample: Sequence[_Record], width: int) -> list[int]:
    rows = [record.cells for record in sample if len(record.cells) == width]
    later = rows[len(rows) // 2 :]
    return [
        k
        for k in range(width)
        if 2 * sum(bool(cells.readings(row[k])) for row in later)
        >= max(1, sum(not cells.is_blank(row[k]) for row in later))
    ]


def _is_caption(row: Sequence[str], width: int) -> bool:
    """Whether `row` is a title or a footnote: words that do not fill the table's width."""
    filled = [cell for cell in row if cell.strip()]
    if not filled or cells.readings(filled[0].strip()) or cells.is_blank(filled[0].strip()):
        return False
    return width > 1 and len(filled) == 1 and bool(row[0].strip())


def _is_units(row: Sequence[str]) -> bool:
    """Whether `row` holds nothing but units, such as "(kg)"."""
    return any(row) and all(re.fullmatch(r"|[(\[].*[)\]]", cell) for cell in row)


def _top(sample: Sequence[_Record], width: int) -> tuple[int, bool]:
    """Which record is the first row of data, and whether the one before it is a header."""
    numeric = _numeric_columns(sample, width)

    def is_data(row: Sequence[str]) -> bool:
        found = [row[k] for k in numeric] if len(row) >= width else row
        return all(cells.readings(cell) or cells.is_blank(cell) for cell in found)

    def has_number(row: Sequence[str]) -> bool:
        return len(row) >= width and any(cells.readings(row[k]) for k in numeric)

    rows = [record.cells for record in sample]
    full = [k for k, row in enumerate(rows) if not _is_caption(row, width)] or [0]
    if not numeric:
        return full[0] + 1, True
    first = next((k for k in full if is_data(rows[k])), full[0] + 1)
    # A row with a number and a stray word is data if a header of words stands above it.
    while first > full[0] + 1 and has_number(rows[first - 1]) and len(rows[first - 2]) >= width:
        first -= 1
    counting = [str(k) for k in range(width)]
    if first < len(rows) - 1 and width > 2 and rows[first] in (counting, ["", *counting[:-1]]):
        return first + 1, True  # The header that pandas writes for unnamed columns.
    return first, first - 1 in full


def _header(names: list[str], body: Sequence[_Record], width: int, row_names: bool) -> list[str]:
    """The header, fitted to the rows if that can be done safely."""
    if names[0].startswith("#") and len(names[0]) > 1 and names[0][1] == " ":
        names = [names[0][2:], *names[1:]]
    if names[0] == "#" and len(names) == width + 1:
        names = names[1:]
    if len(names) == width - 1 and not any(any(row.cells[width - 1 :]) for row in body):
        return [*names, ""]
    if len(names) == width - 1 and row_names:
        return ["", *names]
    return names[:width] if not any(names[width:]) else names


def _body(
    lines: Sequence[str], separator: str, start: int, width: int, source: str
) -> tuple[list[tuple[int, int]], list[int]]:
    """The line spans of the rows from line `start` on, and the lines of footnotes and comments."""
    rows, captions, pending = [], [], list[_Record]()

    def keep(record: _Record) -> None:
        if len(record.cells) < width or any(map(str.strip, record.cells[width:])):
            raise InputError(
                f"{source}, line {start + record.start + 1}: {len(record.cells)} cells where the "
                f"table has {width}. Mend the line; mark a missing value NA, and quote any cell "
                "that holds the separator."
            )
        rows.append((start + record.start, start + record.stop))

    for record in _records(lines[start:], separator):
        if record.cells[0].startswith("# "):
            captions.append(start + record.start + 1)
        elif (
            not any(record.cells[1:2])
            and _is_caption(record.cells, width)
            and (width > 2 or len(record.cells) < width)
        ):
            pending.append(record)  # A footnote, unless more rows follow.
        else:
            for row in (*pending, record):
                keep(row)
            pending.clear()
    return rows, captions + [start + record.start + 1 for record in pending]


def _parse(lines: Sequence[str], source: str, decimal: str | None, separator: str) -> Parsed:
    spaced = separator in (_WIDE_GAPS, _ANY_GAPS)
    lines, separator = _tabbed(lines, separator)
    sample = _sample(lines, separator)
    units = [record for record in sample[1:10] if _is_units(record.cells)][:1]
    sample = [record for record in sample if record not in units]
    width = _width(sample)
    if width > MAX_COLUMNS:
        raise InputError(
            f"{source} has {width:,} columns; the limit is {MAX_COLUMNS:,}. Drop some."
        )
    first, has_header = _top(sample, width) if sample else (0, False)
    if first >= len(sample):
        raise InputError(f"{source} has no rows of data. Check that it is the right file.")
    body, header = sample[first:], None
    if has_header:
        row_names = spaced or separator == "\t" or lines[body[0].start].startswith('"')
        header = _header(sample[first - 1].cells, body, width, row_names)
        if len(header) != width:
            raise InputError(
                f"{source}, line {sample[first - 1].start + 1}: the header has {len(header)} names "
                f"but the rows have {width} cells. Quote cells that hold the separator, such as "
                "numbers with decimal commas."
            )
    spans, skipped = _body(lines, separator, body[0].start, width, source)
    if not spans:
        raise InputError(f"{source} has no rows of data. Check that it is the right file.")
    above = [*sample[: first - has_header], *(r for r in units if r.start < body[0].start)]
    skipped = [record.start + 1 for record in above] + skipped
    usual = "," if separator == ";" and not any("." in "".join(r.cells) for r in body) else None
    mark = decimal or cells.decimal_mark((cell for row in body for cell in row.cells), usual)
    text = "\n".join("\n".join(lines[start:stop]) for start, stop in spans).encode()
    frame = pd.read_csv(
        io.BytesIO(text),
        sep=separator,
        header=None,
        names=range(width),
        usecols=range(width),
        index_col=False,
        decimal=mark if mark == "," != separator else ".",
        keep_default_na=False,
        na_values=["", "NA", "NaN", "nan", "?"],
        skipinitialspace=True,
        skip_blank_lines=False,
        low_memory=False,
    )
    if len(frame) != len(spans):
        raise InputError(f"{source} has quotation marks that do not pair up. Mend them.")
    notes = [f"{source}: line {listing(skipped)} was read as a title or note."] if skipped else []
    return Parsed(frame, header, [start + 1 for start, _ in spans], mark, notes)


def parse(text: str, source: str, decimal: str | None, separator: str | None = None) -> Parsed:
    """The table in `text`."""
    lines = text.split("\n")
    if declared := re.fullmatch(r'"?sep=(.)"?', lines[0].strip(" ")):  # Excel's hint.
        separator, lines[0] = declared[1], ""
    try:
        return _parse(lines, source, decimal, separator or _separator(lines, source, decimal))
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(
            f"{source} is not a readable table ({error}). Look for an unclosed quotation mark."
        ) from None
