"""Finding the table in delimited text. One reading must explain its header and all its rows."""

import contextlib
import csv
import functools
import io
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from jaxbench.spec.errors import InputError, listing
from jaxbench.tables.cells import decimal_mark, is_blank, number
from jaxbench.tables.table import Parsed, require_shape

SEPARATORS = {"tab": "\t", ";": ";", "|": "|", "spaces": "  ", ",": ",", "space": " ", "none": "\a"}
"""By name, from the least likely to occur inside a cell to the most."""

LARGE = 1_000_000
_RULE = r"(?=.*--)(?=.*\S[|+ ]+\S)[-=+|: ]+"
_KNOWN_UNITS = "[mµun]?s|sec|min|[kMG]i?B|k?g|[kcm]m|°[CF]|dB|k?Hz|k?W|nats|bits"
_UNIT = rf"[(\[][^\d)\]]+[)\]]|[$€£%]|(?<![^\s,;|])(?:{_KNOWN_UNITS})(?![^\s,;|])"
_RULE_OR_UNITS = re.compile(rf"{_RULE}|(?=.*[\t,;|(\[$€£%])([-\s,;|]*({_UNIT}))+[-\s,;|]*")


class _TableLayout(NamedTuple):
    """The top of a file, as it reads with one separator.

    The best layout has the fewest `faults`, and among those the fewest `doubts`.
    """

    faults: tuple[bool, bool, int]
    doubts: tuple[int, bool, bool, bool]
    titles: list[int]
    separator: str
    header: list[str] | None
    rows: dict[int, list[str]]
    width: int
    words: list[str]


