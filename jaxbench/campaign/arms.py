"""A campaign's task and arms, ready to train: as the user gave them, or rebuilt from the ledger."""

import abc
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from jaxbench.campaign.events import Begin, Start, Stored, TreeRules
from jaxbench.campaign.ledger_file import LedgerFile
from jaxbench.campaign.sources import Idea, Pending
from jaxbench.campaign.training import CampaignTraining, Named
from jaxbench.exports.export import Export
from jaxbench.judge.evidence import Finding
from jaxbench.project.snapshot import Snapshot
from jaxbench.report.report import Report
from jaxbench.spec import errors
from jaxbench.spec.errors import InputError
from jaxbench.spec.runner import Identity, ScriptOptions, Task, TrackFacts
from jaxbench.spec.runs import AnyArm
from jaxbench.storage import ownership

_HELD = 100
"""Besides champions and near misses, the arms of this many attempts stay at hand for `again`."""


def same_track(a: TrackFacts, b: TrackFacts) -> bool:
    """Whether they agree on all but their names. Release 0.2.0 recorded no sums by column."""
    alike = (a.metric, a.higher_is_better, a.outline) == (b.metric, b.higher_is_better, b.outline)
    pairs = [(a.sums, b.sums)]
    if b.column_sums:
        pairs.append((a.column_sums, b.column_sums))
    return alike and all(np.allclose(*pair, rtol=1e-6, atol=0) for pair in pairs)


class Protection(NamedTuple):
    """The limits that the user asks for on every attempt, named as in `jb.Campaign`."""

    patterns: Sequence[str]
    timeout: float | None
    unprotected: bool


