"""`jb.audit`: the kit's own rules, applied to a report from anywhere."""

import dataclasses
import json
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from jaxbench.api.invocation import how_to_run, quoted, written
from jaxbench.judge import audit as rules
from jaxbench.judge import suite, verdict
from jaxbench.judge.evidence import FILE_FINDINGS, Evidence, Finding
from jaxbench.report import records, serial
from jaxbench.report.document import Document, Front, Reach
from jaxbench.report.report import Report, issue
from jaxbench.report.suites import records as suite_records
from jaxbench.report.suites import report as suite_report
from jaxbench.report.suites.document import Suite
from jaxbench.scores import reports
from jaxbench.spec.errors import InputError, listing
from jaxbench.spec.space import is_number
from jaxbench.tables import files

_LIMITS = "Only the report was read. Its code and data were not seen or rerun."


def _misreported(evidence: Evidence, stated: object) -> Iterator[Finding]:
    """Where the report's own statistics differ from those that its scores give."""
    test = evidence.comparison
    if test is None or not isinstance(stated, Mapping):
        return
    p, delta = stated.get("p_value"), stated.get("delta_mean")
    wrong = []
    # A Monte Carlo p-value from a few thousand draws is only this close to the exact one.
    if is_number(p) and abs(p - test.p_value) > 4 * math.sqrt(test.p_value / 2000):
        wrong.append(f"p = {p:.4g} for {test.p_value:.4g}")
    if is_number(delta) and not math.isclose(delta, test.delta_mean, rel_tol=0.01, abs_tol=1e-12):
        wrong.append(f"a mean difference of {delta:.4g} for {test.delta_mean:.4g}")
    found = verdict.statistical(evidence)
    claims = (verdict.BETTER, verdict.WORSE, verdict.NO_DIFFERENCE)
    if stated.get("verdict") in claims and stated["verdict"] != found:
        wrong.append(f"'{stated['verdict']}' for '{found}'")
    if wrong:
        message = f"The report states {listing(wrong)}. Use the figures from its per-seed scores."
        yield Finding("misreported", "warning", None, message)


def _examined(evidence: Evidence, body: Mapping[str, Any]) -> rules.Audit:
    """The rules' findings, with those that `compare` made of a file which the audit cannot see."""
    try:
        stated = msgspec.convert(body.get("findings", []), list[Finding])
    except msgspec.ValidationError:
        stated = []
    own = [
        one for one in stated if one.code in FILE_FINDINGS and one.arm in (None, evidence.idea.name)
    ]
    return rules.examine(evidence, [dataclasses.replace(one, arm=None) for one in own])


def _decision(reading: reports.Reading, found: rules.Audit) -> verdict.Decision:
    evidence, body = reading.family[0], reading.body
    findings = [*found.findings, *_misreported(evidence, body.get("comparison"))]
    signature = body.get("mechanism_signature")
    confirmed = signature.get("confirmed") if isinstance(signature, Mapping) else None
    mechanism = None if confirmed is None else bool(confirmed)
    return verdict.judge(evidence, findings, mechanism, body.get("protocol") == "retune")


def _document(
    name: str, call: str, reading: reports.Reading, audits: list[rules.Audit]
) -> Document:
    family, first = reading.family, reading.family[0]
    decision = _decision(reading, audits[0])
    findings = decision.findings if len(family) == 1 else rules.by_name(family, audits)
    alpha = first.comparison.alpha if first.comparison else 0.05
    basis = records.basis(first, findings, str(reading.body.get("metric", "score")), alpha)
    basis = dataclasses.replace(
        basis, paired=reading.body.get("paired") is not False, looks=reading.looks
    )
    if len(family) == 1:
        return records.of_pair("audit", name, decision, basis, call, _LIMITS)
    outcomes = {
        evidence.idea.name: verdict.judge(evidence, found.findings).practical
        for evidence, found in zip(family, audits, strict=True)
    }
    results = "; ".join(f"{rival}: {outcome}" for rival, outcome in outcomes.items())
    headline, worked = f"Against {first.baseline.name}, {results}.", "helps" in outcomes.values()
    arms = [records.arm(arm) for arm in (first.baseline, *(evidence.idea for evidence in family))]
    return Document(Front("audit", name, headline, headline, worked, call, _LIMITS), basis, arms)


