"""What tells the rows of one run apart: its steps, its settings, or its test items."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxbench.importers import names
from jaxbench.importers.advice import Unclear, Way
from jaxbench.importers.arms import ArmRows
from jaxbench.importers.roles import TableRequest
from jaxbench.importers.sources.base import Logs
from jaxbench.importers.sources.identity import NUMBER
from jaxbench.importers.sources.paths import FILE, FOLDER
from jaxbench.importers.sources.text import LINE
from jaxbench.spec import direction
from jaxbench.spec.errors import listing
from jaxbench.tables.columns import Column


class Axes(NamedTuple):
    """The columns of each kind. `varying` has all that differ within some run."""

    steps: Sequence[Column]
    settings: Sequence[Column]
    items: Sequence[Column]
    varying: Sequence[Column]


def split_by(groups: np.ndarray, *columns: Column) -> np.ndarray:
    """A number for each row, shared by those of one group that agree in these columns."""
    for column in columns:
        codes = pd.factorize(column.given if column.is_numeric else column.labels())[0]
        groups = pd.factorize(groups.astype(np.int64) * (len(codes) + 1) + codes + 1)[0]
    return groups


def _count(groups: np.ndarray) -> int:
    return len(pd.unique(groups))


def is_step(column: Column) -> bool:
    """Whether the column counts training's progress.

    A column of fractions does so only if its name is a single word, such as `epoch`.
    """
    if column.numbers is None or names.is_a(names.TRIAL, column.name):
        return False
    known = column.numbers[np.isfinite(column.numbers)]
    counts = np.all(known == known.round()) or " " not in direction.words(column.name)
    return bool(counts) and names.is_a(names.PROGRESS, column.name)


def follows(scores: np.ndarray, run: np.ndarray, order: np.ndarray) -> float:
    """How closely the scores within runs follow `order`, as a learning curve does: 0 to 1."""
    frame = pd.DataFrame({"score": scores, "order": order, "run": run})
    frame = frame[np.isfinite(scores) & np.isfinite(order)]
    ranks = frame.groupby("run").rank(pct=True)
    if frame["order"].nunique() < 3 or (ranks.std() == 0).any():
        return 0.0
    return float(np.nan_to_num(abs(ranks["score"].corr(ranks["order"]))))


def _is_split(column: Column) -> bool:
    labels = column.distinct() if not column.is_numeric else []
    named = names.is_a(names.SCOPE, column.name) and not column.is_numeric
    return named or (bool(labels) and all(names.is_a(names.SPLIT, label) for label in labels))


def _is_grid(column: Column, run: np.ndarray) -> bool:
    """Whether nearly every run goes through all of its values."""
    values = _count(split_by(np.zeros(len(run), int), column))
    return _count(split_by(run, column)) >= 0.8 * values * _count(run)


def _is_count(column: Column) -> bool:
    """Whether its values are evenly spaced, as a counter's are and a grid of sizes is not."""
    gaps = np.diff(np.unique(pd.Series(column.numbers).dropna()))
    return len(gaps) > 1 and bool(np.all(gaps[1:] == gaps[-1]))


def _likeliest(column: Column) -> str:
    """The value that a verdict is most likely meant for: a held-out split, or the commonest."""
    labels = column.distinct()
    for split in ("test", "val|eval|dev"):
        for label in labels:
            if re.search(split, label.lower()):
                return label
    return str(pd.Series(column.labels()).value_counts(sort=False).idxmax())


def _differ(rows: ArmRows, columns: Sequence[Column]) -> str:
    said = listing(f"{column.name} ({listing(column.distinct(), 5)})" for column in columns)
    return (
        f"{rows.table.source}: {rows.name} has several rows for one seed, which differ in {said}."
    )


def _keep_one(columns: Sequence[Column]) -> Way:
    return Way("To keep one, pass {}.", {"where": {c.name: _likeliest(c) for c in columns}})


def _doubt_settings(rows: ArmRows, settings: Sequence[Column], whole: ArmRows) -> Unclear:
    others = [c.name for c in whole.table.columns if c.is_numeric and c.name != rows.scores]
    ways = [
        Way("To score each seed's best setting by validation, pass {}.", {"select": name})
        for name in others
        if re.search(r"\b(val|valid|validation|dev)\b", direction.words(name))
        and not names.is_a(names.PROGRESS, name)
    ]
    return Unclear(
        f"{_differ(rows, settings)} Settings are not seeds.",
        ways[:1],
        "" if ways else "Name a validation score with --select, or keep one setting with --where.",
    )


