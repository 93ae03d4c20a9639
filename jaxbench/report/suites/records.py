"""From a suite's verdict to its document."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from jaxbench import stats
from jaxbench.judge import speedup, suite, verdict
from jaxbench.judge.evidence import ArmEvidence
from jaxbench.judge.looks import Look
from jaxbench.judge.study import Study
from jaxbench.report import prose, records, training
from jaxbench.report.document import Numbers
from jaxbench.report.prose import percent, percents
from jaxbench.report.serial import FORMAT_VERSION
from jaxbench.report.suites import document as d
from jaxbench.spec.errors import listing
from jaxbench.tuning.tuner import TrainedArm

ROLES = ("baseline", "idea")


def _estimate(test: stats.Comparison | None) -> d.MeanGain | None:
    return d.MeanGain(test.estimate, test.ci, test.p_value) if test else None


def _cell(pooled: suite.Pooled, k: int, metric: str, steps: Mapping[str, Numbers]) -> d.CellRecord:
    (place, evidence, findings) = pooled.cells[k]
    decision = pooled.decisions[k]
    gain = suite.cell_test(evidence)
    baseline, idea = (
        dataclasses.replace(records.arm(arm), per_seed_trials=()) for arm in evidence.arms.values()
    )
    return d.CellRecord(
        *place,
        practical_verdict=decision.practical,
        comparison=records.comparison(decision),
        gain=d.MeanGain(gain.estimate, gain.ci, gain.p_value),
        weight=float(pooled.weights[k]),
        metric=metric,
        metric_direction=records.direction(evidence.higher_is_better),
        ideal=evidence.ideal,
        references={name: records.summary(scores) for name, scores in evidence.references.items()},
        baseline=baseline,
        idea=idea,
        step_sizes=steps,
        findings=findings,
    )


def _trends(pooled: suite.Pooled, step_sizes: Sequence[Mapping[str, Numbers]]) -> d.Trends:
    unknown = [np.nan] * pooled.gains.shape[1]
    moves = {}
    for role in ROLES:
        sizes = np.array([by_role.get(role, unknown) for by_role in step_sizes], float)
        logs = np.log2(np.where(sizes > 0, sizes, np.nan))
        if move := _estimate(suite.slope(pooled.cells, logs, suite.by_width)):
            moves[role] = move
    width, length = (
        suite.slope(pooled.cells, pooled.gains, axis, of_gains=True)
        for axis in (suite.by_width, suite.by_length)
    )
    return d.Trends(_estimate(width), _estimate(length), moves)


def _headline(pooled: suite.Pooled, unit: str) -> str:
    idea = pooled.cells[0].evidence.idea.name
    baseline = pooled.cells[0].evidence.baseline.name
    tally = collections.Counter(decision.practical for decision in pooled.decisions)
    count = len(pooled.cells)
    blocked = tally[verdict.NOT_JUDGED]
    if pooled.test is None:
        return f"Not judged: the comparison of {idea} with {baseline} is faulty in every {unit}."
    if blocked:
        scope = f"{count - blocked} of {count} {unit}s"
    else:
        scope = f"{count} {unit}s" if count > 1 else f"{count} {unit}"
    p = f"(p = {pooled.test.p_value:.2g})"
    rest = f", with {blocked} not judged." if blocked else "."
    if all(cell.evidence.as_written for cell in pooled.cells):
        baseline += prose.AS_WRITTEN
    if pooled.dissent:
        rest = f", though it may not in {len(pooled.dissent)}{rest}"
    sentences = {
        "helps": f"Helps: {idea} beats {baseline} across {scope} {p}",
        "harms": f"Harms: {idea} loses to {baseline} across {scope} {p}",
        suite.MIXED: f"Mixed: {idea} beats {baseline} in {tally['helps']} of {count} {unit}s, "
        f"and loses in {tally['harms']}",
        "negligible": f"Negligible: {idea} and {baseline} are within the margin in {scope}",
        "inconclusive": f"Inconclusive: no clear difference between {idea} and {baseline} "
        f"across {scope} {p}",
    }
    return sentences[pooled.practical] + rest


def _detail(pooled: suite.Pooled, unit: str) -> str:
    test = pooled.test
    if test is None:
        return "See the findings."
    means = pooled.gains[pooled.weights > 0].mean(axis=1)
    looks = prose.allowances(pooled.cells[0].evidence, test)
    text = (
        f"The pooled gain is {percent(test.estimate)}, {100 * (1 - test.alpha):g}% interval "
        f"{percents(test.ci)} (sign-flip test on {len(test.diffs)} seeds{looks}). The {unit}s' own "
        f"run from {percent(means.min())} to {percent(means.max())}. A gain is the difference as a "
        "share of the two arms' mean distance from the ideal score. If none is known, that is 0, "
        "or a ceiling of 1 or 100 if it is nearer and higher is better."
    )
    for outcome, words in (
        ("helps", "It helps"),
        ("harms", "It harms"),
        (verdict.NOT_JUDGED, "It is not judged"),
    ):
        pairs = zip(pooled.cells, pooled.decisions, strict=True)
        named = [f"[{cell.place}]" for cell, decision in pairs if decision.practical == outcome]
        if named and (outcome != pooled.practical):
            text += f" {words} in {listing(named, 6)}."
    return text


def of(
    pooled: suite.Pooled,
    name: str,
    metrics: Sequence[str],
    step_sizes: Sequence[Mapping[str, Numbers]],
    looks: Sequence[Look],
    how_to_run: str,
    limitations: str,
    unit: str = "cell",
) -> d.Suite:
    """The document of `pooled`, given each cell's metric and chosen step sizes."""
    first = pooled.cells[0].evidence
    test = pooled.test
    headline = _headline(pooled, unit)
    lines = list(speedup.by_line(pooled.cells))
    return d.Suite(
        kind="suite",
        format_version=FORMAT_VERSION,
        name=name,
        headline=headline,
        verdict=f"{headline} {_detail(pooled, unit)}",
        worked=pooled.practical == "helps",
        practical_verdict=pooled.practical,
        comparison=d.PooledTest(
            test.estimate, test.ci, test.p_value, test.diffs, test.exact, records.row_luck(test)
        )
        if test
        else None,
        trends=_trends(pooled, step_sizes),
        speedup=speedup.overall([factor for _, factor in lines]),
        speedups=[d.LineSpeedup(**vars(factor), **place._asdict()) for place, factor in lines],
        findings=pooled.findings,
        cells=[
            _cell(pooled, k, metric, chosen)
            for k, (metric, chosen) in enumerate(zip(metrics, step_sizes, strict=True))
        ],
        n_seeds=pooled.gains.shape[1],
        alpha=first.alpha,
        margin=first.margin,
        margin_binds=first.margin_binds,
        math_passed=first.math_passed,
        looks=looks,
        seeds_seen=first.seen,
        accepted=first.accepted,
        how_to_run=how_to_run,
        limitations=limitations,
        environment=records.environment(),
    )


