"""One score for each run, out of its log: from a folder of logs, or from a table of every step."""

import dataclasses
import itertools
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from jaxbench.scores import arms as arm_rows
from jaxbench.scores import names, reshape, roles
from jaxbench.scores.arms import ArmRows
from jaxbench.scores.roles import Request
from jaxbench.spec.errors import InputError, listing
from jaxbench.tables import reader
from jaxbench.tables.columns import Column
from jaxbench.tables.table import Table

MAX_FILES = 10_000
_TABLES = r".*\.(csv|tsv|txt|log|json|jsonl|ndjson|parquet|xlsx)(\.(gz|bz2|xz))?"


def _progress(table: Table, scored: str) -> list[Column]:
    found = [c for c in table.columns if c.is_numeric and names.is_a(names.PROGRESS, c.name)]
    return [column for column in found if column.name != scored]


def _rows(table: Table, scored: str, take: str, higher_is_better: bool) -> tuple[int, int]:
    """The row to take from one run's log, and the last one that has a score."""
    values = table.numbers(table.column(scored))
    steps = [pd.Series(column.numbers).ffill().fillna(0) for column in _progress(table, scored)]
    steps = [own for own in steps if own.is_monotonic_increasing] or steps
    order = np.lexsort([np.arange(len(values)), *steps[::-1]])
    order = order[~np.isnan(values[order])] if not np.isnan(values).all() else order
    finite = np.flatnonzero(np.isfinite(values[order]))
    if len(finite) and len(finite) < 0.7 * finite[-1]:  # This log has NaN for "not scored".
        order = order[finite]
    badness = np.where(np.isfinite(values), -values if higher_is_better else values, np.inf)
    return int(order[np.argmin(badness[order])] if take == "best" else order[-1]), int(order[-1])


def taken(runs: ArmRows, take: str, higher_is_better: bool) -> ArmRows:
    """Each run's last or best row, in a table that has a row for every step."""
    if runs.table.lines.dtype.kind != "i":  # A folder's logs have given theirs.
        return runs
    if not (runs.keys and (steps := _progress(runs.table, runs.scores))):
        raise InputError(
            f"{runs.table.source} has no columns of seeds and of steps, which --take needs. Leave "
            "it out, or give folders of logs."
        )
    codes, chosen = pd.factorize(np.array(runs.labels(), object))[0], []
    for rows in np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1]):
        own = runs.select(rows)
        places = pd.DataFrame(
            {column.name: own.table.column(column.name).numbers for column in steps}
        )
        if places[~np.isnan(own.values())].duplicated().any():
            return runs  # Something else tells these rows apart, and pairing will name it.
        chosen.append(rows[list(_rows(own.table, runs.scores, take, higher_is_better))])
    picked, last = (runs.table.select(rows) for rows in np.transpose(chosen))
    kept = [
        a if a.name == runs.scores else b for a, b in zip(picked.columns, last.columns, strict=True)
    ]
    return runs._replace(table=dataclasses.replace(picked, columns=kept))


def _read_all(folder: Path, notation: reader.Notation) -> tuple[dict[Path, Table], dict[Path, str]]:
    """Every table in the folder, and why each other file that might have been one is not."""
    paths = list(itertools.islice(folder.rglob("*"), MAX_FILES + 1))
    if len(paths) > MAX_FILES:
        raise InputError(
            f"{folder} holds over {MAX_FILES:,} files. Give the folder of one method's logs."
        )
    tables, errors = {}, {}
    for path in sorted(paths):
        place = path.relative_to(folder)
        hidden = any(part.startswith(".") for part in place.parts)
        if re.fullmatch(_TABLES, path.name.lower()) and not hidden and path.is_file():
            try:
                table = reader.read(path, notation._replace(log=True))
                tables[place] = dataclasses.replace(table, source=str(path))
            except InputError as error:
                errors[place] = str(error)
    return tables, errors


def _facts(
    table: Table, request: Request, scored: str, higher_is_better: bool
) -> dict[str, object]:
    """One run's score, how far it got, and whatever its log says in words or keeps constant."""
    row, last = _rows(table, scored, request.take or "last", higher_is_better)
    facts: dict[str, object] = {}
    for column in table.columns:
        known = [label for label in column.labels()[: last + 1] if label is not None]
        if known and (
            names.is_a(names.PROGRESS, column.name)
            or not column.is_numeric
            or (not column.distinct()[1:] and not names.is_only_a_metric(column.name))
        ):
            facts[column.name] = known[-1]
    value = table.numbers(table.column(scored))[row]
    return facts | {scored: value if np.isfinite(value) else np.nan}


