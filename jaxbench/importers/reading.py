"""From whatever a user gives to each arm's runs."""

import functools
import io
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxbench.importers import arms as arm_rows
from jaxbench.importers import names, runs
from jaxbench.importers.arms import ArmRows
from jaxbench.importers.roles import Request
from jaxbench.importers.sources import arrays, folder, mlflow
from jaxbench.importers.sources.base import Logs
from jaxbench.importers.sources.logs import SUFFIX
from jaxbench.spec import direction
from jaxbench.spec.errors import InputError
from jaxbench.tables import files, reader
from jaxbench.tables.table import Table


def _held(source: Any) -> Any:
    """A source that can be read more than once."""
    if isinstance(source, str | os.PathLike):
        return Path(source)
    if hasattr(source, "read"):
        given = source.read(files.MAX_BYTES + 1)
        return io.BytesIO(given.encode() if isinstance(given, str) else given)
    return source


def _is_database(source: object) -> bool:
    if not (isinstance(source, Path) and source.is_file()):
        return False
    with source.open("rb") as file:
        return file.read(15) == b"SQLite format 3"


class Sources:
    """One source of all arms, or one for each. What has been read is kept for another try."""

    def __init__(self, sources: Sequence[Any], notation: reader.Notation) -> None:
        self._sources = list(map(_held, sources))
        self._notation = notation
        self._tables = functools.cache(self._read)

    def _names(self) -> list[str]:
        """What to call the arms: after their files or folders, or the folders above those."""
        places = [source.absolute() for source in self._sources if isinstance(source, Path)]
        own = [p.name if p.is_dir() else re.sub(SUFFIX, "", p.name) for p in places]
        for found in (
            own,
            *([p.parents[k:][0].name for p in places if p.parents[k:]] for k in range(3)),
        ):
            if len(set(filter(None, found))) == len(self._sources):
                return found
        return ["baseline", "idea"][-len(self._sources) :]

    def _read(self, k: int, request: Request) -> Table:
        source = self._sources[k]
        has_steps = bool(request.take or request.select)
        called = (
            ("the baseline's scores", "the idea's scores")[k] if self._sources[1:] else "the table"
        )
        if isinstance(source, Path):
            called = source.name
            if source.is_dir():
                return folder.read(source, request, self._notation)
        if _is_database(source):
            return mlflow.read_database(
                source, list(filter(None, (request.metric, request.select)))
            )
        if found := arrays.read(source, called, request.metric, has_steps):
            return found
        given = io.BytesIO(source.getvalue()) if isinstance(source, io.BytesIO) else source
        return reader.read(given, self._notation._replace(log=has_steps), called)

    def _table(self, k: int, request: Request) -> Table:
        is_folder = isinstance(source := self._sources[k], Path) and source.is_dir()
        needs = Request(metric=request.metric, select=request.select, take=request.take and "last")
        if is_folder:
            needs = request._replace(baseline=None, idea=None, take=None)
        return arm_rows.filtered(self._tables(k, needs), dict(request.where))

    def arms(
        self, request: Request, higher_is_better: bool | None, alone: bool
    ) -> tuple[list[ArmRows], bool | None]:
        """The baseline's runs and its rivals', or those of one method `alone`.

        It also gives the direction: as stated, or else as the input tells, or else None.
        """
        first = self._sources[0]
        called = self._names()
        is_named = request.method_column or request.baseline or request.idea
        if isinstance(first, Path) and first.is_dir() and not (alone or called[1:] or is_named):
            raise InputError(
                f"{first} is one folder. Give a folder of logs for each method, name two that its "
                "paths or settings hold with --baseline and --idea, or give a target with "
                "--against."
            )
        tables = [self._table(k, request) for k in range(len(self._sources))]
        if isinstance(tables[0], Logs) and request.metric is None:
            request = request._replace(metric=tables[0].metric)
        if alone:
            found = [arm_rows.of_one_method(tables[0], called[0], request)]
        elif len(tables) == 1:
            found = arm_rows.in_one_table(tables[0], request)
        else:
            called = [request.baseline or called[0], request.idea or called[1]]
            found = [
                arm_rows.in_own_table(*own, request) for own in zip(tables, called, strict=True)
            ]
        if higher_is_better is None:
            higher_is_better = direction_of(found, request.metric)
        if higher_is_better is None and request.metric is None:  # Each run may have a column.
            told = [direction.says_higher(column.name) for column in tables[0].columns]
            if told.count(None) < min(3, len(told) - 3) and len(set(told) - {None}) == 1:
                higher_is_better = True in told
        return [
            runs.reduced(one, request, bool(higher_is_better)) for one in found
        ], higher_is_better


def direction_of(arms: Sequence[ArmRows], metric: str | None) -> bool | None:
    """Whether higher is better, by the nearest names that tell it and agree for all arms."""
    table = arms[-1].table
    stated = [c.distinct() for c in table.columns if names.is_a("metric|measure|tag", c.name)]
    has_timesteps = all(rows.table.find("timesteps") for rows in arms)
    if has_timesteps and {rows.scores for rows in arms} == {"results"}:
        return True  # Stable-Baselines3's evaluations are episode rewards.
    for hints in (
        [metric or ""],
        [rows.scores for rows in arms],
        *(values for values in stated if len(values) == 1),
        [os.path.basename(rows.table.source) for rows in arms if metric is None],
    ):
        said = set(map(direction.says_higher, hints))
        if said in ({True}, {False}):
            return said.pop()
    return None


def described(arms: Sequence[ArmRows], metric: str) -> str:
    """The reading in one line, such as "2 arms × 6 seeds, from seed_*/log.csv; val_loss"."""

    def counted(key: str) -> str:
        counts = sorted({len(own.table.column(key).distinct()) for own in arms if key in own.keys})
        kind = (
            "seeds"
            if names.is_a(names.SEED, key)
            else "runs"
            if key == "run"
            else f"values of {key}"
        )
        return f"{' or '.join(map(str, counts))} {kind}"

    rows = " or ".join(map(str, sorted({len(own.table.lines) for own in arms})))
    sizes = [f"{len(arms)} arm{'s' * (len(arms) > 1)}", *(map(counted, arms[0].keys))]
    origin = getattr(arms[0].table, "origin", "")
    what = " × ".join(sizes + [f"{rows} rows"] * (not arms[0].keys)) + f", from {origin}" * bool(
        origin
    )
    readings = " or ".join(dict.fromkeys(own.reading for own in arms if own.reading))
    return f"Read as {'; '.join(filter(None, [what, readings, metric]))}."
