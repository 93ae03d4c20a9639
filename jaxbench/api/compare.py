"""`jb.compare`: a verdict on scores from runs that were trained elsewhere. Does not import JAX."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxbench.api.invocation import how_to_run
from jaxbench.judge.evidence import FILE_FINDINGS
from jaxbench.report import compare as compare_records
from jaxbench.report.report import Report, issue
from jaxbench.scores import arms as arm_rows
from jaxbench.scores import comparisons, logs, pairing, roles
from jaxbench.spec.errors import InputError, require_fraction, unknown
from jaxbench.spec.space import is_number
from jaxbench.tables import reader
from jaxbench.tables.table import Table


class _Default(float):
    """A default that can be told from the same number given by the caller."""


_UNSET_MARGIN = _Default(0.01)


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _default_names(sources: Sequence[Any]) -> list[str]:
    paths = [Path(source).absolute() for source in sources if _is_path(source)]
    for names in ([path.stem for path in paths], [path.parent.name for path in paths]):
        if len(set(filter(None, names))) == len(sources):
            return names
    return ["baseline", "idea"][-len(sources) :]


def _tables(
    sources: Sequence[Any],
    request: roles.Request,
    notation: reader.Notation,
    where: Mapping[str, object],
    higher_is_better: bool,
) -> list[Table]:
    called = ["the table"] if len(sources) == 1 else ["the baseline's scores", "the idea's scores"]
    return [
        logs.of_folder(Path(source), request, notation, higher_is_better, where)
        if _is_path(source) and Path(source).is_dir()
        else arm_rows.filtered(reader.read(source, notation, name), where)
        for source, name in zip(sources, called, strict=True)
    ]


def _arms(
    tables: Sequence[Table], names: Sequence[str], request: roles.Request, alone: bool
) -> list[arm_rows.ArmRows]:
    """The baseline's runs and its rivals', or those of one method `alone`."""
    if alone:
        return [arm_rows.of_one_method(tables[0], names[0], request)]
    if len(tables) == 1:
        return arm_rows.in_one_table(tables[0], request)
    called = request.baseline or names[0], request.idea or names[1]
    return [arm_rows.in_own_table(*own, request) for own in zip(tables, called, strict=True)]


def _metric(arms: Sequence[arm_rows.ArmRows]) -> str | None:
    """The name of the column of scores, if all arms have the same."""
    found = {r.scores if r.table.has_header and r.scores != r.name else None for r in arms}
    return found.pop() if len(found) == 1 else None


def _check(
    sources: Sequence[Any],
    request: roles.Request,
    against: float | None,
    accept: Sequence[str],
    alpha: float,
) -> None:
    for code in accept:
        if code not in FILE_FINDINGS:
            raise unknown("finding to accept:", code, FILE_FINDINGS)
    if request.take not in (None, "last", "best"):
        raise unknown("score to take:", request.take, ("last", "best"))
    if against is None and len(sources) == 1 and _is_path(sources[0]) and Path(sources[0]).is_dir():
        raise InputError(
            f"{sources[0]} is one folder. Give a folder of logs for each method, or a fixed "
            "target with --against."
        )
    if against is not None and not (is_number(against) and math.isfinite(against) and alpha < 0.5):
        raise InputError(
            f"--against takes a finite score, not {against!r}, and an alpha below 0.5."
        )
    if against is not None and (sources[1:] or request.baseline or request.across):
        raise InputError(
            "--against takes the baseline's place. Give one method's scores on one data set."
        )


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
    pair_on: str | Sequence[str] = (),
    across: str | None = None,
    take: str | None = None,
    against: float | None = None,
    accept: str | Sequence[str] = (),
    decimal: str | None = None,
    separator: str | None = None,
    alpha: float = 0.05,
    margin: float = _UNSET_MARGIN,
    out: str | os.PathLike[str] | None = None,
) -> Report:
    """Test per-seed scores. More than two methods are ranked, unless you name two.

    Args:
        source: A wide or long table of all arms, or the baseline's scores: a path, an open file,
            a folder with a log for each run, a DataFrame, a dict of lists, or a list of numbers.
        second: The idea's scores, if `source` has only the baseline's.
        baseline: Its column or method name; with two sources, what to call it.
        idea: Likewise.
        metric: The column of scores, or what to call them.
        higher_is_better: The metric's direction.
        where: Keep only the rows that have these values in these columns.
        unpaired: Use the two-sample test, for runs that share no seeds.
        keep_failed: Count a blank score, or a run that is marked as failed, as the worst score.
        seed_column: The column of seeds, if its name does not say so.
        method_column: Likewise, for methods.
        pair_on: The columns that together tell one run from another.
        across: A column of data sets, over which to give one verdict.
        take: "last" or "best": the score to take from each run's log.
        against: A fixed target to beat, in place of a baseline. The test is one-sided.
        accept: The codes of findings about the file that are not to block the verdict.
        decimal: "." or ",", for files in which that is ambiguous.
        separator: Likewise: ",", ";", "|", "tab", "spaces" (two or more), "space" or "none".
        alpha: The level of the test.
        margin: The share of what the baseline has left to gain within which a difference is
            negligible. Unless you give one, a significant difference is never negligible.
        out: A folder for the report.

    >>> jb.compare({"old": [5, 3, 8, 4, 7, 6], "new": [4, 2, 6, 2, 6, 4]})
    <Report: Helps: new beats old, with 27.3% lower score (p = 0.031).>
    """
    require_fraction("margin", margin, zero=True)
    require_fraction("alpha", alpha)
    sources = [source] if second is None else [source, second]
    pair_on, accept = ([own] if isinstance(own, str) else list(own) for own in (pair_on, accept))
    request = roles.Request(
        baseline, idea, metric, seed_column, method_column, pair_on, across, take
    )
    _check(sources, request, against, accept, alpha)
    notation = reader.Notation(decimal, separator)
    tables = _tables(sources, request, notation, where or {}, higher_is_better)
    arms = _arms(tables, _default_names(sources), request, alone=against is not None)
    notes = [note for runs in arms for note in runs.table.notes]
    if take:
        arms = [logs.taken(runs, take, higher_is_better) for runs in arms]
    if take == "best":
        notes.append("A run's best score flatters it, and the more so the noisier it is.")
    label = _metric(arms) or metric or "score"
    binding = None if margin is _UNSET_MARGIN else float(margin)
    terms = comparisons.Terms(
        higher_is_better, alpha, binding, unpaired, keep_failed, accept, label
    )
    options = {
        **request._asdict(),
        **terms._asdict(),
        "metric": metric,
        "where": where,
        "decimal": decimal,
        "separator": separator,
    }
    given = ", ".join(repr(str(one)) if _is_path(one) else "scores" for one in sources)
    call = how_to_run(
        "compare",
        given,
        **{k: v or None for k, v in options.items()} | {"margin": binding, "against": against},
    )
    if against is not None:
        compared = [comparisons.against(float(against), arms[0], terms)]
    elif across is None:
        compared = [comparisons.of_pair(arms[0], rival, terms) for rival in arms[1:]]
    else:
        parts = [pairing.by_data_set(arms[0], rival, across) for rival in arms[1:]]
        if len(parts) == 1 and comparisons.shares_seeds(parts[0].values(), terms):
            cells = {name: comparisons.of_pair(*pair, terms) for name, pair in parts[0].items()}
            return issue(compare_records.of_data_sets(cells, terms, notes, call), out)
        compared = [comparisons.of_means(own, terms) for own in parts]
    return issue(compare_records.of_methods(compared, terms, notes, call), out)
