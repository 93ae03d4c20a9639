"""The `Report` that every command returns, and its folder."""

import contextlib
import copy
import html
import json
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from jaxbench.report import exports, page, serial, text
from jaxbench.report.benchmarks import page as benchmark_page
from jaxbench.report.benchmarks import table as benchmark_table
from jaxbench.report.benchmarks.document import Benchmark
from jaxbench.report.document import Document
from jaxbench.report.suites import page as suite_page
from jaxbench.report.suites.document import Suite, folder_of
from jaxbench.spec.errors import InputError, MachineError, printable, unknown
from jaxbench.storage import folders, ownership
from jaxbench.tables import files

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from jaxbench.exports.export import Export
    from jaxbench.models.base import Weights
    from jaxbench.report.axes import Plot
    from jaxbench.scripts.script import Script

T = TypeVar("T")

FILES = ("report.json", "report.md", "report.html", "report.csv", "report.tex")
SCRIPTS_OWN_WEIGHTS = (
    "A script saves its own weights: what it writes to {dir} is kept, in the folders that "
    "`run_ids` names. A jb.Function's weights are not kept."
)
_VOLATILE = (
    "runtime_sec",
    "seconds",
    "resumed_runs",
    "how_to_run",
    "files",
    "step_seconds",
    "step_time",
)


