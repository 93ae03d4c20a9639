"""One attempt, from its idea to its end: the checks, the screen and the confirmation."""

import contextlib
import copy
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import asdict, replace

from jaxbench.campaign import events, files, outcomes, stopping
from jaxbench.campaign.arms import Arms, is_alike
from jaxbench.campaign.attempt_record import Record
from jaxbench.campaign.engine_arms import rebuilt
from jaxbench.campaign.events import Action, End, Figures
from jaxbench.campaign.ledger import Entry, Ledger
from jaxbench.campaign.matchup import Matchup
from jaxbench.campaign.sources import Idea
from jaxbench.campaign.training import CampaignTraining, Named, place_of
from jaxbench.experiment import checks
from jaxbench.judge.evidence import Finding
from jaxbench.judge.looks import until_decided
from jaxbench.judge.study import Study
from jaxbench.project import snapshot
from jaxbench.project.snapshot import Snapshot
from jaxbench.report import serial
from jaxbench.report.document import CheckRecord
from jaxbench.scripts.guards import TimedOut
from jaxbench.spec import errors, secrets
from jaxbench.spec.errors import listing
from jaxbench.spec.experiment import Check
from jaxbench.spec.runner import Identity, Runner
from jaxbench.tuning.stages import most_flops

_NAMED_CHANGES = 20


class _Invalid(Exception):
    """The idea breaks a rule."""

    def __init__(self, code: str, message: str, action: Action = "fix_it") -> None:
        finding = Finding(code, "blocking", "idea", message)
        self.end = events.ended("invalid", message, next_action=action, findings=[finding])


class _NotTheIdeasFault(Exception):
    """Carries an error past the handler that would record it as the idea's crash."""


@contextlib.contextmanager
def _on_the_campaigns_account() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _NotTheIdeasFault from error


def _crash(error: BaseException, action: Action) -> End:
    account = secrets.scrubbed(errors.account(error))
    lines = account.splitlines() or [type(error).__name__]
    reason = lines[0] if isinstance(error, errors.InputError) else errors.summary(error)
    reason = secrets.scrubbed(reason)
    return events.ended("crashed", reason.splitlines()[0], next_action=action, error=account)