class Arms(abc.ABC):
    """Gives each arm by the number of its attempt. Each kind of campaign has a subclass.

    Attributes:
        kind: As in `Start.kind`.
        names: What the campaign writes in its folder.
    """

    kind: ClassVar[str]
    names: ClassVar[Sequence[str]] = ownership.CAMPAIGN

    def __init__(self, log: LedgerFile, of_scripts: ScriptOptions) -> None:
        self.log = log
        self._of_scripts = of_scripts
        self._training: CampaignTraining | None = None
        self._given: dict[int, AnyArm] = {}
        self._rebuilt: dict[int, Idea] = {}

    @abc.abstractmethod
    def limits(self, task: Task, asked: Protection) -> TreeRules | None:
        """The limits that a new campaign records. It raises for any that do not apply."""

    def first(self, baseline: Idea, name: str) -> Idea:
        """A new campaign's baseline, ready to train."""
        return baseline

    @abc.abstractmethod
    def tried_out(self, baseline: Idea, training: CampaignTraining) -> Start:
        """The first event, once the baseline is known to work from what the campaign keeps."""

    @abc.abstractmethod
    def _recorded_training(self) -> CampaignTraining:
        """What trains on the task that the ledger records."""

    @abc.abstractmethod
    def is_kept_whole(self, event: Start | Begin) -> bool:
        """Whether the arm can be had from the campaign's folder alone."""

    @abc.abstractmethod
    def pending(self, given: AnyArm | str) -> Pending:
        """The idea that the argument of `Campaign.attempt` stands for."""

    @abc.abstractmethod
    def _restored(self, number: int, place: Path | None) -> Idea:
        """An arm that is at hand or kept whole, reading the data in `place` if it reads any."""

    @abc.abstractmethod
    def export(self, total: Report, out: Path, seed: int) -> Export | Path:
        """Write the champion's source, and one of the runs that measured its `total` gain."""

    def place_of(self, stored: Stored) -> Path | None:
        """The folder whose data an earlier attempt read, if it read any."""
        return None

    def name_of(self, idea: Idea, begin: Begin) -> str:
        """What the ledger calls an idea, once it is loaded."""
        return begin.name

    def called(self, arm: AnyArm, name: str) -> AnyArm:
        """The arm as it is trained under this name."""
        return arm

    def tampered(self, stored: Stored, place: Path | None) -> list[str]:
        """The protected files that an attempt has changed."""
        return []

    def doubts_about_a_win(self) -> list[Finding]:
        """The findings that the report of every kept idea must include."""
        return []

    def versions(self, old: Snapshot, new: Snapshot) -> tuple[Snapshot, Snapshot]:
        """The champion's files and the idea's, as a diff should show them."""
        return old, new

    def left_over(self, stored: Stored, folder: Path) -> list[str]:
        """The sources in a folder that would make it another arm than the stored one."""
        return []

    def new_training(self, task: Task, start: Start) -> CampaignTraining:
        """What trains on a task that the user gave."""
        return CampaignTraining(task, start, self.log, self._of_scripts)

    def refusal(self, what: str) -> InputError:
        """The error for a rule or an arm that is not the recorded one."""
        return InputError(
            f"The campaign in {self.log.folder} has another {what}. Changing that would void its "
            "guarantee. Give what was recorded, or start a new campaign in another folder."
        )

    def open(self, task: Task, baseline: AnyArm, champions: Sequence[AnyArm]) -> None:
        """Check a task and arms that the user gave against the ledger, and train with those."""
        ledger = self.log.ledger
        facts = task.facts()
        # Before format 3, the copies of test rows stayed among the training rows.
        had_copies = ledger.start.format_version < 3 and "copies of" in " ".join(facts.notes)
        if not (same_track(facts, ledger.start.track) or had_copies):
            raise self._another_track()
        self._training = self.new_training(task, ledger.start)
        if baseline and not self._adopt(baseline, [0, *ledger.unbeaten]):
            raise self.refusal(f"baseline, {ledger.start.name!r}, or another model, loss or metric")
        if not all(self._adopt(arm, ledger.unbeaten) for arm in champions):
            raise self.refusal(f"champion, {ledger.arm(ledger.champion).name!r}")

    def begin_with(self, training: CampaignTraining, baseline: AnyArm) -> None:
        """Adopt the training and the baseline with which the campaign was just started."""
        self._training = training
        self.hold(0, baseline)

    def _another_track(self) -> InputError:
        name = self.log.ledger.start.track.name
        return self.refusal(f"track, {name!r}, with other data or settings")

    @property
    def training(self) -> CampaignTraining:
        """What trains the arms. If no task was given, it is built from the ledger."""
        if self._training is None:
            self._training = self._recorded_training()
        return self._training

    def has(self, number: int) -> bool:
        """Whether the arm is at hand, or can be rebuilt."""
        return number in self._given or self.is_kept_whole(self.log.arm(number))

    def _require(self, number: int) -> None:
        if not self.has(number):
            ledger = self.log.ledger
            name = ledger.arm(number).name
            if number == ledger.champion:
                what = f"The champion is now {name!r}"
            else:
                what = f"{name!r} (attempt {number}) was given in Python, and is not at hand"
            raise InputError(
                f"{what}. Reopen the campaign in Python, with that arm as "
                f"{'champion=, or in a list there' if number else 'its baseline'}."
            )

    def idea(self, number: int, place: Path | None = None) -> Idea:
        """An arm, with what the ledger holds of it."""
        self._require(number)
        return self._restored(number, place)

    def named(self, number: int, place: Path | None = None) -> Named:
        """An arm that is about to be trained. One that was given as an object is checked first."""
        arm = self.idea(number, place).arm
        event = self.log.arm(number)
        is_object = not self.is_kept_whole(event)
        if is_object and not self._is(self._given[number], number, warns=False):
            raise InputError(
                f"{event.name!r} no longer computes what it did in attempt {number}: a variable "
                "that it reads has changed. Set that back, and bind each idea's values with "
                "functools.partial."
            )
        if event.stored.private and not self._is(arm, number, warns=False):
            raise InputError(
                f"{event.name!r} no longer computes what it did in attempt {number}. Put back "
                f"{errors.listing(event.stored.private)} in {event.stored.place}, which was too "
                "private to copy."
            )
        return Named(event.name, arm)

    def hold(self, number: int, arm: AnyArm) -> None:
        """Keep an arm that was given as an object, since nothing else can give it again."""
        self._given[number] = arm

    def forget_beaten(self) -> None:
        """Let go of the arms that are not likely to be trained again."""
        ledger = self.log.ledger
        needed = {0, *ledger.unbeaten}
        for number in set(self._rebuilt) - needed:
            self._rebuilt.pop(number, None)
        for number in set(self._given) - needed:
            if (
                number < len(ledger.entries) - _HELD
                and not ledger.entries[number - 1].end.near_miss
            ):
                self._given.pop(number, None)

    def _adopt(self, arm: AnyArm, numbers: Sequence[int]) -> bool:
        """Take `arm` for whichever of these recorded arms it is. Returns whether it is any."""
        matching = [number for number in dict.fromkeys(numbers) if self._is(arm, number)]
        self._given |= dict.fromkeys(matching, arm)
        return bool(matching)

    def _is(self, arm: AnyArm, number: int, warns: bool = True) -> bool:
        event = self.log.arm(number)
        identity = self.training.identify(arm)
        if event.identity is None or identity.computation == event.identity.computation:
            return event.identity is not None
        alike = is_alike(identity, event.identity, self.training.identify(arm))
        if alike and warns:
            warnings.warn(
                "The arm's programs cannot be compared with the recorded ones, as the software "
                "has changed or they call Python. Only its names, size and space were checked.",
                stacklevel=1,
            )
        return alike


def is_alike(identity: Identity, recorded: Identity, again: Identity) -> bool:
    """Whether an arm whose hash is not the recorded one may still be that arm.

    Other software gives other hashes. So does each tracing of a program with a Python callback,
    which shows in the arm's identity when it is taken `again`.
    """
    return identity.outline == recorded.outline and (
        again != identity or identity.software != recorded.software
    )
