"""A campaign's arms as scripts, each on a snapshot of a working tree."""

import dataclasses
import datetime
import math
import os
import shutil
from pathlib import Path
from typing import cast

from msgspec.structs import replace

from jaxbench.campaign import files, trees
from jaxbench.campaign.arms import Arms, Protection
from jaxbench.campaign.events import Begin, Start, Stored, TreeRules
from jaxbench.campaign.ledger import Ledger
from jaxbench.campaign.ledger_file import LedgerFile
from jaxbench.campaign.sources import Idea, Pending
from jaxbench.campaign.training import CampaignTraining, Named
from jaxbench.judge.evidence import Finding
from jaxbench.project import snapshot, stamps, survey
from jaxbench.report.report import Report
from jaxbench.scripts.objective import ScriptTask
from jaxbench.scripts.script import FrozenScript, Script
from jaxbench.spec.errors import InputError, explained
from jaxbench.spec.runner import ScriptOptions, Task
from jaxbench.spec.runs import AnyArm
from jaxbench.storage import folders, ownership
from jaxbench.storage.ownership import EXPORT_MARK

_PATIENCE = 10
_LEAST_TIMEOUT = 60.0
"""By default, a run has hung after so many times the baseline's seconds, and at least these."""

_UNPROTECTED = (
    "Nothing is protected, so this edit may have changed how it is scored. Read its diff. A "
    "campaign that starts with --protect pins the scoring code and the data."
)


def _as_idea(script: FrozenScript, stored: Stored) -> Idea:
    return Idea(script, {}, stored, data=stamps.summary(script.frozen.inputs.stamp))


