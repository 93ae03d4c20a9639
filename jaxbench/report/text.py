"""A page for the terminal and as Markdown. Users' text stays text in both, and in LaTeX."""

import re
import textwrap
from collections.abc import Iterator

from jaxbench.judge.evidence import Finding
from jaxbench.report.page import Page, TextTable
from jaxbench.spec.errors import printable

_WIDTH = 100
_FIXED_SPACES = str.maketrans("\u2007\u2008", "  ")
_LATEX = {
    **{char: "\\" + char for char in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
    "×": r"$\times$",
    "∞": r"$\infty$",
}


def latex_escaped(text: str) -> str:
    """`text` as LaTeX that shows it as it is."""
    return "".join(_LATEX.get(character, character) for character in printable(text))


def label(finding: Finding) -> str:
    """A finding's code and arm."""
    return finding.code + (f" ({finding.arm})" if finding.arm else "")


def _wrapped(text: str, first: str = "") -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent=first,
        subsequent_indent=" " * len(first),
        break_on_hyphens=False,
    )


def _aligned(table: TextTable) -> Iterator[str]:
    header, *rows = (
        [printable(cell.translate(_FIXED_SPACES)) for cell in row]
        for row in (table.header, *table.rows)
    )
    for column in {column for _, column in table.marked}:
        for k, row in enumerate(rows):
            row[column] += "*" if (k, column) in table.marked else " "
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        cells = (
            cell.rjust(width) if k >= table.first_number else cell.ljust(width)
            for k, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        yield "  " + "  ".join(cells).rstrip()
    if table.legend:
        yield _wrapped(table.legend, "  ")


def terminal(page: Page) -> str:
    """The summary, whose first line is the verdict."""
    lines = [printable(page.headline), _wrapped(page.effect), ""]
    if page.results.rows:
        lines += [page.results.title, *_aligned(page.results), ""]
    if page.findings is not None:
        lines.append("Findings" if page.findings else "Findings: none")
        lines += [
            _wrapped(f"{finding.severity} {label(finding)}: {finding.message}", "  - ")
            for finding in page.findings
        ]
    for notes in page.notes:
        if notes.essential:
            lines += [notes.title, *(_wrapped(line, "  - ") for line in notes.lines)]
    return "\n".join(lines)


def escaped(text: str) -> str:
    """`text` as Markdown that shows it as it is."""
    text = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    text = re.sub(r"([\\`*_\[\]|~$#@]|:(?=//)|(?<=www)\.)", r"\\\1", text)
    return re.sub(r"^(\s*\d*)([-+.)=])(?=\s|$)", r"\1\\\2", text)  # It would start a list.


def _table(table: TextTable) -> Iterator[str]:
    yield from (f"## {escaped(table.title)}", "")
    rows = [[escaped(cell.translate(_FIXED_SPACES)).strip() for cell in row] for row in table.rows]
    for k, column in table.marked:
        rows[k][column] = f"**{rows[k][column]}**"
    rules = ["---:" if k >= table.first_number else "---" for k in range(len(table.header))]
    for row, link in zip(rows, table.links, strict=False):
        row[0] = f"[{row[0]}]({link.replace('.html', '.md')})"
    for row in (list(map(escaped, table.header)), rules, *rows):
        yield "| " + " | ".join(row) + " |"
    yield ""
    if table.legend:
        yield from (escaped(table.legend), "")


def _fenced(title: str, code: str, language: str = "") -> list[str]:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return [f"## {title}", "", fence + language, code, fence, ""]


def markdown(page: Page) -> str:
    """The whole page, without its plots."""
    lines = [f"# {escaped(page.title)}", "", f"**{escaped(page.headline)}**", ""]
    lines += [escaped(page.effect), "", "## Findings", ""]
    findings = [
        f"- **{finding.severity}** {escaped(f'{label(finding)}: {finding.message}')}"
        for finding in page.findings or ()
    ]
    lines += [*(findings or ["None."]), ""]
    for table in (page.results, *page.details):
        lines += _table(table)
    for notes in page.notes:
        lines += [f"## {notes.title}", "", *(f"- {escaped(line)}" for line in notes.lines), ""]
    if page.diff:
        lines += _fenced("What it changes", page.diff.rstrip("\n"), "diff")
    return "\n".join([*lines, *_fenced("To reproduce", page.command)])