def _of_suite(name: str, call: str, stored: Mapping[str, Any]) -> Suite:
    """Every cell's audit, and the verdict that their scores give together."""
    try:
        stated = msgspec.convert(stored, Suite)
    except msgspec.ValidationError as error:
        raise InputError(f"The suite's report cannot be read ({error}). Give it whole.") from None
    if {arm.full.n for cell in stated.cells for arm in (cell.baseline, cell.idea)} != {
        stated.n_seeds
    }:
        raise InputError(f"The suite's cells lack the scores of its {stated.n_seeds} seeds.")
    shared = {**stored, "mechanism_signature": {"math_check": {"pass": stated.math_passed}}}
    family = [reports.read({**shared, **cell}).family[0] for cell in stored["cells"]]
    audits = list(map(_examined, family, stored["cells"]))
    places = [cell.place for cell in stated.cells]
    pooled = suite.judge(list(map(suite.Cell, places, family, (a.findings for a in audits))))
    own = [cell.metric for cell in stated.cells], [cell.step_sizes for cell in stated.cells]
    found = suite_records.of(
        pooled,
        f"audit of {name}",
        *own,
        stated.looks,
        call,
        _LIMITS,
        "cell" if stated.tuned_on else "data set",
    )
    claims = zip(
        ["the suite", *places], [stated, *stated.cells], [found, *found.cells], strict=True
    )
    wrong = [f"[{where}]" for where, a, b in claims if not _agree(a, b)]
    message = f"The stated verdict or p-value of {listing(wrong)} is not what the scores give."
    misreported = [Finding("misreported", "warning", None, message)] * bool(wrong)
    return dataclasses.replace(
        found,
        findings=[*found.findings, *misreported],
        tuned_on=stated.tuned_on,
        not_checked=list(dict.fromkeys(line for one in audits for line in one.not_checked)),
    )


def _agree(a: Any, b: Any) -> bool:
    first, second = (one.comparison.p_value if one.comparison else 1.0 for one in (a, b))
    return a.practical_verdict == b.practical_verdict and math.isclose(first, second, rel_tol=0.01)


def _load(
    source: Report | Mapping[str, Any] | str | os.PathLike[str],
) -> tuple[str, Mapping[str, Any]]:
    if isinstance(source, Report):
        return "report", source.to_dict()
    if isinstance(source, Mapping):
        return "report", reports.find_json(json.dumps(serial.strict(source)), "The dict")
    path = Path(source)
    path = path / "report.json" if path.is_dir() else path
    return path.name, reports.find_json(files.read_text(path), str(path))


def audit(
    report: Report | Mapping[str, Any] | str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
) -> Report:
    """Recompute a report's statistics from its per-seed scores, and apply every audit rule.

    Args:
        report: A report, a dict, a run folder, or a file that holds a report or a bare
            `bench_report` as JSON, with or without text around it.
        out: A folder for the audit's own report.

    >>> claim = jb.compare({"old": [5, 3, 8, 4, 7, 6], "new": [4, 2, 6, 2, 6, 4]}).to_dict()
    >>> claim["comparison"]["p_value"] = 0.0001
    >>> "misreported" in str(jb.audit(claim))
    True
    """
    name, stored = _load(report)
    call = how_to_run("audit", written(quoted(report)))
    if stored.get("kind") == "suite":
        return suite_report.issue(_of_suite(name, call, stored), out)
    reading = reports.read(stored)
    audits = [_examined(evidence, reading.body) for evidence in reading.family]
    not_checked = list(dict.fromkeys(line for found in audits for line in found.not_checked))
    if reading.family[0].comparison is None:
        not_checked.insert(0, "statistics: they need both arms' per-seed scores.")
    reach = Reach(reading.assumed, not_checked)
    return issue(dataclasses.replace(_document(name, call, reading, audits), reach=reach), out)
