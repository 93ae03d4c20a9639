"""`jb.Campaign`: many ideas in a row, with a bound on the chance of any false win."""

import contextlib
import dataclasses
import os
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from jaxbench.api import checks
from jaxbench.api.data_files import chosen_track
from jaxbench.campaign import ledger as events
from jaxbench.campaign import limits, recording, screening, sources, status, views
from jaxbench.campaign.ledger import ACTIONS, Begin, End
from jaxbench.campaign.log import LedgerFile, now
from jaxbench.campaign.sources import Idea
from jaxbench.campaign.status import Attempt
from jaxbench.campaign.training import CampaignTraining, Named
from jaxbench.judge.evidence import Finding
from jaxbench.report import report, serial
from jaxbench.runners.tasks import as_task
from jaxbench.spec import errors
from jaxbench.spec.errors import InputError
from jaxbench.spec.experiment import Check, arm_name
from jaxbench.spec.model import ModelSpec
from jaxbench.spec.runner import Identity, Task, TrackFacts
from jaxbench.spec.runs import AnyArm

if TYPE_CHECKING:
    import pandas as pd

    from jaxbench.tracks.track import Track


class _NotTheIdeasFault(Exception):
    """Carries an error past the handler that would record it as the idea's crash."""


@contextlib.contextmanager
def _on_the_campaigns_account() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _NotTheIdeasFault from error


def _same_track(a: TrackFacts, b: TrackFacts) -> bool:
    """Whether they agree on all but their names."""
    alike = (a.metric, a.higher_is_better, a.outline) == (b.metric, b.higher_is_better, b.outline)
    return alike and np.allclose(a.sums, b.sums, rtol=1e-6, atol=0)


