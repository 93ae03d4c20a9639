"""Several arms in order, and the document of a race."""

import dataclasses
import math
from collections.abc import Sequence

from jaxbench.judge import audit, verdict
from jaxbench.judge.evidence import ArmEvidence, Evidence, corrected
from jaxbench.judge.study import Study
from jaxbench.report import prose, records, training
from jaxbench.report.document import Document, Front, Standing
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
    top = next(a for a in (first, *(e.idea for e in family)) if a.name == ranking[0].name)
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
    parts = [
        f"{phrases[k]} {first.name}: {listing(names)}." for k, names in groups.items() if names
    ]
    return " ".join([f"{top.name} ranks first ({metric} {prose.score(top)}).", *parts])


def ranked(
    raw: Sequence[Evidence], audits: Sequence[audit.Audit], alpha: float, metric: str
) -> tuple[list[Standing], str]:
    """The arms of these comparisons with one baseline, the best first, and a headline."""
    family = corrected(raw)
    first = family[0]
    standings = [(_merit(first.baseline, first), _standing(first.baseline, alpha))]
    for own, evidence, found in zip(raw, family, audits, strict=True):
        decision = verdict.judge(evidence, found.findings)
        standing = dataclasses.replace(
            _standing(evidence.idea, alpha),
            p_value=own.comparison.p_value if own.comparison else None,
            p_holm=evidence.comparison.p_value if evidence.comparison else None,
            practical_verdict=decision.practical,
            comparison=records.comparison(decision),
        )
        standings.append((_merit(evidence.idea, evidence), standing))
    ranking = [standing for _, standing in sorted(standings, key=lambda pair: pair[0])]
    return ranking, _headline(ranking, family, metric)


def _merit(arm: ArmEvidence, evidence: Evidence) -> tuple[float, ...]:
    """Lower is better. Across scales, an arm counts by how it stands to the baseline."""
    own = badness(arm.scores, evidence.higher_is_better)
    if not (evidence.relative and evidence.comparison):
        return own
    return own[0], evidence.sign * evidence.comparison.estimate * (arm is evidence.idea)


def of_race(study: Study, how_to_run: str) -> Document:
    """Rank the arms, and test each against the first."""
    family = corrected(raw := study.evidence())
    first, audits = family[0].baseline, [audit.examine(evidence) for evidence in family]
    ranking, headline = ranked(raw, audits, study.settings.alpha, study.setup.metric)
    method = f"Rivals are tested against {first.name} on {len(first.scores)} paired seeds."
    if family[0].share < 1:
        method += f" The p-values and intervals allow for {round(1 / family[0].share)} looks."
    if len(family) > 1:
        method += (
            f" Holm's correction for {len(family)} rivals applies to the p-values, not the "
            "intervals. It needs more than the usual 8 seeds, so a race of this size takes "
            f"{default_seeds(len(family))} by default."
        )
    limits = ["Rivals are not tested against each other.", *training.limitations(study)]
    front = Front(
        kind="race",
        name=" vs ".join(arm.name for arm in study.arms),
        headline=headline,
        verdict=f"{headline} {method}{training.advice(study)}",
        worked=any(entry.practical_verdict == "helps" for entry in ranking),
        how_to_run=how_to_run,
        limitations="\n".join(limits),
    )
    basis = training.basis(study, family[0], audit.by_name(family, audits))
    return Document(front, basis, arms=(), ranking=ranking)
