"""One score for each run. A run is one arm, task and seed, and nothing else adds to them."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbench.importers import axes, names
from jaxbench.importers.advice import Unclear, Way
from jaxbench.importers.arms import ArmRows
from jaxbench.importers.axes import Axes
from jaxbench.importers.roles import Request
from jaxbench.importers.sources.base import Logs
from jaxbench.spec import direction
from jaxbench.spec.errors import InputError, listing
from jaxbench.spec.runs import has_settled
from jaxbench.tables.columns import Column

LAST = "its last score"
ITEMS = "its number of items"
"""Columns that are added for the audit: where the best score was taken, and where items were."""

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


def _groups(codes: np.ndarray) -> list[np.ndarray]:
    """The positions of each code's rows."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, 1 + np.flatnonzero(np.diff(codes[order])))


def _positions(steps: Sequence[Column], trial: np.ndarray) -> np.ndarray:
    """Each row's rank by its steps. An epoch counts first, as steps may start again in each."""
    given = [pd.Series(c.numbers).where(lambda own: (own >= 0) & (own < np.inf)) for c in steps]
    counters = [own.groupby(trial).ffill() for own in given]
    ranked = sorted(
        zip(steps, (own.fillna(-1) for own in counters), strict=True),
        key=lambda pair: (
            not names.is_a(".*(epoch|round)s?", pair[0].name),
            (pair[1].groupby(trial).diff() < 0).sum(),
        ),
    )
    frame = pd.DataFrame({k: own for k, (_, own) in enumerate(ranked)})
    # A row with no step, such as a final evaluation, comes after the row before it.
    is_counted = pd.concat(given, axis=1).notna().any(axis=1)
    frame["after"] = (~is_counted).groupby([trial, is_counted.groupby(trial).cumsum()]).cumsum()
    return np.asarray(frame.groupby(list(frame)).ngroup())


def _curve(
    rows: np.ndarray, values: np.ndarray, steps: np.ndarray, items: np.ndarray | None, is_log: bool
) -> _Curve:
    """A step that comes again replaces the earlier one, and all that had followed that."""
    rows = rows[~np.isnan(values[rows])]
    cells = steps[rows] * (1 if items is None else len(items)) + (
        0 if items is None else items[rows]
    )
    restarted = repeated = False
    if len(np.unique(cells)) < len(rows):
        own = steps[rows]
        finals = np.flatnonzero(cells == cells[-1])
        falls = np.flatnonzero(np.diff(own) < 0)
        disagree = not np.allclose(values[rows[finals]], values[rows[-1]], rtol=1e-6, atol=0)
        ended_alike = np.isin(finals[:-1], falls).any()
        repeated = disagree and bool(ended_alike or not is_log)
        kept = np.flatnonzero(own <= np.minimum.accumulate(own[::-1])[::-1])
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
    return _Score(value, curve.values[-1], curve.rows[-1], count, len(curve.values), best, is_flat)


def _matched(curve: _Curve, guide: _Curve, found: Axes, request: Request) -> tuple[Any, Any]:
    """The positions, in each curve, of the values that belong together."""
    counts = len(curve.steps), len(guide.steps)
    if request.take == "last" or min(counts) < 2:
        return (np.full(min(1, *counts), -1),) * 2
    _, ours, theirs = np.intersect1d(curve.steps, guide.steps, return_indices=True)
    if found.steps and len(ours):
        return ours, theirs
    if counts[0] != counts[1]:
        raise InputError(
            f"A run has {counts[0]} scores and {counts[1]} values of {request.select}, and no step "
            "says which belong together. Log both with the same step or epoch."
        )
    return (np.arange(counts[0]),) * 2


def _selected(
    trials: Sequence[tuple[_Curve, _Curve]], found: Axes, request: Request, rises: bool
) -> _Score | None:
    """The score at the best of the steps that have both values, or else at the best trial's end."""
    offers = list[float]()
    scores = list[_Score]()
    for curve, guide in trials:
        ours, theirs = _matched(curve, guide, found, request)
        offers += guide.values[theirs].tolist()
        scores += [
            _Score(curve.values[k], curve.values[-1], curve.rows[-1], curve.counts[k], 0)
            for k in ours
        ]
    if not scores:
        return None
    chosen = scores[best := _best(np.array(offers), rises)]
    return chosen._replace(
        value=np.nan if np.isnan(offers[best]) else chosen.value, points=len(scores)
    )


def _true_keys(rows: ArmRows, request: Request) -> ArmRows:
    """Beside seeds, a column of steps or of items is no key, though the user paired by it."""
    columns = [rows.table.column(key) for key in rows.keys]

    def is_within_runs(column: Column) -> bool:
        others = [own for own in columns if own is not column and own.distinct()[1:]]
        known = "|".join([names.SEED, names.PAIR, names.FOLD, names.REPEAT, names.DATA_SET])
        if not others or column.name == request.across or names.is_a(known, column.name):
            return False
        if axes.is_step(column) or names.is_a(names.ITEM, column.name):
            return any(
                not (axes.is_step(own) or names.is_a(names.ITEM, own.name)) for own in others
            )
        if column.numbers is None or names.is_a(names.SETTING, column.name):
            return False
        run = axes.split_by(np.zeros(len(column.given), int), *others)
        return axes.follows(rows.values(), run, column.numbers) > 0.8

    return rows._replace(keys=[c.name for c in columns if not is_within_runs(c)])


