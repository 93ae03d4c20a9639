"""One score for each run. A run is one arm, task and seed, and nothing else adds to them."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxbench.importers import axes, names
from jaxbench.importers.advice import Unclear, Way
from jaxbench.importers.arms import ArmRows
from jaxbench.importers.axes import Axes
from jaxbench.importers.roles import TableRequest
from jaxbench.importers.sources.base import Logs
from jaxbench.spec import direction
from jaxbench.spec.errors import InputError, listing
from jaxbench.spec.runs import has_settled
from jaxbench.tables.columns import Column

LAST = "its last score"
ITEMS = "its number of items"
"""Columns that are added for the audit: where the best score was taken, and where items were."""

FIRST = "its first score"
BEST = "its best score"
SETTLED = "whether it had settled"
"""Columns that are added where the last score was taken unasked."""


class _Curve(NamedTuple):
    """One trial's values in order of their steps, each with its last row and its number of items.

    Attributes:
        restarted: Whether rows were left out because training went back to an earlier step.
        repeated: Whether its last step has values that disagree.
    """

    steps: np.ndarray
    values: np.ndarray
    rows: np.ndarray
    counts: np.ndarray
    restarted: bool = False
    repeated: bool = False


class _Score(NamedTuple):
    value: float
    last: float
    row: int
    items: int
    points: int
    best: float = np.nan
    has_settled: bool = False
    first: float = np.nan


def _groups(codes: np.ndarray) -> list[np.ndarray]:
    """The positions of each code's rows."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, 1 + np.flatnonzero(np.diff(codes[order])))


def _positions(steps: Sequence[Column], trial: np.ndarray) -> np.ndarray:
    """Each row's rank by its steps. An epoch counts first, as steps may start again in each."""
    given = [
        pd.Series(c.numbers).where(lambda counter: (counter >= 0) & (counter < np.inf))
        for c in steps
    ]
    counters = [counter.groupby(trial).ffill() for counter in given]

    def precedence(pair: tuple[Column, "pd.Series"]) -> tuple[bool, int]:
        column, counter = pair
        is_epoch = names.is_a(".*(epoch|round)s?", column.name)
        restarts = (counter.groupby(trial).diff() < 0).sum()
        return not is_epoch, restarts

    filled = [counter.fillna(-1) for counter in counters]
    ranked = sorted(zip(steps, filled, strict=True), key=precedence)
    frame = pd.DataFrame({k: counter for k, (_, counter) in enumerate(ranked)})
    # A row with no step, such as a final evaluation, comes after the row before it.
    is_counted = pd.concat(given, axis=1).notna().any(axis=1)
    frame["after"] = (~is_counted).groupby([trial, is_counted.groupby(trial).cumsum()]).cumsum()
    return np.asarray(frame.groupby(list(frame)).ngroup())


def _curve(
    rows: np.ndarray, values: np.ndarray, steps: np.ndarray, items: np.ndarray | None, is_log: bool
) -> _Curve:
    """One trial's learning curve.

    A step that is logged again replaces the earlier one, and all the steps that followed it.
    """
    rows = rows[~np.isnan(values[rows])]
    cells = steps[rows] if items is None else steps[rows] * len(items) + items[rows]
    restarted = repeated = False
    if len(np.unique(cells)) < len(rows):
        row_steps = steps[rows]
        finals = np.flatnonzero(cells == cells[-1])
        falls = np.flatnonzero(np.diff(row_steps) < 0)
        disagree = not np.allclose(values[rows[finals]], values[rows[-1]], rtol=1e-6, atol=0)
        ended_alike = np.isin(finals[:-1], falls).any()
        repeated = disagree and bool(ended_alike or not is_log)
        kept = np.flatnonzero(row_steps <= np.minimum.accumulate(row_steps[::-1])[::-1])
        kept = kept[~pd.Series(cells[kept]).duplicated(keep="last").to_numpy()]
        restarted = not np.isin(values[rows], values[rows[kept]]).all()
        if not is_log and len(falls) > max(2, len(rows) / 3):  # The rows are in no order.
            kept = np.unique(cells, return_index=True)[1]
            repeated = restarted
        rows = rows[kept]
    rows = rows[np.argsort(steps[rows], kind="stable")]
    finite = np.flatnonzero(np.isfinite(values[rows]))
    if items is None and len(finite) and len(finite) < 0.7 * finite[-1]:
        rows = rows[finite]  # This log writes NaN for a step that was not scored.
    places, first, counts = np.unique(steps[rows], return_index=True, return_counts=True)
    with np.errstate(invalid="ignore"):
        means = np.add.reduceat(values[rows], first) / counts if len(rows) else np.zeros(0)
    means = np.where(np.isfinite(means), means, np.nan)
    return _Curve(places, means, rows[first + counts - 1], counts, restarted, repeated)


