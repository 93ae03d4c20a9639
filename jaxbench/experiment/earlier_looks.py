"""Which looks at the same question an output folder has already seen."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from jaxbench.experiment.description import Description
from jaxbench.project.stamps import digest
from jaxbench.report import report
from jaxbench.report.document import Document
from jaxbench.spec.runner import Runner
from jaxbench.spec.runs import AnyArm
from jaxbench.stats.power import fewest_pairs
from jaxbench.tuning.settings import Settings

Out = str | os.PathLike[str] | None


def arm_ids(runner: Runner, arms: Iterable[AnyArm]) -> list[str]:
    """A short hash of each arm on its task, by which a later command knows it again."""
    task = runner.task.name, runner.task.epochs, runner.setup.budget, runner.setup.metric
    return [digest(task, runner.identify(arm).computation)[:12] for arm in arms]


def _before(looks: Iterable[tuple[object, int]], this: object, alpha: float) -> list[int]:
    """The seeds of each distinct look that came before this one was first taken.

    A look with too few seeds to reach alpha could give no verdict, and does not count.
    """
    earlier: dict[object, int] = {}
    for look, seeds in looks:
        if look == this:
            break
        if seeds >= fewest_pairs(alpha):
            earlier.setdefault(look, seeds)
    return list(earlier.values())


def _shares_a_pair(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    return len(set(ours) & set(theirs)) > 1 or (len(set(ours)) == 1 and set(ours) == set(theirs))


def seen_by_training(
    out: Out, names: Sequence[str], ids: Sequence[str], settings: Settings
) -> list[int]:
    """The earlier looks at these arms. A report of release 0.3.0 is known by its arms' names."""
    if out is None:
        return []
    looks = []
    for document in report.documents_in(Path(out)):
        if training := document.training:
            theirs = training.arm_ids or [arm.name for arm in document.arms]
            if _shares_a_pair(ids if training.arm_ids else names, theirs):
                asked = training.seeds_asked or str(training.n_seeds)
                looks.append(((training.seed, asked), training.n_seeds))
    return _before(looks, (settings.seed, settings.asked), settings.alpha)


def of_cells(
    description: Description, runners: Sequence[Runner], settings: Settings
) -> tuple[list[list[str]], list[int]]:
    """The ids of each cell's arms, and the earlier looks of the cell that has had the most."""
    ids = []
    seen: list[int] = []
    for cell, runner, folder in zip(description.cells, runners, description.folders, strict=True):
        is_needed = folder or description.options.general.start_from
        ids.append(arm_ids(runner, cell.arms.values()) if is_needed else [])
        seen = max(seen, seen_by_training(folder, list(cell.arms), ids[-1], settings), key=len)
    return ids, seen


def seen_in_scores(out: Out, alpha: float) -> Callable[[Sequence[Sequence[float]]], list[int]]:
    """A function from some arms' scores to the earlier comparisons of fewer or more of them."""
    documents: list[Document] = [] if out is None else list(report.documents_in(Path(out)))

    def seen(scores: Sequence[Sequence[float]]) -> list[int]:
        ours = [frozenset(arm_scores) for arm_scores in scores]
        looks = []
        for document in documents:
            theirs = [frozenset(arm.full.per_seed) - {None} for arm in document.arms]
            nested = [any(a <= b or b <= a for b in theirs if b) for a in ours]
            if document.front.kind == "compare" and sum(nested) > 1:
                seeds = document.arms[-1].full.n
                looks.append((seeds, seeds))  # A comparison of scores is known by its size.
        return _before(looks, len(scores[-1]), alpha)

    return seen
