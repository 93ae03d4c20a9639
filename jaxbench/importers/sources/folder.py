"""A folder of logs as one table: their rows, with what their paths and settings say of them."""

import collections
import functools
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxbench.importers import names, roles
from jaxbench.importers.roles import TableRequest
from jaxbench.importers.sources import identity, logs, mlflow, paths, settings
from jaxbench.importers.sources.base import LogRows, Logs, require_rows
from jaxbench.spec.errors import InputError, listing, unknown
from jaxbench.tables import reader

MAX_FILES = 50_000


def _walk(folder: Path) -> tuple[list[Path], list[Path], list[Path]]:
    """The folders, the possible logs and the settings files. An MLflow run is a log."""
    homes = list[Path]()
    log_paths = list[Path]()
    settings_paths = list[Path]()
    count = 0
    for above, below, files in os.walk(folder, followlinks=False):
        count += len(below) + len(files)
        if count > MAX_FILES:
            raise InputError(f"{folder} holds over {MAX_FILES:,} files. Give one method's folder.")
        home = Path(above).relative_to(folder)
        if "meta.yaml" in files and mlflow.is_run(folder / home):
            if not mlflow.is_deleted(folder / home):
                log_paths.append(home)
            below.clear()
            continue
        homes.append(home)
        linked = [name for name in below if (folder / home / name).is_symlink()]
        below[:] = [name for name in below if name[0] not in "._" or name == ".hydra"]
        for name in linked:  # A link such as `latest` leads to a run that is counted already.
            target = (folder / home / name).resolve()
            if target.is_relative_to(folder.resolve()) or folder.resolve().is_relative_to(target):
                continue
            for listed, behind_link in zip(
                (homes, log_paths, settings_paths), _walk(target), strict=True
            ):
                listed += [home / name / place for place in behind_link]
        places = [
            home / name for name in files if name[0] != "." and (folder / home / name).is_file()
        ]
        settings_paths += filter(settings.is_settings, places)
        log_paths += [p for p in places if logs.could_be_log(p) and not settings.is_settings(p)]
    return homes, sorted(log_paths, key=paths.natural), sorted(settings_paths)


def _read_all(
    folder: Path, places: Sequence[Path], request: TableRequest, notation: reader.Notation
) -> tuple[dict[Path, LogRows], dict[Path, str]]:
    """Every log, and why each other file that might have been one is not."""
    by_path = {}
    errors = {}
    count = 0
    for place in places:
        try:
            log = logs.read(folder / place, request, notation)
        except (InputError, OSError) as error:
            errors[place] = str(error)
            continue
        by_path[place] = log._replace(rows=_needed(log.rows, request))
        count += len(by_path[place].rows)
        require_rows(folder, count)
    return by_path, errors


def _needed(rows: "pd.DataFrame", request: TableRequest) -> "pd.DataFrame":
    """A log without its other scores."""
    if request.metric is None:
        return rows
    scores = [name for name in (request.metric, request.select) if name in rows]
    if not scores:
        return rows.iloc[:0, :0]
    others = rows.drop(columns=scores).replace([np.inf, -np.inf], np.nan)
    kept = [k for k in others if k in request.columns or not names.is_only_a_metric(k)]
    return pd.concat([others[kept], rows[list(dict.fromkeys(scores))]], axis=1)


def _metric(folder: Path, by_path: Mapping[Path, LogRows], request: TableRequest) -> str:
    """The only score that the longest log offers."""
    typical = max(by_path.values(), key=lambda log: len(log.rows))
    table = reader.read(typical.rows, called=str(folder))
    seeds = [column.name for column in table.columns if names.is_a(names.SEED, column.name)]
    return roles.metric_column(table, request, [*seeds, request.select or ""])


def _crashed(
    scored: Collection[Path], others: Collection[Path], homes: Sequence[Path]
) -> list[Path]:
    """The logs of runs that crashed before their first score.

    Such a run leaves a file or a folder that is named like the others', with no score in it.
    """

    def kind(place: Path) -> tuple[int, str]:
        return len(place.parts), paths.pattern(re.sub(r"tfevents.*", "", place.name))

    alike = set(map(kind, scored))
    crashed = [place for place in others if kind(place) in alike]
    used = {above for place in (*scored, *crashed) for above in place.parents}
    inside = {
        paths.pattern(above.as_posix()): place.relative_to(above)
        for place in scored
        for above in place.parents
    }
    empty = [home for home in homes if home not in used and home.parent in used]
    for home in empty:
        pattern = paths.pattern(home.as_posix())
        if pattern in inside:
            crashed.append(home / inside[pattern])
    return crashed


