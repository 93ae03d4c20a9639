"""From two arms' rows to a tested comparison, with what the file's rules find in it."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxbench.importers import names, pairing, reading
from jaxbench.importers.arms import ArmRows
from jaxbench.importers.rules import metadata, patterns
from jaxbench.importers.rules.base import Case
from jaxbench.importers.sources.base import Logs
from jaxbench.judge.evidence import Evidence, Finding, with_test
from jaxbench.judge.rules import runs as run_rules
from jaxbench.judge.rules.base import Results
from jaxbench.judge.rules.runs import arm_of
from jaxbench.spec import direction
from jaxbench.spec.errors import InputError, listing
from jaxbench.stats import rounding
from jaxbench.tuning.settings import share_after

RULES: Sequence[Callable[[Case], Results]] = (
    metadata.failed_runs,
    run_rules.sentinel,
    run_rules.two_scales,
    patterns.many_scales,
    run_rules.repeated_scores,
    patterns.trend,
    metadata.settings_as_seeds,
    run_rules.unequal_length,
    run_rules.best_checkpoints,
    metadata.unequal_items,
    metadata.best_of_many,
    metadata.unlike_arms,
    metadata.shared_folds,
)


class Terms(NamedTuple):
    """How the user wants the scores judged. None stands for what is unknown or was not given.

    Attributes:
        seen: From the arms' scores to the sizes of the earlier looks at them.
    """

    higher_is_better: bool | None
    alpha: float
    margin: float | None
    unpaired: bool
    keep_failed: bool
    accept: Collection[str]
    metric: str
    seen: Callable[[Sequence[Sequence[float]]], list[int]]


class Compared(NamedTuple):
    """One comparison. `labels` name its pairs, if anything does."""

    evidence: Evidence
    labels: Sequence[str] | None
    notes: list[str]


def _evidence(
    called: Sequence[str], scores: Sequence[np.ndarray], terms: Terms, paired: bool, **design: bool
) -> Evidence:
    baseline, idea = map(arm_of, called, scores)
    seen = terms.seen([baseline.scores, idea.scores])
    plain = Evidence(
        baseline,
        idea,
        bool(terms.higher_is_better),
        None,
        margin=terms.margin or 0.0,
        share=share_after(len(seen)),
        seen=seen,
        accepted=tuple(terms.accept),
        rounding=rounding.step_of([*baseline.scores, *idea.scores]),
    )
    return with_test(dataclasses.replace(plain, **design), terms.alpha, paired)  # type: ignore[arg-type]


def _direction(runs: Sequence[ArmRows], terms: Terms) -> Iterator[Finding]:
    """A finding if the metric's direction is unknown, or its name contradicts what the user
    said."""
    if terms.higher_is_better is None:
        yield Finding("direction", "blocking", None, direction.ask(terms.metric))
    elif reading.direction_of(runs, terms.metric) not in (None, terms.higher_is_better):
        stated = "Higher" if terms.higher_is_better else "Lower"
        message = (
            f"{stated} was said to be better, but the name {terms.metric!r} suggests otherwise."
        )
        yield Finding("direction", "warning", None, message)


def _compared(
    case: Case,
    terms: Terms,
    labels: Sequence[str] | None,
    notes: Sequence[str],
    rules: Sequence[Callable[[Case], Results]] = RULES,
) -> Compared:
    """Count the runs that failed as asked, and apply every rule."""
    notes = list(notes)
    for code in ("failed_runs", "sentinel") if terms.keep_failed else ():
        masks = (
            metadata.marked_failed(case)[0]
            if code == "failed_runs"
            else run_rules.stand_ins(case, True)
        )
        if code not in terms.accept and any(map(np.any, masks)):
            notes.append(f"These runs were taken to have failed: {case.where(masks)}.")
            case = case.failing(masks)
    case = dataclasses.replace(case, courses=metadata.courses(case))
    findings = run_rules.findings(case, rules)
    findings += _direction(case.runs, terms)
    if case.paired and not (labels or case.evidence.target):
        message = (
            "There is no seed column, so scores were paired by row order. If the rows do not "
            "share seeds, pass --unpaired."
        )
        findings.append(Finding("paired_by_row", "warning", None, message))
    elif (
        case.paired
        and case.runs[1:]
        and isinstance(case.runs[0].table, Logs)
        and "run" in case.runs[0].keys
    ):
        message = (
            "No path, log or settings file states a seed, so runs were paired by their names. If "
            "those do not stand for the same seeds, pass --unpaired."
        )
        findings.append(Finding("paired_by_row", "warning", None, message))
    evidence = dataclasses.replace(case.evidence, findings=findings)
    return Compared(evidence, labels, [*notes, *metadata.unused(case)])


def _problems(matched: pairing.Matched) -> list[str]:
    """The columns by which the pairs are different problems, and not only other seeds or steps."""
    alike = "|".join([names.SEED, names.PAIR, names.FOLD, names.REPEAT, names.PROGRESS, r"\d+"])
    steps = matched.labels and names.is_a(rf"({names.STEP}) ?\d+", matched.labels[0])
    return [key for key in matched.by if not (names.is_a(alike, key) or steps)]


def _one_unit(runs: Sequence[ArmRows]) -> None:
    units = {arm.table.column(arm.scores).unit: arm.name for arm in runs}
    if len(units.keys() - {""}) > 1:
        raise InputError(
            "The scores are in different units: "
            f"{listing(f'{name} in {unit}' for unit, name in units.items())}. Put them in one."
        )


def of_pair(baseline: ArmRows, idea: ArmRows, terms: Terms) -> Compared:
    """Two methods, on the same seeds or on their own."""
    _one_unit([baseline, idea])
    for runs in (baseline, idea):
        pairing.seeds_of(runs)
        pairing.scores_of(runs, terms.keep_failed or terms.unpaired)
        pairing.require_several(runs)
    paired = not terms.unpaired
    if paired:
        matched = pairing.by_seed(baseline, idea)
    else:
        matched = pairing.independent(baseline, idea, terms.keep_failed)
    scores = [pairing.scores_of(runs, terms.keep_failed) for runs in matched[:2]]
    notes = list(matched.notes)
    problems = _problems(matched)
    relative = bool(problems) and patterns.spans(scores, 10)
    if relative:
        notes.append("The pairs differ in scale, so each counts by its ratio.")
    for key in problems if matched.by[1:] else ():
        values = matched.baseline.table.column(key).distinct()
        notes.append(
            f"The verdict holds for these {len(values)} values of {key}: {listing(values, 6)}. "
            "--across gives each its own."
        )
    evidence = _evidence([baseline.name, idea.name], scores, terms, paired, relative=relative)
    return _compared(
        Case(evidence, terms.alpha, paired, runs=matched[:2]), terms, matched.labels, notes
    )


def against(target: float, runs: ArmRows, terms: Terms) -> Compared:
    """One method's runs and a fixed figure."""
    labels = pairing.seeds_of(runs)
    scores = pairing.scores_of(runs, terms.keep_failed)
    pairing.require_several(runs)
    called = [f"the target {target:.10g}", runs.name]
    evidence = _evidence(called, [np.full(len(scores), target), scores], terms, True, target=True)
    notes = ["The sign-flip test takes the scores to be spread evenly about their mean."]
    if sd := np.nan_to_num(scores.std(ddof=1)):
        t = (scores.mean() - target) / sd * len(scores) ** 0.5
        notes.append(
            f"Their mean is {scores.mean():.6g}. A one-sided t-test gives t = {t:.4f} and p = "
            f"{special.stdtr(len(scores) - 1, evidence.sign * t):.5g}."
        )
    return _compared(Case(evidence, terms.alpha, runs=[runs]), terms, labels, notes)


