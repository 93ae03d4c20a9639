"""A campaign's task and arms, ready to train: as the user gave them, or rebuilt from the ledger."""

import contextlib
import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxbench.campaign import sources, trees
from jaxbench.campaign.events import Begin, Start, Stored
from jaxbench.campaign.ledger_file import LedgerFile
from jaxbench.campaign.sources import Idea
from jaxbench.campaign.training import CampaignTraining, Named
from jaxbench.experiment.data_files import with_earlier_guesses
from jaxbench.scripts.script import Script
from jaxbench.spec import errors
from jaxbench.spec.errors import InputError
from jaxbench.spec.runner import Identity, ScriptOptions, Task, TrackFacts
from jaxbench.spec.runs import AnyArm
from jaxbench.storage import scratch

_HELD = 100
"""Besides champions and near misses, the arms of this many attempts stay at hand for `again`."""


def same_track(a: TrackFacts, b: TrackFacts) -> bool:
    """Whether they agree on all but their names. Release 0.2.0 recorded no sums by column."""
    alike = (a.metric, a.higher_is_better, a.outline) == (b.metric, b.higher_is_better, b.outline)
    pairs = [(a.sums, b.sums), *[(a.column_sums, b.column_sums)] * bool(b.column_sums)]
    return alike and all(np.allclose(*pair, rtol=1e-6, atol=0) for pair in pairs)


def rebuilt(event: Start | Begin, folder: Path) -> Idea:
    """An arm for the engine, from a copy of its files that lasts for as long as it does."""
    with contextlib.ExitStack() as stack:
        idea = sources.rebuild(event, folder, stack.enter_context(scratch.folder()))
        scratch.remove_with(idea.file or idea.arm, stack)
    return idea


