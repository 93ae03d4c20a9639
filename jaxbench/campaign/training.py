"""What a campaign trains: its screens, its confirmations, and the champion's total gain."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from jaxbench.campaign.events import Start
from jaxbench.campaign.ledger import first_root
from jaxbench.campaign.ledger_file import LedgerFile
from jaxbench.campaign.stopping import Screen
from jaxbench.experiment.growth import grow
from jaxbench.judge.study import Study
from jaxbench.progress import watching
from jaxbench.spec import events
from jaxbench.spec.runner import Identity, Runner, RunnerOptions, ScriptOptions, Task
from jaxbench.spec.runs import AnyArm
from jaxbench.spec.seeds import Seed
from jaxbench.spec.space import Config
from jaxbench.tuning.settings import Settings


class Named(NamedTuple):
    """An arm and what the campaign calls it."""

    name: str
    arm: AnyArm


def place_of(number: int) -> str:
    """An attempt's own folder, within the campaign's."""
    return f"attempts/{number}"


class CampaignTraining:
    """Trains on a campaign's task. On finite data, only confirmations see the sealed test rows.

    Attributes:
        start: The campaign's rules.
        notes: What reports must say about the sealed rows, if there are any.
    """

    def __init__(
        self, task: Task, start: Start, log: LedgerFile, of_scripts: ScriptOptions
    ) -> None:
        seed = Seed(first_root(start.seed), 0, tuning=True)
        self.given_task = task
        self.task, self.sealed, rows = task.can.sealed(seed) or (task, task, 0)
        note = (
            f"Only confirmations are scored on {rows:,} sealed rows, "
            "and the verdicts hold for those."
        )
        self.start = start
        self.notes = [note] if rows else []
        self._log = log
        self._given = of_scripts
        self.listener: events.Listener = events.ignore
        self._screened: dict[int, dict[int, Study]] = {}

    @contextlib.contextmanager
    def watched(self) -> Iterator[Self]:
        """This training with its progress shown. Each notice is given once."""
        said = set[str]()
        shown = copy.copy(self)
        with watching.watched(at_once=self.start.pace.runs_are_dear) as show:

            def listen(event: events.Event) -> None:
                is_idle = isinstance(event, events.StageStarted) and not event.runs
                if not (is_idle or (isinstance(event, events.Notice) and event.text in said)):
                    show(event)
                if isinstance(event, events.Notice):
                    said.add(event.text)

            shown.listener = listen
            if self.start.pace.data_may_change:  # Only the saved runs' keys would show it.
                shown._screened = {}
            yield shown

    @property
    def of_scripts(self) -> ScriptOptions:
        """Where scripts run, for how long, and what they only read."""
        limits = self.start.limits
        read_only = [*limits.read_only, *(self._given.read_only or ())]
        return self._given._replace(timeout=limits.timeout, read_only=read_only or None)

    @contextlib.contextmanager
    def runner(self, folder: Path | None = None, sealed: bool = False) -> Iterator[Runner]:
        """Open a new runner, which sees users' functions as they are now."""
        options = RunnerOptions(0, folder, self.listener, run_flops=self.start.flops or None)
        task = self.sealed if sealed else self.task
        with task.runner(options._replace(of_scripts=self.of_scripts)) as runner:
            notes = (*runner.setup.notes, *self.notes)
            runner.setup = dataclasses.replace(runner.setup, notes=notes)
            yield runner

    def runs_folder(self, number: int) -> Path | None:
        """Where an attempt's runs are kept. Only dear ones are, with their logs."""
        return self._log.folder / place_of(number) if self.start.pace.runs_are_dear else None

    def identify(self, arm: AnyArm) -> Identity:
        """The arm's identity, as its functions are now."""
        with self.runner() as runner:
            return runner.identify(arm)

    def grow(
        self,
        runner: Runner,
        arms: Sequence[Named],
        settings: Settings,
        start: Config | None = None,
        references: bool = True,
    ) -> Iterator[Study]:
        """The study of these arms after each batch. Their names need not differ."""
        keyed: Mapping[str, AnyArm] = {str(k): named.arm for k, named in enumerate(arms)}
        starts = dict.fromkeys(keyed, start) if start else {}
        flops = self.start.flops
        for study in grow(
            runner, keyed, settings, starts, flops=flops, references=references, in_campaign=True
        ):
            named = [
                trained._replace(name=given.name)
                for trained, given in zip(study.arms, arms, strict=True)
            ]
            yield dataclasses.replace(study, arms=named)

    def screened(
        self,
        number: int,
        arm: Callable[[], Named],
        screen: Screen,
        seeds: int,
        turn: Callable[[str], contextlib.AbstractContextManager[None]],
    ) -> Study:
        """A champion on the first of the screening seeds. Its runs are kept for other processes.

        The engine trains a whole screen's at once, so that it opens the saved runs only once.
        """
        studies = self._screened.get(number, {})
        if seeds not in studies:
            for beaten in [k for k in list(self._screened) if k not in self._log.ledger.unbeaten]:
                self._screened.pop(beaten, None)
            settings = dataclasses.replace(screen, seeds=seeds) if screen.dear else screen
            named = arm()
            folder = self.runs_folder(number) or self._log.folder
            with turn("screen"), self.runner(folder) as runner:
                studies = {study.seeds: study for study in self.grow(runner, [named], settings)}
            self._screened[number] = studies
        return studies[seeds]
