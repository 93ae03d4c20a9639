"""The parts that all kinds of report document share, as strict JSON values."""

import math
import platform
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from jaxbench.judge.evidence import ArmEvidence, Evidence, Finding, Trial
from jaxbench.judge.verdict import Verdict
from jaxbench.spec.version import __version__

Document: TypeAlias = Mapping[str, Any]
"""A JSON object as `report.schema.json` describes it."""

FORMAT_VERSION = 1


def strict(value: Any) -> Any:
    """`value` in plain JSON types, with null for every number that is not finite."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): strict(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def direction(higher_is_better: bool) -> str:
    """The value of `metric_direction`."""
    return "higher is better" if higher_is_better else "lower is better"


def summary(scores: Sequence[float]) -> dict[str, Any]:
    """Scores with their mean and population standard deviation, both null if any diverged."""
    known = len(scores) > 0 and bool(np.isfinite(scores).all())
    mean, std = (np.mean(scores), np.std(scores)) if known else (None, None)
    return {"mean": mean, "std": std, "per_seed": scores, "n": len(scores)}


def _trial(trial: Trial) -> dict[str, Any]:
    known = {"mean": trial.mean, "per_seed": trial.scores or None, "loss": trial.loss}
    return {"cfg": trial.config} | {name: v for name, v in known.items() if v is not None}


def arm(evidence: ArmEvidence) -> dict[str, Any]:
    """What is known of an arm."""
    return {
        "name": evidence.name,
        "best_cfg": evidence.best,
        "step_size": evidence.step_size,
        "sweep": [_trial(trial) for trial in evidence.sweep],
        "full": summary(evidence.scores) | {"mean": evidence.mean},
        "trials_per_seed": evidence.trials,
        "per_seed_trials": evidence.windows,
        "cost": evidence.cost,
    }


def comparison(evidence: Evidence, verdict: Verdict) -> dict[str, Any] | None:
    """The `comparison` object; None if there were no scores to test."""
    test = evidence.comparison
    if test is None:
        return None
    paired = bool(test.diffs)
    return {
        "delta_mean": test.delta_mean,
        "estimate": test.estimate,
        "ci": test.ci,
        "idea_wins": sum(evidence.sign * diff < 0 for diff in test.diffs) if paired else None,
        "n_pairs": len(test.diffs),
        "per_seed_diffs": test.diffs,
        "p_value": test.p_value,
        "test": "sign-flip" if paired else "two-sample",
        "on_ranks": test.on_ranks,
        "exact": test.exact,
        "mde": test.mde,
        "mde_80": test.mde_80,
        "mde_rel_pct": 100 * test.mde / evidence.scale if evidence.scale else None,
        "verdict": verdict.statistical,
        "system_worked": verdict.worked,
    }


def standard(evidence: Evidence, alpha: float, findings: Sequence[Finding]) -> dict[str, Any]:
    """The keys that say how scores were judged."""
    return {
        "format_version": FORMAT_VERSION,
        "metric_direction": direction(evidence.higher_is_better),
        "alpha": alpha,
        "margin": evidence.margin,
        "references": {name: summary(scores) for name, scores in evidence.references.items()},
        "ideal": evidence.ideal,
        "findings": findings,
    }


def outcome(verdict: Verdict) -> dict[str, Any]:
    """The verdict's keys at the top of a document."""
    return {
        "worked": verdict.worked,
        "confidence": verdict.confidence,
        "practical_verdict": verdict.practical,
        "system_verdict": verdict.system,
        "system_judged": verdict.system != "invalid",
    }


def environment() -> dict[str, Any]:
    """The software that computed the statistics."""
    return {
        "jaxbench": __version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "system": f"{platform.system()} {platform.machine()}",
    }


def body(document: Document) -> Document:
    """Where a document keeps its measurements."""
    measurements: Document = document.get("bench_report", document)
    return measurements


def arms(document: Document) -> list[Document]:
    """A document's arms, the baseline first."""
    held = body(document)
    return list(held.get("arms") or [held["baseline"], held["idea"]])
