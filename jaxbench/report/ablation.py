"""The document of an ablation."""

import dataclasses

import numpy as np

from jaxbench.judge import audit, verdict
from jaxbench.judge.ablation import Ablation
from jaxbench.judge.decisions import Decision
from jaxbench.report import document as d
from jaxbench.report import prose, records, training
from jaxbench.spec.errors import listing

_PHRASES = {
    "helps": "Helps",
    "harms": "Harms",
    "negligible": "Negligible",
    "inconclusive": "Inconclusive",
    verdict.NOT_JUDGED: "Not judged",
}


def _part(name: str, decision: Decision, scale: float, factor: float) -> d.Part:
    test = decision.evidence.comparison
    assert test

    def effect(unit: float) -> d.Effect:
        estimate, *ends = (
            -decision.evidence.sign * factor * v / unit for v in (test.estimate, *test.ci)
        )
        return d.Effect(estimate, (min(ends), max(ends)))

    return d.Part(
        name, effect(scale), effect(1), test.p_value, decision.uncorrected, decision.practical
    )


def of(done: Ablation, call: str, seconds: float) -> d.Document:
    """Each part's gain and each pair's, with every variant as an arm."""
    study = dataclasses.replace(done.study, looks=done.looks)
    design = done.design
    whole = study.evidence[0]
    scores = np.array([arm.confirmed.chosen.test for arm in study.arms])
    finite = scores[0][np.isfinite(scores[0])]
    scale = float(whole.left_to_gain(finite).mean()) if len(finite) else 1.0
    parts = [_part(*own, scale or 1, 1) for own in zip(design.parts, done.parts, strict=True)]
    pairs = zip(map(" × ".join, design.pairs), done.interactions, strict=True)
    findings = audit.blocking_first(finding for one in done.parts for finding in one.findings)
    basis = dataclasses.replace(
        records.basis(study.decisions, study.setup.metric), findings=findings
    )
    named = {
        phrase: [
            f"{p.name} ({prose.percent(p.gain.estimate)})"
            for p in parts
            if p.practical_verdict == k
        ]
        for k, phrase in _PHRASES.items()
    }
    headline = " ".join(f"{phrase}: {listing(own)}." for phrase, own in named.items() if own)
    if not any(arm.varied for arm in study.arms):
        headline += f" That is for each variant{prose.AS_WRITTEN}."
    headline += prose.assumption(findings, basis.higher_is_better)
    how = "averaged over the other parts on and off" if design.factorial else "with the others on"
    method = (
        f"A part's gain is what it improves {study.setup.metric} by, {how}, as a share of what the "
        f"whole arm has left to gain. Each of {len(study.arms)} variants was tuned afresh, on "
        f"{study.seeds} paired seeds. Holm's correction applies to the p-values, not the intervals."
    )
    method += " An interaction is what one part gains with the other on, less with it off." * bool(
        design.pairs
    )
    method += training.advice(study.looks, study.settings)
    limits = training.limitations(study)
    if design.parts[1:] and not design.factorial:
        limits.insert(
            0, "Two parts that do the same job may both seem idle. --factorial shows that."
        )
    worked = any(one.worked for one in done.parts)
    front = d.Front(
        "ablation",
        study.arms[0].name,
        headline,
        f"{headline} {method}",
        worked,
        call,
        "\n".join(limits),
    )
    document = d.Document(
        front,
        basis,
        records.arms(study.decisions),
        parts=parts,
        interactions=[_part(*own, scale or 1, 2) for own in pairs],
    )
    return training.with_training(document, study, seconds)
