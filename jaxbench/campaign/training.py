"""What a campaign trains: its screens, its confirmations, and the champion's total gain."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxbench.api import watching
from jaxbench.campaign import screening
from jaxbench.campaign.ledger import SCREEN_SEEDS, Ledger
from jaxbench.judge.looks import until_decided
from jaxbench.judge.study import Study, grow
from jaxbench.protocol.settings import Settings
from jaxbench.spec.experiment import retuned_axes, told_apart
from jaxbench.spec.runner import Runner, RunnerOptions, Task
from jaxbench.spec.runs import AnyArm
from jaxbench.spec.seeds import Seed

TOTAL_SEEDS = 16


class Named(NamedTuple):
    """An arm and what the campaign calls it."""

    name: str
    arm: AnyArm


class CampaignTraining:
    """Trains on a campaign's task. On finite data, only confirmations see the sealed test rows.

    Attributes:
        notes: What reports must say about the sealed rows, if there are any.
    """

    def __init__(self, task: Task, root: int, folder: Path) -> None:
        self.task, self.sealed, rows = task.sealed(Seed(root, 0, tuning=True)) or (task, task, 0)
        note = (
            f"Only confirmations are scored on {rows:,} sealed rows, "
            "and the verdicts hold for those."
        )
        self.notes, self._folder = [note] if rows else [], folder
        self._screened: dict[tuple[AnyArm, int], Study] = {}

    @contextlib.contextmanager
    def runner(
        self, ledger: Ledger | None, sealed: bool = False, folder: Path | None = None
    ) -> Iterator[Runner]:
        """Open a new runner, which sees users' functions as they are now."""
        task, flops = self.sealed if sealed else self.task, ledger.start.flops if ledger else None
        with (
            watching.watched() as listener,
            task.runner(RunnerOptions(0, folder, listener, run_flops=flops)) as runner,
        ):
            runner.setup = dataclasses.replace(
                runner.setup, notes=(*runner.setup.notes, *self.notes)
            )
            yield runner

    def screen_settings(self, ledger: Ledger, *arms: AnyArm) -> Settings:
        """Settings that give all of `arms` the same trials."""
        trials = screening.trials(max(len(retuned_axes(arm, self.task.space(arm))) for arm in arms))
        return Settings(
            SCREEN_SEEDS, ledger.root("screen"), trials=trials, budget=ledger.start.budget
        )

    def champions_screen(self, ledger: Ledger, champion: Named, settings: Settings) -> Study:
        """The champion on the screening seeds. Its runs are kept for other processes too."""
        key = champion.arm, settings.trials or 0
        if key not in self._screened:
            self._screened = {k: own for k, own in self._screened.items() if k[0] is champion.arm}
            with self.runner(ledger, folder=self._folder) as runner:
                (self._screened[key],) = _grow(runner, ledger, [champion], settings)
        return self._screened[key]

    def screen(self, ledger: Ledger, champions: Study, idea: Named, runner: Runner) -> Study:
        """The idea, beside the champion's runs on the screening seeds."""
        (own,) = _grow(runner, ledger, [idea], champions.settings, references=False)
        arms = [*champions.arms, *own.arms]
        names = told_apart(arms[0].name, arms[1].name)
        arms = [arm._replace(name=name) for arm, name in zip(arms, names, strict=True)]
        return until_decided([dataclasses.replace(champions, arms=arms, resumed=0)])

    def confirm(self, ledger: Ledger, arms: list[Named], settings: Settings) -> Study:
        """A whole new experiment, which gives up as soon as the idea is hopeless."""
        with self.runner(ledger, sealed=True) as runner:
            return until_decided(_grow(runner, ledger, arms, settings), screening.hopeless)

    def total(self, ledger: Ledger, baseline: Named, champion: Named) -> Study:
        """The champion against the first baseline, on fresh seeds."""
        settings = Settings(TOTAL_SEEDS, ledger.root("total"), budget=ledger.start.budget)
        with self.runner(ledger) as runner:
            return until_decided(_grow(runner, ledger, [baseline, champion], settings))


def _grow(
    runner: Runner, ledger: Ledger, arms: list[Named], settings: Settings, references: bool = True
) -> Iterator[Study]:
    names = told_apart(arms[0].name, arms[1].name) if arms[1:] else [arms[0].name]
    named = {name: one.arm for name, one in zip(names, arms, strict=True)}
    flops = ledger.start.flops
    return grow(runner, named, settings, flops=flops, references=references, in_campaign=True)
