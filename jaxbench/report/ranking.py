"""The document of several arms in order: a race, or a comparison of three or more methods."""

import dataclasses
import math
from collections.abc import Sequence

from jaxbench.judge import verdict
from jaxbench.judge.decisions import Decision
from jaxbench.judge.evidence import ArmEvidence, Evidence
from jaxbench.report import prose, records
from jaxbench.report.document import Basis, Document, Front, Kind, Standing
from jaxbench.spec.errors import listing
from jaxbench.spec.runs import badness


def default_seeds(rivals: int) -> int:
    """Eight, and one more for each doubling of the rivals, which halves the smallest p-value."""
    return 8 + math.ceil(math.log2(rivals))


def _standing(arm: ArmEvidence, alpha: float) -> Standing:
    ci = records.mean_interval(arm.scores, alpha)
    scores = records.summary(arm.scores)
    return Standing(scores.mean, scores.std, scores.per_seed, scores.n, arm.name, ci, arm.best)


def _headline(ranking: Sequence[Standing], family: Sequence[Evidence], metric: str) -> str:
    first = family[0].baseline
    arms = [first, *(evidence.idea for evidence in family)]
    top = next(arm for arm in arms if arm.name == ranking[0].name)
    phrases = {
        "helps": "Better than",
        "harms": "Worse than",
        "negligible": "Negligibly different from",
        "inconclusive": "Not significantly different from",
        verdict.NOT_JUDGED: "Not judged against",
    }
    groups = {
        outcome: [entry.name for entry in ranking if entry.practical_verdict == outcome]
        for outcome in phrases
    }
    if len(groups[verdict.NOT_JUDGED]) == len(family):
        return f"Not judged: every comparison with {first.name} is faulty."
    baseline = first.name + (prose.AS_WRITTEN if all(pair.as_written for pair in family) else "")
    parts = [f"{phrases[k]} {baseline}: {listing(names)}." for k, names in groups.items() if names]
    return " ".join([f"{top.name} ranks first ({metric} {prose.score(top)}).", *parts])


def _ranked(decisions: Sequence[Decision]) -> list[Standing]:
    """Every arm's standing, the best first."""
    first = decisions[0].evidence
    standings = [(_merit(first.baseline, first), _standing(first.baseline, first.alpha))]
    for decision in decisions:
        evidence = decision.evidence
        standing = dataclasses.replace(
            _standing(evidence.idea, first.alpha),
            p_value=decision.uncorrected,
            p_holm=evidence.comparison.p_value if evidence.comparison else None,
            practical_verdict=decision.practical,
            comparison=records.comparison(decision),
        )
        standings.append((_merit(evidence.idea, evidence), standing))
    return [standing for _, standing in sorted(standings, key=lambda pair: pair[0])]


def _merit(arm: ArmEvidence, evidence: Evidence) -> tuple[float, ...]:
    """Lower is better. Across scales, an arm counts by how it stands to the baseline."""
    diverged, mean = badness(arm.scores, evidence.higher_is_better)
    if not (evidence.relative and evidence.comparison):
        return diverged, mean
    if arm is evidence.idea:
        return diverged, evidence.sign * evidence.comparison.estimate
    return diverged, 0.0


def document(
    kind: Kind,
    decisions: Sequence[Decision],
    basis: Basis,
    how_to_run: str,
    limitations: str,
    method: str,
) -> Document:
    """Rank the arms. `method` says how they were tested, and follows the headline."""
    ranking = _ranked(decisions)
    arms = records.arms(decisions)
    headline = _headline(ranking, [decision.evidence for decision in decisions], basis.metric)
    headline += prose.assumption(basis.findings, basis.higher_is_better)
    name = " vs ".join(arm.name for arm in arms)
    worked = any(decision.worked for decision in decisions)
    limitations = f"Rivals are not tested against each other.\n{limitations}"
    front = Front(kind, name, headline, f"{headline} {method}", worked, how_to_run, limitations)
    return Document(front, basis, arms, ranking=ranking)
