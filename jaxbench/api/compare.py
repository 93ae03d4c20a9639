"""`jb.compare`: a verdict on scores from runs that were trained elsewhere. Does not import JAX."""

import dataclasses
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxbench.api.invocation import how_to_run
from jaxbench.judge import audit as rules
from jaxbench.judge import verdict
from jaxbench.judge.evidence import ArmEvidence, Evidence, Finding, compare_scores
from jaxbench.report import records
from jaxbench.report.report import Report, issue
from jaxbench.spec.errors import InputError, require_fraction
from jaxbench.tables import pairing, reader, scores

_HIGHER = "acc(uracy)?|rewards?|returns?|au(ro)?c|f1|precision|recall|bleu|r2|m?iou|psnr|success"
_LOWER = "loss|err|error|r?mse|mae|perplexity|ppl|nll|wer|fid|regret|latency"


class _Default(float):
    """A default that can be told from the same number given by the caller."""


_UNSET_MARGIN = _Default(0.01)


def _suggests(words: str, name: str) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return bool(re.search(rf"(?<![a-z])({words})(?![a-z])", spaced))


def _direction_findings(names: Sequence[str], higher_is_better: bool) -> Iterator[Finding]:
    """A warning if the first of `names` that suggests a direction suggests the other one."""
    for name in names:
        higher, lower = _suggests(_HIGHER, name), _suggests(_LOWER, name)
        if higher != lower and higher != higher_is_better:
            assumed, fix = ("higher", "Leave out") if higher_is_better else ("lower", "Pass")
            message = (
                f"{assumed.capitalize()} was taken to be better, but the name {name!r} suggests "
                f"the opposite. {fix} --higher-is-better if so: it reverses the verdict."
            )
            yield Finding("direction", "warning", None, message)
        if higher or lower:
            return


def _default_names(sources: Sequence[Any]) -> list[str]:
    paths = [Path(source) for source in sources if isinstance(source, str | os.PathLike)]
    for names in ([path.stem for path in paths], [path.parent.name for path in paths]):
        if len(set(filter(None, names))) == 2:
            return names
    return ["baseline", "idea"]


def _find_runs(
    sources: Sequence[Any],
    request: scores.Request,
    where: Mapping[str, object],
    decimal: str | None,
) -> tuple[scores.Runs, scores.Runs, list[str]]:
    called = ["the table"] if len(sources) == 1 else ["the baseline's scores", "the idea's scores"]
    tables = [
        scores.filtered(reader.read(source, decimal, name), where)
        for source, name in zip(sources, called, strict=True)
    ]
    notes = [note for table in tables for note in table.notes]
    if len(tables) == 1:
        baseline, idea, more = scores.in_one_table(tables[0], request)
        return baseline, idea, notes + more
    names = _default_names(sources)
    baseline, first = scores.in_own_table(tables[0], request.baseline or names[0], request)
    idea, second = scores.in_own_table(tables[1], request.idea or names[1], request)
    return baseline, idea, notes + first + second


def compare(
    source: Any,
    second: Any = None,
    /,
    *,
    baseline: str | None = None,
    idea: str | None = None,
    metric: str | None = None,
    higher_is_better: bool = False,
    where: Mapping[str, object] | None = None,
    unpaired: bool = False,
    keep_failed: bool = False,
    seed_column: str | None = None,
    method_column: str | None = None,
    decimal: str | None = None,
    alpha: float = 0.05,
    margin: float = _UNSET_MARGIN,
    out: str | os.PathLike[str] | None = None,
) -> Report:
    """Test per-seed scores.

    Args:
        source: A wide or long table of both arms, or the baseline's scores: a CSV, TSV, JSON,
            JSON Lines or xlsx file, a DataFrame, a dict of lists, or a list of numbers.
        second: The idea's scores, if `source` has only the baseline's.
        baseline: Its column or method name; with two sources, what to call it.
        idea: Likewise.
        metric: The column of scores, or what to call them.
        higher_is_better: The metric's direction.
        where: Keep only the rows that have these values in these columns.
        unpaired: Use the two-sample test, for runs that share no seeds.
        keep_failed: Count a blank score as a failed run, which loses, and not as an error.
        seed_column: The column of seeds, if its name does not say so.
        method_column: Likewise, for methods.
        decimal: "." or ",", for files in which that is ambiguous.
        alpha: The level of the test.
        margin: The share of what the baseline has left to gain within which a difference is
            negligible. Unless you give one, a significant difference is never negligible.
        out: A folder for the report.

    >>> jb.compare({"old": [3, 4, 5, 6, 7, 8], "new": [2, 2, 4, 4, 6, 6]})
    <Report: Helps: new beats old, with 27.3% lower score (p = 0.031).>
    """
    require_fraction("margin", margin, zero=True)
    sources = [source] if second is None else [source, second]
    request = scores.Request(baseline, idea, metric, seed_column, method_column)
    ours, theirs, notes = _find_runs(sources, request, where or {}, decimal)
    columns = [runs.scores.name for runs in (ours, theirs) if runs.table.has_header]
    if not (baseline and idea) and all(
        any(_suggests(words, name) for name in columns) for words in (_HIGHER, _LOWER)
    ):
        raise InputError(
            f"{' and '.join(columns)} look like two metrics, not two methods. "
            "Give the other method's scores too, and name one metric with --metric."
        )
    matched = (pairing.independent if unpaired else pairing.by_seed)(ours, theirs, keep_failed)
    a, b = (
        ArmEvidence(runs.name, tuple(values.tolist()), float(np.mean(values)))
        for runs, values in ((ours, matched.baseline), (theirs, matched.idea))
    )
    test = compare_scores(a.scores, b.scores, higher_is_better, alpha, paired=not unpaired)
    binds = margin is not _UNSET_MARGIN
    evidence = Evidence(a, b, higher_is_better, test, margin=float(margin), margin_binds=binds)
    label = columns[0] if len(columns) == 2 and columns[0] == columns[1] else metric or "score"
    hints = [label, *columns, ours.table.source, theirs.table.source]
    findings = [*rules.examine(evidence).findings, *_direction_findings(hints, higher_is_better)]
    if not unpaired and matched.seeds is None:
        message = (
            "There is no seed column, so scores were paired by row order. If the rows do not "
            "share seeds, pass --unpaired."
        )
        findings.append(Finding("paired_by_row", "warning", None, message))
    stated = f"Assumed that {records.direction(higher_is_better)}."
    given = [repr(str(s)) if isinstance(s, str | os.PathLike) else "scores" for s in sources]
    flags = {"higher_is_better": higher_is_better, "unpaired": unpaired, "keep_failed": keep_failed}
    options = request._asdict() | {name: value or None for name, value in flags.items()}
    call = how_to_run(
        "compare",
        ", ".join(given),
        **options,
        where=where,
        decimal=decimal,
        alpha=alpha,
        margin=margin if binds else None,
    )
    basis = dataclasses.replace(
        records.basis(evidence, findings, label, alpha),
        notes=[stated, *notes, *matched.notes],
        paired=not unpaired,
        seed_labels=matched.seeds,
    )
    limits = (
        "Only the scores were seen. Whether both arms were tuned alike, on validation data, is not "
        "checked, and tuning luck is not covered."
    )
    name, decision = f"{b.name} against {a.name}", verdict.judge(evidence, findings)
    return issue(records.of_pair("compare", name, decision, basis, call, limits), out)
