"""The `trainer_state.json` of a Hugging Face Trainer, which every checkpoint has a copy of."""

import contextlib
import json
import re
from pathlib import Path

from jaxbench.importers.sources.base import cut_short
from jaxbench.spec.errors import InputError
from jaxbench.tables import files, reader
from jaxbench.tables.table import Table


def read(path: Path) -> Table:
    """Its history so far: a record for each time that it logged or evaluated."""
    text = files.read_text(path)
    records = []
    opening = re.search(r'"log_history"\s*:\s*\[', text)
    if not opening:
        raise InputError(f"{path} has no rows of data, as it has no log_history.")
    decoder = json.JSONDecoder(parse_constant=lambda _: float("inf"))
    gap = re.compile(r"[\s,]*")
    position = opening.end()
    with contextlib.suppress(ValueError):  # The list's end is no record, and nor is half of one.
        while skipped := gap.match(text, position):
            position = skipped.end()
            record, position = decoder.raw_decode(text, position)
            records.append(record)
    table = reader.read(records, called=str(path))
    return table if text[position:].startswith("]") else table.noting(cut_short(path))
