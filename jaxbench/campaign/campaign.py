"""`jb.Campaign`: many ideas in a row, with a bound on the chance of any false win."""

import contextlib
import dataclasses
import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec

from jaxbench.api import pair
from jaxbench.campaign import ledger as events
from jaxbench.campaign import recording, screening, training
from jaxbench.campaign import status as views
from jaxbench.campaign import views as campaign_views
from jaxbench.campaign.ledger import ACTIONS, End, Identity
from jaxbench.campaign.log import Book, now
from jaxbench.campaign.recording import Idea
from jaxbench.campaign.status import Attempt
from jaxbench.campaign.training import CampaignTraining, Named
from jaxbench.judge import audit
from jaxbench.judge.evidence import Finding
from jaxbench.report import report, serial
from jaxbench.spec import errors
from jaxbench.spec.errors import InputError
from jaxbench.spec.experiment import Arm, Check, arm_name, require_arm
from jaxbench.spec.model import ModelSpec
from jaxbench.tracks.track import Track, prepare

if TYPE_CHECKING:
    import pandas as pd


class _NotTheIdeasFault(Exception):
    """Carries an error past the handler that would record it as the idea's crash."""


@contextlib.contextmanager
def _on_the_campaigns_account() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _NotTheIdeasFault from error


class Campaign:
    """Ideas against a champion, so that the chance of ever keeping a useless one is at most alpha.

    The first call on a folder starts the campaign, and a later one reopens it. What is given then
    must be what was recorded. With the folder alone, it is opened for reading.

    Args:
        folder: Where the ledger and the reports are kept.
        track: A name or a `jb.Track`; "tabular" by default.
        baseline: The first champion. On reopening, it may also be the present one.
        alpha: The chance of any false win, however long the campaign; 0.05 by default.
        champion: On reopening, the arm that was last kept. Repeating its attempt also supplies it.
        model: In place of the track's, for arms that bring none.
        epochs: In place of the track's.
        budget: "steps", the default, or "compute" to give every arm the first baseline's FLOPs.
        max_seeds: Where a confirmation gives up; 128 by default.
        seed: From which all its root seeds follow; 0 by default.

    >>> campaign = jb.Campaign("night", "tabular", jb.Arm(optax.adam))
    >>> campaign.attempt(jb.Arm(optax.sgd), note="Is plain SGD enough?").status
    'discarded'
    >>> campaign.champion, len(campaign.to_frame())
    ('adam', 1)
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        track: Track | str | None = None,
        baseline: Arm | None = None,
        alpha: float | None = None,
        *,
        champion: Arm | None = None,
        model: ModelSpec = None,
        epochs: int | None = None,
        budget: str | None = None,
        max_seeds: int | None = None,
        seed: int | None = None,
    ) -> None:
        rules = {"alpha": alpha, "budget": budget, "max_seeds": max_seeds, "seed": seed}
        book, arm = Book(Path(folder)), baseline or champion
        if track is None and arm is not None:
            track = book.ledger.start.track.name if book.started else "tabular"
        given = None if arm is None else Idea(require_arm(arm), recording.source(arm))
        self._open(
            book,
            None if track is None else prepare(track, model, epochs),
            given,
            champion,
            rules,
            None,
        )

    @classmethod
    def _of(cls, *arguments: Any) -> Self:
        """For the command line, which has the source and the flags: see `_open`."""
        campaign = cls.__new__(cls)
        campaign._open(*arguments)
        return campaign

    def _open(
        self,
        book: Book,
        track: Track | None,
        baseline: Idea | None,
        champion: Arm | None,
        rules: Mapping[str, object],
        flags: Mapping[str, object] | None,
    ) -> None:
        self.folder, self._book = book.folder, book
        self._arms: dict[Identity | None, Arm] = {}
        self._arena: CampaignTraining | None = None
        rules = {name: value for name, value in rules.items() if value is not None}
        if track is None:
            self._require_rules(rules)
            return
        facts = training.facts_of(track)
        if baseline and not self._book.started:
            start = recording.start(self.folder, track, facts, baseline, rules, flags)
            with self._book.journal.held():
                if not self._book.started:
                    self._book.add(start)
                    self._arms[start.identity] = baseline.arm
                    campaign_views.write_instructions(start, self.folder)
        ledger = self._require_rules(rules)
        if not training.same_track(facts, ledger.start.track):
            raise self._refusal(f"track, {ledger.start.track.name!r}, with other data or settings")
        self._arena = CampaignTraining(track, ledger.root("screen"), self.folder)
        if baseline and not (
            self._arms or self._adopt(baseline.arm, ledger.start, ledger.champion)
        ):
            raise self._refusal(
                f"baseline, {ledger.start.name!r}, or another model, loss or metric"
            )
        if champion and not self._adopt(require_arm(champion), ledger.champion):
            raise self._refusal(f"champion, {ledger.champion.name!r}")

    def _refusal(self, what: str) -> InputError:
        return InputError(
            f"The campaign in {self.folder} has another {what}. Changing that would void its "
            "guarantee. Give what was recorded, or start a new campaign in another folder."
        )

    def _require_rules(self, rules: Mapping[str, object]) -> events.Ledger:
        ledger = self._book.ledger
        for name, value in rules.items():
            if value != getattr(ledger.start, name):
                raise self._refusal(f"{name}, {getattr(ledger.start, name)}")
        return ledger

    def _adopt(self, arm: Arm, *candidates: events.Start | events.Begin) -> bool:
        """Take `arm` for whichever of the recorded arms it is."""

        def identity() -> Identity:
            with self._training().trainer(self._book.ledger) as trainer:
                return training.identify(arm, trainer)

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

    def _training(self) -> CampaignTraining:
        if self._arena is None:
            raise InputError(
                "This campaign was opened for reading. Give its track and baseline too."
            )
        return self._arena

    def _champion(self) -> Named:
        champion = self._book.ledger.champion
        if champion.identity not in self._arms:
            raise InputError(
                f"The champion is now {champion.name!r}. Reopen the campaign with champion= that "
                "arm. Its source is in the ledger."
            )
        return Named(champion.name, self._arms[champion.identity])

    @property
    def champion(self) -> str:
        """The name of the arm to beat."""
        return self._book.ledger.champion.name

    @property
    def alpha_left(self) -> float:
        """What all later confirmations may spend together."""
        return self._book.ledger.alpha_left

    def attempt(
        self, idea: Arm, note: str = "", *, math_check: Callable[[], Check | bool] | None = None
    ) -> Attempt:
        """Screen an idea, confirm it if it looks better, and keep it if it is.

        An idea that fails is recorded as such. One that was judged before returns that result.

        Args:
            idea: A whole arm, which would take the champion's place.
            note: What it is, in your words.
            math_check: As in `jb.Experiment`.
        """
        given = Idea(require_arm(idea), recording.source(idea), math_check)
        return self._attempt(
            lambda: given,
            events.Begin(now(), arm_name(idea, "idea"), str(note), None, given.source),
        )

    def _attempt(self, load: Callable[[], Idea], begin: events.Begin) -> Attempt:
        """`begin` is what is recorded of an idea that fails before it can be traced."""
        self._training().tidy()
        with self._book.journal.held():
            started, number = time.perf_counter(), len(self._book.ledger.entries) + 1
            try:
                end = self._judge(load, begin)
            except _NotTheIdeasFault as carrier:
                raise carrier.__cause__ or carrier from None
            except (Exception, SystemExit) as error:
                end = End("crashed", ACTIONS["crashed"], error=errors.account(error))
            if isinstance(end, Attempt):
                return end
            self._book.finish(
                number, begin, msgspec.structs.replace(end, seconds=time.perf_counter() - started)
            )
            self._measure_total()
            return views.attempt(self._book.ledger.entries[number - 1], self.folder)

    def _judge(self, load: Callable[[], Idea], begin: events.Begin) -> End | Attempt:
        ledger, ring, idea = self._book.ledger, self._training(), load()
        begin = msgspec.structs.replace(begin, name=arm_name(idea.arm, "idea"), source=idea.source)
        if (math := pair.math_check(idea.math_check)) and not math.passed:
            message = f"The math check failed. {math.claim} {serial.strict(math.observed) or ''}"
            return End(
                "invalid",
                ACTIONS["invalid"],
                findings=[Finding("math_check_failed", "blocking", "idea", message.strip())],
            )
        with ring.trainer(ledger) as trainer:
            identity = training.identify(idea.arm, trainer)
            if earlier := ledger.recorded(identity):
                if earlier.begin.identity == ledger.champion.identity:
                    self._arms[ledger.champion.identity] = idea.arm
                return dataclasses.replace(
                    views.attempt(earlier, self.folder),
                    champion=self.champion,
                    alpha_left=self.alpha_left,
                    repeat=True,
                )
            with _on_the_campaigns_account():
                arms = [self._champion(), Named(begin.name, idea.arm)]
                settings = ring.screen_settings(ledger, *(one.arm for one in arms))
                champions = ring.champions_screen(ledger, arms[0], settings)
                ledger = self._book.add(msgspec.structs.replace(begin, identity=identity))
            screen = ring.screen(ledger, champions, arms[1], trainer)
        runs = screen.arms[1].runs
        if status := screening.screened(
            screen.evidence()[0], audit.examine(screen.evidence()[0]).findings
        ):
            return recording.end(self.folder, len(ledger.entries), status, screen, math, runs)
        with _on_the_campaigns_account():
            if not self._adopt(arms[0].arm, ledger.champion):  # It may read a global that changed.
                raise self._refusal(f"champion, {ledger.champion.name!r}")
            settings = ledger.next_confirmation()
            self._book.add(events.Confirm(settings.alpha, settings.seed))
        confirmed = ring.confirm(ledger, arms, settings)
        if (outcome := screening.status(confirmed)) == "kept":
            self._arms[identity] = idea.arm
        return recording.end(
            self.folder,
            len(ledger.entries),
            outcome,
            confirmed,
            math,
            runs + sum(arm.runs for arm in confirmed.arms),
        )

    def _measure_total(self) -> None:
        """After a win, or after a kill that followed one. It needs the first baseline."""
        ledger = self._book.ledger
        both = {ledger.start.identity, ledger.champion.identity}
        if ledger.champion is not ledger.start and not ledger.total and both <= set(self._arms):
            baseline = Named(ledger.start.name, self._arms[ledger.start.identity])
            done = self._training().total(ledger, baseline, self._champion())
            gain, ci, _ = recording.gain(done.evidence()[0])
            self._book.add(events.Total(gain, ci, done.seeds, done.settings.seed))
            campaign_views.write_page(self._book.status(), self.folder)

    def to_dict(self) -> dict[str, object]:
        """What `jaxbench campaign status --json` prints."""
        return dict(serial.strict(self._book.status()))

    def to_frame(self) -> "pd.DataFrame":
        """One row for each attempt."""
        import pandas as pd

        columns = [field.name for field in dataclasses.fields(Attempt) if field.name != "repeat"]
        return pd.DataFrame(map(vars, self._book.status().attempts), columns=columns)

    def to_html(self) -> str:
        """The campaign's page."""
        return campaign_views.as_html(self._book.status())

    def __str__(self) -> str:
        return campaign_views.as_text(self._book.status())

    def _repr_html_(self) -> str:
        return report.framed(self.to_html())
