"""The documents of scores that were trained elsewhere: one pair, a ranking, or many data sets."""

import dataclasses
from collections.abc import Mapping, Sequence

from jaxbench.importers.comparisons import Compared, Terms
from jaxbench.judge import suite
from jaxbench.judge.decisions import decide
from jaxbench.report import prose, ranking, records
from jaxbench.report.document import Document
from jaxbench.report.suites import records as suite_records
from jaxbench.report.suites.document import Suite

_LIMITS = (
    "Only the scores were seen. Whether both arms were tuned alike, on validation data, is not "
    "checked, and tuning luck is not covered."
)


def _notes(compared: Sequence[Compared], terms: Terms, notes: Sequence[str]) -> list[str]:
    stated = f"Assumed that {records.direction(bool(terms.higher_is_better))}."
    if terms.higher_is_better is None:
        stated = "It is not known which way is better."
    of_pairs = [note for pair in compared for note in pair.notes]
    return list(dict.fromkeys([*notes[:1], stated, *notes, *of_pairs]))


def of_methods(
    compared: Sequence[Compared], terms: Terms, notes: Sequence[str], call: str
) -> Document:
    """One baseline, and one rival or several."""
    decisions = decide([pair.evidence for pair in compared])
    first = decisions[0].evidence
    basis = dataclasses.replace(
        records.basis(decisions, terms.metric),
        notes=_notes(compared, terms, notes),
        paired=bool(first.comparison and first.comparison.diffs),
        seed_labels=compared[0].labels,
    )
    if len(decisions) == 1:
        name = f"{first.idea.name} against {first.baseline.name}"
        return records.of_pair("compare", name, decisions[0], basis, call, _LIMITS)
    method = (
        f"Each rival is tested against {first.baseline.name}; --baseline chooses another. Holm's "
        f"correction for {len(decisions)} rivals applies to the p-values, not the intervals."
    )
    return ranking.document("compare", decisions, basis, call, _LIMITS, method)


def of_data_sets(
    compared: Mapping[str, Compared], terms: Terms, notes: Sequence[str], call: str
) -> Suite:
    """Two methods on the same seeds of several data sets."""
    cells = [
        suite.Cell.audited(suite.Place(name), pair.evidence) for name, pair in compared.items()
    ]
    first = cells[0].evidence
    count = len(cells)
    name = f"{first.idea.name} against {first.baseline.name}"
    limits = f"The verdict speaks of these {count} data sets only.\n{_LIMITS}"
    document = suite_records.of(
        suite.judge(cells), name, [terms.metric] * count, [{}] * count, (), call, limits, "data set"
    )
    notes = [
        *notes,
        "Seeds are the unit. For a claim about data sets like these, pass --unit task.",
    ]
    headline = document.headline + prose.assumption(document.findings, bool(terms.higher_is_better))
    return dataclasses.replace(
        document,
        headline=headline,
        verdict=headline + document.verdict.removeprefix(document.headline),
        notes=_notes(list(compared.values()), terms, notes),
    )
