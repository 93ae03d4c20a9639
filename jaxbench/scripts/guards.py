"""Noticing early that a script is not doing what the experiment needs."""

import fractions
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import cast

from jaxbench.importers import printed
from jaxbench.scripts.execute import LOG
from jaxbench.scripts.scoring import Result, Scoring
from jaxbench.spec import secrets
from jaxbench.spec.errors import InputError
from jaxbench.spec.seeds import Seed
from jaxbench.spec.space import Config, Space, config_key, describe, ranges, step_size_of
from jaxbench.tuning.cost import SEED_CHECKS

_TELLING_DIGITS = 6
"""Two seeds may agree on fewer digits than this by chance, as on an accuracy of 0.98."""


def first_runs(configs: Sequence[Config], space: Space) -> list[int]:
    """The positions of up to three runs that show whether the command works at all.

    Some scripts exit with an error when they diverge. So with a step size, these are the first run
    and the one with the smallest, and `far_smaller` gives the third.
    """
    if not configs:
        return []
    name = step_size_of(space)
    rows = [0, len(configs) // 2, len(configs) - 1]
    if name:
        rows = [0, min(range(len(configs)), key=lambda row: cast(float, configs[row][name]))]
    return list(dict.fromkeys(rows))


def far_smaller(config: Config, space: Space) -> Config | None:
    """`config` with a step size that is too small to diverge; None if it has none."""
    name = step_size_of(space)
    if name is None:
        return None
    return {**config, name: ranges(space)[name].clip(cast(float, config[name]) * 1e-8)}


class TimedOut(InputError):
    """An arm's first runs all ran past their time limit."""


def broken(name: str, failed: Sequence[Result], secret_values: Sequence[str]) -> InputError:
    """The error for an arm whose first runs all failed."""
    first = failed[0]
    count = len(failed)
    what = first.outcome.command or f"the function, with {describe(first.outcome.values)}"
    lines = printed.last_lines(first.folder / LOG, 15)
    tail = "\n".join(f"  {secrets.scrubbed(line, secret_values)[:300]}" for line in lines)
    hint = ""
    if re.search(r"invalid (int value|literal for int)|must be an? int", tail):
        hint = "\nA range gives fractions. List whole numbers instead, as in --tune width=16,32,64."
    kind = TimedOut if all(run.outcome.ending == "timeout" for run in failed) else InputError
    runs = f"{count} runs" if count > 1 else "run"
    output = f"Its output ended:\n{tail}" if tail else "It printed nothing."
    return kind(
        f"The first {runs} of {name} failed. {first.error or 'It diverged.'}\n"
        f"It ran: {what}\n{output}{hint}"
    )


def _curves(results: Iterable[Result]) -> list[object]:
    """All that each run printed of its scores, if it neither failed nor diverged."""
    printed_values = (result.values for result in results if not result.error)
    return [
        scores
        for scores in printed_values
        if all(math.isfinite(values[-1]) for values in scores.values())
    ]


def _digits_of(value: float) -> int:
    """Its significant digits. A ratio of counts, such as 350/360, has only its denominator's."""
    printed_digits = len(f"{abs(value):.12e}".partition("e")[0].replace(".", "").strip("0"))
    if not math.isfinite(value):
        return printed_digits
    for most, tolerance in ((500, 6e-7), (100_000, 1e-13)):
        ratio = fractions.Fraction(value).limit_denominator(most)
        if math.isclose(ratio, value, rel_tol=tolerance):
            return min(printed_digits, len(str(ratio.denominator)))
    return printed_digits


def _digits(result: Result) -> int:
    """How many significant digits its distinct values have, in all."""
    return sum(map(_digits_of, {value for values in result.values.values() for value in values}))


class SeedWatch:
    """Finds out whether an arm's seed has any effect. A fixed seed would make all its runs one.

    Attributes:
        checks: How many runs were made only to find that out.
    """

    def __init__(self, name: str, scoring: Scoring) -> None:
        self._name = name
        self._scoring = scoring
        self._matters = False
        self.checks = 0
        self._runs: dict[object, tuple[Config, dict[Path, Result]]] = {}

    def note(self, runs: Iterable[tuple[Config, Result]]) -> None:
        """Take in finished runs. It raises if seeds have given the very same scores."""
        if self._matters:
            return
        for config, result in runs:
            _, by_folder = self._runs.setdefault(config_key(config), (config, {}))
            by_folder[result.folder] = result
        groups = [list(by_folder.values()) for _, by_folder in self._runs.values()]
        curves_by_group = [_curves(results) for results in groups]
        self._matters = any(curve != curves[0] for curves in curves_by_group for curve in curves)
        if self._matters:
            return
        for results, curves in zip(groups, curves_by_group, strict=True):
            if len(curves) > 1 and _digits(results[0]) >= _TELLING_DIGITS:
                raise InputError(
                    f"{self._name} printed the very same scores on {len(curves)} different seeds, "
                    "so it ignores its seed. Have it use {seed}, or if the seed is fixed in the "
                    "source, use --replace 'seed = 42' 'seed = {seed}'."
                )

    @property
    def doubt(self) -> str | None:
        """What to say if every check has tied, on too few digits to be sure of the cause."""
        groups = [list(results.values()) for _, results in self._runs.values()]
        tied = [results[0] for results in groups if len(_curves(results)) > SEED_CHECKS]
        scores = {result.score(self._scoring.metric, self._scoring.last) for result in tied}
        if self._matters or not self.checks or scores <= {0, 1, 100, self._scoring.ideal}:
            return None
        return (
            f"{self._name} printed the same scores on {SEED_CHECKS + 1} seeds. Either it ignores "
            "its seed, or rounding hides the difference. Print more digits."
        )

    def next_check(self, root: int) -> tuple[Config, Seed] | None:
        """The best configuration so far and a new seed, unless seeds are known to matter.

        Tuning gives every seed other trials, so two seeds would otherwise never meet.
        """
        select = self._scoring.select
        last = self._scoring.last
        sign = -1 if self._scoring.higher_is_better != self._scoring.negated else 1
        if self._matters:
            return None
        ranked = {}
        for config, by_folder in self._runs.values():
            score = next(iter(by_folder.values())).score(select, last)
            if math.isfinite(score):
                ranked[-len(by_folder), sign * score] = config
        if not ranked or self.checks == SEED_CHECKS:
            return None
        self.checks += 1
        return ranked[min(ranked)], Seed(root, 2**29 + self.checks, tuning=True)
