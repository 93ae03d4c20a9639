"""An experiment as one frozen value, from which it is run, planned and kept as a recipe."""

import abc
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Generic, NamedTuple

from jaxbench.experiment import starts
from jaxbench.experiment.invocation import FROM_PYTHON, Command, Invocation, how_to_run, quoted
from jaxbench.experiment.options import Options
from jaxbench.judge.looks import G
from jaxbench.judge.study import Study
from jaxbench.report.document import CheckRecord
from jaxbench.report.serial import AnyDocument
from jaxbench.spec.events import Listener
from jaxbench.spec.experiment import Check
from jaxbench.spec.runner import Runner, Task
from jaxbench.spec.runs import AnyArm
from jaxbench.storage import ownership


class ArmsOnTask(NamedTuple):
    """Arms by name, the baseline first, and what they are trained on. A suite has several."""

    task: Task
    arms: Mapping[str, AnyArm]


class Session(NamedTuple):
    """An experiment while it is carried out.

    Attributes:
        runners: One for each of the description's cells.
        standard: The standard baseline, if a winner is to meet it.
        math: The result of the idea's math check, if it has one.
        elapsed: Gives the seconds since it began.
    """

    description: "Description"
    runners: Sequence[Runner]
    listener: Listener
    standard: AnyArm | None
    math: CheckRecord | None
    elapsed: Callable[[], float]


class Documents(NamedTuple):
    """What an experiment found, and if it has several cells, what each of them found."""

    whole: AnyDocument
    cells: Sequence[AnyDocument] = ()


class Design(abc.ABC, Generic[G]):
    """Which comparisons the trained arms are for: a pair, a race, a grid or an ablation.

    Attributes:
        names: What it writes in the output folder.
        meets_standard: Whether an optimizer that wins is also set against the standard baseline.
    """

    names: ClassVar[Sequence[str]] = ownership.EXPERIMENT
    meets_standard: bool = False

    def folders(self, out: Path) -> list[Path]:
        """Where each cell keeps its runs."""
        return [out]

    def starts(self, earlier: starts.Earlier, names: Sequence[str]) -> list[starts.Starts]:
        """For each cell, where its arms' searches begin."""
        return [starts.of_arms(earlier, names)]

    def require_trainable(self, cells: Sequence[ArmsOnTask], runners: Sequence[Runner]) -> None:
        """Refuse an arm that cannot be trained, before any is."""
        for cell, runner in zip(cells, runners, strict=True):
            for arm in cell.arms.values():
                runner.describe(arm)

    @abc.abstractmethod
    def judged(self, cells: Sequence[Iterator[Study]], session: Session) -> Iterator[G]:
        """Turn the cells' studies, after each batch of seeds, into this design's comparisons."""

    @abc.abstractmethod
    def documents(self, done: G, session: Session) -> Documents:
        """The documents that report the comparisons, once they are decided."""


@dataclasses.dataclass(frozen=True)
class Description:
    """All that an entry point was asked for.

    Attributes:
        subject: The first arguments of the call, as Python source.
        shown: Its arguments that are not among the shared options, as a report shows them.
        invocation: The call itself, for the recipe; None if no recipe is kept.
        as_written: Whether the claim is only about the arms as they are written, with their limits.
    """

    function: str
    cells: Sequence[ArmsOnTask]
    design: Design  # type: ignore[type-arg]
    options: Options
    subject: str
    shown: Mapping[str, object] = dataclasses.field(default_factory=dict)
    math_check: Callable[[], Check | bool] | None = None
    command: Command = FROM_PYTHON
    invocation: Invocation | None = None
    as_written: bool = False

    @property
    def out(self) -> Path | None:
        """The output folder."""
        out = self.options.general.out
        return None if out is None else Path(out)

    @property
    def folders(self) -> Sequence[Path | None]:
        """Where each cell keeps its runs."""
        return [None] * len(self.cells) if self.out is None else self.design.folders(self.out)

    @property
    def how_to_run(self) -> str:
        """The command or the call that repeats it."""
        general = self.options.general
        arguments = {
            **self.options.settings.given(),
            "precision": general.precision,
            **self.shown,
            "start_from": quoted(general.start_from),
        }
        return how_to_run(self.command.words, self.function, self.subject, arguments)
