"""Matching two arms' runs by seed. Whatever does not match is an error, never dropped."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxbench.importers.advice import Unclear, Way
from jaxbench.importers.arms import ArmRows
from jaxbench.spec.errors import InputError, listing


class Matched(NamedTuple):
    """Two arms' runs, in matching order if they are paired.

    Attributes:
        labels: The name of each pair.
        by: The columns by which the runs were paired.
    """

    baseline: ArmRows
    idea: ArmRows
    labels: list[str] | None = None
    by: Sequence[str] = ()
    notes: Sequence[str] = ()


def seeds_of(runs: ArmRows) -> list[str] | None:
    """Each run's label, or None if there are no key columns. A repeated label is an error."""
    if not runs.keys:
        return None
    labels = runs.labels()
    table = runs.table
    seed, count = collections.Counter(labels).most_common(1)[0]
    if count > 1:
        rows = np.array(labels) == seed
        raise InputError(
            f"{table.source}: {runs.name} has seed {seed} repeated {count} times "
            f"({table.where(rows)}). Keep one row for each seed, or add a column that says which "
            "step, setting, item or task each is."
        )
    return labels


def scores_of(runs: ArmRows, keep_failed: bool) -> np.ndarray:
    """The scores, NaN for a failed run."""
    values = runs.values()
    blank = np.flatnonzero(np.isnan(values))
    if blank.size and not keep_failed:
        seeds = f" (seed {listing(runs.select(blank).labels(), 8)})" if runs.keys else ""
        words = "If the run failed, pass {} to count it as the worst score."
        raise Unclear(
            f"{runs.table.source}, {runs.table.where(blank)}: {runs.name} has a blank or NaN "
            f"score{seeds}. Dropping it would flatter the method.",
            [Way(words, {"keep_failed": True})],
            "Otherwise fill it in, or if the run stopped early, remove its blank rows.",
        )
    return np.where(np.isfinite(values), values, np.nan)


def require_several(runs: ArmRows) -> None:
    """Raise if the arm has only one run, which cannot be tested."""
    if len(runs.table.lines) < 2:
        raise InputError(
            f"{runs.table.source}, {runs.table.where([0])}: {runs.name} has a single run, "
            "and one pair cannot be tested. Its steps and checkpoints are not runs. Add seeds: six "
            "pairs are the fewest to reach p <= 0.05."
        )


def _unmatched(runs: ArmRows, labels: list[str], other_labels: list[str]) -> str:
    rows = np.flatnonzero(~np.isin(labels, other_labels))
    seeds = listing(labels[row] for row in rows)
    place = f"{runs.table.source}, {runs.table.where(rows)}"
    return f"Only {runs.name} has seed {seeds} ({place}). " if len(rows) else ""


def _require_same_layout(baseline: ArmRows, idea: ArmRows) -> None:
    """Insist that pairing by position is meaningful."""
    baseline_lines = baseline.table.lines
    idea_lines = idea.table.lines
    if baseline.keys or idea.keys:
        raise InputError(
            "Only one of the two has a seed column. Give both one, or pass --unpaired."
        )
    if baseline.table.source == idea.table.source and not np.array_equal(
        baseline_lines, idea_lines
    ):
        raise InputError(
            f"{idea.table.source} has no seed column, so its rows cannot be paired. Name one with "
            "--seed-column or --pair-on, or pass --unpaired if the runs share no seeds."
        )
    if len(baseline_lines) != len(idea_lines):
        raise InputError(
            f"{baseline.name} has {len(baseline_lines)} scores and {idea.name} has "
            f"{len(idea_lines)}. Write NaN for a failed run, add a seed column, or pass --unpaired "
            "if the runs share no seeds."
        )
    gaps = [np.diff(lines) > 1 for lines in (baseline_lines, idea_lines)]
    if gaps[0].any() and gaps[1].any() and not np.array_equal(gaps[0], gaps[1]):
        raise InputError(
            f"{baseline.table.source} and {idea.table.source} have blank lines in different "
            "places, so their rows may not line up. Write NaN for a failed run, or remove them."
        )


