"""A trainer together with its surroundings: the run folder, its lock and the progress bar."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from jaxbench.api import progress
from jaxbench.engine import hosts
from jaxbench.engine.trainer import Trainer
from jaxbench.report import report
from jaxbench.report.document import Document
from jaxbench.storage import folders
from jaxbench.storage.store import Store
from jaxbench.tracks.track import Track


def claimed(out: str | os.PathLike[str] | None) -> contextlib.AbstractContextManager[None]:
    """Keep other commands out of `out`. Of several processes, the first does that."""
    claims = out is not None and hosts.is_primary()
    return folders.claim(Path(out or "")) if claims else contextlib.nullcontext()


@contextlib.contextmanager
def workspace(
    track: Track,
    root: int,
    precision: str | None,
    out: str | os.PathLike[str] | None,
    points: int | None = None,
) -> Iterator[Trainer]:
    """A trainer that saves its work in `out`, which no other command may use meanwhile."""
    store = None if out is None else Store(Path(out))
    with (
        claimed(out),
        progress.bar() as bar,
        Trainer(track, root, precision, store, bar, points) as trainer,
    ):
        yield trainer


def publish(document: Document, out: str | os.PathLike[str] | None) -> report.Report:
    """The report of `document`. Of several processes, only the first writes it."""
    if hosts.is_primary():
        return report.issue(document, out)
    unsaved = report.issue(document, None)
    unsaved.folder = None if out is None else Path(out)
    return unsaved
