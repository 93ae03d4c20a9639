"""`jb.race`: several arms, tuned alike, ranked and tested against the first."""

import dataclasses
import math
import os
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxbench import stats
from jaxbench.api.invocation import how_to_run
from jaxbench.api.workspace import publish, workspace
from jaxbench.judge import audit as rules
from jaxbench.judge import verdict
from jaxbench.judge.evidence import ArmEvidence, Evidence, badness, corrected
from jaxbench.learners import optimizers
from jaxbench.protocol.study import Settings, Study, arm_name, conduct
from jaxbench.report import prose, records, training
from jaxbench.report.report import Report
from jaxbench.spec.errors import InputError, listing
from jaxbench.spec.experiment import Arm, prepare, require_arm
from jaxbench.tracks.track import Track


def default_seeds(rivals: int) -> int:
    """Eight, and one more for each doubling of the rivals, which halves the smallest p-value."""
    return 8 + math.ceil(math.log2(rivals))


def _named(entries: Sequence[Arm | str]) -> dict[str, Arm]:
    if isinstance(entries, str) or not isinstance(entries, Sequence) or len(entries) < 2:
        raise InputError("A race needs a list of two or more optimizer names or arms.")
    arms: dict[str, Arm] = {}
    for place, entry in enumerate(entries, start=1):
        arm = optimizers.named(entry) if isinstance(entry, str) else require_arm(entry)
        name = arm_name(arm, f"arm {place}")
        if name in arms:
            raise InputError(f"Two arms are called {name!r}. Enter each once, or set Arm(name=).")
        arms[name] = arm
    return arms


def _standing(arm: ArmEvidence, alpha: float) -> dict[str, Any]:
    finite = bool(np.isfinite(arm.scores).all())
    zeros = np.zeros(len(arm.scores))
    return {
        "name": arm.name,
        **records.summary(arm.scores),
        "ci": stats.paired_test(zeros, arm.scores, alpha=alpha).ci if finite else [None, None],
        "best_cfg": arm.best,
        "p_value": None,
        "p_holm": None,
        "practical_verdict": None,
        "comparison": None,
    }


def _headline(ranking: Sequence[dict[str, Any]], family: Sequence[Evidence], metric: str) -> str:
    first = family[0].baseline
    top = next(a for a in (first, *(e.idea for e in family)) if a.name == ranking[0]["name"])
    phrases = {
        "helps": "Better than",
        "harms": "Worse than",
        "negligible": "Negligibly different from",
        "inconclusive": "Not significantly different from",
        verdict.NOT_JUDGED: "Not judged against",
    }
    groups = {
        outcome: [entry["name"] for entry in ranking if entry["practical_verdict"] == outcome]
        for outcome in phrases
    }
    if len(groups[verdict.NOT_JUDGED]) == len(family):
        return f"Not judged: every comparison with {first.name} is faulty."
    parts = [
        f"{phrases[k]} {first.name}: {listing(names)}." for k, names in groups.items() if names
    ]
    return " ".join([f"{top.name} ranks first ({metric} {prose.score(top)}).", *parts])


def _document(study: Study, seconds: float) -> dict[str, Any]:
    settings, raw = study.settings, study.evidence()
    family = corrected(raw)
    audits = [rules.examine(evidence) for evidence in family]
    ranking = [_standing(family[0].baseline, settings.alpha)]
    for own, evidence, audit in zip(raw, family, audits, strict=True):
        judged = verdict.judge(evidence, audit.findings)
        against_first = {
            "p_value": own.comparison and own.comparison.p_value,
            "p_holm": evidence.comparison and evidence.comparison.p_value,
            "practical_verdict": judged.practical,
            "comparison": records.comparison(evidence, judged),
        }
        ranking.append(_standing(evidence.idea, settings.alpha) | against_first)
    ranking.sort(key=lambda entry: badness(entry["per_seed"], study.track.higher_is_better))
    headline = _headline(ranking, family, study.track.metric_name)
    method = (
        f"Rivals are tested against {family[0].baseline.name} on {settings.seeds} paired seeds."
    )
    if len(family) > 1:
        method += (
            f" Holm's correction for {len(family)} rivals applies to the p-values, not the "
            "intervals. It needs more than the usual 8 seeds, so a race of this size takes "
            f"{default_seeds(len(family))} by default."
        )
    names = repr([arm.evidence.name for arm in study.arms])
    limits = ["Rivals are not tested against each other.", *training.limitations(study)]
    return {
        "kind": "race",
        "name": " vs ".join(arm.evidence.name for arm in study.arms),
        "headline": headline,
        "verdict": f"{headline} {method}",
        "worked": any(entry["practical_verdict"] == "helps" for entry in ranking),
        "ranking": ranking,
        "how_to_run": how_to_run("race", f"{names}, track", **dataclasses.asdict(settings)),
        "limitations": "\n".join(limits),
        **training.setup(study, seconds),
        **records.standard(family[0], settings.alpha, rules.by_name(family, audits)),
        "arms": [training.arm(arm, study) for arm in study.arms],
    }


def race(
    arms: Sequence[Arm | str],
    track: Track | str = "tabular",
    *,
    seeds: int | None = None,
    seed: int = 0,
    model: Any = None,
    epochs: int | None = None,
    out: str | os.PathLike[str] | None = None,
    protocol: str = "retune",
    alpha: float = 0.05,
    margin: float = 0.01,
) -> Report:
    """Tune several arms alike, rank them, and test each against the first.

    Args:
        arms: Arms, or the names of optax optimizers.
        track: A name or a `jb.Track`.
        seeds: By default 8 for one rival and one more for each doubling, so that a clear win
            survives Holm's correction.
        model: In place of the track's, for arms that bring none.
        epochs: In place of the track's.

    The other arguments are those of `jb.run`.
    """
    started = time.perf_counter()
    named = _named(arms)
    count = default_seeds(len(named) - 1) if seeds is None else seeds
    settings = Settings(count, seed, protocol, alpha, margin)
    with workspace(prepare(track, model, epochs), seed, out) as trainer:
        study = conduct(named, settings, trainer)
        return publish(_document(study, time.perf_counter() - started), out)
