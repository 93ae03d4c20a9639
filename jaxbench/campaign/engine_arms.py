"""A campaign's arms for the engine: idea files, optimizers' names and objects."""

import contextlib
import shutil
import warnings
from collections.abc import Mapping
from pathlib import Path

from jaxbench.campaign import handover, sources
from jaxbench.campaign.arms import Arms, Protection, is_alike, same_track
from jaxbench.campaign.events import Begin, Start, TreeRules
from jaxbench.campaign.sources import Idea, Pending
from jaxbench.campaign.training import CampaignTraining
from jaxbench.earlier.defaults import with_earlier_guesses
from jaxbench.exports.export import Export
from jaxbench.project import kinds, snapshot
from jaxbench.project.snapshot import Snapshot
from jaxbench.report.report import Report
from jaxbench.spec import errors
from jaxbench.spec.errors import InputError
from jaxbench.spec.experiment import arm_name
from jaxbench.spec.runner import Task
from jaxbench.spec.runs import AnyArm
from jaxbench.storage import scratch


def rebuilt(event: Start | Begin, folder: Path) -> Idea:
    """An arm for the engine, from a copy of its files that lasts for as long as it does."""
    with contextlib.ExitStack() as stack:
        idea = sources.rebuild(event, folder, stack.enter_context(scratch.folder()))
        scratch.remove_with(idea.file or idea.arm, stack)
    return idea


class EngineArms(Arms):
    """An arm that came from a file or a name is built again from the ledger when it is needed."""

    kind = "engine"

    def limits(self, task: Task, asked: Protection) -> TreeRules | None:
        if asked.patterns or asked.timeout:
            raise InputError("protect and timeout are for a campaign on a script. Leave them out.")
        return None

    def tried_out(self, baseline: Idea, training: CampaignTraining) -> Start:
        start = training.start
        if not baseline.file:
            return start
        folder = self.log.folder
        task = training.given_task
        try:
            again = rebuilt(start, folder)
            facts = (
                sources.task_of(start.flags, folder, again).facts() if start.flags else task.facts()
            )
            identity = training.identify(again.arm)
        except (Exception, SystemExit) as error:
            raise InputError(
                "The baseline cannot be built from the campaign's copy of its files. Put what it "
                f"reads in its own folder.\n{errors.account(error)}"
            ) from None
        same = identity == start.identity or is_alike(
            identity, start.identity, training.identify(again.arm)
        )
        if not (same and same_track(facts, start.track)):
            raise InputError(
                "The baseline's file computes something else each time that it is run. Seed its "
                "random constants and data, as with np.random.default_rng(0)."
            )
        return start

    def _recorded_training(self) -> CampaignTraining:
        start = self.log.ledger.start
        folder = self.log.folder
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
        training = CampaignTraining(task, start, self.log, self._of_scripts)
        if not same_track(task.facts(), start.track):
            if training.identify(first.arm).software == start.identity.software:
                raise self._another_track()
            warnings.warn(
                "The track's data are not quite as recorded. The software has changed, and may "
                "prepare them otherwise, so the campaign carries on.",
                stacklevel=1,
            )
        return training

    def _rebuild(self, number: int) -> Idea:
        idea = self._rebuilt.get(number)
        if idea is None:
            event = self.log.arm(number)
            folder = self.log.folder
            try:
                idea = rebuilt(event, folder)
            except Exception as error:
                raise InputError(
                    f"{event.name} (attempt {number}) can no longer be built. Restore what it "
                    f"needs; a file from beside it goes in {folder / 'missing'}.\n"
                    + errors.account(error)
                ) from None
            self._rebuilt[number] = idea
        return idea

    def is_kept_whole(self, event: Start | Begin) -> bool:
        return sources.can_rebuild(event)

    def pending(self, given: AnyArm | str) -> Pending:
        return sources.pending(given, self.training.task)

    def _restored(self, number: int, place: Path | None) -> Idea:
        event = self.log.arm(number)
        if not sources.can_rebuild(event):
            return Idea(self._given[number], event.source, event.stored)
        return self._rebuild(number)._replace(source=event.source, stored=event.stored, file=None)

    def name_of(self, idea: Idea, begin: Begin) -> str:
        return begin.name if begin.again else arm_name(idea.arm, "idea")

    def versions(self, old: Snapshot, new: Snapshot) -> tuple[Snapshot, Snapshot]:
        """Two idea files count as versions of one."""
        if not (old and new):
            return {}, {}
        renamed: Mapping[str, str] = {next(iter(old)): next(iter(new))}
        return {renamed.get(name, name): content for name, content in old.items()}, new

    def export(self, total: Report, out: Path, seed: int) -> Export:
        event = self.log.arm(self.log.ledger.champion)
        export = total.export(out, seed)
        if sources.can_rebuild(event):
            shutil.rmtree(out / "source")
            whole = handover.editable(self.log.folder, event).items()
            code = {
                name: source for name, source in whole if kinds.by_name(name) is not kinds.Kind.DATA
            }
            snapshot.write(code, out / "source")
        return export