def _best(values: np.ndarray, higher_is_better: bool) -> int:
    return int(np.argmin(np.nan_to_num(-values if higher_is_better else values, nan=np.inf)))


def _taken(curve: _Curve, take: str | None, higher_is_better: bool) -> _Score:
    k = _best(curve.values, higher_is_better) if take == "best" else -1
    value = np.average(curve.values, weights=curve.counts) if take == "mean" else curve.values[k]
    count = curve.counts.sum() if take == "mean" else curve.counts[k]
    best = curve.values[_best(curve.values, higher_is_better)]
    is_flat = has_settled(-curve.values if higher_is_better else curve.values)
    return _Score(
        value,
        curve.values[-1],
        curve.rows[-1],
        count,
        len(curve.values),
        best,
        is_flat,
        curve.values[0],
    )


def _matched(
    curve: _Curve, guide: _Curve, run_axes: Axes, request: TableRequest
) -> tuple[np.ndarray, np.ndarray]:
    """The positions, in each curve, of the values that belong together."""
    counts = len(curve.steps), len(guide.steps)
    if request.take == "last" or min(counts) < 2:
        last = np.full(min(1, *counts), -1)
        return last, last
    _, ours, theirs = np.intersect1d(curve.steps, guide.steps, return_indices=True)
    if run_axes.steps and len(ours):
        return ours, theirs
    if counts[0] != counts[1]:
        raise InputError(
            f"A run has {counts[0]} scores and {counts[1]} values of {request.select}, and no step "
            "says which belong together. Log both with the same step or epoch."
        )
    positions = np.arange(counts[0])
    return positions, positions


def _selected(
    trials: Sequence[tuple[_Curve, _Curve]], run_axes: Axes, request: TableRequest, rises: bool
) -> _Score | None:
    """The score at the best of the steps that have both values, or else at the best trial's end."""
    guide_values = list[float]()
    scores = list[_Score]()
    for curve, guide in trials:
        ours, theirs = _matched(curve, guide, run_axes, request)
        guide_values += guide.values[theirs].tolist()
        scores += [
            _Score(curve.values[k], curve.values[-1], curve.rows[-1], curve.counts[k], 0)
            for k in ours
        ]
    if not scores:
        return None
    best = _best(np.array(guide_values), rises)
    chosen = scores[best]
    return chosen._replace(
        value=np.nan if np.isnan(guide_values[best]) else chosen.value, points=len(scores)
    )


def _true_keys(rows: ArmRows, request: TableRequest) -> ArmRows:
    """Drop the keys that count steps or test items within a seed, even if the user gave them."""
    columns = [rows.table.column(key) for key in rows.keys]

    def is_within_runs(column: Column) -> bool:
        others = [other for other in columns if other is not column and other.distinct()[1:]]
        known = "|".join([names.SEED, names.PAIR, names.FOLD, names.REPEAT, names.DATA_SET])
        if not others or column.name == request.across or names.is_a(known, column.name):
            return False
        if axes.is_step(column) or names.is_a(names.ITEM, column.name):
            return any(
                not (axes.is_step(other) or names.is_a(names.ITEM, other.name)) for other in others
            )
        if column.numbers is None or names.is_a(names.SETTING, column.name):
            return False
        run = axes.split_by(np.zeros(len(column.given), int), *others)
        return axes.follows(rows.values(), run, column.numbers) > 0.8

    return rows._replace(keys=[c.name for c in columns if not is_within_runs(c)])


