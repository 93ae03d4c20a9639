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
from jaxbench.importers.roles import Request
from jaxbench.importers.sources import identity, logs, mlflow, paths, settings
from jaxbench.importers.sources.base import Log, Logs, require_rows
from jaxbench.spec.errors import InputError, listing, unknown
from jaxbench.tables import reader

MAX_FILES = 50_000


def _walk(folder: Path) -> tuple[list[Path], list[Path], list[Path]]:
    """The folders, the possible logs and the settings files. An MLflow run is a log."""
    homes = list[Path]()
    found = list[Path]()
    stated = list[Path]()
    count = 0
    for above, below, files in os.walk(folder, followlinks=False):
        if (count := count + len(below) + len(files)) > MAX_FILES:
            raise InputError(f"{folder} holds over {MAX_FILES:,} files. Give one method's folder.")
        home = Path(above).relative_to(folder)
        if "meta.yaml" in files and mlflow.is_run(folder / home):
            found += [] if mlflow.is_deleted(folder / home) else [home]
            below.clear()
            continue
        homes.append(home)
        linked = [name for name in below if (folder / home / name).is_symlink()]
        below[:] = [name for name in below if name[0] not in "._" or name == ".hydra"]
        for name in linked:  # A link such as `latest` leads to a run that is counted already.
            if not (target := (folder / home / name).resolve()).is_relative_to(folder.resolve()):
                if folder.resolve().is_relative_to(target):
                    continue
                more = ([home / name / place for place in own] for own in _walk(target))
                for listed, own in zip((homes, found, stated), more, strict=True):
                    listed += own
        places = [
            home / name for name in files if name[0] != "." and (folder / home / name).is_file()
        ]
        stated += filter(settings.is_settings, places)
        found += [p for p in places if logs.could_be_log(p) and not settings.is_settings(p)]
    return homes, sorted(found, key=paths.natural), sorted(stated)


def _read_all(
    folder: Path, places: Sequence[Path], request: Request, notation: reader.Notation
) -> tuple[dict[Path, Log], dict[Path, str]]:
    """Every log, and why each other file that might have been one is not."""
    found = {}
    errors = {}
    count = 0
    for place in places:
        try:
            log = logs.read(folder / place, request, notation)
        except (InputError, OSError) as error:
            errors[place] = str(error)
            continue
        found[place] = log._replace(rows=_needed(log.rows, request))
        require_rows(folder, count := count + len(found[place].rows))
    return found, errors


def _needed(rows: "pd.DataFrame", request: Request) -> "pd.DataFrame":
    """A log without its other scores."""
    if request.metric is None:
        return rows
    scores = [name for name in (request.metric, request.select) if name in rows]
    if not scores:
        return rows.iloc[:0, :0]
    others = rows.drop(columns=scores).replace([np.inf, -np.inf], np.nan)
    kept = [k for k in others if k in request.columns or not names.is_only_a_metric(k)]
    return pd.concat([others[kept], rows[list(dict.fromkeys(scores))]], axis=1)


def _metric(folder: Path, found: Mapping[Path, Log], request: Request) -> str:
    """The only score that the longest log offers."""
    typical = max(found.values(), key=lambda log: len(log.rows))
    table = reader.read(typical.rows, called=str(folder))
    seeds = [column.name for column in table.columns if names.is_a(names.SEED, column.name)]
    return roles.metric_column(table, request, [*seeds, request.select or ""])


def _crashed(
    scored: Collection[Path], others: Collection[Path], homes: Sequence[Path]
) -> list[Path]:
    """A run that crashed early leaves a file or a folder like the others', with no score in it."""

    def kind(place: Path) -> tuple[int, str]:
        return len(place.parts), paths.pattern(re.sub(r"tfevents.*", "", place.name))

    alike = set(map(kind, scored))
    found = [place for place in others if kind(place) in alike]
    used = {above for place in (*scored, *found) for above in place.parents}
    inside = {
        paths.pattern(above.as_posix()): place.relative_to(above)
        for place in scored
        for above in place.parents
    }
    empty = [home for home in homes if home not in used and home.parent in used]
    return found + [
        home / inside[k] for home in empty if (k := paths.pattern(home.as_posix())) in inside
    ]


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
        found = {k: v for file in by_home[home] for k, v in settings.read(folder / file).items()}
        marked = {tuple(re.findall(r"(?i)seed\W?_?(\d+)", str(place))) for place in holders[home]}
        if not home.parts or len(marked) > 1:  # A seed that several runs share is a default.
            return {k: v for k, v in found.items() if not names.is_a(names.SEED, k)}
        return found

    return [
        mlflow.settings_of(folder / place)
        if (folder / place).is_dir()
        else {k: v for home in reversed(place.parents) for k, v in stated(home).items()}
        for place in places
    ]


def read(folder: Path, request: Request, notation: reader.Notation) -> Logs:
    """The rows of every log that has the metric. A run that never got to it has a blank row."""
    homes, places, files = _walk(folder)
    found, errors = _read_all(folder, places, request, notation)
    if not any(log.rows.size or log.names for log in found.values()):
        printed = not request.metric and any(
            place.suffix in (".txt", ".log", ".out") for place in errors
        )
        why = "If they are printed logs, name the score with --metric." * printed
        why = why or next(iter(errors.values()), "Give a folder with a log for each run.")
        raise InputError(f"{folder} holds no logs. {why}")
    if request.metric is None:
        return read(folder, request._replace(metric=_metric(folder, found, request)), notation)
    for name in filter(None, (request.metric, request.select)):
        if not any(name in log.rows for log in found.values()):
            offered = dict.fromkeys(name for log in found.values() for name in log.names)
            if errors and not offered:
                raise InputError(next(iter(errors.values())))
            raise unknown(f"score in {folder}:", name, offered)
    scored = {place: log.rows for place, log in found.items() if len(log.rows)}
    others = [place for place in places if place not in scored]
    crashed = [place for place in others if (folder / place).is_dir()]
    crashed += [place for place in _crashed(scored, others, homes) if place not in crashed]
    for place in crashed:
        if place in errors and "no rows" not in errors[place]:
            raise InputError(errors[place])
    rows = scored | {place: pd.DataFrame({request.metric: [np.nan]}) for place in crashed}
    rows = {place: rows[place] for place in sorted(rows, key=paths.natural)}
    joined = identity.joined(folder, rows, _settings(folder, list(rows), files), request)
    notes = [note for place in scored for note in found[place].notes]
    if unused := [place for place in others if place not in crashed]:
        notes.append(f"{folder}: {listing(unused, 4)} had no {request.metric}, and was left out.")
    return joined.noting(*notes)