def _require_one_try(rows: ArmRows, found: Axes, curves: Sequence[_Curve]) -> None:
    """A few runs may have been started again. If most end twice, their rows are something else."""
    twice = [curve.rows[-1] for curve in curves if curve.repeated]
    if 2 * len(twice) > len(curves):
        tries = [c for c in found.varying if names.is_a(names.RESTART, c.name)]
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
    """pandas writes NaN as a blank. So a run has failed if it has as many rows at its last step as
    the runs that are scored there, but no score."""
    reached: collections.Counter[int] = collections.Counter()
    usual = collections.defaultdict(list)
    for curve, own in zip(curves, trials, strict=True):
        places, counts = np.unique(steps[own], return_counts=True)
        reached.update(places.tolist())
        is_scored = np.isin(places, curve.steps)
        for place, count in zip(places[is_scored].tolist(), counts[is_scored], strict=True):
            usual[place].append(count)
    ended = []
    for curve, own in zip(curves, trials, strict=True):
        last = -1 if curve.restarted else int(np.argmax(steps[own]))
        end = int(steps[own[last]])
        is_due = len(curve.steps) and end > curve.steps[-1] and 3 * len(usual[end]) >= reached[end]
        if is_due and np.count_nonzero(steps[own] == end) >= min(usual[end]):
            curve = curve._replace(
                steps=np.append(curve.steps, end),
                values=np.append(curve.values, np.nan),
                rows=np.append(curve.rows, own[last]),
                counts=np.append(curve.counts, curve.counts[-1]),
            )
        ended.append(curve)
    return ended


def _reading(found: Axes, scores: Sequence[_Score], request: Request, rises: bool) -> str:
    points = max(one.points for one in scores)
    items = max(one.items for one in scores)
    what = " and ".join(
        ["settings"] * bool(found.settings) + ["steps"] * (bool(found.steps) or not found.settings)
    )
    parts = [f"the {request.take or 'last'} of {points} steps"] * (points > 1)
    if request.select:
        parts = [
            f"the best of {points} {what}, by the {'highest' if rises else 'lowest'} "
            f"{request.select}"
        ]
    elif moving := [c.name for c in found.varying if names.is_a(names.SETTING, c.name)]:
        parts = [f"{part}, over which {listing(moving)} changes" for part in parts]
    if request.take == "mean" and not found.steps:
        parts = []
    return ", ".join(parts + [f"the mean of {items} items"] * bool(found.items))


def _with_scores(rows: ArmRows, found: Axes, scores: Sequence[_Score], request: Request) -> ArmRows:
    """A row for each run, with the columns that describe it as a whole."""
    values, last, picked, items, points, best, settled = map(np.array, zip(*scores, strict=True))
    table = rows.table.select(picked)
    steps = {column.name for column in found.steps}
    gone = {c.name for c in found.varying if c.is_numeric and c.name not in steps}
    gone |= {c.name for c in (*found.settings, *found.items)}
    own = table.column(rows.scores)._replace(given=pd.Series(values), numbers=values, faults=None)
    added = {ITEMS: items} if found.items else {}
    if request.take == "best" or (request.select and table.column(request.select).name == own.name):
        added[LAST] = last
    if points.max() > 1 and not request.select:
        added[SETTLED] = settled.astype(float)
        added |= {} if request.take else {BEST: best}
    columns = [own if c.name == own.name else c for c in table.columns if c.name not in gone]
    columns += [Column.read(name, pd.Series(cells)) for name, cells in added.items()]
    return rows._replace(
        table=dataclasses.replace(table, columns=columns),
        used=[*rows.used, *added],
    )


def reduced(rows: ArmRows, request: Request, higher_is_better: bool) -> ArmRows:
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
    found = axes.find(rows, run, request)
    trial = axes.split_by(run, *found.settings)
    items = axes.split_by(np.zeros(len(run), int), *found.items) if found.items else None
    trials = _groups(trial)

    def curves_of(own: np.ndarray) -> list[_Curve]:
        if found.steps:
            steps = _positions(found.steps, trial)
        elif items is None and (is_log or request.take == "mean"):
            logs = pd.factorize(table.lines)[0] * is_log
            steps = np.asarray(pd.Series(~np.isnan(own)).groupby([trial, logs]).cumsum())
        else:
            steps = np.zeros(len(run), int)
        made = [_curve(one, own, steps, items, is_log) for one in trials]
        is_padded = rows.scores == rows.name or not found.steps
        return made if is_padded else _ending_blank(made, trials, steps)

    if not (found.steps or is_log or request.take == "mean"):
        cells = axes.split_by(trial, *found.items)
        if cells.max() + 1 < len(cells) and not request.select:
            return rows  # Pairing names the seed that is repeated.
    curves = curves_of(values)
    _require_one_try(rows, found, [curve for curve in curves if len(curve.steps)])
    guides = curves_of(table.numbers(table.column(request.select))) if request.select else curves
    said = direction.says_higher(request.select or "")
    rises = higher_is_better if said is None else said
    scores = []
    for own in _groups(run[[one[0] for one in trials]]):
        pairs = [(curves[k], guides[k]) for k in own if len(curves[k].steps)]
        score = _taken(pairs[0][0], request.take, higher_is_better) if pairs else None
        if request.select and pairs:
            score = _selected(pairs, found, request, rises)
        scores.append(score or _Score(np.nan, np.nan, trials[own[0]][-1], 0, 0))
    result = _with_scores(rows, found, scores, request)
    result = result._replace(reading=_reading(found, scores, request, rises))
    again = [curve.rows[-1] for curve in curves if curve.restarted]
    note = (
        f"{table.source}: {rows.name} logs some steps again (seed "
        f"{listing(dict.fromkeys(rows.select(np.array(again, int)).labels()), 6)}), as after a "
        "restart. The later values count."
    )
    return result._replace(table=result.table.noting(*[note] * bool(again)))
