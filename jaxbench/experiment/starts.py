"""`start_from`: what an earlier report's tuning seeds found for each arm."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from jaxbench.judge.suite import Place
from jaxbench.report.document import ArmRecord
from jaxbench.report.report import Report, document_of, load
from jaxbench.report.suites.document import Suite
from jaxbench.spec.errors import InputError, listing
from jaxbench.spec.space import plain_value
from jaxbench.tuning.walls import Found, Walls

Earlier: TypeAlias = Report | str | os.PathLike[str] | None
Starts: TypeAlias = Mapping[str, Found]


def _opened(source: Earlier) -> Report:
    report = load(Path(source)) if isinstance(source, str | os.PathLike) else source
    if not isinstance(report, Report):
        raise InputError(
            f"start_from needs the folder or the report of a run, race or suite, not a "
            f"{type(report).__name__}."
        )
    return report


def _found(arm: ArmRecord) -> Found:
    """Only `best_cfg` and the walls are read, since no tested seed had a part in them."""
    config = {name: plain_value(name, value) for name, value in (arm.best_cfg or {}).items()}
    walls = {
        name: Walls(*axis.walls, axis.searched, axis.idle) for name, axis in arm.ranges.items()
    }
    return Found(config, walls)


def _by_name(report: Report, names: Collection[str]) -> Starts:
    document = document_of(report)
    if isinstance(document, Suite):
        raise InputError("start_from was given a whole suite. Give one folder from its `cells`.")
    if document.training is None:
        raise InputError(
            f"start_from was given a report of `{document.front.kind}`, which tuned nothing. "
            "Give that of a run, race or suite."
        )
    starts = {arm.name: _found(arm) for arm in document.arms if arm.name in names}
    if not starts:
        raise InputError(
            f"start_from has the arms {listing(repr(arm.name) for arm in document.arms)}, but "
            f"these are {listing(map(repr, names))}. Arms are matched by name: set Arm(name=)."
        )
    return starts


def of_arms(source: Earlier, names: Collection[str]) -> Starts:
    """The starts of those arms that the earlier report has."""
    return {} if source is None else _by_name(_opened(source), names)


def of_cells(source: Earlier, names: Collection[str], places: Sequence[Place]) -> list[Starts]:
    """The starts for each cell of a suite. Of an earlier suite, each takes the most alike cell."""
    report = None if source is None else _opened(source)
    suite = document_of(report) if report else None
    if not (report and isinstance(suite, Suite)):
        return [of_arms(report, names)] * len(places)
    cells = report.cells
    if not cells:
        raise InputError("start_from was given a suite without its `cells`. Give the whole folder.")

    def most_alike(place: Place) -> int:
        likeness = [[a == b for a, b in zip(place, c.place, strict=True)] for c in suite.cells]
        return likeness.index(max(likeness))

    return [_by_name(cells[most_alike(place)], names) for place in places]