def _require_one_try(rows: ArmRows, run_axes: Axes, curves: Sequence[_Curve]) -> None:
    """Raise if most runs have several scores for their last step.

    A few such runs may have been restarted. If most are like that, a column is missing.
    """
    twice = [curve.rows[-1] for curve in curves if curve.repeated]
    if 2 * len(twice) > len(curves):
        tries = [c for c in run_axes.varying if names.is_a(names.RESTART, c.name)]
        ways = [
            Way("To keep the later ones, pass {}.", {"where": {c.name: c.distinct()[-1]}})
            for c in tries
        ]
        raise Unclear(
            f"{rows.table.source}: most runs of {rows.name} have several scores for their last "
            f"step ({rows.table.where(twice)}), and nothing says why.",
            ways[:1],
            "Add a column that names each one's setting, item or task, or keep one.",
        )


def _ending_blank(
    curves: Sequence[_Curve], trials: Sequence[np.ndarray], steps: np.ndarray
) -> list[_Curve]:
    """Add a final NaN to the curve of each run whose last score is blank.

    pandas writes NaN as a blank. So a run has failed if it has as many rows at its last step as
    the runs that are scored there, but no score.
    """
    reached: collections.Counter[int] = collections.Counter()
    usual = collections.defaultdict(list)
    for curve, rows in zip(curves, trials, strict=True):
        places, counts = np.unique(steps[rows], return_counts=True)
        reached.update(places.tolist())
        is_scored = np.isin(places, curve.steps)
        for place, count in zip(places[is_scored].tolist(), counts[is_scored], strict=True):
            usual[place].append(count)
    ended = []
    for curve, rows in zip(curves, trials, strict=True):
        last = -1 if curve.restarted else int(np.argmax(steps[rows]))
        end = int(steps[rows[last]])
        is_due = len(curve.steps) and end > curve.steps[-1] and 3 * len(usual[end]) >= reached[end]
        if is_due and np.count_nonzero(steps[rows] == end) >= min(usual[end]):
            curve = curve._replace(
                steps=np.append(curve.steps, end),
                values=np.append(curve.values, np.nan),
                rows=np.append(curve.rows, rows[last]),
                counts=np.append(curve.counts, curve.counts[-1]),
            )
        ended.append(curve)
    return ended


def _reading(run_axes: Axes, scores: Sequence[_Score], request: TableRequest, rises: bool) -> str:
    points = max(score.points for score in scores)
    items = max(score.items for score in scores)
    if run_axes.settings and run_axes.steps:
        what = "settings and steps"
    else:
        what = "settings" if run_axes.settings else "steps"
    parts = [f"the {request.take or 'last'} of {points} steps"] if points > 1 else []
    if request.select:
        parts = [
            f"the best of {points} {what}, by the {'highest' if rises else 'lowest'} "
            f"{request.select}"
        ]
    elif moving := [c.name for c in run_axes.varying if names.is_a(names.SETTING, c.name)]:
        parts = [f"{part}, over which {listing(moving)} changes" for part in parts]
    if request.take == "mean" and not run_axes.steps:
        parts = []
    if run_axes.items:
        parts.append(f"the mean of {items} items")
    return ", ".join(parts)


