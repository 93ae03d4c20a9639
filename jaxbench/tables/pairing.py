"""Matching two arms' runs by seed. Whatever does not match is an error, never dropped."""

import collections
import shlex
from typing import NamedTuple

import numpy as np

from jaxbench.spec.errors import InputError, listing
from jaxbench.tables.scores import Runs


class Paired(NamedTuple):
    """Scores in matching order, NaN for a failed run. `seeds` is None if they are not known."""

    baseline: np.ndarray
    idea: np.ndarray
    seeds: list[str] | None
    notes: list[str]


def _repeat_remedy(runs: Runs, rows: np.ndarray) -> str:
    """Point at a column that tells apart `rows`, which share a seed."""
    differing = {
        column.name: labels
        for column in runs.table.columns
        if column.name != runs.scores.name and len(set(labels := column.labels()[rows])) > 1
    }
    if not differing:
        return "Keep one row for each seed."
    name = min(differing, key=lambda name: len(set(runs.table.column(name).labels())))
    example = shlex.quote(f"{name}={differing[name][-1]}")
    return (
        f"They differ in {name} ({listing(dict.fromkeys(differing[name]), 6)}). "
        f"Keep one final score for each seed, such as with --where {example}."
    )


def _seeds(runs: Runs) -> list[str] | None:
    if runs.seeds is None:
        return None
    labels, table = runs.seeds.labels(), runs.table
    if (absent := np.array([label is None for label in labels])).any():
        raise InputError(f"{table.source}, {table.where(absent)}: the seed is empty. Fill it in.")
    seed, count = collections.Counter(labels).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"{table.source}: {runs.name} has seed {seed} repeated {count} times "
            f"({table.where(labels == seed)}). {_repeat_remedy(runs, labels == seed)}"
        )
    return list(labels)


def _scores(runs: Runs, values: np.ndarray, keep_failed: bool) -> np.ndarray:
    if (blank := np.flatnonzero(np.isnan(values))).size and not keep_failed:
        seeds = f" (seed {listing(runs.seeds.labels()[blank], 8)})" if runs.seeds else ""
        raise InputError(
            f"{runs.table.source}, {runs.table.where(blank)}: {runs.name} has a blank or NaN "
            f"score{seeds}. If the run failed, pass --keep-failed to count it as the worst score; "
            "dropping it would flatter the method. Otherwise fill it in."
        )
    if len(values) < 2:
        raise InputError(
            f"{runs.table.source}, {runs.table.where(np.arange(1))}: {runs.name} has a single run, "
            "and one pair cannot be tested. Add seeds: six pairs are the fewest to reach p <= 0.05."
        )
    return np.where(np.isfinite(values), values, np.nan)


def _unmatched(runs: Runs, own: list[str], other: list[str]) -> str:
    rows = np.flatnonzero(~np.isin(own, other))
    seeds = listing(own[row] for row in rows)
    place = f"{runs.table.source}, {runs.table.where(rows)}"
    return f"Only {runs.name} has seed {seeds} ({place}). " if len(rows) else ""


def _require_same_layout(baseline: Runs, idea: Runs) -> None:
    """Insist that pairing by position is meaningful."""
    a, b = baseline.table.lines, idea.table.lines
    if (baseline.seeds is None) != (idea.seeds is None):
        raise InputError(
            "Only one of the two has a seed column. Give both one, or pass --unpaired."
        )
    if baseline.table.source == idea.table.source and not np.array_equal(a, b):
        raise InputError(
            f"{idea.table.source} has no seed column, so its rows cannot be paired. Name one with "
            "--seed-column, or pass --unpaired if the runs share no seeds."
        )
    if len(a) != len(b):
        raise InputError(
            f"{baseline.name} has {len(a)} scores and {idea.name} has {len(b)}. Write NaN for a "
            "failed run, add a seed column, or pass --unpaired if the runs share no seeds."
        )
    gaps = [np.diff(lines) > 1 for lines in (a, b)]
    if gaps[0].any() and gaps[1].any() and not np.array_equal(gaps[0], gaps[1]):
        raise InputError(
            f"{baseline.table.source} and {idea.table.source} have blank lines in different "
            "places, so their rows may not line up. Write NaN for a failed run, or remove them."
        )


def by_seed(baseline: Runs, idea: Runs, keep_failed: bool) -> Paired:
    """Pair by seed, or by position if there are no seeds."""
    ours, theirs = _seeds(baseline), _seeds(idea)
    a, b = (
        _scores(runs, runs.table.numbers(runs.scores), keep_failed) for runs in (baseline, idea)
    )
    if ours is None or theirs is None:
        _require_same_layout(baseline, idea)
        return Paired(a, b, None, [])
    if odd := _unmatched(baseline, ours, theirs) + _unmatched(idea, theirs, ours):
        raise InputError(
            f"Unmatched seeds. {odd}Run the missing seeds, add a failed one with a blank score and "
            "--keep-failed, or pass --unpaired if the runs share no seeds."
        )
    # Sorting makes the result independent of the order of the rows.
    seeds = sorted(ours, key=lambda seed: (len(seed), seed))
    first, second = ({seed: row for row, seed in enumerate(own)} for own in (ours, theirs))
    return Paired(a[[first[s] for s in seeds]], b[[second[s] for s in seeds]], seeds, [])


def independent(baseline: Runs, idea: Runs, keep_failed: bool) -> Paired:
    """Two samples. Beside a longer column with no seeds, trailing blanks are not runs."""
    samples, notes = [], []
    for runs in (baseline, idea):
        _seeds(runs)
        values = runs.table.numbers(runs.scores)
        filled = np.flatnonzero(~np.isnan(values))
        side_by_side = baseline.table is idea.table and runs.seeds is None
        if side_by_side and not keep_failed and len(filled) and filled[-1] + 1 < len(values):
            rest = runs.table.where(np.arange(filled[-1] + 1, len(values)))
            notes.append(f"{runs.name} ends early: {rest} is blank, and is not counted as a run.")
            values = values[: filled[-1] + 1]
        samples.append(_scores(runs, values, keep_failed))
    return Paired(samples[0], samples[1], None, notes)
