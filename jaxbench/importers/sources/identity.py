"""Which run each of a folder's logs belongs to."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxbench.importers import names
from jaxbench.importers.roles import TableRequest
from jaxbench.importers.sources import paths, text
from jaxbench.importers.sources.base import Logs
from jaxbench.importers.sources.paths import FILE, FOLDER
from jaxbench.spec import direction
from jaxbench.spec.errors import listing

NUMBER = "folder_number"
"""The column for a seed in a path, where the settings state another."""


def _rounding(values: np.ndarray) -> np.ndarray:
    """How far each value may lie from what it was before it was written."""
    digits = np.full(len(values), 7)
    for count in range(7, 1, -1):
        digits[values.round(count) == values] = count
    return np.asarray(np.maximum(0.51 * 10.0**-digits, 2e-7 * abs(values)))


def _covers(whole: np.ndarray, part: np.ndarray) -> bool:
    """Whether the last score of `part` is, but for rounding, one of `whole`'s."""
    if not (len(whole) and len(part) and np.isfinite(part[-1])):
        return not len(part) or (len(whole) > 0 and not np.isfinite(whole[-1]))
    whole = whole[np.isfinite(whole)]
    slack = np.maximum(_rounding(whole).min(initial=1), _rounding(part[np.isfinite(part)]).min())
    return bool(np.any(abs(whole - part[-1]) <= np.maximum(slack, 2e-7 * abs(part[-1]))))


def _second_logs(about: "pd.DataFrame", curves: Sequence[np.ndarray], by: list[str]) -> np.ndarray:
    """Which logs only repeat what another kind of log says, in every run that has both."""
    kinds = pd.factorize(about[FOLDER] + "/" + about[FILE] + "/" + about["suffix"])[0]
    pairs: dict[tuple[int, int], list[tuple[list[int], bool]]] = {}
    runs = about.groupby(by, dropna=False).indices.values() if by else [np.arange(len(about))]
    for rows in runs:
        by_kind = {kind: [int(k) for k in rows if kinds[k] == kind] for kind in set(kinds[rows])}
        joined = {kind: np.concatenate([curves[k] for k in held]) for kind, held in by_kind.items()}
        for a, b in itertools.permutations(by_kind, 2) if len(by_kind) < 9 else ():
            pairs.setdefault((a, b), []).append((by_kind[b], _covers(joined[a], joined[b])))
    covered = {pair for pair, checks in pairs.items() if all(covers for _, covers in checks)}

    def worth(kind: int) -> tuple[int, float, int]:
        values = np.concatenate([curves[k] for k in np.flatnonzero(kinds == kind).tolist()])
        return len(values), -_rounding(values[np.isfinite(values)]).sum(), -kind

    repeats = np.zeros(len(about), bool)
    for a, b in covered:
        if (b, a) not in covered or worth(a) > worth(b):
            repeats[[k for rows, _ in pairs[a, b] for k in rows]] = True
    return repeats


def _stated(
    settings: Sequence[Mapping[str, str]], rows: Sequence["pd.DataFrame"], request: TableRequest
) -> "pd.DataFrame":
    """The settings that differ between logs, or are asked for. Names of places are no settings."""
    frame = pd.DataFrame(list(settings), dtype=object)
    logged = {name for log in rows for name in log}
    asked = {direction.words(name) for name in request.columns}
    kept = [
        name
        for name in frame
        if name not in logged - {"seed"}
        and (
            names.is_a(names.SEED, name)
            or direction.words(name) in asked
            or (frame[name].nunique() > 1 and not names.is_a(names.PLACE, name))
        )
    ]
    return frame[kept]


def _seed_names(about: "pd.DataFrame") -> list[str]:
    """The columns of seeds that vary, or else any, each once however many names it has."""
    seeds = sorted((k for k in about if names.is_a(names.SEED, k)), key=len)
    seeds = [name for name in seeds if about[name].nunique() > 1] or seeds[:1]
    firsts = [name for name in seeds if direction.words(name) == "seed"] or seeds[:1]
    return firsts + [
        name
        for name in seeds
        if name not in firsts and about.groupby(firsts[0])[name].nunique().max() > 1
    ]