class Attempting:
    """Carries one attempt out. `place` is the folder whose data its arms read, if any."""

    def __init__(
        self, arms: Arms, training: CampaignTraining, record: Record, place: Path | None
    ) -> None:
        self._arms = arms
        self._training = training
        self._record = record
        self._place = place
        self._log = arms.log
        self._start = training.start
        self._against = self._log.ledger.champion
        self._math: CheckRecord | None = None
        self._screened: Figures | None = None
        self._cost: float | None = None
        self._runs = 0

    def carry_out(
        self, load: Callable[[], Idea], math_check: Callable[[], Check | bool] | None
    ) -> Entry | None:
        """Record how it ends, or return the earlier attempt that it repeats.

        The turn to confirm is held until the end is recorded, so the next meets the new champion.
        """
        with contextlib.ExitStack() as turn:
            try:
                end = self._judge(load, math_check, turn)
            except (_NotTheIdeasFault, errors.MachineError) as carrier:
                cause = carrier.__cause__ or carrier
                if self._record.number:
                    is_the_machines = isinstance(cause, errors.MachineError)
                    self._close(replace(_crash(cause, "retry"), refunded=is_the_machines))
                raise cause from None
            except _Invalid as invalid:
                end = invalid.end
            except (Exception, SystemExit) as error:
                end = _crash(error, "speed_it_up" if isinstance(error, TimedOut) else "fix_it")
            if isinstance(end, Entry):
                return end
            self._close(end)
        return None

    def _close(self, end: End) -> None:
        changed = list(map(errors.encodable, snapshot.changed(*self._contents())[:_NAMED_CHANGES]))
        known = {"against": self._against, "screen": self._screened, "cost": self._cost}
        self._record.close(replace(end, runs=self._runs, changed=changed, **known))

    def _contents(self) -> tuple[Snapshot, Snapshot]:
        """The champion's files and the idea's."""
        pair = self._log.arm(self._against), self._record.begin
        return self._arms.versions(*(files.shareable(self._log.folder, event) for event in pair))

    def _judge(
        self,
        load: Callable[[], Idea],
        math_check: Callable[[], Check | bool] | None,
        turn: contextlib.ExitStack,
    ) -> End | Entry:
        training = self._training
        record = self._record
        self._require_protected()
        with contextlib.ExitStack() as screening:
            with self._keeping_settings():
                idea = load()
            runner = screening.enter_context(training.runner())
            with self._keeping_settings(), idea.watched():
                self._require_math(math_check or idea.math_check)
                identity = runner.identify(idea.arm)
            with _on_the_campaigns_account():
                idea = idea.kept_in(self._log.folder)
                if earlier := self._begin(idea, identity):
                    return earlier
            champion = self._log.ledger.arm(self._log.ledger.champion).identity
            if champion and champion.computation == identity.computation:
                return events.ended("discarded", "It is the champion itself.")
            self._require_fair(runner, idea)
            if folder := training.runs_folder(record.number):
                runner = screening.enter_context(training.runner(folder))
            screen = self._screener(runner, Named(record.begin.name, self._named(idea).arm))
            if end := screen():
                return end
            idea = self._rebuilt(idea)
            turn.enter_context(record.turn("confirm"))
            if self._log.ledger.champion != self._against:  # It changed while this one waited.
                end = screen()
                if end:
                    return end
        return self._confirm(self._named(idea))

    def _named(self, idea: Idea) -> Named:
        name = self._record.begin.name
        return Named(name, self._arms.called(idea.arm, name))

    def _begin(self, idea: Idea, identity: Identity) -> Entry | None:
        """Record the beginning, unless the idea was judged before."""
        record = self._record
        ledger = self._log.ledger
        name = self._arms.name_of(idea, record.begin)
        loaded = {"identity": identity, "source": idea.source, "stored": idea.stored}
        record.begin = replace(record.begin, name=name, data=idea.data, **loaded)
        if not ledger.recorded(record.begin):
            for number in self._rivals(ledger, required=True):  # An error here records nothing.
                self._champions(number, ledger.screen(), ledger.screen().batches(1, False)[0])
        earlier = None if record.begin.again else record.open_unless_judged()
        if not earlier:
            record.open()
        is_object = not self._arms.is_kept_whole(record.begin)
        if is_object and not (earlier and self._arms.has(earlier.number)):
            self._arms.hold(earlier.number if earlier else record.number, idea.arm)
        return earlier

    @contextlib.contextmanager
    def _keeping_settings(self) -> Iterator[None]:
        with self._training.task.can.keeping_settings() as changed:
            yield
        if changed:
            raise _Invalid(
                "changes_settings",
                f"It changes {listing(changed)} for the whole process, and so for the champion "
                "too. Take that line out. Only the first baseline's file may have it.",
            )

    def _require_protected(self) -> None:
        if names := self._arms.tampered(self._record.begin.stored, self._place):
            message = f"It changes {listing(names, 5)}, which is protected. Put that back."
            raise _Invalid("protected", message)

    def _require_math(self, check: Callable[[], Check | bool] | None) -> None:
        result = checks.math_check(check, self._training.task)
        self._math = result
        if result and not result.passed:
            observed = serial.strict(result.observed) or ""
            message = f"The math check failed. {result.claim} {observed}"
            raise _Invalid("math_check_failed", message.strip())

    def _require_fair(self, runner: Runner, idea: Idea) -> None:
        """Refuse, before any training, an idea that has more data or costs too much."""
        if runner.can.trains_on_validation(idea.arm):
            with _on_the_campaigns_account():
                champion = self._arms.idea(self._against).arm
            if not runner.can.trains_on_validation(champion):
                raise _Invalid(
                    "trains_on_validation",
                    "Its weights are computed from the validation rows, so it has more data than "
                    "the champion. It may only choose by them, as with problem.validation_loss.",
                )
        if self._start.budget == "compute":
            runner.can.equalise(self._start.flops)
        if self._start.flops:
            self._cost = most_flops(runner, idea.arm) / self._start.flops
            self._require_cheap(self._cost)

    def _require_cheap(self, at_least: float) -> None:
        cost = self._cost
        most = self._start.max_cost
        if most and at_least > most * (1 + 1e-9):
            message = (
                f"A run costs {cost:.3g} times the first baseline's, and the limit is {most:g}."
            )
            raise _Invalid("too_costly", message, "speed_it_up")

    def _time(self, matchup: Matchup) -> None:
        """Where FLOPs are unknown, measure the idea's cost by its time, and hold it to the limit.

        In a screen, the idea and the champion were timed at different moments. So a screen ends
        an idea only if even its quickest run is too slow.
        """
        champion_seconds = matchup.study.arms[0].confirmed.chosen.seconds
        idea_seconds = matchup.study.arms[-1].confirmed.chosen.seconds
        base = self._log.ledger.cost(self._against)
        if self._start.flops or not base:
            return
        usual = float(np.median(champion_seconds))
        if not usual:
            return
        self._cost = base * float(np.median(idea_seconds)) / usual
        if matchup.study.settings.narrow:
            self._require_cheap(base * idea_seconds.min() / champion_seconds.max())
        else:
            self._require_cheap(self._cost)

    def _rivals(self, ledger: Ledger, required: bool) -> list[int]:
        """The present champion, and then the other unbeaten ones that the idea is to meet."""
        *others, champion = ledger.unbeaten
        if not self._record.begin.no_worse and (required or not all(map(self._arms.has, others))):
            return [champion]
        return [champion, *others]

    def _champions(self, number: int, screen: stopping.Screen, seeds: int) -> Study:
        def named() -> Named:
            return self._arms.named(number, self._place)

        return self._training.screened(number, named, screen, seeds, self._record.turn)

    def _screen_settings(self) -> stopping.Screen:
        """The settings of this attempt's screen.

        An idea that is tried `again` gets a whole screen, or twice the seeds of its largest earlier
        screen if that is more.
        """
        ledger = self._log.ledger
        begin = self._record.begin
        if not (begin.again and begin.identity):
            return ledger.screen()
        seen = (entry.stages[0] for entry in ledger.alike(begin.identity))
        twice = 2 * max((screen.seeds for screen in seen if screen), default=0)
        wanted = math.ceil(twice / 8) * 8
        most = self._start.max_seeds // 8 * 8
        return ledger.screen(max(min(wanted, most), *ledger.screen().looks()))

    def _screener(self, runner: Runner, idea: Named) -> Callable[[], End | None]:
        """A function that screens the idea against whichever arm is the champion when it is called.

        It returns the attempt's end if the idea goes no further, and otherwise None. The idea's
        runs are trained once, however often it is called.
        """
        settings = self._screen_settings()
        begin = self._record.begin
        most = max(settings.looks())
        first = settings.batches(1, False)[0]
        with _on_the_campaigns_account():
            champion = self._champions(self._log.ledger.champion, settings, first).arms[0]
        start = champion.tuning.guide.centre
        (idea_studies,) = itertools.tee(
            self._training.grow(runner, [idea], settings, start, False), 1
        )

        def matchups(rivals: Sequence[int]) -> Iterator[Matchup]:
            for study in copy.copy(idea_studies):
                self._runs = max(self._runs, study.arms[0].runs)
                with _on_the_campaigns_account():
                    rival_studies = [self._champions(k, settings, study.seeds) for k in rivals]
                arms = [*(rival.arms[0] for rival in rival_studies), *study.arms]
                met = dataclasses.replace(study, arms=arms, references=rival_studies[0].references)
                matchup = Matchup(met, begin.no_worse)
                self._time(matchup)
                yield matchup

        def screen() -> End | None:
            ledger = self._log.ledger
            self._against = ledger.champion
            least = ledger.next_confirmation().least_gain
            bar = least * (stopping.LOWERED_BAR if begin.again else stopping.BAR)

            def passes(matchup: Matchup) -> bool:
                ahead = stopping.passes(*matchup.summary, most, bar)
                return bool(ahead) and not outcomes.is_negligible(matchup)

            def is_over(matchup: Matchup) -> bool:
                if not (matchup.gains > 0).any() or passes(matchup):
                    return True
                return not begin.again and bool(stopping.falls_short(*matchup.summary, most, bar))

            matchup = until_decided(matchups(self._rivals(ledger, required=True)), is_over)
            self._screened = outcomes.figures(matchup.pairs[0])[0]
            if passes(matchup):
                return None
            return self._reported(matchup, outcomes.of_screen(matchup, least))

        return screen

    def _rebuilt(self, idea: Idea) -> Idea:
        """The idea as the ledger gives it, since that is what would become the champion."""
        begin = self._record.begin
        if not (idea.file and begin.identity):
            return idea
        try:
            again = rebuilt(self._log.arm(self._record.number), self._log.folder)
            identity = self._training.identify(again.arm)
        except (Exception, SystemExit) as error:
            raise _Invalid(
                "not_rebuilt",
                "It cannot be built from the campaign's copy of its files. Put what it reads in "
                f"its own folder. {errors.summary(error)}",
            ) from None
        if identity != begin.identity and not is_alike(
            identity, begin.identity, self._training.identify(again.arm)
        ):
            raise _Invalid(
                "not_rebuilt",
                "It computes something else each time that its file is run. Seed its random "
                "constants, as with np.random.default_rng(0).",
            )
        return again

    def _confirm(self, idea: Named) -> End:
        """A whole new experiment, which gives up as soon as the idea is hopeless."""
        training = self._training
        number = self._record.number
        with _on_the_campaigns_account():
            ledger = self._log.ledger
            rivals = self._rivals(ledger, required=False)
            settings = ledger.next_confirmation()
            accept = [*settings.accept, *self._record.begin.accept]
            settings = dataclasses.replace(settings, accept=accept)
            arms = [*(self._arms.named(k, self._place) for k in rivals), idea]
            self._log.add(events.Confirm(ledger.next_alpha, settings.seed, number, rivals))
        with training.runner(training.runs_folder(number), sealed=True) as runner:
            studies = training.grow(runner, arms, settings)
            matchup = until_decided(
                (Matchup(study, self._record.begin.no_worse) for study in studies),
                lambda now: bool(stopping.hopeless(*now.summary, settings)),
            )
        self._runs += sum(arm.runs for arm in matchup.study.arms)
        end = outcomes.of_confirmation(matchup)
        if end.status == "kept":
            self._require_protected()
        self._time(matchup)
        beats_all = end.beats_all and len(rivals) == len(ledger.unbeaten)
        return self._reported(matchup, replace(end, beats_all=beats_all))

    def _reported(self, matchup: Matchup, end: End) -> End:
        """`end` with the figures and the findings of the report, which is saved."""
        number = self._record.number
        kept = end.status == "kept"
        more = self._arms.doubts_about_a_win() if kept else []
        document = outcomes.document(
            matchup, number, self._math, more, files.diff(*self._contents())
        )
        (figures, spread) = outcomes.figures(matchup.pairs[0])
        (evidence,) = matchup.pairs[0].evidence
        return replace(
            end,
            **asdict(figures),
            spread=spread,
            negligible=evidence.negligible_within / evidence.scale if spread else 0.0,
            p_value=matchup.p_value,
            findings=[
                finding for finding in document.basis.findings if finding.code != "underpowered"
            ],
            report=outcomes.saved(document, self._log.folder, place_of(number), kept),
        )
