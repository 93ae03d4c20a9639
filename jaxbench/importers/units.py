"""What counts as one pair when runs have both a task and a seed."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from jaxbench.importers import comparisons, luck, pairing
from jaxbench.importers.arms import ArmRows
from jaxbench.importers.comparisons import Compared, Terms
from jaxbench.importers.rules import patterns
from jaxbench.judge.evidence import Finding
from jaxbench.spec.errors import InputError
from jaxbench.stats.power import fewest_pairs

UNITS = ("seed", "task")

_SHARED = Finding(
    "shared_luck",
    "warning",
    None,
    "A seed that favours an arm on one task favours it on the others, so its runs are not "
    "independent, and each seed counts once. If they were trained apart, pass --accept "
    "shared_luck.",
)


def _with(compared: Compared, findings: Sequence[Finding], *notes: str) -> Compared:
    evidence = compared.evidence
    evidence = dataclasses.replace(evidence, findings=[*evidence.findings, *findings])
    return Compared(evidence, compared.labels, [*notes, *compared.notes])


def _shared_seeds(parts: Collection[tuple[ArmRows, ArmRows]], terms: Terms) -> int:
    """How many seeds each data set has, if all have the same; else 0."""
    seeds = {frozenset(pairing.seeds_of(runs) or ()) for pair in parts for runs in pair}
    return len(seeds.pop()) if len(seeds) == 1 and not terms.unpaired else 0


def _of_seeds(arms: Sequence[ArmRows], seeds: list[str], terms: Terms) -> list[Compared]:
    """Each rival against the baseline, on each seed's mean over the tasks."""
    by_rival = []
    for rival in arms[1:]:
        pair = pairing.by_seed(arms[0], rival)[:2]
        scores = [pairing.scores_of(runs, terms.keep_failed) for runs in pair]
        geometric = bool(np.nanmin(scores) > 0) and patterns.spans(scores, 10)
        baseline, idea = (luck.by_seed(runs, seeds, geometric) for runs in pair)
        means = "geometric means" if geometric else "means"
        note = f"Each seed is one pair, of {means} over the tasks."
        by_rival.append(_with(comparisons.of_pair(baseline, idea, terms), [], note))
    return by_rival


def compared(
    arms: Sequence[ArmRows], across: str | None, unit: str | None, terms: Terms
) -> list[Compared] | Mapping[str, Compared]:
    """One comparison for each rival.

    With a single rival, and seeds as the unit, there is one comparison for each task instead.
    """
    seeds = [] if terms.unpaired else luck.seed_keys(arms[0], across)
    is_shared = (
        bool(seeds)
        and unit != "seed"
        and "shared_luck" not in terms.accept
        and any(luck.is_shared(arms[0], rival, seeds) for rival in arms[1:])
    )
    if across is None:
        if is_shared:
            return [_with(comparison, [_SHARED]) for comparison in _of_seeds(arms, seeds, terms)]
        return [comparisons.of_pair(arms[0], rival, terms) for rival in arms[1:]]
    parts = [pairing.by_data_set(arms[0], rival, across) for rival in arms[1:]]
    count = min(_shared_seeds(by_data_set.values(), terms) for by_data_set in parts)
    if unit == "seed" and count < 2:
        raise InputError("--unit seed needs the same seeds, two or more, on every data set.")
    # With too few data sets as well as seeds, the seeds still give each data set an interval.
    least = fewest_pairs(terms.alpha)
    is_usual = unit is None and len(parts) == 1 and (count >= least or len(parts[0]) < least)
    if count < 2 or not (unit == "seed" or is_usual or is_shared):
        return [comparisons.of_means(by_data_set, terms) for by_data_set in parts]
    findings = [_SHARED] if is_shared and not is_usual else []
    if len(parts) > 1:
        return [_with(comparison, findings) for comparison in _of_seeds(arms, seeds, terms)]
    cells = {name: comparisons.of_pair(*pair, terms) for name, pair in parts[0].items()}
    notes = [finding.message for finding in findings]
    return {name: _with(comparison, [], *notes) for name, comparison in cells.items()}