def _within(baseline: ArmRows, idea: ArmRows, terms: Terms) -> Compared:
    """One data set's runs, for their scores and findings. Single runs cannot be tested."""
    pair = (baseline, idea)
    _one_unit(pair)
    for runs in pair:
        pairing.seeds_of(runs)
    a, b = (arm_of(runs.name, pairing.scores_of(runs, terms.keep_failed)) for runs in pair)
    case = Case(Evidence(a, b, bool(terms.higher_is_better), None), terms.alpha, False, runs=pair)
    masks, said = metadata.marked_failed(case)
    if said and "failed_runs" not in terms.accept:
        if not terms.keep_failed:
            raise InputError(
                f"In some runs {listing(said)} ({case.where(masks)}). Pass --keep-failed to count "
                "them as the worst, or --accept failed_runs."
            )
        a, b = (
            arm_of(arm.name, np.where(mask, np.nan, arm.scores))
            for arm, mask in zip((a, b), masks, strict=True)
        )
    evidence = dataclasses.replace(case.evidence, baseline=a, idea=b)
    if min(len(a.scores), len(b.scores)) < 2:
        return Compared(evidence, None, metadata.unused(case))
    rules = (
        run_rules.sentinel,
        run_rules.two_scales,
        metadata.settings_as_seeds,
        run_rules.unequal_length,
        run_rules.best_checkpoints,
        metadata.unequal_items,
        metadata.best_of_many,
        metadata.unlike_arms,
    )
    return _compared(
        dataclasses.replace(case, evidence=with_test(evidence, terms.alpha, False)),
        terms,
        None,
        [],
        rules,
    )


def of_means(parts: Mapping[str, tuple[ArmRows, ArmRows]], terms: Terms) -> Compared:
    """Two methods over many data sets, each of which gives one pair of mean scores."""
    if len(parts) < 2:
        raise InputError(f"There is one data set, {listing(parts)}. Leave out --across.")
    by_data_set = {label: _within(*pair, terms) for label, pair in parts.items()}
    means = np.transpose(
        [[arm.mean for arm in compared.evidence.arms.values()] for compared in by_data_set.values()]
    )
    first = next(iter(parts.values()))
    evidence = _evidence([runs.name for runs in first], list(means), terms, True, relative=True)
    findings = [
        dataclasses.replace(finding, message=f"[{label}] {finding.message}")
        for label, compared in by_data_set.items()
        for finding in compared.evidence.findings
        if finding.code != "direction"
    ]
    unit = (
        f"Each of the {len(parts)} data sets is one pair, of mean scores, and counts by its ratio. "
        "So the claim is about data sets like these."
    )
    notes = [unit, *(note for compared in by_data_set.values() for note in compared.notes)]
    evidence = dataclasses.replace(evidence, findings=[*findings, *_direction(first, terms)])
    return Compared(evidence, list(parts), notes)