def _seeds(folder: Path, places: list[Path]) -> dict[str, list[str]]:
    """Each log's `seed`, a marked number or else the part of its path that varies; and the rest."""
    stems = [place.name.partition(".")[0] for place in places]
    paths = [str(place.parent / stem) for place, stem in zip(places, stems, strict=True)]
    kind, numbers, rest = reshape.split_off_seeds(paths) or ("", [], [])
    if len(set(numbers)) == len(paths):
        return {"seed": numbers}
    if kind == "seed":
        return {"seed": numbers, "path": rest}
    homes = [str(place.parent) for place in places]
    if several := 1 < len(set(homes)) < len(places) and len(set(map(_pattern, stems))) > 1:
        paths = homes  # Each run has several logs.
    parts = [names.words(path).split() for path in paths]
    shared = set.intersection(*map(set, parts)) - set("0123456789")
    shared |= {word for word in names.words(folder.name).split() if not word.isdigit()}
    seeds = [" ".join(word for word in own if word not in shared) or "0" for own in parts]
    return {"seed": seeds} | ({"path": stems} if several else {})


def _pattern(name: str) -> str:
    return re.sub(r"\d+", "", name)


def _crashed(folder: Path, logs: Collection[Path], others: Collection[Path]) -> list[Path]:
    """A run that crashed early leaves a file or a folder like the others', with no score in it."""
    alike = {_pattern(place.name) for place in logs}
    loose = {place.suffix for place in logs if not place.parent.name and len(alike) > 1}
    files = [
        p for p in others if _pattern(p.name) in alike or (not p.parent.name and p.suffix in loose)
    ]
    homes, inner = {place.parts[0] for place in (*logs, *files)}, min(logs).parts[1:]
    empty = sorted({path.name for path in folder.iterdir() if path.is_dir()} - homes)
    usual = set(map(_pattern, homes))
    return files + [Path(name, *inner) for name in empty if _pattern(name) in usual]


def of_folder(
    folder: Path,
    request: Request,
    notation: reader.Notation,
    higher_is_better: bool,
    where: Mapping[str, object],
) -> Table:
    """A row for each run in `folder`. One whose log lacks the metric has a blank score."""
    tables, errors = _read_all(folder, notation)
    if not tables:
        why = next(iter(errors.values()), "Give a folder with a CSV or JSON file for each run.")
        raise InputError(f"{folder} holds no logs. {why}")
    typical = max(tables.values(), key=lambda t: (bool(t.find(request.metric or "")), len(t.lines)))
    seeds = [column.name for column in typical.columns if names.is_a(names.SEED, column.name)]
    scored = roles.metric_column(typical, request, seeds)
    logs = {place: table for place, table in tables.items() if table.find(scored)}
    others = sorted({*tables, *errors} - set(logs))
    crashed = _crashed(folder, logs, others)
    for place in crashed:
        if place in errors and "no rows" not in errors[place]:
            raise InputError(f"In {folder / place.parent}: {errors[place]}")
    inner = {name: value for name, value in where.items() if typical.find(name)}
    rows = [
        _facts(arm_rows.filtered(t, inner), request, scored, higher_is_better)
        for t in logs.values()
    ]
    frame, places = pd.DataFrame(rows + [{} for _ in crashed]), [*logs, *crashed]
    if not seeds or frame.reindex(columns=seeds).isna().any(axis=None):
        frame = frame.drop(columns=seeds, errors="ignore").assign(**_seeds(folder, places))
    if not typical.has_header:
        frame, scored = frame.rename(columns={scored: request.metric or "score"}), "score"
    notes = [f"{folder}: each of {len(places)} runs gave its {request.take or 'last'} {scored}."]
    if unused := [place for place in others if place not in crashed]:
        notes.append(f"{folder}: {listing(unused, 4)} had no {scored}, and counted as no run.")
    table = reader.read(frame, reader.Notation("."), str(folder))
    table = dataclasses.replace(table, lines=np.array(list(map(str, places))), notes=notes)
    return arm_rows.filtered(table, {name: where[name] for name in where if name not in inner})
