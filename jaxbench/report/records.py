"""From evidence and decisions to the parts of a document that all kinds share."""

import math
import platform
from collections.abc import Sequence

import numpy as np
from msgspec import UNSET

from jaxbench import stats
from jaxbench.judge import verdict
from jaxbench.judge.decisions import Decision, findings_by_name
from jaxbench.judge.evidence import ArmEvidence
from jaxbench.report import document as d
from jaxbench.report import prose
from jaxbench.report.serial import FORMAT_VERSION
from jaxbench.spec.version import __version__
from jaxbench.tuning.search import Trial


def direction(higher_is_better: bool) -> d.Direction:
    """The value of `metric_direction`."""
    return "higher is better" if higher_is_better else "lower is better"


def summary(scores: Sequence[float], stated_mean: float | None = None) -> d.Summary:
    """Scores with their mean and spread. With no scores, a report may still state a mean."""
    if len(scores) and np.isfinite(scores).all():
        return d.Summary(float(np.mean(scores)), float(np.std(scores)), scores, len(scores))
    return d.Summary(None if len(scores) else stated_mean, None, scores, len(scores))


def mean_interval(values: Sequence[float] | np.ndarray, alpha: float) -> tuple[float, float]:
    """The sign-flip interval of a mean; NaN if any value is not finite."""
    if not np.isfinite(values).all():
        return math.nan, math.nan
    return stats.paired_test(np.zeros(len(values)), values, alpha=alpha).ci


def _tried(trial: Trial) -> d.Tried:
    mean, loss = (UNSET if value is None else value for value in (trial.mean, trial.loss))
    return d.Tried(trial.config, mean, trial.scores or UNSET, loss, trial.stage or UNSET)


def arm(evidence: ArmEvidence) -> d.ArmRecord:
    """What is known of an arm."""
    return d.ArmRecord(
        name=evidence.name,
        best_cfg=evidence.best,
        step_size=evidence.step_size,
        sweep=[_tried(trial) for trial in evidence.sweep],
        full=summary(evidence.scores, evidence.mean),
        trials_per_seed=evidence.trials,
        cost=evidence.cost,
        per_seed_trials=evidence.windows,
        ranges=evidence.ranges,
        lost_seeds=evidence.lost,
        rescaled=evidence.rescaled,
    )


def row_luck(test: stats.Comparison) -> tuple[float, int] | None:
    """The standard error that shared test rows add, and the blocks that it was found from."""
    return (test.row_luck.error, test.row_luck.blocks) if test.row_luck else None


def comparison(decision: Decision) -> d.Test | None:
    """The test behind a decision; None if there were no scores to test."""
    evidence = decision.evidence
    test = decision.evidence.comparison
    if test is None:
        return None
    paired = bool(test.diffs)
    return d.Test(
        delta_mean=test.delta_mean,
        estimate=test.estimate,
        ci=test.ci,
        idea_wins=sum(evidence.sign * diff < 0 for diff in test.diffs) if paired else None,
        n_pairs=len(test.diffs),
        per_seed_diffs=test.diffs,
        p_value=test.p_value,
        test="sign-flip" if paired else "two-sample",
        on_ranks=test.on_ranks,
        exact=test.exact,
        mde=test.mde,
        mde_80=test.mde_80,
        mde_rel_pct=100 * test.mde / evidence.scale if evidence.scale else None,
        verdict=verdict.statistical(evidence),
        system_worked=decision.worked,
        row_luck=row_luck(test),
    )


def basis(decisions: Sequence[Decision], metric: str, ranked: bool = False) -> d.Basis:
    """How the scores were judged, and by what software. In a ranking, findings name their arms."""
    evidence = decisions[0].evidence
    ranked = ranked or len(decisions) > 1
    return d.Basis(
        format_version=FORMAT_VERSION,
        metric=metric,
        metric_direction=direction(evidence.higher_is_better),
        alpha=evidence.alpha,
        margin=evidence.margin,
        references={name: summary(scores) for name, scores in evidence.references.items()},
        ideal=evidence.ideal,
        findings=findings_by_name(decisions) if ranked else decisions[0].findings,
        negligible_within=evidence.negligible_within,
        margin_binds=evidence.margin_binds,
        seeds_seen=evidence.seen,
        relative=evidence.relative,
        target=evidence.baseline.mean if evidence.target else None,
        in_campaign=evidence.in_campaign,
        environment=environment(),
        accepted=evidence.accepted,
        rounding=evidence.rounding,
        share=evidence.share,
    )


def environment() -> dict[str, str | int]:
    """The software that every report depends on."""
    return {
        "jaxbench": __version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "system": f"{platform.system()} {platform.machine()}",
    }


def arms(decisions: Sequence[Decision]) -> list[d.ArmRecord]:
    """The baseline, and then each of its rivals."""
    return [
        arm(decisions[0].evidence.baseline),
        *(arm(decision.evidence.idea) for decision in decisions),
    ]


def of_pair(
    kind: d.Kind,
    name: str,
    decision: Decision,
    basis: d.Basis,
    how_to_run: str,
    limitations: str,
    advice: str = "",
) -> d.Document:
    """The document of a decision on two arms."""
    evidence = decision.evidence
    metric = basis.metric
    headline = prose.headline(decision, metric)
    detail = prose.effect(evidence) + advice
    scores = {role: f"{a.name}: {metric} {prose.score(a)}" for role, a in evidence.arms.items()}
    in_words = f"{headline} {scores['baseline']}; {scores['idea']}. {detail}"
    return d.Document(
        d.Front(kind, name, headline, in_words, decision.worked, how_to_run, limitations),
        basis,
        arms([decision]),
        d.Outcome(
            metrics={**scores, "paired_delta": detail},
            confidence=decision.confidence,
            practical_verdict=decision.practical,
            system_verdict=decision.system,
            system_judged=decision.system != "invalid",
        ),
        comparison(decision),
    )
