"""`jb.audit`: the kit's own rules, applied to a report from anywhere."""

import dataclasses
import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from jaxbench.experiment.invocation import how_to_run, quoted, written
from jaxbench.importers import reports
from jaxbench.judge import suite, verdict
from jaxbench.judge.audit import require_known
from jaxbench.judge.decisions import Decision, decide
from jaxbench.judge.evidence import Evidence, Finding
from jaxbench.report import records, serial
from jaxbench.report.document import Document, Front, Reach
from jaxbench.report.report import Report, issue
from jaxbench.report.suites import records as suite_records
from jaxbench.report.suites.document import CellRecord, Suite
from jaxbench.spec.errors import InputError, listing
from jaxbench.spec.space import is_number
from jaxbench.stats.significance import RowLuck
from jaxbench.tables import files
from jaxbench.tuning.settings import as_codes

_LIMITS = "Only the report was read. Its code and data were not seen or rerun."


def _misreported(evidence: Evidence, stated: object) -> Iterator[Finding]:
    """Where the report's own statistics differ from those that its scores give."""
    test = evidence.comparison
    if test is None or not isinstance(stated, Mapping):
        return
    p = stated.get("p_value")
    delta = stated.get("delta_mean")
    wrong = []
    # A Monte Carlo p-value from a few thousand draws is only this close to the exact one.
    if is_number(p) and abs(p - test.p_value) > 4 * math.sqrt(test.p_value / 2000):
        wrong.append(f"p = {p:.4g} for {test.p_value:.4g}")
    if is_number(delta) and not math.isclose(delta, test.delta_mean, rel_tol=0.01, abs_tol=1e-12):
        wrong.append(f"a mean difference of {delta:.4g} for {test.delta_mean:.4g}")
    computed = verdict.statistical(evidence)
    claims = (verdict.BETTER, verdict.WORSE, verdict.NO_DIFFERENCE)
    if stated.get("verdict") in claims and stated["verdict"] != computed:
        wrong.append(f"'{stated['verdict']}' for '{computed}'")
    if wrong:
        message = f"The report states {listing(wrong)}. Use the figures from its per-seed scores."
        yield Finding("misreported", "warning", None, message)


def _not_checked(decisions: Sequence[Decision]) -> list[str]:
    return list(dict.fromkeys(line for decision in decisions for line in decision.not_checked))


def _of_arms(name: str, call: str, stored: serial.JsonView, accept: Sequence[str]) -> Document:
    """The audit of a run, a race or a comparison."""
    (first, *more), body, assumed, looks = reports.read(stored, accept)
    if not more:
        findings = [*first.findings, *_misreported(first, body.get("comparison"))]
        first = dataclasses.replace(first, findings=findings)
    decisions = decide([first, *more])
    basis = records.basis(decisions, str(body.get("metric", "score")))
    basis = dataclasses.replace(basis, paired=body.get("paired") is not False, looks=looks)
    if more:
        results = "; ".join(
            f"{decision.evidence.idea.name}: {decision.practical}" for decision in decisions
        )
        headline = f"Against {first.baseline.name}, {results}."
        worked = any(decision.worked for decision in decisions)
        front = Front("audit", name, headline, headline, worked, call, _LIMITS)
        document = Document(front, basis, records.arms(decisions))
    else:
        document = records.of_pair("audit", name, decisions[0], basis, call, _LIMITS)
    not_checked = _not_checked(decisions)
    if first.comparison is None:
        not_checked.insert(0, "statistics: they need both arms' per-seed scores.")
    return dataclasses.replace(document, reach=Reach(assumed, not_checked))


def _of_suite(name: str, call: str, stored: serial.JsonView, accept: Sequence[str]) -> Suite:
    """Every cell's audit, and the verdict that their scores give together."""
    try:
        stated = msgspec.convert(stored, Suite)
    except msgspec.ValidationError as error:
        raise InputError(f"The suite's report cannot be read ({error}). Give it whole.") from None
    seed_counts = {arm.full.n for cell in stated.cells for arm in (cell.baseline, cell.idea)}
    if seed_counts != {stated.n_seeds}:
        raise InputError(f"The suite's cells lack the scores of its {stated.n_seeds} seeds.")
    shared = {**stored, "mechanism_signature": {"math_check": {"pass": stated.math_passed}}}
    alone = [decide(reports.read({**shared, **cell}, accept).family)[0] for cell in stored["cells"]]
    places = [cell.place for cell in stated.cells]
    luck = stated.comparison and stated.comparison.row_luck
    cells = [
        suite.Cell(place, decision.evidence, decision.findings)
        for place, decision in zip(places, alone, strict=True)
    ]
    pooled = suite.judge(cells, RowLuck(*luck) if luck else None)
    audited = suite_records.of(
        pooled,
        f"audit of {name}",
        [cell.metric for cell in stated.cells],
        [cell.step_sizes for cell in stated.cells],
        stated.looks,
        call,
        _LIMITS,
        "cell" if stated.tuned_on else "data set",
    )
    wrong = [] if _agree(stated, audited) else ["[the suite]"]
    for claimed, computed in zip(stated.cells, audited.cells, strict=True):
        if not _agree(claimed, computed):
            wrong.append(f"[{claimed.place}]")
    findings = list(audited.findings)
    if wrong:
        message = f"The stated verdict or p-value of {listing(wrong)} is not what the scores give."
        findings.append(Finding("misreported", "warning", None, message))
    return dataclasses.replace(
        audited,
        findings=findings,
        tuned_on=stated.tuned_on,
        not_checked=_not_checked(alone),
    )


def _agree(a: Suite | CellRecord, b: Suite | CellRecord) -> bool:
    first = a.comparison.p_value if a.comparison else 1.0
    second = b.comparison.p_value if b.comparison else 1.0
    return a.practical_verdict == b.practical_verdict and math.isclose(first, second, rel_tol=0.01)


def _load(
    source: Report | serial.JsonView | str | os.PathLike[str],
) -> tuple[str, serial.JsonView]:
    if isinstance(source, Report):
        return "report", source.to_dict()
    if isinstance(source, Mapping):
        return "report", reports.find_json(json.dumps(serial.strict(source)), "The dict")
    path = Path(source)
    path = path / "report.json" if path.is_dir() else path
    return path.name, reports.find_json(files.read_text(path), str(path))


def audit(
    report: Report | serial.JsonView | str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    accept: str | Sequence[str] = (),
    command: Sequence[str] = (),
) -> Report:
    """Recompute a report's statistics from its per-seed scores, and apply every audit rule.

    Args:
        report: A report, a dict, a run folder, or a file that holds a report or a bare
            `bench_report` as JSON, with or without text around it.
        out: A folder for the audit's own report.
        accept: The codes of findings that are not to block the verdict.
        command: As in `jb.compare`.

    >>> losses = {"old": [5, 3, 8, 4, 7, 6], "new": [4, 2, 6, 2, 6, 4]}
    >>> claim = jb.compare(losses, metric="loss").to_dict()
    >>> claim["comparison"]["p_value"] = 0.0001
    >>> "misreported" in str(jb.audit(claim))
    True
    """
    codes = as_codes(accept)
    require_known(codes)
    name, stored = _load(report)
    call = how_to_run(command, "audit", written(quoted(report)), {})
    if stored.get("kind") == "benchmark":
        raise InputError("A benchmark is audited a track at a time. Give a folder of its `cells`.")
    if stored.get("kind") == "suite":
        return issue(_of_suite(name, call, stored, codes), out)
    return issue(_of_arms(name, call, stored, codes), out)
