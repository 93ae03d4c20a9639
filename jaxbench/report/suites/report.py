"""The `Report` of a suite, which holds its cells' own."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from jaxbench.report import report, serial
from jaxbench.report.page import Page
from jaxbench.report.suites import page
from jaxbench.report.suites.document import Suite, folder_of
from jaxbench.spec.errors import InputError

if TYPE_CHECKING:
    from jaxbench.models.base import Weights
    from jaxbench.report.axes import Plot


class SuiteReport(report.Report):
    """A verdict over many cells."""

    def __init__(
        self, stored: serial.Json, folder: Path | None = None, cells: Sequence[report.Report] = ()
    ) -> None:
        self._stored, self.folder, self._cells = stored, folder, cells
        self._suite = msgspec.convert(stored, Suite)
        if not self._suite.cells:
            raise ValueError("A suite has cells.")

    @property
    def cells(self) -> list[report.Report]:
        """Each cell's own report, in the order of the JSON's `cells`, if the kit trained them."""
        if self._cells or self.folder is None or not (self.folder / "cells").is_dir():
            return list(self._cells)
        return [report.stored_in(self.folder / folder_of(cell.place)) for cell in self._suite.cells]

    def weights(self, arm: str, seed: int = 0) -> "Weights":
        """A suite has none of its own."""
        raise InputError("Weights belong to a cell. Use report.cells[k].weights(arm, seed).")

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the suite's files, and under `cells/` each cell's."""
        for cell, record in zip(self.cells, self._suite.cells, strict=False):
            place = Path(folder, folder_of(record.place))
            if cell.folder is None or cell.folder.resolve() != place.resolve():
                cell.save(place)
        report.Report.save(SuiteReport(self._stored, Path(folder)), folder)

    def _page(self) -> Page:
        return page.of(self._suite, bool(self.folder and (self.folder / "cells").is_dir()))

    def _plots(self) -> "list[Plot]":
        from jaxbench.report.suites import plots

        return plots.of(self._suite)

    def _rows(self) -> list[dict[str, object]]:
        return [
            {
                **cell.place._asdict(),
                "arm": arm.name,
                "seed": seed,
                "score": float("nan") if score is None else score,
            }
            for cell in self._suite.cells
            for arm in (cell.baseline, cell.idea)
            for seed, score in enumerate(arm.full.per_seed)
        ]


def issue(
    suite: Suite, out: str | os.PathLike[str] | None, cells: Sequence[report.Report] = ()
) -> SuiteReport:
    """A report of `suite`, saved in `out`."""
    return report.saved(SuiteReport(serial.strict(suite) | {"files": []}, None, cells), out)
