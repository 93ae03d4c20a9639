"""`jb.Campaign`: many ideas in a row, with a bound on the chance of any false win."""

import dataclasses
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxbench.api.ablate import ablate
from jaxbench.api.suite import suite
from jaxbench.campaign import handover, sources, starting, status, views
from jaxbench.campaign.arms import Arms, Protection
from jaxbench.campaign.attempt_record import Record
from jaxbench.campaign.attempting import Attempting
from jaxbench.campaign.engine_arms import EngineArms
from jaxbench.campaign.events import Begin
from jaxbench.campaign.ledger import first_root
from jaxbench.campaign.ledger_file import LedgerFile, now
from jaxbench.campaign.sources import Flags, Idea
from jaxbench.campaign.starting import GivenRules
from jaxbench.campaign.status import Attempt
from jaxbench.campaign.tree_arms import TreeArms
from jaxbench.experiment import pipeline
from jaxbench.experiment.data_files import chosen_track
from jaxbench.experiment.description import Description
from jaxbench.experiment.entry_points import described
from jaxbench.exports.export import Export
from jaxbench.judge.audit import require_known
from jaxbench.project.sources import Paths, as_list
from jaxbench.report import report, serial
from jaxbench.runners.tasks import as_task
from jaxbench.scripts.objective import Objective, ScriptTask
from jaxbench.scripts.script import require_timeout
from jaxbench.spec import errors, secrets
from jaxbench.spec.errors import InputError, require_fraction
from jaxbench.spec.experiment import Check, Experiment
from jaxbench.spec.model import ModelSpec
from jaxbench.spec.runner import ScriptOptions, Task
from jaxbench.spec.runs import AnyArm
from jaxbench.tuning.settings import as_codes

if TYPE_CHECKING:
    import pandas as pd

    from jaxbench.tracks.track import Track

Place = str | os.PathLike[str]

_CHECKS = 10**9
_ABLATIONS = 2 * 10**9
"""Where their root seeds begin, past those of every confirmation."""


_KINDS: Mapping[str, type[Arms]] = {arms.kind: arms for arms in (EngineArms, TreeArms)}
_KIND_OF_TASK: Mapping[type, type[Arms]] = {ScriptTask: TreeArms}


def _carried_out(description: Description, as_written: bool) -> report.Report:
    """No recipe is kept, since the ledger holds the sources."""
    unkept = dataclasses.replace(description, invocation=None, as_written=as_written)
    return pipeline.carry_out(unkept)