def _doubt_unknown(rows: ArmRows, column: Column, run: np.ndarray, has_steps: bool) -> Unclear:
    across = Way("If each is a task, pass {}.", {"across": column.name})
    if (
        column.numbers is not None
        and not has_steps
        and follows(rows.values(), run, column.numbers) > 0.8
    ):
        ways = [Way("The scores follow it like a learning curve: pass {}.", {"take": "last"})]
    elif _is_split(column):
        ways = [_keep_one([column])]
    elif column.name == FILE:
        ways = [_keep_one([column]), across]
    elif has_steps or len(column.distinct()) < 10:
        ways = [across]
    else:
        ways = [Way("If they are test items, pass {}.", {"take": "mean"})]
    otherwise = ""
    if ways[0] is across:
        otherwise = "If they are settings, use --select, or keep one with --where."
    return Unclear(_differ(rows, [column]), ways, otherwise)


def find(whole: ArmRows, run: np.ndarray, request: TableRequest) -> Axes:
    """The axes of the scored rows. It raises unless the request says how to reduce each."""
    scored = ~np.isnan(whole.values())
    rows = whole.select(scored)
    run = run[scored]
    table = whole.table
    is_log = isinstance(table, Logs)
    runs = _count(run)
    taken = (
        rows.scores,
        *rows.keys,
        *rows.used,
        request.select and table.column(request.select).name,
    )
    free = [c for c in rows.table.columns if c.name not in taken]
    varying = [column for column in free if _count(split_by(run, column)) > runs]
    stated = table.settings if isinstance(table, Logs) else ()
    settings = [c for c in varying if c.name in stated and not names.is_a(names.PLACE, c.name)]
    steps = [c for c in varying if is_step(c) and c.name not in stated]
    batches = [c for c in varying if names.is_a("batch( (idx|index))?", c.name) and c.is_numeric]
    steps += [column for column in batches if steps and _is_count(column)]
    tuned = [c for c in varying if names.is_a(f"{names.SETTING}|{names.TRIAL}", c.name)]
    tuned = [c for c in tuned if c.name not in stated]
    grid = [column for column in tuned if _is_grid(column, run)]
    if grid and _count(split_by(run, *grid)) == len(run):  # Each setting stopped where it liked.
        steps = [column for column in steps if _is_grid(column, run)]
    episodes = [c for c in steps if names.is_a(".*episode", c.name) and steps[1:]]
    items = [c for c in episodes if 2 * _count(split_by(run, c)) <= len(run)]
    steps = [column for column in steps if all(column is not other for other in items)]

    trials = split_by(run, *settings)
    for column in varying:
        is_place = is_log and column.name in (NUMBER, FOLDER, FILE, LINE)
        if (is_place or _is_split(column)) and _count(split_by(trials, column)) > _count(trials):
            if column.name == NUMBER:
                raise Unclear(
                    f"{table.source}: runs in different folders state the same seed.",
                    [
                        Way(
                            "If the seeds in their paths are the real ones, pass {}.",
                            {"seed_column": NUMBER},
                        )
                    ],
                )
            if not (request.select and column.name == FOLDER):
                raise _doubt_unknown(rows, column, run, has_steps=True)
            settings.append(column)
            trials = split_by(trials, column)

    apart = split_by(trials, *steps, *items)
    unknown = list[Column]()
    named = [c for c in varying if names.is_a(names.ITEM, c.name)]
    others = [c for c in varying if not names.is_only_a_metric(c.name)]
    others = [c for c in others if not names.is_a(names.RESTART, c.name)]
    for kind, columns in ((items, named), (settings, tuned), (unknown, others)):
        for column in columns:
            finer = split_by(apart, column)
            repeating = _count(run[pd.Series(apart).duplicated()])
            recurs = _count(finer) == len(run) >= 2 * len(column.distinct())
            is_axis = 2 * repeating > runs and (recurs or _is_grid(column, run))
            if _count(finer) > _count(apart) and (kind is not unknown or is_axis):
                kind.append(column)
                apart = finer

    if request.take == "mean":
        items = [*items, *unknown]
        unknown = []
    elif request.select:
        settings = [*settings, *unknown]
        unknown = []
    elif not steps and len(unknown) == 1 and unknown[0].numbers is not None:
        is_curve = is_log and follows(rows.values(), run, unknown[0].numbers) > 0.5
        if request.take or is_curve:
            steps = unknown
            unknown = []
    if unknown:
        raise _doubt_unknown(rows, unknown[0], run, bool(steps))
    if settings and not request.select:
        raise _doubt_settings(rows, settings, whole)
    are_episodes = len(steps) == 1 and names.is_a(".*episode", steps[0].name)
    is_flat = are_episodes and follows(rows.values(), run, np.array(steps[0].numbers)) < 0.3
    if steps and not (request.take or request.select or (is_log and not is_flat)):
        ways = [Way("Steps are not runs. To score each run's last, pass {}.", {"take": "last"})]
        if are_episodes:
            ways.append(Way("If the episodes are one evaluation's, pass {}.", {"take": "mean"}))
        raise Unclear(_differ(rows, steps[:1]), ways)

    def with_all_rows(columns: Sequence[Column]) -> list[Column]:
        return [table.column(column.name) for column in columns]

    return Axes(*map(with_all_rows, (steps, settings, items, varying)))