def chosen_step_sizes(arm: TrainedArm, evidence: ArmEvidence) -> list[float]:
    """The step size that each seed chose; none if the seeds did not tune it."""
    name = evidence.step_size
    if not (name and name in arm.tuning.retuned):
        return []
    return [cast(float, config[name]) for config in arm.configs]


def _step_sizes(study: Study) -> dict[str, list[float]]:
    """Those step sizes, for each role that has them."""
    chosen = map(chosen_step_sizes, study.arms, study.evidence[0].arms.values())
    return {role: sizes for role, sizes in zip(ROLES, chosen, strict=True) if sizes}


def of_trained(done: suite.SuiteStudy, name: str, how_to_run: str, seconds: float) -> d.Suite:
    """The document of a suite that the kit trained."""
    studies = done.studies
    settings = done.studies[0].settings
    limits = [
        f"The verdict and the trends speak of these {len(studies)} cells only.",
        *dict.fromkeys(line for study in studies for line in training.limitations(study)[1:]),
    ]
    metrics = [study.setup.metric for study in studies]
    chosen = list(map(_step_sizes, studies))
    document = of(done.pooled, name, metrics, chosen, done.looks, how_to_run, "\n".join(limits))
    return dataclasses.replace(
        document,
        verdict=document.verdict + training.advice(done.looks, settings),
        seed=settings.seed,
        budget=settings.budget,
        protocol=settings.protocol_name,
        tuned_on="validation",
        runtime_sec=seconds,
        resumed_runs=sum(study.resumed for study in studies),
        environment={**document.environment, **studies[0].setup.environment},
    )