class Report:
    """A verdict, such as `run`, `ablate` or `compare` gives. Printing it gives the summary.

    Attributes:
        folder: Where it was saved or loaded from; None if nowhere.

    >>> report = jb.compare({"old": [5, 3, 8, 4, 7, 6], "new": [4, 2, 6, 2, 6, 4]}, metric="loss")
    >>> report.worked, report.to_dict()["comparison"]["p_value"]
    (True, 0.03125)
    """

    def __init__(
        self,
        document: serial.AnyDocument,
        stored: serial.Json,
        folder: Path | None = None,
        cells: Sequence["Report"] = (),
    ) -> None:
        self._document = document
        self._stored = stored
        self._cells = cells
        self.folder = folder

    @property
    def cells(self) -> list["Report"]:
        """Of a trained suite or a benchmark, each cell's or track's report, in the JSON's order."""
        whole = self._document
        folder = self.folder
        if self._cells or isinstance(whole, Document) or not (folder and _has_cells(folder)):
            return list(self._cells)
        return [load(folder / folder_of(cell.place)) for cell in whole.cells]

    @property
    def baseline(self) -> "Script":
        """Of an experiment on scripts, its baseline with its sources as they were then.

        As another experiment's baseline, it uses the runs that this folder has saved.
        """
        from jaxbench.scripts import stored

        if self.folder is None:
            raise InputError("A baseline is kept only by an experiment with out=. Run it again so.")
        return stored.baseline_in(self.folder)

    @property
    def worked(self) -> bool:
        """Whether the idea won, or of several arms whether any beat the baseline."""
        return bool(self._stored["worked"])

    def __str__(self) -> str:
        return text.terminal(self._page())

    def __repr__(self) -> str:
        return f"<Report: {printable(self._stored['headline'])}>"

    def _repr_html_(self) -> str:
        return framed(self.to_html())

    def to_dict(self) -> serial.Json:
        """The contents of `report.json`."""
        return copy.deepcopy(self._stored)

    def to_markdown(self) -> str:
        """The contents of `report.md`."""
        return text.markdown(self._page())

    def to_html(self) -> str:
        """The contents of `report.html`: one file that needs no network."""
        from jaxbench.report import web

        return web.render(self._page(), self._plots)

    def to_csv(self) -> str:
        """The per-seed scores, one row for each arm and seed."""
        return exports.as_csv(exports.rows(self._document))

    def to_latex(self) -> str:
        """The results table, for the booktabs package."""
        if isinstance(self._document, Benchmark):
            return benchmark_table.as_latex(self._document)
        return exports.as_latex(self._page().results)

    def to_frame(self) -> "pd.DataFrame":
        """One row for each arm and seed: its test score, validation score and configuration."""
        import pandas as pd

        return pd.DataFrame(exports.rows(self._document))

    def figures(self) -> "dict[str, Figure]":
        """The report's plots by name, as matplotlib figures."""
        return {plot.name: plot.figure for plot in self._plots()}

    def weights(self, arm: str, seed: int = 0) -> "Weights":
        """The trained weights of the run that `seed` chose, from the folder's checkpoints.

        Args:
            arm: An arm's name, or "baseline" or "idea".
            seed: The seed's position, from 0.
        """
        if not isinstance(self._document, Document):
            raise InputError("Weights belong to a cell. Use report.cells[k].weights(arm, seed).")
        if self._document.training and self._document.training.selected_by:
            raise InputError(SCRIPTS_OWN_WEIGHTS)
        from jaxbench.storage.engine_runs import EngineRuns

        arms = self._document.arms
        named = {"baseline": arms[0], "idea": arms[1]} | {record.name: record for record in arms}
        if arm not in named:
            raise unknown("arm", arm, named)
        chosen = named[arm].chosen
        ids = chosen.run_ids if chosen else ()
        if self.folder is None or not ids or not ids[0]:
            raise InputError("Weights are kept only by a run or race with out=. Run it again so.")
        if seed not in range(len(ids)):
            raise InputError(f"seed must be a position from 0 to {len(ids) - 1}, not {seed!r}.")
        weights = EngineRuns.beside(self.folder).weights(ids[seed])
        if weights is None:
            raise InputError(
                f"The checkpoints in {self.folder} lack this run or are damaged. "
                "Run the experiment again with the same folder."
            )
        return weights

    def export(self, out: str | os.PathLike[str], seed: int = 0) -> "Export":
        """Write the better arm's model, which then predicts with none of the code that made it.

        Args:
            out: A new folder.
            seed: The seed whose run is exported. Choosing it by its test score would flatter it.
        """
        from jaxbench.exports import export, records

        document = self._document
        if not isinstance(document, Document):
            raise InputError(
                f"A {document.kind} has no one model. Run the experiment on one track, with out=."
            )
        self.weights(document.arms[0].name, seed)  # It says what is missing.
        assert self.folder
        kept = export.kept_in(self.folder)
        arm = next((arm for arm in document.arms if arm.name == kept.arm), None)
        if not (arm and arm.chosen and list(arm.chosen.run_ids) == [m.run_id for m in kept.seeds]):
            raise InputError(f"The model in {self.folder} is another report's. Run this one again.")
        facts = arm.name, seed, document.basis.metric, arm.full.per_seed[seed], kept.encoding
        record = records.ExportRecord("export", records.FORMAT_VERSION, *facts, kept.seeds[seed])
        sources = sorted(self.folder.glob("recipe/[0-9]*"))
        export.write(self.folder, Path(out), kept, record, self.weights(arm.name, seed), sources)
        return export.Export(out)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the report's files and its cells'. A different report there moves to `earlier/`."""
        document = self._document
        folder = Path(folder)
        for cell, record in zip(self.cells, getattr(document, "cells", ()), strict=False):
            place = folder / folder_of(record.place)
            if cell.folder is None or cell.folder.resolve() != place.resolve():
                cell.save(place)
        there = Report(document, {**self._stored, "files": _files_of(document)}, folder)
        as_json = json.dumps(there._stored, indent=1, allow_nan=False) + "\n"
        views = (as_json, there.to_markdown(), there.to_html(), there.to_csv(), there.to_latex())
        contents: dict[str, str | bytes] = dict(zip(FILES, views, strict=True))
        if isinstance(document, Benchmark):
            from jaxbench.report.benchmarks import plots

            contents |= plots.as_pdfs(document)
        folders.write(folder, contents, self._is_in)

    def _is_in(self, folder: Path) -> bool:
        try:
            return bool(_lasting(read(folder / FILES[0], dict)) == _lasting(self._stored))
        except InputError:
            return False

    def _page(self) -> page.Page:
        document = self._document
        is_linked = bool(self.folder and _has_cells(self.folder))
        if isinstance(document, Suite):
            return suite_page.of(document, is_linked)
        if isinstance(document, Benchmark):
            return benchmark_page.of(document, is_linked)
        return page.of(document)

    def _plots(self) -> "list[Plot]":
        from jaxbench.report import figures
        from jaxbench.report.benchmarks import plots as benchmark_plots
        from jaxbench.report.suites import plots as suite_plots

        document = self._document
        if isinstance(document, Suite):
            return suite_plots.of(document)
        if isinstance(document, Benchmark):
            return benchmark_plots.of(document)
        return figures.of(document)


def _files_of(document: serial.AnyDocument) -> list[str]:
    return [*FILES, *(ownership.FIGURES if isinstance(document, Benchmark) else ())]


def _has_cells(folder: Path) -> bool:
    return (folder / "cells").is_dir()


def framed(page: str) -> str:
    """A page for a notebook. A frame keeps its styles apart from the notebook's."""
    style = "width:100%;height:44em;border:0"
    return f'<iframe sandbox style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def _lasting(value: object) -> object:
    """`value` without what changes when the same experiment is repeated."""
    if isinstance(value, dict):
        return {name: _lasting(element) for name, element in value.items() if name not in _VOLATILE}
    return [_lasting(element) for element in value] if isinstance(value, list) else value