def _with_scores(
    rows: ArmRows, run_axes: Axes, scores: Sequence[_Score], request: TableRequest
) -> ArmRows:
    """A row for each run, with the columns that describe it as a whole."""
    fields = map(np.array, zip(*scores, strict=True))
    values, last, picked, items, points, best, settled, first = fields
    table = rows.table.select(picked)
    steps = {column.name for column in run_axes.steps}
    gone = {c.name for c in run_axes.varying if c.is_numeric and c.name not in steps}
    gone |= {c.name for c in (*run_axes.settings, *run_axes.items)}
    score_column = table.column(rows.scores)._replace(
        given=pd.Series(values), numbers=values, faults=None
    )
    added = {ITEMS: items} if run_axes.items else {}
    if request.take == "best" or (
        request.select and table.column(request.select).name == score_column.name
    ):
        added[LAST] = last
    if points.max() > 1 and not request.select:
        added[FIRST] = first
        added[SETTLED] = settled.astype(float)
        if not request.take:
            added[BEST] = best
    columns = [
        score_column if c.name == score_column.name else c
        for c in table.columns
        if c.name not in gone
    ]
    columns += [Column.read(name, pd.Series(cells)) for name, cells in added.items()]
    return rows._replace(
        table=dataclasses.replace(table, columns=columns),
        used=[*rows.used, *added],
    )


def reduced(rows: ArmRows, request: TableRequest, higher_is_better: bool) -> ArmRows:
    """An arm's rows, one for each run. A run that failed has NaN."""
    table = rows.table
    is_log = isinstance(rows.table, Logs)
    if not rows.keys:
        if request.take or request.select:
            raise InputError(
                f"{table.source} has no column of seeds, so its runs cannot be told apart. Name "
                "one with --seed-column, or give a folder of logs for each method."
            )
        return rows
    rows = _true_keys(rows, request)
    run = pd.factorize(np.array(rows.labels(), object))[0]
    values = rows.values()
    if run.max() + 1 == len(run) and not (is_log or request.take or request.select):
        return rows
    run_axes = axes.find(rows, run, request)
    trial = axes.split_by(run, *run_axes.settings)
    items = axes.split_by(np.zeros(len(run), int), *run_axes.items) if run_axes.items else None
    trials = _groups(trial)

    def curves_of(numbers: np.ndarray) -> list[_Curve]:
        if run_axes.steps:
            steps = _positions(run_axes.steps, trial)
        elif items is None and (is_log or request.take == "mean"):
            logs = pd.factorize(table.lines)[0] if is_log else np.zeros(len(run), int)
            steps = np.asarray(pd.Series(~np.isnan(numbers)).groupby([trial, logs]).cumsum())
        else:
            steps = np.zeros(len(run), int)
        made = [_curve(trial_rows, numbers, steps, items, is_log) for trial_rows in trials]
        is_padded = rows.scores == rows.name or not run_axes.steps
        return made if is_padded else _ending_blank(made, trials, steps)

    if not (run_axes.steps or is_log or request.take == "mean"):
        cells = axes.split_by(trial, *run_axes.items)
        if cells.max() + 1 < len(cells) and not request.select:
            return rows  # Pairing names the seed that is repeated.
    curves = curves_of(values)
    _require_one_try(rows, run_axes, [curve for curve in curves if len(curve.steps)])
    guides = curves_of(table.numbers(table.column(request.select))) if request.select else curves
    said = direction.says_higher(request.select or "")
    rises = higher_is_better if said is None else said
    scores = []
    first_rows = [trial_rows[0] for trial_rows in trials]
    for run_trials in _groups(run[first_rows]):
        pairs = [(curves[k], guides[k]) for k in run_trials if len(curves[k].steps)]
        score = _taken(pairs[0][0], request.take, higher_is_better) if pairs else None
        if request.select and pairs:
            score = _selected(pairs, run_axes, request, rises)
        scores.append(score or _Score(np.nan, np.nan, trials[run_trials[0]][-1], 0, 0))
    by_run = _with_scores(rows, run_axes, scores, request)
    by_run = by_run._replace(reading=_reading(run_axes, scores, request, rises))
    again = [curve.rows[-1] for curve in curves if curve.restarted]
    note = (
        f"{table.source}: {rows.name} logs some steps again (seed "
        f"{listing(dict.fromkeys(rows.select(np.array(again, int)).labels()), 6)}), as after a "
        "restart. The later values count."
    )
    notes = [note] if again else []
    return by_run._replace(table=by_run.table.noting(*notes))