class Roster:
    """Gives each arm by the number of its attempt."""

    def __init__(self, log: LedgerFile, of_scripts: ScriptOptions) -> None:
        self.log, self._of_scripts = log, of_scripts
        self._training: CampaignTraining | None = None
        self._given: dict[int, AnyArm] = {}
        self._rebuilt: dict[int, Idea] = {}
        self._secrets: dict[str, str] = {}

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
        self._training = CampaignTraining(task, ledger.start, self.log, self._of_scripts)
        if baseline and not self._adopt(baseline, [0, *ledger.unbeaten]):
            raise self.refusal(f"baseline, {ledger.start.name!r}, or another model, loss or metric")
        if not all(self._adopt(arm, ledger.unbeaten) for arm in champions):
            raise self.refusal(f"champion, {ledger.arm(ledger.champion).name!r}")

    def begin_with(self, training: CampaignTraining, baseline: AnyArm) -> None:
        """Train as the campaign was just started."""
        self._training = training
        self.hold(0, baseline)

    def _another_track(self) -> InputError:
        name = self.log.ledger.start.track.name
        return self.refusal(f"track, {name!r}, with other data or settings")

    @property
    def training(self) -> CampaignTraining:
        """What trains the arms. If no task was given, it is built from the ledger."""
        start, folder = self.log.ledger.start, self.log.folder
        if self._training is None and start.tree:
            scripts = trees.task_of(start.tree)
            self._training = CampaignTraining(scripts, start, self.log, self._of_scripts)
        if self._training is None:
            if start.flags is None:
                raise InputError(
                    f"{folder} was started in Python, so carry it on from there. With its folder "
                    "alone it is opened for reading: give its track and baseline too."
                )
            first = self._rebuild(0)
            flags = start.flags
            if start.format_version < 3 and flags.get("data"):
                flags = with_earlier_guesses(flags, start.track)
            task = sources.task_of(flags, folder, first)
            made = CampaignTraining(task, start, self.log, self._of_scripts)
            if not same_track(task.facts(), start.track):
                if made.identify(first.arm).software == start.identity.software:
                    raise self._another_track()
                warnings.warn(
                    "The track's data are not quite as recorded. The software has changed, and may "
                    "prepare them otherwise, so the campaign carries on.",
                    stacklevel=1,
                )
            self._training = made
        return self._training

    def _rebuild(self, number: int) -> Idea:
        if (found := self._rebuilt.get(number)) is None:
            event, folder = self.log.arm(number), self.log.folder
            try:
                found = self._rebuilt[number] = rebuilt(event, folder)
            except Exception as error:
                raise InputError(
                    f"{event.name} (attempt {number}) can no longer be built. Restore what it "
                    f"needs; a file from beside it goes in {folder / 'missing'}.\n"
                    + errors.account(error)
                ) from None
        return found

    @property
    def first_tree(self) -> Path:
        """The working tree in which the campaign began, or if that is gone, the current folder."""
        return trees.place_of(self.log.ledger.start.stored, self.log.folder)

    def on_snapshot(self, script: Script, stored: Stored, tree: Path | None) -> Script:
        """The script on its stored sources, with the data of `tree` or of the first tree."""
        self._secrets.update(script.secrets)
        first = self.first_tree
        places = filter(None, [self.log.ledger.start.stored.place, stored.place])
        others = [first, trees.place_of(stored, self.log.folder, [first]), *map(Path, places)]
        return trees.frozen(script, stored, self.log.folder, tree or first, others)

    def has(self, number: int) -> bool:
        """Whether the arm is at hand, or can be rebuilt."""
        event = self.log.arm(number)
        return number in self._given or bool(event.stored.script) or sources.can_rebuild(event)

    def script(self, number: int) -> Script:
        """An arm of a working tree, without its sources."""
        self._require(number)
        found: Any = self._given.get(number) or trees.script_in(
            self.log.arm(number).stored, self._secrets
        )
        return found

    def _require(self, number: int) -> None:
        if not self.has(number):
            ledger = self.log.ledger
            name = ledger.arm(number).name
            what = f"{name!r} (attempt {number}) was given in Python, and is not at hand"
            what = f"The champion is now {name!r}" if number == ledger.champion else what
            raise InputError(
                f"{what}. Reopen the campaign in Python, with that arm as "
                f"{'champion=, or in a list there' if number else 'its baseline'}."
            )

    def idea(self, number: int, tree: Path | None = None) -> Idea:
        """An arm, with what the ledger holds of it."""
        self._require(number)
        event = self.log.arm(number)
        if event.stored.tree is not None:
            script = dataclasses.replace(self.script(number), name=event.name)
            arm = self.on_snapshot(script, event.stored, tree)
        elif sources.can_rebuild(event):
            return self._rebuild(number)._replace(
                source=event.source, stored=event.stored, file=None
            )
        else:
            arm = self._given[number]
        return Idea(arm, event.source, event.stored)

    def named(self, number: int, tree: Path | None = None) -> Named:
        """An arm that is about to be trained. One that was given as an object is checked first."""
        arm, event = self.idea(number, tree).arm, self.log.arm(number)
        is_object = not (event.stored.script or sources.can_rebuild(event))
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
        found = [number for number in dict.fromkeys(numbers) if self._is(arm, number)]
        self._given |= dict.fromkeys(found, arm)
        return bool(found)

    def _is(self, arm: AnyArm, number: int, warns: bool = True) -> bool:
        event = self.log.arm(number)
        if isinstance(arm, Script) and (script := trees.script_in(event.stored, dict(arm.secrets))):
            # The recorded identity is no guide, since a secret may have been renewed.
            pair = (self.on_snapshot(one, event.stored, None) for one in (arm, script))
            return len({self.training.identify(one).computation for one in pair}) == 1
        if isinstance(arm, Script):
            arm = self.on_snapshot(arm, event.stored, None)
        own = self.training.identify(arm)
        if event.identity is None or own.computation == event.identity.computation:
            return event.identity is not None
        alike = is_alike(own, event.identity, self.training.identify(arm))
        if alike and warns:
            warnings.warn(
                "The arm's programs cannot be compared with the recorded ones, as the software "
                "has changed or they call Python. Only its names, size and space were checked.",
                stacklevel=1,
            )
        return alike


def is_alike(own: Identity, recorded: Identity, again: Identity) -> bool:
    """Whether an arm whose hash is not the recorded one may still be that arm.

    Other software gives other hashes. So does each tracing of a program with a Python callback,
    which shows in the arm's identity when it is taken `again`.
    """
    return own.outline == recorded.outline and (again != own or own.software != recorded.software)