def document_of(report: Report) -> serial.AnyDocument:
    """The report's typed contents."""
    return report._document


def issue(
    document: serial.AnyDocument,
    out: str | os.PathLike[str] | None,
    cells: Sequence[Report] = (),
    pages: bool = True,
) -> Report:
    """The report of `document`, saved in `out`. Without `pages`, only its JSON is saved.

    On a full disk it warns, so that the result survives, and the report's `folder` is None.
    """
    document = serial.finite(document)
    report = Report(document, serial.to_json(document) | {"files": []}, None, cells)
    if out is not None:
        stored = report._stored | {"files": _files_of(document) if pages else [FILES[0]]}
        try:
            if pages:
                report.save(out)
            else:
                folders.write(Path(out), {FILES[0]: json.dumps(stored)}, lambda _: False)
            report.folder = Path(out)
            report._stored = stored
        except MachineError as error:
            warnings.warn(str(error), stacklevel=1)
    return report


def load(path: Path) -> Report:
    """The report in a folder, or in a JSON file."""
    file = path / FILES[0] if path.is_dir() else path
    file = file.with_name(FILES[0]) if file.name in FILES else file
    return read(file, lambda stored: Report(serial.from_json(stored), stored, file.parent))


def documents_in(folder: Path) -> Iterator[Document]:
    """The readable reports that have been written to `folder`, from the first on."""
    earlier = (place for place in (folder / folders.EARLIER).glob("*") if place.name.isdigit())
    for place in (*sorted(earlier, key=lambda place: int(place.name)), folder):
        with contextlib.suppress(InputError):
            document = load(place)._document
            if isinstance(document, Document):
                yield document


def read(file: Path, restore: Callable[[serial.Json], T]) -> T:
    """What `restore` makes of one of the kit's JSON files, if this release knows its format."""
    not_ours = InputError(
        f"{file} is not a whole jaxbench report. For one from another tool, use `jaxbench audit`."
    )
    content = files.read_text(file)
    try:
        stored = json.loads(content)
        version = serial.version_of(stored)
        if version <= serial.FORMAT_VERSION:
            return restore(stored)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, msgspec.ValidationError):
        raise not_ours from None
    raise InputError(f"{file} has format {version}, from a newer jaxbench. Upgrade to read it.")
