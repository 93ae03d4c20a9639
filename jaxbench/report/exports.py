"""Per-seed scores as tidy rows and CSV, and a table as LaTeX."""

import csv
import io
import math
from collections.abc import Mapping, Sequence

from jaxbench.report.benchmarks.document import Benchmark
from jaxbench.report.document import Document
from jaxbench.report.page import TextTable
from jaxbench.report.suites.document import Suite
from jaxbench.report.text import latex_escaped


def rows(document: Document | Suite | Benchmark) -> list[dict[str, object]]:
    """One dict for each arm and seed, and in a suite for each cell. A diverged score is NaN."""
    if isinstance(document, Benchmark):
        return [
            {"track": track, "arm": arm.name, "seed": seed, "score": _float(score)}
            for arm in (document.baseline, *document.arms)
            for track, entry in arm.tracks.items()
            for seed, score in enumerate(entry.scores.per_seed)
        ]
    if isinstance(document, Suite):
        return [
            {**cell.place._asdict(), "arm": arm.name, "seed": seed, "score": _float(score)}
            for cell in document.cells
            for arm in (cell.baseline, cell.idea)
            for seed, score in enumerate(arm.full.per_seed)
        ]
    labels = document.basis.seed_labels
    score_rows = []
    for arm in document.arms:
        for k, score in enumerate(arm.full.per_seed):
            row: dict[str, object] = {"arm": arm.name, "seed": labels[k] if labels else k}
            row["score"] = _float(score)
            if arm.chosen:
                row["validation"] = _float(arm.chosen.per_seed_validation[k])
                row |= {f"cfg_{name}": value for name, value in arm.chosen.per_seed_cfg[k].items()}
                extras = arm.chosen.extra_metrics.items()
                row |= {f"test_{name}": _float(extra.per_seed[k]) for name, extra in extras}
            score_rows.append(row)
    return score_rows


def _float(score: float | None) -> float:
    return math.nan if score is None else score


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell


def as_csv(score_rows: Sequence[Mapping[str, object]]) -> str:
    """Rows as CSV, with all text quoted."""
    names = list(dict.fromkeys(name for row in score_rows for name in row)) or [
        "arm",
        "seed",
        "score",
    ]
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(names)
    writer.writerows([_inert(row.get(name, "")) for name in names] for row in score_rows)
    return buffer.getvalue()


def as_latex(table: TextTable) -> str:
    """`table` as a booktabs tabular."""
    header, *body = (
        " & ".join(map(latex_escaped, row)) + r" \\" for row in (table.header, *table.rows)
    )
    opening = rf"\begin{{tabular}}{{{'l' * len(table.header)}}}"
    lines = [opening, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"
