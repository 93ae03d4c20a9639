"""Reading each arm's runs from the files, folders or data that a user gives."""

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
from jaxbench.importers.roles import TableRequest
from jaxbench.importers.sources import arrays, folder, logs, mlflow
from jaxbench.importers.sources.base import Logs
from jaxbench.importers.sources.logs import SUFFIX
from jaxbench.spec import direction
from jaxbench.spec.errors import InputError
from jaxbench.tables import files, reader
from jaxbench.tables.table import Table


def _held(source: object) -> object:
    """A source that can be read more than once."""
    if isinstance(source, str | os.PathLike):
        return Path(source)
    if hasattr(source, "read"):
        given = source.read(files.MAX_BYTES + 1)
        return io.BytesIO(given.encode() if isinstance(given, str) else given)
    return source


def _is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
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
        candidates = [[p.name if p.is_dir() else re.sub(SUFFIX, "", p.name) for p in places]]
        for level in range(3):
            candidates.append([p.parents[level].name for p in places if level < len(p.parents)])
        for arm_names in candidates:
            if len(set(filter(None, arm_names))) == len(self._sources):
                return arm_names
        return ["baseline", "idea"][-len(self._sources) :]

    def _read(self, k: int, request: TableRequest) -> Table:
        source = self._sources[k]
        has_steps = bool(request.take or request.select)
        called = (
            ("the baseline's scores", "the idea's scores")[k] if self._sources[1:] else "the table"
        )
        if isinstance(source, Path):
            called = source.name
            if source.is_dir() or logs.is_printed(source, request.metric):
                return folder.read(source, request, self._notation)
        if isinstance(source, Path) and _is_database(source):
            wanted = list(filter(None, (request.metric, request.select)))
            return mlflow.read_database(source, wanted)
        if table := arrays.read(source, called, request.metric, has_steps):
            return table
        given = io.BytesIO(source.getvalue()) if isinstance(source, io.BytesIO) else source
        return reader.read(given, self._notation._replace(log=has_steps), called)

    def _table(self, k: int, request: TableRequest) -> Table:
        source = self._sources[k]
        is_folder = isinstance(source, Path) and source.is_dir()
        needs = TableRequest(
            metric=request.metric, select=request.select, take=request.take and "last"
        )
        if is_folder:
            needs = request._replace(baseline=None, idea=None, take=None)
        return arm_rows.filtered(self._tables(k, needs), dict(request.where))

    def arms(
        self, request: TableRequest, higher_is_better: bool | None, alone: bool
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
            unreduced = [arm_rows.of_one_method(tables[0], called[0], request)]
        elif len(tables) == 1:
            unreduced = arm_rows.in_one_table(tables[0], request)
        else:
            called = [request.baseline or called[0], request.idea or called[1]]
            unreduced = [
                arm_rows.in_own_table(table, name, request)
                for table, name in zip(tables, called, strict=True)
            ]
        if higher_is_better is None:
            higher_is_better = direction_of(unreduced, request.metric)
        if higher_is_better is None and request.metric is None:  # Each run may have a column.
            told = [direction.says_higher(column.name) for column in tables[0].columns]
            if told.count(None) < min(3, len(told) - 3) and len(set(told) - {None}) == 1:
                higher_is_better = True in told
        reduced = [runs.reduced(arm, request, bool(higher_is_better)) for arm in unreduced]
        return reduced, higher_is_better


def direction_of(arms: Sequence[ArmRows], metric: str | None) -> bool | None:
    """Whether higher is better, or None if no name tells.

    The metric's name is asked first, then the score columns', a column that names the metric,
    and the files' names. A source counts only if it says the same for all arms.
    """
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
        counts = sorted({len(arm.table.column(key).distinct()) for arm in arms if key in arm.keys})
        if names.is_a(names.SEED, key):
            kind = "seeds"
        elif key == "run":
            kind = "runs"
        else:
            kind = f"values of {key}"
        return f"{' or '.join(map(str, counts))} {kind}"

    rows = " or ".join(map(str, sorted({len(arm.table.lines) for arm in arms})))
    sizes = [f"{len(arms)} arms" if len(arms) > 1 else f"{len(arms)} arm"]
    sizes += map(counted, arms[0].keys)
    if not arms[0].keys:
        sizes.append(f"{rows} rows")
    what = " × ".join(sizes)
    if origin := getattr(arms[0].table, "origin", ""):
        what += f", from {origin}"
    readings = " or ".join(dict.fromkeys(arm.reading for arm in arms if arm.reading))
    return f"Read as {'; '.join(filter(None, [what, readings, metric]))}."