class TreeArms(Arms):
    """Each arm runs on its own sources, and on the data that the working tree has now."""

    kind = "tree"
    names = (*ownership.CAMPAIGN, *ownership.ON_A_TREE)

    def __init__(self, log: LedgerFile, of_scripts: ScriptOptions) -> None:
        super().__init__(log, of_scripts)
        self._secrets: dict[str, str] = {}

    def limits(self, task: Task, asked: Protection) -> TreeRules:
        if not (asked.patterns or asked.unprotected):
            raise InputError(
                "An attempt could win by editing how it is scored. Name the scoring code and the "
                "data with --protect (protect=), or pass --unprotected."
            )
        trees.require_apart(Path.cwd(), self.log.folder)
        return TreeRules(
            objective=dataclasses.asdict(cast(ScriptTask, task).objective),
            epochs=task.epochs,
            timeout=asked.timeout,
            protect=list(asked.patterns),
            protected=trees.protected(asked.patterns, Path.cwd(), self.log.folder),
            read_only=self._of_scripts.read_only or (),
        )

    def first(self, baseline: Idea, name: str) -> Idea:
        folder = self.log.folder
        ignored = "".join(f"/{entry}\n" for entry in (ownership.LOCK, *self.names))
        with explained(f"write in {folder}"):  # It may lie inside the user's repository.
            folders.put(folder / ".gitignore", ignored)
        stored = trees.store(baseline.arm, Path.cwd(), folder)
        script = trees.frozen(self.called(baseline.arm, name), stored, folder, Path.cwd(), [])
        return baseline._replace(arm=script, stored=stored)

    def tried_out(self, baseline: Idea, training: CampaignTraining) -> Start:
        """Its first seeds show that it works, and how long a run may take."""
        start = training.start
        named = Named(start.name, baseline.arm)
        with training.watched() as shown:
            study = shown.screened(0, lambda: named, Ledger.of(start).screen(), 2, self.log.turn)
        slowest = float(study.arms[0].confirmed.chosen.seconds.max())
        patience = max(_PATIENCE, 2 * (start.max_cost or 0))
        usual = max(_LEAST_TIMEOUT, float(math.ceil(patience * slowest)))
        return replace(start, tree=replace(start.limits, timeout=start.limits.timeout or usual))

    def _recorded_training(self) -> CampaignTraining:
        start = self.log.ledger.start
        return CampaignTraining(trees.task_of(start.limits), start, self.log, self._of_scripts)

    @property
    def _first_tree(self) -> Path:
        """The working tree in which the campaign began, or if that is gone, the current folder."""
        return trees.place_of(self.log.ledger.start.stored, self.log.folder)

    def place_of(self, stored: Stored) -> Path:
        return trees.place_of(stored, self.log.folder, [self._first_tree])

    def _on_snapshot(self, script: Script, stored: Stored, tree: Path | None) -> FrozenScript:
        """The script on its stored sources, with the data of `tree` or of the first tree."""
        self._secrets.update(script.secrets)
        first = self._first_tree
        places = filter(None, [self.log.ledger.start.stored.place, stored.place])
        others = [first, self.place_of(stored), *map(Path, places)]
        return trees.frozen(script, stored, self.log.folder, tree or first, others)

    def _script(self, number: int) -> Script:
        """An arm without its sources."""
        self._require(number)
        stored = self.log.arm(number).stored
        return cast(Script, self._given.get(number) or trees.script_in(stored, self._secrets))

    def is_kept_whole(self, event: Start | Begin) -> bool:
        return bool(event.stored.script)

    def pending(self, given: AnyArm | str) -> Pending:
        """The tree as it is now, under the given script or else the champion's."""
        start = self.log.ledger.start
        is_tree = isinstance(given, str | os.PathLike)
        tree = Path(given).resolve() if is_tree else Path.cwd()
        script = self._script(self.log.ledger.champion) if is_tree else cast(Script, given)
        self.training.task.space(script)
        started = datetime.datetime.fromisoformat(start.time).timestamp()
        stored = trees.store(script, tree, self.log.folder, started + 1)
        first = start.stored.files
        if first and not first.keys() & stored.files.keys():
            raise InputError(
                f"{tree} has none of the campaign's files, such as {next(iter(first))}. Give the "
                "top of the working tree."
            )
        idea = _as_idea(self._on_snapshot(script, stored, tree), stored)
        return Pending("" if is_tree else script.name or "", {}, lambda: idea, stored, tree)

    def _restored(self, number: int, place: Path | None) -> Idea:
        event = self.log.arm(number)
        script = self.called(self._script(number), event.name)
        idea = _as_idea(self._on_snapshot(script, event.stored, place), event.stored)
        return idea._replace(source=event.source)

    def called(self, arm: AnyArm, name: str) -> AnyArm:
        """Messages about a script's runs use its name."""
        return dataclasses.replace(arm, name=name)

    def _is(self, arm: AnyArm, number: int, warns: bool = True) -> bool:
        stored = self.log.arm(number).stored
        self.training.task.space(arm)
        given = self._on_snapshot(arm, stored, None)
        script = trees.script_in(stored, dict(arm.secrets))
        if script is None:
            return super()._is(given, number, warns)
        # The recorded identity is no guide, since a secret may have been renewed.
        pair = given, self._on_snapshot(script, stored, None)
        return len({self.training.identify(version).computation for version in pair}) == 1

    def tampered(self, stored: Stored, place: Path | None) -> list[str]:
        limits = self.log.ledger.start.limits
        return trees.tampered(limits, stored, place or self._first_tree, self.log.folder)

    def doubts_about_a_win(self) -> list[Finding]:
        if self.log.ledger.start.limits.protect:
            return []
        return [Finding("unprotected", "warning", None, _UNPROTECTED)]

    def left_over(self, stored: Stored, folder: Path) -> list[str]:
        return trees.left_over(stored, survey.of(folder.resolve()))

    def export(self, total: Report, out: Path, seed: int) -> Path:
        log = self.log
        event = log.arm(log.ledger.champion)
        folder = total.folder
        assert folder
        runs = total.to_dict()["bench_report"]["idea"]["run_ids"]
        if seed not in range(len(runs)):
            raise InputError(f"seed must be a position from 0 to {len(runs) - 1}, not {seed!r}.")
        first, last = (files.shareable(log.folder, recorded) for recorded in (log.arm(0), event))
        written = {f"source/{name}": source for name, source in last.items()}
        written["change.diff"] = snapshot.of_bytes(files.diff(first, last).encode())
        snapshot.write({EXPORT_MARK: snapshot.of_bytes(b""), **written}, out)
        with explained(f"write the export in {out}"):
            shutil.copytree(folder / runs[seed], out / "run", symlinks=True)
        return out