class Campaign:
    """Ideas against a champion, so that the chance of ever keeping a useless one is at most alpha.

    The first call on a folder starts the campaign, and a later one reopens it. What is given then
    must be what was recorded. The folder alone is enough to read it. It is also enough to carry
    on, unless its arms or its track were given as Python objects. Several processes may each open
    it and make attempts at once.

    With a `jb.Objective` and a `jb.Script`, the current folder is the campaign's working tree.

    Args:
        folder: Where the ledger and the reports are kept.
        track: A name, a `jb.Track` or a `jb.Objective`; "tabular" by default.
        baseline: The first champion, as an arm, a file that defines `idea`, or an optimizer's name.
            On reopening, it may also be the present champion.
        alpha: The chance of any false win, however long the campaign; 0.05 by default.
        champion: On reopening, the arm that was last kept. Repeating its attempt also supplies it.
            After a win with `no_worse`, give a list that also has the champions before it.
        model: In place of the track's, for arms that bring none.
        epochs: In place of the track's.
        steps: The length of training, in place of `epochs`.
        budget: "steps", the default, or "compute" to give every arm the first baseline's FLOPs.
        max_seeds: Where a confirmation gives up; by default 128, or 32 for scripts.
        seed: From which all its root seeds follow; 0 by default.
        data: In place of `track`: a file under the key "data", and options of `Track.from_file`.
        max_cost: The most that an idea's run may cost, as a multiple of the first baseline's.
        margin: As in `jb.run`. A gain that lies within it is not kept.
        trials: As in `jb.run`, for confirmations.
        protect: Patterns of the files in the working tree that no attempt may change.
        unprotected: Whether a campaign on a script may start with nothing protected.
        accept: The codes of findings that are not to block any attempt.
        timeout: The seconds after which a script's run has failed. By default ten times the
            baseline's, and at least a minute.
        executor: Where scripts run, as in `jb.run`. It may differ each time.
        read_only: As in `jb.run`. It is recorded at the start, and may be added to later.

    >>> campaign = jb.Campaign("night", "tabular", jb.Arm(optax.adam))
    >>> campaign.attempt(jb.Arm(optax.sgd), note="Is plain SGD enough?").status
    'discarded'
    >>> campaign.champion, len(campaign.to_frame())
    ('adam', 1)
    """

    def __init__(
        self,
        folder: Place,
        track: "Track | Objective | Task | str | None" = None,
        baseline: AnyArm | Place | None = None,
        alpha: float | None = None,
        *,
        champion: AnyArm | Sequence[AnyArm] | None = None,
        model: ModelSpec = None,
        epochs: int | None = None,
        budget: str | None = None,
        max_seeds: int | None = None,
        seed: int | None = None,
        data: Flags | None = None,
        steps: int | None = None,
        max_cost: float | None = None,
        margin: float | None = None,
        trials: int | None = None,
        protect: str | Sequence[str] = (),
        timeout: float | None = None,
        executor: object = None,
        read_only: Paths = None,
        unprotected: bool = False,
        accept: str | Sequence[str] | None = None,
    ) -> None:
        self.folder = Path(folder).resolve()
        self._log = log = LedgerFile(self.folder)
        of_scripts = ScriptOptions(executor, read_only=as_list(read_only))
        all_rules = {
            "alpha": alpha,
            "budget": budget,
            "max_seeds": max_seeds,
            "seed": seed,
            "max_cost": max_cost,
            "margin": margin,
            "trials": trials,
            "accept": list(as_codes(accept)) or None,
        }
        rules: GivenRules = {name: value for name, value in all_rules.items() if value is not None}
        if isinstance(champion, list | tuple):
            champions = champion
        else:
            champions = [champion] if champion else []
        patterns = [protect] if isinstance(protect, str) else list(map(os.fspath, protect))
        require_timeout(timeout)
        task = None
        first = None
        flags: Mapping[str, Any] | None = None
        if isinstance(baseline, str | os.PathLike):
            first = sources.load(os.fspath(baseline), "baseline")
            flags = {"track": track, "epochs": epochs, "model": model, **(data or {})}
            if steps is not None:
                flags["steps"] = steps
            task = sources.task_of(flags, Path(), first)
        else:
            arm = baseline or next(iter(champions), None)
            if arm or track or data:
                recorded = log.ledger.start.track.name if log.started else "tabular"
                task = as_task(
                    chosen_track(track, data or {}) or recorded, arm, model, epochs, steps
                )
                first = Idea(arm, task.can.sources(arm)) if arm else None
        asked = Protection(patterns, timeout, unprotected)
        if task and first and not log.started:
            self._arms = _KIND_OF_TASK.get(type(task), EngineArms)(log, of_scripts)
            limits = self._arms.limits(task, asked)
            by_name = isinstance(track, str | None) and isinstance(model, str | None)
            starting.require_startable(
                self._arms, task, first, rules, flags if flags and by_name else {}
            )
            with log.turn("start"):
                if not log.started:
                    flags = sources.keep_data(flags, self.folder) if flags and by_name else None
                    training = starting.begin(self._arms, task, first, rules, flags, limits)
                    log.add(training.start)
                    self._arms.begin_with(training, first.arm)
                    views.write_instructions(training.start, self.folder)
                    return
        start = log.ledger.start
        self._arms = _KINDS[start.kind](log, of_scripts)
        given = dict(rules)
        if patterns:
            given["protect"] = patterns
        if timeout:
            given["timeout"] = timeout
        for name, value in given.items():
            recorded_value = getattr(start if name in rules else start.limits, name, None)
            if value != recorded_value:
                raise self._arms.refusal(f"{name}, {recorded_value}")
        if task:
            self._arms.open(task, first and first.arm, champions)

    @property
    def champion(self) -> str:
        """The name of the arm to beat."""
        ledger = self._log.ledger
        return ledger.arm(ledger.champion).name

    @property
    def on_scripts(self) -> bool:
        """Whether its ideas are working trees, and not arms for the engine."""
        return self._arms.kind == TreeArms.kind

    @property
    def alpha_left(self) -> float:
        """What all later confirmations may spend together."""
        return self._log.ledger.alpha_left

    def attempt(
        self,
        idea: AnyArm | Place,
        note: str = "",
        *,
        math_check: Callable[[], Check | bool] | None = None,
        time_limit: float | None = None,
        on_time_limit: Callable[[Attempt], object] | None = None,
        no_worse: float | None = None,
        accept: str | Sequence[str] = (),
    ) -> Attempt:
        """Screen an idea, confirm it if it looks better, and keep it if it is.

        An idea that fails is recorded as such. One that was judged before returns that result.

        Args:
            idea: A whole arm, which would take the champion's place. It may be given as the path
                of a file that defines `idea`, or as an optimizer's name. For scripts, it is a
                working tree such as ".", or a `jb.Script` to run on the current folder.
            note: What it is, in your words.
            math_check: As in `jb.Experiment`.
            time_limit: After this many seconds the attempt is recorded as crashed, and the whole
                process exits with status 2, since a hang inside XLA cannot be interrupted. Time
                spent waiting for other attempts does not count.
            on_time_limit: Called with that attempt just before, from another thread.
            no_worse: Keep the idea if it is shown to lose less than this share, such as 0.02, to
                the best champion so far. It is for an idea that is simpler or cheaper.
            accept: The codes of findings that are not to block it. The ledger records them.
        """
        require_known(as_codes(accept))
        if no_worse is not None:
            require_fraction("no_worse", no_worse)
        self._arms.training  # noqa: B018
        pending = self._arms.pending(idea)
        share = no_worse and float(no_worse)
        begin = Begin(
            now(),
            pending.name,
            secrets.scrubbed(str(note)),
            None,
            pending.source,
            None,
            pending.stored,
            share,
            accept=as_codes(accept),
        )
        return self._carry_out(
            begin, pending.load, pending.place, math_check, time_limit, on_time_limit
        )

    def again(
        self,
        attempt: int,
        *,
        time_limit: float | None = None,
        on_time_limit: Callable[[Attempt], object] | None = None,
        accept: str | Sequence[str] = (),
    ) -> Attempt:
        """Screen an earlier attempt's idea on more seeds, against today's champion.

        It is a new attempt. If it passes, it gets a new confirmation and a new share of alpha.

        Args:
            attempt: The earlier attempt's number.
            time_limit: As in `attempt`.
            on_time_limit: Likewise.
            accept: Likewise.
        """
        require_known(as_codes(accept))
        was = self._log.arm(attempt)
        ledger = self._log.ledger
        if attempt == ledger.champion or not isinstance(was, Begin):
            what = "is the champion" if attempt == ledger.champion else "is the first baseline"
            raise InputError(f"Attempt {attempt} {what}. Give the number of a near miss.")
        self._arms.training  # noqa: B018
        if not self._arms.has(attempt):
            raise InputError(
                f"Attempt {attempt} was given in Python, and is no longer at hand. Pass its arm to "
                "attempt() once more, which trains nothing, and then call again()."
            )
        place = self._arms.place_of(was.stored)
        begin = Begin(
            now(),
            was.name,
            was.note,
            None,
            was.source,
            None,
            was.stored,
            was.no_worse,
            attempt,
            accept=as_codes(accept),
        )
        return self._carry_out(
            begin, lambda: self._arms.idea(attempt, place), place, None, time_limit, on_time_limit
        )

    def _carry_out(
        self,
        begin: Begin,
        load: Callable[[], Idea],
        place: Path | None,
        math_check: Callable[[], Check | bool] | None,
        time_limit: float | None,
        on_time_limit: Callable[[Attempt], object] | None,
    ) -> Attempt:
        if time_limit is not None and not 0 < time_limit < threading.TIMEOUT_MAX:
            raise InputError(f"--time-limit takes a number of seconds above 0, not {time_limit}.")
        self._arms.forget_beaten()
        self._arms.training.task.can.release_memory()
        with Record(self._log, begin) as record:
            if time_limit:
                record.limit(time_limit, on_time_limit)
            with self._arms.training.watched() as training:
                earlier = Attempting(self._arms, training, record, place).carry_out(
                    load, math_check
                )
        if earlier:
            today = {"champion": self.champion, "alpha_left": self.alpha_left, "repeat": True}
            return dataclasses.replace(status.attempt(earlier, self.folder), **today)  # type: ignore[arg-type]
        self._measure_total(record.number, place)
        return status.attempt(record.entry, self.folder)

    def _measure_total(self, attempt: int, place: Path | None) -> None:
        """Measure this attempt's win, or one whose process ended before it could."""
        ledger = self._log.ledger
        is_win = ledger.entries[attempt - 1].end.status == "kept"
        number = attempt if is_win else ledger.champion
        is_due = (
            number
            and number not in ledger.totals
            and (is_win or not self._log.is_taken(f"total-{number}"))
        )
        if is_due and self._arms.has(0) and self._arms.has(number):
            try:
                handover.measure_total(self._arms, number, place)
            except Exception as error:
                said = f"The total gain could not be measured. {errors.account(error)}"
                warnings.warn(said, stacklevel=1)
            self.save_page()

    def champion_source(self, attempt: int | None = None, out: Place | None = None) -> str:
        """The text of the champion's own file, ready to edit and to try.

        Args:
            attempt: Another attempt's, by its number. The first baseline's is 0.
            out: A folder in which to write all its files. A file there is written over only if the
                campaign has a copy of it, so "." undoes a working tree's last attempt.
        """
        event = self._log.arm(self._log.ledger.champion if attempt is None else attempt)
        return handover.source(self._arms, event, None if out is None else Path(out))

    def _options(
        self, kind: str, first_seed: int, given: Mapping[str, object]
    ) -> dict[str, object]:
        """Arguments for an experiment on the champion, with a folder and seeds of its own."""
        ledger = self._log.ledger
        start = ledger.start
        number = ledger.champion
        defaults = {
            "budget": start.budget,
            "margin": start.margin,
            "trials": start.trials,
            "accept": start.accept,
            "seed": first_root(start.seed) + first_seed + number,
            "out": self.folder / kind / str(number),
            **self._arms.training.of_scripts._asdict(),
        }
        return defaults | {name: value for name, value in given.items() if value is not None}

    def _arm(self, number: int) -> AnyArm:
        name, arm = self._arms.named(number)
        return dataclasses.replace(arm, name=name)

    def check(
        self,
        tracks: "Sequence[Track | str] | None" = None,
        widths: Sequence[int] | None = None,
        epochs: Sequence[int] | None = None,
        **options: object,
    ) -> report.Report:
        """A suite of the champion against the first baseline. It spends no alpha.

        The arguments are those of `jb.suite`. By default the report goes in `checks/`.
        """
        number = self._log.ledger.champion
        if not number:
            raise InputError("The champion is still the first baseline. Check it after a win.")
        given = self._options("checks", _CHECKS, options)
        experiment = Experiment(self._arms.training.task, self._arm(0), self._arm(number))  # type: ignore[arg-type]
        return _carried_out(
            described(suite, experiment, tracks, widths, epochs, **given), as_written=True
        )

    def ablate(self, off: Mapping[str, object], **options: object) -> report.Report:
        """Find which parts of the champion earn its gain. It spends no alpha.

        The arguments are those of `jb.ablate`. By default the report goes in `ablations/`.
        """
        given = self._options("ablations", _ABLATIONS, options)
        task = self._arms.training.task
        champion = self._arm(self._log.ledger.champion)
        return _carried_out(described(ablate, champion, off, task, **given), as_written=False)

    def export(self, out: Place, seed: int = 0) -> Export | Path:
        """Write the champion's source and one of its runs, as `Report.export` does.

        For a script it writes the tree, its diff from the first baseline, and the run's own
        folder, and returns `out`.

        Args:
            out: A new folder.
            seed: Which of the runs that measured the total gain.
        """
        return handover.export(self._arms, Path(out), seed)

    def save_page(self) -> Path | None:
        """Bring `campaign.html` up to date, and return its path. If that fails, warn instead."""
        views.write_instructions(self._log.ledger.start, self.folder)  # It names the folder.
        return views.write_page(status.status(self._log), self.folder)

    def to_dict(self) -> dict[str, object]:
        """What `jaxbench campaign status --json` prints."""
        return dict(serial.strict(status.status(self._log)))

    def to_frame(self) -> "pd.DataFrame":
        """One row for each attempt. Each stage's figures also have columns of their own."""
        import pandas as pd

        rows = map(status.row, status.status(self._log).attempts)
        return pd.DataFrame(rows, columns=status.COLUMNS)

    def to_html(self) -> str:
        """The campaign's page."""
        return views.as_html(status.status(self._log))

    def __str__(self) -> str:
        return views.as_text(status.status(self._log))

    def _repr_html_(self) -> str:
        return report.framed(self.to_html())