def joined(
    folder: Path,
    logs: Mapping[Path, "pd.DataFrame"],
    settings: Sequence[Mapping[str, str]],
    request: TableRequest,
) -> Logs:
    """One table of `logs`. A seed in a log or in its settings outranks a number in its path."""
    places = list(logs)
    rows = list(logs.values())
    metric = request.metric or ""
    curves = [
        log[metric].dropna().to_numpy(float) if metric in log else np.zeros(0) for log in rows
    ]
    is_blank = np.array([len(log.dropna(how="all")) == 0 for log in rows])
    stated = _stated(settings, rows, request)
    for k, log in enumerate(rows):
        for name in [name for name in log if names.is_a(names.SEED, name)]:
            if log[name].nunique() == 1:
                stated.loc[k, name] = log[name].dropna().iloc[0]
                rows[k] = rows[k].drop(columns=name)
    if text.SEED in stated and stated[text.SEED].nunique() < 2:  # It is a default, in a listing.
        stated = stated.drop(columns=text.SEED)
    stated = stated.rename(columns={} if "seed" in stated else {text.SEED: "seed"})
    seeds = [name for name in _seed_names(stated) if stated[name][~is_blank].notna().all()]
    seeds = [str(request.seed_column)] if request.seed_column in stated else seeds
    in_rows = any(names.is_a(names.SEED, name) for log in rows for name in log)
    stated = stated.drop(
        columns=[k for k in stated if names.is_a(names.SEED, k) and k not in seeds]
    )
    about = paths.columns(places, bool(seeds) or in_rows, folder.name)
    origin = paths.pattern(places[0].as_posix())
    if seeds and "seed" in about:
        stated[seeds[0]] = stated[seeds[0]].fillna(about["seed"])
        about = about.rename(columns={"seed": NUMBER})
    if "seed" in request.columns and "run" in about:
        about = about.rename(columns={"run": "seed"})
    if seeds:
        origin = f"the {seeds[0]} that each run states"
    logged = {name for log in rows for name in log}
    has_steps = any(names.is_a(names.STEP, name) for name in logged)
    counters = [k for k in about if names.is_a(names.STEP, k) and not names.is_a(names.TRIAL, k)]
    about = about.drop(columns=[k for k in about if k in logged or k in stated])
    if has_steps:
        about = about.drop(columns=counters, errors="ignore")
    about = pd.concat([about, stated], axis=1)
    within = [FOLDER, FILE, NUMBER, *counters, *(k for k in about if names.is_a(names.RESTART, k))]
    by = [name for name in about if name not in within or name == request.across]
    suffixes = ["" if "tfevents" in place.name else place.suffix for place in places]
    has_metric = np.array([metric in log for log in rows]) & ~is_blank
    dropped = np.zeros(len(places), bool)
    dropped[has_metric] = _second_logs(
        about.assign(suffix=suffixes)[has_metric], list(itertools.compress(curves, has_metric)), by
    )
    second = list(itertools.compress(places, dropped))
    notes = [f"{folder}: {listing(second, 2)} repeats another log of its run."] if second else []
    if seeds:  # A folder with neither a seed nor a score, such as a sweep's parent, is no run.
        dropped |= is_blank & about[seeds[0]].isna().to_numpy()
    names_of_files = about[FILE] + pd.Series(suffixes)
    scored = ~dropped & has_metric
    if names_of_files[scored].nunique() > about[FILE][scored].nunique():
        about[FILE] = names_of_files
    kept = np.flatnonzero(~dropped)
    log_of_row = np.repeat(kept, [len(rows[k]) for k in kept])
    table = pd.concat([rows[k] for k in kept], ignore_index=True)
    table = pd.concat([about.iloc[log_of_row].reset_index(drop=True), table], axis=1)
    known = [k for k in about if k in stated or (k not in within and k not in ("run", "seed"))]
    lines = np.array([place.as_posix() for place in places], object)[log_of_row]
    return Logs.of_rows(table, str(folder), lines, notes, known, origin, metric)
