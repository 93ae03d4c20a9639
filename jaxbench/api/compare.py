"""`jb.compare`: a verdict on scores from runs that were trained elsewhere. Does not import JAX."""

import functools
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

from jaxbench.experiment import earlier_looks
from jaxbench.experiment.invocation import how_to_run
from jaxbench.importers import arms as arm_rows
from jaxbench.importers import comparisons, reading, roles, units
from jaxbench.importers.advice import Options, advised
from jaxbench.judge.audit import require_known
from jaxbench.report import compare as compare_records
from jaxbench.report.document import Document
from jaxbench.report.report import Report, issue
from jaxbench.report.suites.document import Suite
from jaxbench.spec.errors import InputError, require_fraction, unknown
from jaxbench.spec.space import is_number
from jaxbench.tables import reader


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _metric(arms: Sequence[arm_rows.ArmRows]) -> str | None:
    """The name of the column of scores, if all arms have the same."""
    names = {
        arm.scores if arm.table.has_header and arm.scores != arm.name else None for arm in arms
    }
    return names.pop() if len(names) == 1 else None


def _check(options: Options, sources: int) -> None:
    against = options["against"]
    require_known(options["accept"])
    for name, known in (("take", ("last", "best", "mean")), ("unit", units.UNITS)):
        if options[name] not in (None, *known):
            raise unknown(f"value of --{name}:", options[name], known)
    if options["select"] and options["take"] in ("best", "mean"):
        raise InputError("--select already chooses a step. Leave out --take, or pass --take last.")
    if options["unit"] and not options["across"]:
        raise InputError("--unit chooses between seeds and tasks. Name the tasks with --across.")
    if against is None:
        return
    if not (is_number(against) and math.isfinite(against) and options["alpha"] < 0.5):
        raise InputError(
            f"--against takes a finite score, not {against!r}, and an alpha below 0.5."
        )
    if sources > 1 or options["baseline"] or options["across"]:
        raise InputError(
            "--against takes the baseline's place. Give one method's scores on one data set."
        )


def _document(
    sources: reading.Sources, call: str, out: earlier_looks.Out, options: Options
) -> Document | Suite:
    """Read, pair and test."""
    asked = {name: options[name] for name in roles.TableRequest._fields}
    asked["where"] = tuple((name, str(value)) for name, value in options["where"].items())
    request = roles.TableRequest(**asked)
    against = options["against"]
    arms, higher = sources.arms(request, options["higher_is_better"], alone=against is not None)
    label = _metric(arms) or request.metric or "score"
    given = {
        name: options[name] for name in ("alpha", "margin", "unpaired", "keep_failed", "accept")
    }
    seen = earlier_looks.seen_in_scores(out, options["alpha"])
    terms = comparisons.Terms(higher, metric=label, seen=seen, **given)
    notes = [reading.described(arms, label), *(note for runs in arms for note in runs.table.notes)]
    if against is not None:
        against_target = [comparisons.against(float(against), arms[0], terms)]
        return compare_records.of_methods(against_target, terms, notes, call)
    compared = units.compared(arms, request.across, options["unit"], terms)
    if isinstance(compared, Mapping):
        return compare_records.of_data_sets(compared, terms, notes, call)
    return compare_records.of_methods(compared, terms, notes, call)


def compare(
    source: object,
    second: object = None,
    /,
    *,
    baseline: str | None = None,
    idea: str | None = None,
    metric: str | None = None,
    higher_is_better: bool | None = None,
    where: Mapping[str, object] | None = None,
    unpaired: bool = False,
    keep_failed: bool = False,
    seed_column: str | None = None,
    method_column: str | None = None,
    pair_on: str | Sequence[str] = (),
    across: str | None = None,
    unit: str | None = None,
    take: str | None = None,
    select: str | None = None,
    against: float | None = None,
    accept: str | Sequence[str] = (),
    decimal: str | None = None,
    separator: str | None = None,
    alpha: float = 0.05,
    margin: float | None = None,
    out: str | os.PathLike[str] | None = None,
    command: Sequence[str] = (),
) -> Report:
    """Test per-seed scores. More than two methods are ranked, unless you name two.

    Args:
        source: A wide or long table of all arms, or the baseline's scores: a path, an open file,
            a folder with a log for each run, an MLflow store, a DataFrame, a dict of lists, a list
            of numbers, or an array of `[seed, step, ...]`.
        second: The idea's scores, if `source` has only the baseline's.
        baseline: Its column or method name; with two sources, what to call it.
        idea: Likewise.
        metric: The column of scores, or what to call them.
        higher_is_better: The metric's direction. By default its name tells, and if it does not, the
            verdict is withheld.
        where: Keep only the rows that have these values in these columns.
        unpaired: Use the two-sample test, for runs that share no seeds.
        keep_failed: Count a blank score, or a run that is marked as failed, as the worst score.
        seed_column: The column of seeds, if its name does not say so.
        method_column: Likewise, for methods.
        pair_on: The columns that together tell one run from another.
        across: A column of data sets, over which to give one verdict.
        unit: With `across`, "seed" for a claim about these data sets, or "task" for one about data
            sets like them. By default it is the seed if there are enough.
        take: Which of a run's scores counts: "last", "best", or "mean" if its rows are test items.
        select: A validation score, by which each run's best step or setting is chosen.
        against: A fixed target to beat, in place of a baseline. The test is one-sided.
        accept: The codes of findings that are not to block the verdict.
        decimal: "." or ",", for files in which that is ambiguous.
        separator: Likewise: ",", ";", "|", "tab", "spaces" (two or more), "space" or "none".
        alpha: The level of the test.
        margin: The share of what the baseline has left to gain within which a difference is
            negligible. By default there is none.
        out: A folder for the report.
        command: The words of a `jaxbench` command, for the report to give in place of this call.

    >>> jb.compare({"old": [5, 3, 8, 4, 7, 6], "new": [4, 2, 6, 2, 6, 4]}, metric="loss")
    <Report: Helps: new beats old, with 27.3% lower loss (p = 0.031).>
    """
    require_fraction("margin", margin or 0, zero=True)
    require_fraction("alpha", alpha)
    given = [source] if second is None else [source, second]
    options: dict[str, Any] = {
        "baseline": baseline,
        "idea": idea,
        "metric": metric,
        "higher_is_better": higher_is_better,
        "where": dict(where or {}),
        "unpaired": unpaired,
        "keep_failed": keep_failed,
        "seed_column": seed_column,
        "method_column": method_column,
        "pair_on": (pair_on,) if isinstance(pair_on, str) else tuple(pair_on),
        "across": across,
        "unit": unit,
        "take": take,
        "select": select,
        "against": against,
        "accept": [accept] if isinstance(accept, str) else list(accept),
        "decimal": decimal,
        "separator": separator,
        "alpha": alpha,
        "margin": None if margin is None else float(margin),
    }
    _check(options, len(given))
    subject = ", ".join(repr(str(scores)) if _is_path(scores) else "scores" for scores in given)
    shown = {
        name: value if name in ("margin", "against", "higher_is_better") else value or None
        for name, value in options.items()
    }
    work = functools.partial(
        _document,
        reading.Sources(given, reader.Notation(decimal, separator)),
        how_to_run(command, "compare", subject, shown),
        out,
    )
    return issue(advised(work, options), out)
