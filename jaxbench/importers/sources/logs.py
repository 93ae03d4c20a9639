"""One log, in whichever format its name says."""

import re
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from jaxbench.importers import names, printed, reshape, summaries
from jaxbench.importers.roles import TableRequest
from jaxbench.importers.sources import arrays, mlflow, tensorboard, text, trainer
from jaxbench.importers.sources.base import LogRows
from jaxbench.spec.errors import InputError
from jaxbench.tables import reader
from jaxbench.tables.table import Table

_PRINTED = r"txt|log|out|err|stdout|stderr|[oe]\d+"
SUFFIX = rf"(?i)\.({_PRINTED}|csv|tsv|json|jsonl|ndjson|parquet|xlsx|np[yz])(\.(gz|bz2|xz))?$"


def could_be_log(path: Path) -> bool:
    """Whether some reader takes a file of this name."""
    plain = path.name.lower() in ("stdout", "stderr", "log")
    return plain or "tfevents" in path.name or bool(re.search(SUFFIX, path.name))


def is_printed(path: Path, metric: str | None) -> bool:
    """Whether a file is what a script printed, with this score in it, and so is no table."""
    may_be = metric and path.is_file() and re.search(rf"(?i)\.({_PRINTED})$", path.name)
    return bool(may_be and printed.values(path, str(metric)))


def _of_table(table: Table, request: TableRequest, asked: Collection[str]) -> LogRows:
    """Its columns, under the names that they were asked for by."""
    table = summaries.left_out(reshape.lists_in_cells(table, request.metric), request, is_log=True)
    wanted = [name for name in (request.metric, request.select) if name]
    called: dict[str, str] = {}
    for name in (*asked, *wanted):
        if named_column := table.find(name):
            called[named_column.name] = name
    if not table.has_header and request.metric and len(table.columns) == 1:
        called = {table.columns[0].name: request.metric}
    rows = {}
    for column in table.columns:
        name = called.get(column.name, column.name)
        if name in wanted:
            rows[name] = table.numbers(column)
        elif column.numbers is None:
            rows[name] = labels = column.labels()
            labels[labels == "Infinity"] = None
        elif names.is_a(names.SEED, name):  # A float64 would merge large ones.
            rows[name] = column.labels()
        else:
            rows[name] = column.numbers
    return LogRows(pd.DataFrame(rows), list(rows), [note for note in table.notes if "cut" in note])


def read(path: Path, request: TableRequest, notation: reader.Notation) -> LogRows:
    """The rows of a file, or of a run's folder in an MLflow store."""
    wanted = [name for name in (request.metric, request.select) if name]
    asked = request.columns
    if path.is_dir():
        return mlflow.read(path, wanted)
    if "tfevents" in path.name:
        return tensorboard.read(path, wanted)
    if path.suffix.lower() in (".npy", ".npz"):
        return arrays.read_log(path)
    if path.name == "trainer_state.json":
        return _of_table(trainer.read(path), request, asked)
    as_log = notation._replace(log=True)
    if not (wanted and re.search(rf"(?i)(\.({_PRINTED})|^\w+)(\.(gz|bz2|xz))?$", path.name)):
        return _of_table(reader.read(path, as_log, named=str(path)), request, asked)
    printed_log = text.read(path, wanted)
    if printed_log.rows.size:
        return printed_log
    try:
        table = _of_table(reader.read(path, as_log, named=str(path)), request, asked)
    except InputError:  # It is a printed log that never got as far as a score.
        return printed_log
    return table if request.metric in table.rows else printed_log