def _settings(folder: Path, places: Sequence[Path], files: Sequence[Path]) -> list[dict[str, str]]:
    """What each log's settings files state. They lie in its folders, or in one beside it."""
    holders = collections.defaultdict(set)
    for place in places:
        for above in place.parents:
            holders[above].add(place)
    by_home = collections.defaultdict(list)
    for file in files:
        by_home[file.parent if file.parent in holders else file.parent.parent].append(file)

    @functools.cache
    def stated(home: Path) -> dict[str, str]:
        values = {k: v for file in by_home[home] for k, v in settings.read(folder / file).items()}
        marked = {tuple(re.findall(r"(?i)seed\W?_?(\d+)", str(place))) for place in holders[home]}
        if not home.parts or len(marked) > 1:  # A seed that several runs share is a default.
            return {k: v for k, v in values.items() if not names.is_a(names.SEED, k)}
        return values

    return [
        mlflow.settings_of(folder / place)
        if (folder / place).is_dir()
        else {k: v for home in reversed(place.parents) for k, v in stated(home).items()}
        for place in places
    ]


def _mere_parts(folder: Path, places: Sequence[Path], by_path: Mapping[Path, LogRows]) -> set[str]:
    """The ids of MLflow's nested runs that only sum up or make up others."""
    runs = {place.name: folder / place for place in places if (folder / place).is_dir()}
    return mlflow.mere_parts(
        {name: mlflow.parent_of(run) for name, run in runs.items()},
        {name: mlflow.settings_of(run) for name, run in runs.items()},
        {place.name for place, log in by_path.items() if len(log.rows)},
    )


def _unpurged(by_path: Mapping[Path, LogRows]) -> dict[Path, "pd.DataFrame"]:
    """The logs that have rows, less the steps that a later event file in their folder purged."""
    purged_from: dict[Path, float] = {}
    kept = {}
    for place, log in reversed(list(by_path.items())):
        limit = purged_from.get(place.parent, np.inf)
        is_purged = limit < np.inf and "tfevents" in place.name and len(log.rows)
        kept[place] = log.rows[log.rows["step"] < limit] if is_purged else log.rows
        purged_from[place.parent] = min(limit, log.purges_from)
    return {place: kept[place] for place in by_path if len(kept[place])}


def read(given: Path, request: TableRequest, notation: reader.Notation) -> Logs:
    """The rows of every log that has the metric. A run that never got to it has a blank row.

    One log may stand in place of the folder.
    """
    homes, places, files = _walk(given) if given.is_dir() else ([], [Path(given.name)], [])
    folder = given if given.is_dir() else given.parent
    by_path, errors = _read_all(folder, places, request, notation)
    if not any(log.rows.size or log.names for log in by_path.values()):
        printed = not request.metric and any(
            place.suffix in (".txt", ".log", ".out") for place in errors
        )
        if printed:
            why = "If they are printed logs, name the score with --metric."
        else:
            why = next(iter(errors.values()), "Give a folder with a log for each run.")
        raise InputError(f"{folder} holds no logs. {why}")
    if request.metric is None:
        return read(given, request._replace(metric=_metric(folder, by_path, request)), notation)
    for name in filter(None, (request.metric, request.select)):
        if not any(name in log.rows for log in by_path.values()):
            offered = dict.fromkeys(name for log in by_path.values() for name in log.names)
            if errors and not offered:
                raise InputError(next(iter(errors.values())))
            raise unknown(f"score in {folder}:", name, offered)
    parts = _mere_parts(folder, places, by_path)
    places = [place for place in places if place.name not in parts]
    scored = _unpurged({place: by_path[place] for place in places if place in by_path})
    others = [place for place in places if place not in scored]
    crashed = [place for place in others if (folder / place).is_dir()]
    crashed += [place for place in _crashed(scored, others, homes) if place not in crashed]
    for place in crashed:
        if place in errors and "no rows" not in errors[place]:
            raise InputError(errors[place])
    rows = scored | {place: pd.DataFrame({request.metric: [np.nan]}) for place in crashed}
    rows = {place: rows[place] for place in sorted(rows, key=paths.natural)}
    joined = identity.joined(folder, rows, _settings(folder, list(rows), files), request)
    notes = [note for place in scored for note in by_path[place].notes]
    if unused := [place for place in others if place not in crashed]:
        notes.append(f"{folder}: {listing(unused, 4)} had no {request.metric}, and was left out.")
    return joined.noting(*notes, *mlflow.note_on(parts, folder))