def _records(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row that has any, and the line that it starts on."""
    lines = ("" if k and _RULE_OR_UNITS.fullmatch(s) else s + "\n" for k, s in enumerate(lines))
    if separator[0] == " ":
        gap = re.compile(rf'("[^"]*")|[ \t]{{{len(separator)},}}')
        separator = "\t"
        lines = (gap.sub(lambda match: match[1] or "\t", line.strip()) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 1
    for given in reader:  # In a table of one column, pandas writes a missing value as "".
        row = [cell.strip() for cell in given]
        if any(row) or (given == [""] and separator == "\a"):
            yield start, row
        start = reader.line_num + 1


def _fits(row: Sequence[str], width: int) -> bool:
    return len(row) >= width and not any(row[width:])


def _is_caption(row: Sequence[str]) -> bool:
    return not (any(row[1:]) or number(row[0]).values or is_blank(row[0]))


def _could_be_footnote(row: Sequence[str], width: int) -> bool:
    """In a table of one or two columns, a word in a row of full width is data."""
    return _is_caption(row) and (width > 2 or len(row) < width)


def _first_row(rows: Sequence[list[str]], width: int) -> tuple[int, bool]:
    """Which row is the first of the data, and whether the one before it is a header."""
    full = [k for k, row in enumerate(rows) if width == 1 or not _is_caption(row)] or [0]
    kinds = [{k: number(c).is_sure for k, c in enumerate(row) if not is_blank(c)} for row in rows]
    whole = [kind for kind, row in zip(kinds, rows, strict=True) if len(row) == width]
    later = [[kind[k] for kind in whole[len(whole) // 2 :] if k in kind] for k in range(width)]
    numeric = [k for k, sure in enumerate(later) if 2 * sum(sure) >= max(1, len(sure))]
    if not numeric:
        top, last = ([number(cell).unit for cell in rows[k]] for k in (full[0], full[-1]))
        has_header = top != last or not any(top)
        return (full[0] + 1, True) if has_header else (full[0], False)
    # For each row, whether its cells in the numeric columns are numbers. A blank gives None.
    are_numbers = [
        {kind.get(k) for k in (numeric if len(row) >= width else kind)}
        for kind, row in zip(kinds, rows, strict=True)
    ]
    first = next((k for k in full if False not in are_numbers[k]), full[0] + 1)
    # A row with a number and a stray word is data if a header of words stands above it.
    while first > full[0] + 1 and True in are_numbers[first - 1] and len(rows[first - 2]) >= width:
        first -= 1
    counting = list(map(str, range(width)))  # The header that pandas gives unnamed columns.
    counts = first == full[0] and width > 2 and rows[first] in (counting, ["", *counting[:-1]])
    return (first + 1, True) if counts else (first, first - 1 in full)


def _header(names: list[str], body: Iterable[list[str]], width: int, row_names: bool) -> list[str]:
    """The header, fitted to the rows. R leaves out the name of its row names."""
    if names[0] == "#" and len(names) > width:
        names = names[1:]
    else:
        names = [names[0].removeprefix("# "), *names[1:]]
    if len(names) == width - 1 and not any(any(row[width - 1 :]) for row in body):
        return [*names, ""]
    names = ["", *names] if len(names) == width - 1 and row_names else names
    return names[:width] if _fits(names, width) else names


def _read(head: Sequence[str], separator: str) -> _TableLayout:
    records = dict(itertools.islice(_records(head, separator), 200)) or {1: [""]}
    rows = list(records.values())
    lines = list(records)
    counted = [row for row in rows if any(number(cell).values for cell in row)] or rows
    width = max(statistics.multimode(map(len, counted)))
    first, named = _first_row(rows, width)
    body = rows[first:]
    titles = lines[: first - 1] if named else lines[:first]
    row_names = separator.isspace() or head[lines[-1] - 1].startswith('"')
    header = _header(rows[first - 1], body, width, row_names) if named else None
    whole = [row for row in body if _fits(row, width)]
    odd = [row for row in body if not (_fits(row, width) or _is_caption(row) or row[0][:2] == "# ")]
    cells = {cell for row in whole for cell in row if not is_blank(cell)}
    words = sorted(cell for cell in cells if not number(cell).is_sure)
    torn = any(all(number(p or "0").is_sure for p in re.split(r"[\s;|,]+", w)) for w in words)
    wordy = not any(number(cell).values for cell in cells)
    hopeless = (wordy or torn) if separator == "\a" else width < 2 or 2 * len(whole) < len(body)
    hopeless |= all(row[0].endswith((",", ";")) for row in whole)
    unexplained = len(titles) + len(body) - len(whole)
    faults = hopeless, wordy and unexplained > 0, len(odd) + (len(header or range(width)) != width)
    doubts = unexplained, wordy, torn, named and len(rows[first - 1]) < width
    kept = dict(zip(lines[first:], body, strict=True))
    return _TableLayout(faults, doubts, titles, separator, header, kept, width, words)


def _choose(head: Sequence[str], source: str, decimal: str | None) -> _TableLayout:
    """The reading with the fewest faults, unless one as good finds numbers in its text."""
    layouts = {name: _read(head, separator) for name, separator in SEPARATORS.items()}
    chosen = min(layouts, key=lambda name: (layouts[name].faults, layouts[name].doubts))
    best = layouts[chosen]
    stronger = list(layouts)[: list(layouts).index(chosen)]
    for name, rival in layouts.items():
        as_good = rival.faults == best.faults and (name in stronger or rival.doubts == best.doubts)
        if as_good and (chosen, name) == (",", "none") and decimal != "." and not best.header:
            if decimal or len({row[0] for row in best.rows.values()}) < len(best.rows):
                return rival  # Whole numbers that repeat are no seeds.
            raise InputError(
                f"{source}: a line could be two columns or one number with a decimal comma. Add a "
                "header, or set --decimal to '.' or ','."
            )
        for word in best.words if as_good and chosen != "tab" and rival.rows != best.rows else ():
            if any(number(piece.strip()).is_sure for piece in word.split(rival.separator)):
                raise InputError(
                    f"{source}: {word!r} could be one cell or several. Add a header, or set "
                    f"--separator to {chosen!r} or {name!r}."
                )
    return best


def _tidied(text: str, top: _TableLayout, source: str) -> tuple[str, list[int], list[int]]:
    """The rows alone, with tabs between their cells; their lines; and the lines of notes."""
    tidy = io.StringIO()
    lines = []
    notes = []
    pending = {}
    writer = csv.writer(tidy, delimiter="\t")
    start = min(top.rows)
    for line, row in _records(text.split("\n"), top.separator):
        if line >= start and row[0].startswith("# "):
            notes.append(line)
        elif line >= start:
            pending[line] = row  # A footnote stays here, unless more rows follow.
            while pending and not _could_be_footnote(row, top.width):
                line = next(iter(pending))
                cells = pending.pop(line)
                if not _fits(cells, top.width):
                    raise InputError(
                        f"{source}, line {line}: {len(cells)} cells where the table has "
                        f"{top.width}. Mend the line; mark a missing value NA, and quote any cell "
                        "that holds the separator."
                    )
                writer.writerow(cells[: top.width])
                lines.append(line)
    return tidy.getvalue(), lines, [*notes, *pending]


def parse(text: str, source: str, decimal: str | None, separator: str | None) -> Parsed:
    """The table in `text`."""
    if declared := re.match(r'"?sep=(.)"? *(?=\n)', text):  # Excel's hint.
        separator = declared[1]
        text = text[declared.end() :]
    head = text[:10_000_000].split("\n", 2_000)[:2_000]
    top = _read(head, separator) if separator else _choose(head, source, decimal)
    require_shape(source, 0 if text.isspace() else len(top.rows), top.width)
    if top.header and len(top.header) != top.width:
        raise InputError(
            f"{source}: the header has {len(top.header)} names but the rows have {top.width} "
            "cells. Quote cells that hold the separator, such as numbers with decimal commas."
        )
    sample = "\n".join(itertools.chain(*top.rows.values()))
    usual = "," if top.separator == ";" and "." not in sample else None
    mark = decimal or decimal_mark(sample.split("\n"), usual)

    point = mark if mark == "," != top.separator else "."
    blanks = ["", "NA", "NaN", "nan", "?"]
    how = {"decimal": point, "na_values": blanks, "keep_default_na": False, "header": None}
    cells = functools.partial(pd.read_csv, skip_blank_lines=False, **how)
    frame = pd.DataFrame()
    start = min(top.rows)
    if len(text) > LARGE and top.separator[0] != " " and ' "' not in head[start - 1]:
        with contextlib.suppress(ValueError):  # Most large files need no tidying but at the end.
            tail = text[-5_000:].split("\n")[1:]
            ending = _records(tail, top.separator)
            last = max(k for k, row in ending if not _could_be_footnote(row, top.width))
            rows = io.BytesIO(text[: len(text) - len("\n".join(tail[last:]))].encode())
            frame = cells(rows, sep=top.separator, skiprows=start - 1, engine="pyarrow")
    bare = frame[~frame.iloc[:, 1:].notna().any(axis=1)]  # Blank rows, failed runs or notes.
    every = text.split("\n")[start - 1 :] if len(bare) else []
    if frame.shape[1] == top.width and not any(every[k].strip(top.separator) for k in bare.index):
        notes = [start + len(frame) + k for k, line in enumerate(tail[last:]) if line.strip()]
        frame = frame.drop(bare.index) if len(bare) else frame
        lines = frame.index + start
    else:
        tidy, lines, notes = _tidied(text, top, source)
        frame = cells(io.BytesIO(tidy.encode()), sep="\t", low_memory=False)
    said = f"{source}: line {listing([*top.titles, *notes])} was read as a title or note."
    return Parsed(frame, top.header, lines, mark, [said] if top.titles or notes else [])