def _by_words(baseline: ArmRows, idea: ArmRows) -> Matched | None:
    """Pairs by a column of words, if it calls both arms' runs by the same names, each once."""
    for column in baseline.table.columns:
        other = None if column.is_numeric else idea.table.find(column.name)
        if other:
            ours = column.distinct()
            rows = {name: k for k, name in enumerate(other.distinct())}
            if len(ours) == len(column.given) == len(other.given) and set(ours) == set(rows):
                order = np.array([rows[name] for name in ours])
                return Matched(baseline, idea.select(order), ours, [column.name])
    return None


def _sorted_positions(labels: Sequence[str]) -> list[int]:
    """The order that sorts the labels, shortest first, so that seed 9 comes before seed 10."""
    return sorted(range(len(labels)), key=lambda k: (len(labels[k]), labels[k]))


def by_seed(baseline: ArmRows, idea: ArmRows) -> Matched:
    """Pair by seed, or by position if there are no seeds."""
    ours = seeds_of(baseline)
    theirs = seeds_of(idea)
    if ours is None and theirs is None:
        by_name = _by_words(baseline, idea)
        if by_name:
            return by_name
    if ours is None or theirs is None:
        _require_same_layout(baseline, idea)
        return Matched(baseline, idea)
    if unmatched := _unmatched(baseline, ours, theirs) + _unmatched(idea, theirs, ours):
        apart = Way("If the runs share no seeds, pass {}.", {"unpaired": True})
        raise Unclear(
            f"Unmatched seeds. {unmatched}".strip(),
            [] if 2 * len(set(ours) & set(theirs)) > max(len(ours), len(theirs)) else [apart],
            "Run the missing seeds, or list one that failed with a blank score.",
        )
    # Sorting makes the result independent of the order of the rows.
    first = _sorted_positions(ours)
    second = _sorted_positions(theirs)
    return Matched(
        baseline.select(np.array(first)),
        idea.select(np.array(second)),
        [ours[k] for k in first],
        baseline.keys,
    )


def independent(baseline: ArmRows, idea: ArmRows, keep_failed: bool) -> Matched:
    """Two samples. Beside a longer column with no seeds, trailing blanks are not runs."""
    samples = []
    notes = []
    for runs in (baseline, idea):
        seeds_of(runs)
        rows = np.arange(len(runs.table.lines))
        filled = np.flatnonzero(~np.isnan(runs.values()))
        side_by_side = baseline.table is idea.table and not runs.keys
        if side_by_side and not keep_failed and len(filled) and filled[-1] < rows[-1]:
            rest = runs.table.where(rows > filled[-1])
            notes.append(f"{runs.name} ends early: {rest} is blank, and is not counted as a run.")
            runs = runs.select(rows <= filled[-1])
        samples.append(runs)
    return Matched(samples[0], samples[1], notes=notes)


def by_data_set(
    baseline: ArmRows, idea: ArmRows, column: str
) -> dict[str, tuple[ArmRows, ArmRows]]:
    """Both arms' runs on each data set, in the baseline's order."""
    arms = [runs._replace(keys=[runs.table.column(column).name]) for runs in (baseline, idea)]
    ours, theirs = (runs.labels() for runs in arms)
    if odd := _unmatched(baseline, ours, theirs) + _unmatched(idea, theirs, ours):
        raise InputError(f"{odd.replace('has seed', 'has')}Give both methods every data set.")

    def part(runs: ArmRows, labels: list[str], label: str) -> ArmRows:
        column_name = runs.table.column(column).name
        keys = [key for key in runs.keys if key != column_name]
        return runs.select(np.array(labels) == label)._replace(
            keys=keys, used=[*runs.used, column_name]
        )

    return {
        label: (part(baseline, ours, label), part(idea, theirs, label))
        for label in dict.fromkeys(ours)
    }
