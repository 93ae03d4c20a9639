"""MLflow's two local stores: a folder for each run, and one SQLite file."""

import contextlib
import sqlite3
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from jaxbench.importers import names
from jaxbench.importers.sources import settings
from jaxbench.importers.sources.base import (
    MAX_ROWS,
    LogRows,
    Logs,
    cut_short,
    of_series,
    require_rows,
)
from jaxbench.spec.errors import InputError, listing, unknown
from jaxbench.tables import files

_STATUSES = {"1": "RUNNING", "2": "SCHEDULED", "3": "FINISHED", "4": "FAILED", "5": "KILLED"}
_PARENT = "mlflow.parentRunId"
_RUNS = """
    SELECT run_uuid, experiments.name AS experiment, runs.name AS run_name, status
    FROM runs JOIN experiments USING (experiment_id)
    WHERE runs.lifecycle_stage = 'active' AND experiments.lifecycle_stage = 'active'
    ORDER BY start_time"""
_VALUES = "SELECT run_uuid, step, value, is_nan FROM metrics WHERE key = ? ORDER BY timestamp, step"


def _named(folder: Path) -> dict[str, Path]:
    paths = sorted(path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in paths}


def is_run(folder: Path) -> bool:
    """Whether `folder` is a run of the file store, and not an experiment or a logged model."""
    meta = folder / "meta.yaml"
    return meta.is_file() and bool({"run_id", "run_uuid"} & set(settings.read(meta)))


def is_deleted(run: Path) -> bool:
    """Whether the user has deleted the run. MLflow keeps its files."""
    return settings.read(run / "meta.yaml").get("lifecycle_stage") == "deleted"


def parent_of(run: Path) -> str | None:
    """The id of the run that this one is nested in."""
    tag = run / "tags" / _PARENT
    return files.read_text(tag).strip() if tag.is_file() else None


def mere_parts(
    parents: Mapping[str, str | None],
    params: Mapping[str, Mapping[str, str]],
    scored: Collection[str],
) -> set[str]:
    """Of each family of nested runs, the level that holds no runs of its own.

    That is the parent, unless it alone has the score, or has that and a seed which its children
    do not replace with their own.
    """

    def seeds(run: str) -> set[tuple[str, str]]:
        stated = params.get(run, {}).items()
        return {(k, value) for k, value in stated if names.is_a(f"{names.SEED}|{names.REPEAT}", k)}

    families: dict[str, set[str]] = {}
    for child, parent in parents.items():
        if parent in parents:
            families.setdefault(str(parent), set()).add(child)
    left_out = set()
    for parent, children in families.items():
        sets_the_seed = seeds(parent) and all(seeds(child) <= seeds(parent) for child in children)
        is_run = parent in scored and (sets_the_seed or children.isdisjoint(scored))
        left_out |= children if is_run else {parent}
    return left_out


def note_on(parts: Collection[str], source: object) -> list[str]:
    """What the report says of the nested runs that were left out, if any were."""
    note = f"{source}: left out {len(parts)} of its nested runs, which sum up or make up others."
    return [note] if parts else []


def settings_of(run: Path) -> dict[str, str]:
    """A run's parameters, and its name and its experiment's."""
    params = {name: files.read_text(path).strip() for name, path in _named(run / "params").items()}
    meta = settings.read(run / "meta.yaml")
    above = run.parent / "meta.yaml"
    called = {"run_name": meta.get("run_name")}
    called["experiment"] = settings.read(above).get("name") if above.is_file() else None
    return {name: value for name, value in called.items() if value} | params


def read(run: Path, wanted: Collection[str]) -> LogRows:
    """A run's metrics. Each is a file whose lines hold a time, a value and a step."""
    metrics = _named(run / "metrics")
    series = {}
    notes = []
    for name in [name for name in metrics if name in wanted or not wanted]:
        *lines, last = (line.split() for line in files.read_text(metrics[name]).split("\n"))
        if 0 < len(last) < 3:
            notes.append(cut_short(metrics[name]))
        lines = [cells for cells in [*lines, last if last[2:] else []] if cells]
        try:
            series[name] = [(float([*cells, "0"][2]), float(cells[1])) for cells in lines]
        except (ValueError, IndexError):
            raise InputError(f"{metrics[name]} is not an MLflow metric. Mend it.") from None
    status = _STATUSES.get(settings.read(run / "meta.yaml").get("status", ""))
    return LogRows(of_series(series).assign(status=status), list(metrics), notes)


def read_database(path: Path, wanted: Collection[str]) -> Logs:
    """Every run of a SQLite store that has not been deleted."""
    address = f"{path.absolute().as_uri()}?mode=ro"
    try:
        with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
            offered = [row[0] for row in database.execute("SELECT DISTINCT key FROM metrics")]
            if not wanted and len(offered) != 1:
                raise InputError(f"{path.name} holds {listing(offered)}. Use --metric.")
            logged = []
            for name in wanted or offered:
                if name not in offered:
                    raise unknown(f"metric in {path.name}:", name, offered)
                points = pd.read_sql(f"{_VALUES} LIMIT {MAX_ROWS + 1}", database, params=(name,))
                require_rows(path.name, len(points))
                is_lost = (points["is_nan"] == 1) | (points["value"].abs() > 1e308)
                value = points["value"].mask(is_lost, np.inf)
                logged.append(points[["run_uuid", "step"]].assign(**{name: value}))
            runs = pd.read_sql(_RUNS, database)
            params = pd.read_sql("SELECT run_uuid, key, value FROM params", database)
            nested = dict(
                database.execute("SELECT run_uuid, value FROM tags WHERE key = ?", [_PARENT])
            )
    except (sqlite3.Error, pd.errors.DatabaseError) as error:
        raise InputError(f"{path.name} is not a whole MLflow store ({error}).") from None
    stated = params.pivot(index="run_uuid", columns="key", values="value").add_prefix("params.")
    scores = pd.concat(logged)
    ids = runs["run_uuid"]
    scored = set(scores["run_uuid"])
    by_run = {
        str(run): dict(of_run[["key", "value"]].to_numpy())
        for run, of_run in params.groupby("run_uuid")
    }
    knobs = {run: frozenset(values) for run, values in by_run.items()}
    parts = mere_parts({run: nested.get(run) for run in ids}, by_run, scored)
    # A run that raised nothing is FINISHED, score or none. One of another kind has other knobs.
    kinds = pd.Series(list(zip(runs["experiment"], map(knobs.get, ids), strict=True)), ids.index)
    is_run = kinds.isin(set(kinds[ids.isin(scored)])) | (runs["status"] != "FINISHED")
    unused = runs["run_name"][~is_run & ~ids.isin(parts)].tolist()
    notes = [f"{path.name}: {listing(unused, 4)} had no score, and was left out."] if unused else []
    notes += note_on(parts, path.name)
    runs = runs[is_run & ~ids.isin(parts)]
    rows = runs.join(stated, on="run_uuid").merge(scores, "left", on="run_uuid")
    lines = rows.pop("run_uuid").to_numpy(object)
    return Logs.of_rows(
        rows, path.name, lines, notes, list(stated), "the runs' parameters", [*wanted, *offered][0]
    )
