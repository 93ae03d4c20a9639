"""What a report shows, as plain text and tables that the terminal, Markdown and HTML all draw."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxbench.judge.evidence import Finding, finite_mean
from jaxbench.report import records
from jaxbench.report.prose import interval, number
from jaxbench.report.records import Document
from jaxbench.spec.space import describe


class Table(NamedTuple):
    """Rows of text."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


class Notes(NamedTuple):
    """A list of sentences. The terminal shows those that are `essential`."""

    title: str
    lines: Sequence[str]
    essential: bool = True


class Page(NamedTuple):
    """A report's content, in reading order. `tone` is a practical verdict, or "race"."""

    title: str
    headline: str
    tone: str
    effect: str
    findings: Sequence[Finding]
    results: Table
    details: Sequence[Table]
    notes: Sequence[Notes]
    command: str


def _mean(full: Document) -> str:
    scores = full["per_seed"]
    failed = scores.count(None)
    if not failed:
        spread = "" if full["std"] is None else f" ± {number(full['std'], digits=2)}"
        return number(full["mean"]) + spread
    rest = [score for score in scores if score is not None]
    finite = f"{number(finite_mean(rest))} on {len(rest)}; " if rest else ""
    return f"{finite}{failed} diverged"


def _config(config: Document | None) -> str:
    return "" if config is None else describe(config)


def _without_empty_columns(table: Table) -> Table:
    used = [k for k in range(len(table.header)) if any(row[k] for row in table.rows)]
    rows = [[row[k] for k in used] for row in table.rows]
    return Table(table.title, [table.header[k] for k in used], rows)


def _results(document: Document) -> Table:
    body = records.body(document)
    rows = [
        [arm["name"], _mean(arm["full"]), str(arm["full"]["n"] or ""), _config(arm["best_cfg"])]
        for arm in records.arms(document)
    ]
    rows += [
        [f"({name} predictor)", number(scores["mean"]), "", ""]
        for name, scores in body["references"].items()
    ]
    header = ["arm", f"{body['metric']} ± sd", "seeds", "located at"]
    return _without_empty_columns(Table(f"Results ({body['metric_direction']})", header, rows))


def _ranking(document: Document) -> Table:
    rows = []
    for place, entry in enumerate(document["ranking"], start=1):
        test, own = entry["comparison"], interval(entry["ci"], sign="")
        against = ["", ""]
        if test:
            gap = f"{number(test['estimate'], '+')} {interval(test['ci'])}"
            against = [gap, f"{entry['p_holm']:.2g}"]
        score = _mean(entry) if entry["mean"] is None else f"{number(entry['mean'])} {own}"
        rows.append(
            [str(place), entry["name"], entry["practical_verdict"] or "baseline", score, *against]
        )
    header = ["rank", "arm", "verdict", document["metric"], "minus baseline", "Holm p"]
    level = f"{100 * (1 - document['alpha']):g}% intervals"
    return Table(f"Ranking ({document['metric_direction']}; {level})", header, rows)


def _per_seed(document: Document) -> Table:
    arms = [arm for arm in records.arms(document) if arm["full"]["n"]]
    count = max((arm["full"]["n"] for arm in arms), default=0)
    labels = records.body(document).get("seed_labels") or range(count)
    columns = [
        [number(score, missing="diverged") for score in arm["full"]["per_seed"]] + [""] * count
        for arm in arms
    ]
    rows = [[str(label), *(column[k] for column in columns)] for k, label in enumerate(labels)]
    return Table("Scores by seed", ["seed", *(arm["name"] for arm in arms)], rows)


def _cost(document: Document) -> Table:
    header = ["arm", "parameters", "FLOPs a step", "configurations", "re-tuned", "runs", "seconds"]
    rows = [
        [
            arm["name"],
            f"{cost['parameters']:,}",
            f"{cost['flops_per_step']:,}",
            str(len(arm["sweep"])),
            ", ".join(arm.get("retuned", ())),
            str(cost["runs"]),
            f"{cost['seconds']:.2f}",
        ]
        for arm in records.arms(document)
        if (cost := arm["cost"])
    ]
    return _without_empty_columns(Table("Cost", header, rows))


def _figure(value: Any) -> str:
    if isinstance(value, list):
        return "[" + ", ".join(map(_figure, value[:8])) + (", ...]" if value[8:] else "]")
    return number(value) if isinstance(value, float | None) else json.dumps(value).strip('"')


def _checks(signature: Mapping[str, Any]) -> Iterator[str]:
    checks = [
        ("Math", signature["math_check"], "pass", ("failed", "passed")),
        ("Mechanism", signature, "confirmed", ("not confirmed", "confirmed")),
    ]
    for title, check, key, words in checks:
        if check[key] is not None:
            seen = ", ".join(f"{name} = {_figure(v)}" for name, v in check["observed"].items())
            parts = [f"{title} check {words[check[key]]}.", check["claim"], seen and f"({seen})"]
            yield " ".join(filter(None, parts))


def _setup(body: Document) -> Iterator[str]:
    if "protocol" in body:
        resumed = f", {body['resumed_runs']} of them resumed" if body["resumed_runs"] else ""
        runs = sum(arm["cost"]["runs"] for arm in records.arms(body))
        yield (
            f"{body['track']}, {body['model']}, {body['epochs']} epochs, protocol "
            f"{body['protocol']}: {runs} runs{resumed}, in {body['runtime_sec']:.1f} s."
        )
    yield from body.get("notes", ())


def of(document: Document) -> Page:
    """The page for a document of any kind."""
    body, is_race = records.body(document), document["kind"] == "race"
    signature = body.get("mechanism_signature")
    software = ", ".join(f"{name} {value}" for name, value in body["environment"].items())
    notes = [
        Notes("Checks", list(_checks(signature)) if signature else []),
        Notes("Setup", list(_setup(body))),
        Notes("Assumed", document.get("assumed", [])),
        Notes("Not checked", document.get("not_checked", [])),
        Notes("Limitations", document["limitations"].splitlines()),
        Notes("Environment", [software], essential=False),
    ]
    details = [*([_results(document)] if is_race else []), _per_seed(document), _cost(document)]
    effect = document.get("metrics", {}).get("paired_delta")
    return Page(
        title=f"jaxbench {document['kind']}: {document['name']}",
        headline=document["headline"],
        tone=document.get("practical_verdict", "race"),
        effect=effect or document["verdict"].removeprefix(document["headline"]).strip(),
        findings=[Finding(**finding) for finding in body["findings"]],
        results=_ranking(document) if is_race else _results(document),
        details=[table for table in details if table.rows],
        notes=[section for section in notes if section.lines],
        command=document["how_to_run"],
    )