class Campaign:
    """Ideas against a champion, so that the chance of ever keeping a useless one is at most alpha.

    The first call on a folder starts the campaign, and a later one reopens it. What is given then
    must be what was recorded. With the folder alone, it is opened for reading. If its arms were
    given as files or names, it can then also carry on: the first attempt rebuilds the track and
    the champion by running the source that the ledger keeps.

    Args:
        folder: Where the ledger and the reports are kept.
        track: A name or a `jb.Track`; "tabular" by default.
        baseline: The first champion, as an arm, a file that defines `idea`, or an optimizer's name.
            On reopening, it may also be the present champion.
        alpha: The chance of any false win, however long the campaign; 0.05 by default.
        champion: On reopening, the arm that was last kept. Repeating its attempt also supplies it.
        model: In place of the track's, for arms that bring none.
        epochs: In place of the track's.
        steps: The length of training, in place of `epochs`.
        budget: "steps", the default, or "compute" to give every arm the first baseline's FLOPs.
        max_seeds: Where a confirmation gives up; 128 by default.
        seed: From which all its root seeds follow; 0 by default.
        data: In place of `track`: a file under the key "data", and options of `Track.from_file`.

    >>> campaign = jb.Campaign("night", "tabular", jb.Arm(optax.adam))
    >>> campaign.attempt(jb.Arm(optax.sgd), note="Is plain SGD enough?").status
    'discarded'
    >>> campaign.champion, len(campaign.to_frame())
    ('adam', 1)
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        track: "Track | Task | str | None" = None,
        baseline: AnyArm | str | os.PathLike[str] | None = None,
        alpha: float | None = None,
        *,
        champion: AnyArm | None = None,
        model: ModelSpec = None,
        epochs: int | None = None,
        budget: str | None = None,
        max_seeds: int | None = None,
        seed: int | None = None,
        data: Mapping[str, Any] | None = None,
        steps: int | None = None,
    ) -> None:
        self.folder, self._log = Path(folder), LedgerFile(Path(folder))
        self._arms: dict[Identity | None, AnyArm] = {}
        self._training: CampaignTraining | None = None
        rules = {"alpha": alpha, "budget": budget, "max_seeds": max_seeds, "seed": seed}
        rules = {name: value for name, value in rules.items() if value is not None}
        task, first, flags = None, None, None
        if isinstance(baseline, str | os.PathLike):
            first = sources.load(os.fspath(baseline), "baseline")
            flags = {"track": track, "epochs": epochs, "model": model, **(data or {})}
            flags |= {} if steps is None else {"steps": steps}
            task = sources.task_of(flags, Path(), first)
        elif (arm := baseline or champion) or track or data:
            recorded = self._log.ledger.start.track.name if self._log.started else "tabular"
            task = as_task(chosen_track(track, data or {}) or recorded, model, epochs, steps)
            first = sources.of_arm(arm, task) if arm else None
        if task and first and not self._log.started:
            by_name = isinstance(track, str | None) and isinstance(model, str | None)
            flags = sources.keep_data(flags, self.folder) if flags and by_name else None
            start = recording.start(self.folder, task, first, rules, flags)
            with self._log.held():
                if not self._log.started:
                    self._log.add(start)
                    self._arms[start.identity] = first.arm
                    views.write_instructions(start, self.folder)
        start = self._log.ledger.start
        for name, value in rules.items():
            if value != getattr(start, name):
                raise self._refusal(f"{name}, {getattr(start, name)}")
        if task:
            self._open(task, first and first.arm, champion)

    def _open(self, task: Task, baseline: AnyArm, champion: AnyArm) -> None:
        """Check the task and the arms against the ledger, and get ready to train."""
        ledger = self._log.ledger
        if not _same_track(task.facts(), ledger.start.track):
            raise self._refusal(f"track, {ledger.start.track.name!r}, with other data or settings")
        self._training = CampaignTraining(task, ledger.root("screen"), self.folder)
        if baseline and not (self._arms or self._adopt(baseline, ledger.start, ledger.champion)):
            raise self._refusal(
                f"baseline, {ledger.start.name!r}, or another model, loss or metric"
            )
        if champion and not self._adopt(champion, ledger.champion):
            raise self._refusal(f"champion, {ledger.champion.name!r}")

    def _rebuild(self, scratch: Path) -> None:
        """Open the campaign from the sources and the flags in its ledger."""
        ledger, self._arms = self._log.ledger, {}
        if ledger.start.flags is None:
            raise InputError(
                f"{self.folder} was started in Python, so carry it on from there. With its folder "
                "alone it is opened for reading: give its track and baseline too."
            )
        first = sources.rebuild(ledger.start, "baseline", scratch)
        kept = ledger.champion is not ledger.start
        champion = sources.rebuild(ledger.champion, "idea", scratch).arm if kept else None
        self._open(sources.task_of(ledger.start.flags, self.folder, first), first.arm, champion)

    def _refusal(self, what: str) -> InputError:
        return InputError(
            f"The campaign in {self.folder} has another {what}. Changing that would void its "
            "guarantee. Give what was recorded, or start a new campaign in another folder."
        )

    def _adopt(self, arm: AnyArm, *candidates: events.Start | Begin) -> bool:
        """Take `arm` for whichever of the recorded arms it is. Returns whether it is any."""

        def identity() -> Identity:
            assert self._training
            with self._training.runner(self._log.ledger) as runner:
                return runner.identify(arm)

        own, known = identity(), [one.identity for one in candidates if one.identity]
        found = [one for one in known if one.computation == own.computation]
        if not found and (alike := [one for one in known if one.outline == own.outline]):
            # A program with a Python callback has another hash each time that it is traced.
            unhashable = identity() != own
            found = [one for one in alike if unhashable or one.software != own.software][-1:]
            if found:
                warnings.warn(
                    "The arm's programs cannot be compared with the recorded ones, as the software "
                    "has changed or they call Python. Only its names, size and space were checked.",
                    stacklevel=1,
                )
        self._arms |= dict.fromkeys(found, arm)
        return bool(found)

    def _champion(self) -> Named:
        champion = self._log.ledger.champion
        if champion.identity not in self._arms:
            raise InputError(
                f"The champion is now {champion.name!r}. Reopen the campaign with champion= that "
                "arm. Its source is in the ledger."
            )
        return Named(champion.name, self._arms[champion.identity])

    @property
    def champion(self) -> str:
        """The name of the arm to beat."""
        return self._log.ledger.champion.name

    @property
    def alpha_left(self) -> float:
        """What all later confirmations may spend together."""
        return self._log.ledger.alpha_left

    def attempt(
        self,
        idea: AnyArm | str | os.PathLike[str],
        note: str = "",
        *,
        math_check: Callable[[], Check | bool] | None = None,
        time_limit: float | None = None,
        on_time_limit: Callable[[Attempt], object] | None = None,
    ) -> Attempt:
        """Screen an idea, confirm it if it looks better, and keep it if it is.

        An idea that fails is recorded as such. One that was judged before returns that result.

        Args:
            idea: A whole arm, which would take the champion's place. It may be given as the path
                of a file that defines `idea`, or as an optimizer's name.
            note: What it is, in your words.
            math_check: As in `jb.Experiment`.
            time_limit: After this many seconds the attempt is recorded as crashed, and the whole
                process exits with status 2, since a hang inside XLA cannot be interrupted.
            on_time_limit: Called with that attempt just before, from another thread.
        """
        if time_limit is not None and not 0 < time_limit < threading.TIMEOUT_MAX:
            raise InputError(f"--time-limit takes a number of seconds above 0, not {time_limit}.")
        with self._log.held(), tempfile.TemporaryDirectory() as scratch:
            ledger = self._log.ledger
            rebuildable = ledger.start.flags is not None
            if not self._training or (rebuildable and ledger.champion.identity not in self._arms):
                self._rebuild(Path(scratch))
            assert self._training
            self._training.task.release_memory()
            name, source, load = sources.pending(idea, self._training.task)
            begin = Begin(now(), name, str(note), None, source)
            started, number = time.perf_counter(), len(self._log.ledger.entries) + 1
            with limits.time_limit(time_limit, self._log, begin, on_time_limit):
                try:
                    end = self._judge(self._training, load(), math_check, begin)
                except _NotTheIdeasFault as carrier:
                    raise carrier.__cause__ or carrier from None
                except (Exception, SystemExit) as error:
                    end = End("crashed", ACTIONS["crashed"], error=errors.account(error))
                if isinstance(end, Attempt):
                    return end
                end = msgspec.structs.replace(end, seconds=time.perf_counter() - started)
                self._log.finish(number, begin, end)
                self._measure_total(self._training)
            return status.attempt(self._log.ledger.entries[number - 1], self.folder)

    def _judge(
        self,
        training: CampaignTraining,
        idea: Idea,
        math_check: Callable[[], Check | bool] | None,
        begin: Begin,
    ) -> End | Attempt:
        """How the attempt ends, or the earlier attempt that it repeats."""
        ledger, name = self._log.ledger, arm_name(idea.arm, "idea")
        math = checks.math_check(math_check or idea.math_check, training.task)
        if math and not math.passed:
            message = f"The math check failed. {math.claim} {serial.strict(math.observed) or ''}"
            finding = Finding("math_check_failed", "blocking", "idea", message.strip())
            return End("invalid", ACTIONS["invalid"], findings=[finding])
        with training.runner(ledger) as runner:
            identity = runner.identify(idea.arm)
            if earlier := ledger.recorded(identity):
                if earlier.begin.identity == ledger.champion.identity:
                    self._arms[ledger.champion.identity] = idea.arm
                today = {"champion": self.champion, "alpha_left": self.alpha_left, "repeat": True}
                return dataclasses.replace(status.attempt(earlier, self.folder), **today)  # type: ignore[arg-type]
            with _on_the_campaigns_account():
                arms = [self._champion(), Named(name, idea.arm)]
                settings = training.screen_settings(ledger, *(one.arm for one in arms))
                champions = training.champions_screen(ledger, arms[0], settings)
                ledger = self._log.add(Begin(begin.time, name, begin.note, identity, idea.source))
            study = training.screen(ledger, champions, arms[1], runner)
        runs, outcome = study.arms[1].runs, screening.screened(study.decisions[0])
        if outcome is None:
            with _on_the_campaigns_account():
                if not self._adopt(arms[0].arm, ledger.champion):  # A global may have changed.
                    raise self._refusal(f"champion, {ledger.champion.name!r}")
                settings = ledger.next_confirmation()
                self._log.add(events.Confirm(settings.alpha, settings.seed))
            study = training.confirm(ledger, arms, settings)
            runs += sum(arm.runs for arm in study.arms)
            outcome = screening.status(study)
            if outcome == "kept":
                self._arms[identity] = idea.arm
        return recording.end(self.folder, len(ledger.entries), outcome, study, math, runs)

    def _measure_total(self, training: CampaignTraining) -> None:
        """Measure a new champion's gain over the first baseline, if both arms are at hand."""
        ledger = self._log.ledger
        both = {ledger.start.identity, ledger.champion.identity}
        if ledger.champion is not ledger.start and not ledger.total and both <= set(self._arms):
            baseline = Named(ledger.start.name, self._arms[ledger.start.identity])
            done = training.total(ledger, baseline, self._champion())
            gain, ci, _ = recording.gain(done.evidence[0])
            self._log.add(events.Total(gain, ci, done.seeds, done.settings.seed))
            self.save_page()

    def save_page(self) -> Path | None:
        """Bring `campaign.html` up to date, and return its path. If that fails, warn instead."""
        return views.write_page(status.status(self._log), self.folder)

    def to_dict(self) -> dict[str, object]:
        """What `jaxbench campaign status --json` prints."""
        return dict(serial.strict(status.status(self._log)))

    def to_frame(self) -> "pd.DataFrame":
        """One row for each attempt."""
        import pandas as pd

        columns = [field.name for field in dataclasses.fields(Attempt) if field.name != "repeat"]
        return pd.DataFrame(map(vars, status.status(self._log).attempts), columns=columns)

    def to_html(self) -> str:
        """The campaign's page."""
        return views.as_html(status.status(self._log))

    def __str__(self) -> str:
        return views.as_text(status.status(self._log))

    def _repr_html_(self) -> str:
        return report.framed(self.to_html())
