"""`start_from`: where an earlier report's arms were tuned to, and the runs that it saved."""

import itertools
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from jaxbench.judge.suite import Place
from jaxbench.report.document import Document
from jaxbench.report.report import Report, document_of, load
from jaxbench.spec.errors import InputError, listing
from jaxbench.spec.space import Config, plain_value

Earlier: TypeAlias = Report | str | os.PathLike[str] | None


class EarlierArm(NamedTuple):
    """Where an arm's tuning began and ended in an earlier report.

    Attributes:
        id: A hash of the arm on its task; None if the report is too old to have one.
        began_at: None if it began from its own ranges.
    """

    id: str | None
    root: int
    began_at: Config | None
    ended_at: Config


class Starts(NamedTuple):
    """An earlier report's arms by name, and the folder that holds their runs."""

    arms: Mapping[str, EarlierArm] = {}
    folder: Path | None = None

    def configs(self, names: Collection[str], ids: Sequence[str], root: int) -> dict[str, Config]:
        """Where each of these arms begins.

        An unchanged arm begins as it did then, so that it asks for the very runs that were saved.
        """
        configs = {}
        for name, arm_id in zip(names, ids, strict=False):
            earlier = self.arms.get(_plain(name))
            if earlier:
                is_repeated = self.folder and (earlier.id, earlier.root) == (arm_id, root)
                configs[name] = earlier.began_at if is_repeated else earlier.ended_at
        return {name: config for name, config in configs.items() if config}


def _plain(name: str) -> str:
    return name.removesuffix(" (baseline)")


def _opened(source: Earlier) -> Report:
    report = load(Path(source)) if isinstance(source, str | os.PathLike) else source
    if not isinstance(report, Report):
        raise InputError(
            f"start_from needs the folder or the report of a run, race or suite, not a "
            f"{type(report).__name__}."
        )
    return report


def _config(knobs: Mapping[str, object] | None) -> Config:
    return {name: plain_value(name, value) for name, value in (knobs or {}).items()}


def _by_name(report: Report, names: Collection[str]) -> Starts:
    document = document_of(report)
    if not isinstance(document, Document):
        raise InputError(
            f"start_from was given a whole {document.kind}. Give one folder from its `cells`."
        )
    if document.training is None:
        raise InputError(
            f"start_from was given a report of `{document.front.kind}`, which tuned nothing. "
            "Give that of a run, race or suite."
        )
    training = document.training
    arms = {}
    for arm, arm_id in itertools.zip_longest(document.arms, training.arm_ids):
        began_at = _config(arm.chosen.began_at if arm.chosen else None) or None
        arms[_plain(arm.name)] = EarlierArm(arm_id, training.seed, began_at, _config(arm.best_cfg))
    if arms.keys().isdisjoint(map(_plain, names)):
        raise InputError(
            f"start_from has the arms {listing(repr(arm.name) for arm in document.arms)}, but "
            f"these are {listing(map(repr, names))}. Arms are matched by name: set Arm(name=)."
        )
    return Starts(arms, report.folder)


def of_arms(source: Earlier, names: Collection[str]) -> Starts:
    """The starts of those arms that the earlier report has."""
    return Starts() if source is None else _by_name(_opened(source), names)


def of_cells(source: Earlier, names: Collection[str], places: Sequence[Place]) -> list[Starts]:
    """The starts for each cell. Of an earlier suite or benchmark, each takes the most alike."""
    report = None if source is None else _opened(source)
    suite = document_of(report) if report else None
    if report is None or suite is None or isinstance(suite, Document):
        return [of_arms(report, names)] * len(places)
    cells = report.cells
    if not cells:
        raise InputError(f"start_from has a {suite.kind} without its `cells`. Give its folder.")

    def most_alike(place: Place) -> int:
        likeness = [[a == b for a, b in zip(place, c.place, strict=True)] for c in suite.cells]
        return likeness.index(max(likeness))

    return [_by_name(cells[most_alike(place)], names) for place in places]
