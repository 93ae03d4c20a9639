"""What a campaign's events add up to: its attempts, its champions and its remaining alpha."""

import dataclasses
from collections.abc import Mapping
from typing import Self

import msgspec
import numpy as np

from jaxbench.campaign import stopping
from jaxbench.campaign.events import Begin, Confirm, End, Figures, Start, Stored, Total, Upgrade
from jaxbench.spec.runner import Identity

_KILLED = End("crashed", "retry", error="The process ended before the attempt did.")
_RECENT = 20
"""The noise is judged by this many attempts, or by those of them that met the champion."""


def first_root(seed: int) -> int:
    """A campaign's first root seed: far from any on which a user may have tried ideas before."""
    return 10**12 * (1 + seed)


@dataclasses.dataclass(frozen=True)
class Entry:
    """An attempt, without its source. Until it has an end of its own, it counts as killed.

    Attributes:
        champion, alpha_left, least_gain: The campaign's, after this attempt's last event.
    """

    number: int
    begin: Begin
    champion: str
    alpha_left: float
    least_gain: float | None = None
    confirm: Confirm | None = None
    end: End = _KILLED

    @property
    def finished(self) -> bool:
        """Whether its end was recorded."""
        return self.end is not _KILLED

    @property
    def stages(self) -> tuple[Figures | None, Figures | None]:
        """What its screen and its confirmation measured. Format 1 kept only the later."""
        end = self.end
        last = Figures(end.seeds, end.gain, end.ci, end.score, end.champion_score)
        known = last if end.seeds else None
        return (end.screen, known) if self.confirm else (known, None)


@dataclasses.dataclass(frozen=True)
class Ledger:
    """A campaign so far. Arms go by the numbers of their attempts, and the first baseline by 0.

    Attributes:
        alpha_left: What all later confirmations may spend together.
        unbeaten: The champions that no later one is known to beat, in order. The first is the best
            so far, and the last is the present one. They differ only after `no_worse`.
        spent: How many confirmations did not get their share back.
        wins: The attempts that were kept, in the order in which they were.
        totals: By the champion's attempt.
    """

    start: Start
    alpha_left: float
    format_version: int
    entries: tuple[Entry, ...] = ()
    unbeaten: tuple[int, ...] = (0,)
    confirmations: int = 0
    spent: int = 0
    wins: tuple[int, ...] = ()
    totals: Mapping[int, Total] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, start: Start) -> Self:
        """A campaign that has just started."""
        return cls(start, start.alpha, start.format_version)

    @property
    def champion(self) -> int:
        """The arm to beat."""
        return self.unbeaten[-1]

    def arm(self, number: int) -> Start | Begin:
        """The event that brought in an arm. Only the first baseline's has its source."""
        return self.entries[number - 1].begin if number else self.start

    def cost(self, number: int) -> float | None:
        """Of a run, as a multiple of the first baseline's."""
        return self.entries[number - 1].end.cost if number else 1.0

    def screen(self, seeds: int | None = None) -> stopping.Screen:
        """The settings of a screen. All have the campaign's first root seed."""
        start = self.start
        return stopping.Screen(
            seeds or start.pace.screen_seeds,
            first_root(start.seed),
            margin=start.margin,
            trials=stopping.SCREEN_TRIALS,
            budget=start.budget,
            accept=start.accept,
            keeps_lists=start.format_version < 3,
            dear=start.pace.runs_are_dear,
        )

    @property
    def next_alpha(self) -> float:
        """Half of what is left, then a third, and so on. A win gives its share back."""
        return self.alpha_left / (self.spent + 2)

    def next_confirmation(self) -> stopping.Confirmation:
        """The settings of the next confirmation.

        A confirmation uses an even root seed. The run that then measures the total gain uses the
        odd one after it.
        """
        start = self.start
        return stopping.Confirmation(
            "auto",
            first_root(start.seed) + 2 * self.confirmations + 2,
            alpha=2 * self.next_alpha,
            margin=start.margin,
            max_seeds=start.max_seeds,
            trials=start.trials,
            budget=start.budget,
            accept=start.accept,
            keeps_lists=start.format_version < 3,
        )

    def total_root(self, number: int) -> int:
        """The root seed on which a champion is measured against the first baseline."""
        confirm = self.entries[number - 1].confirm if number else None
        return (confirm.seed if confirm else first_root(self.start.seed)) + 1

    def alike(self, identity: Identity) -> list[Entry]:
        """The attempts of this computation, the latest first."""
        return [
            entry
            for entry in reversed(self.entries)
            if entry.begin.identity and entry.begin.identity.computation == identity.computation
        ]

    def recorded(self, begin: Begin) -> Entry | None:
        """The attempt whose result still answers the same question about the same computation."""
        if not begin.identity:
            return None
        for entry in self.alike(begin.identity):
            if entry.end.status == "kept":
                return entry if entry.number == self.champion else None
            diverged = entry.end.status == "invalid" and entry.end.score is None
            judged = entry.end.seeds and (diverged or entry.end.status in ("discarded", "unproven"))
            is_same = (entry.begin.no_worse, entry.begin.data) == (begin.no_worse, begin.data)
            withheld = {
                finding.code for finding in entry.end.findings if finding.severity == "blocking"
            }
            if judged and is_same and withheld.isdisjoint(begin.accept):
                return entry
        return None

    def _as_gain(self, deviations: float) -> float | None:
        """A gain of so many recent standard deviations, or the margin if that is larger."""
        ends = [entry.end for entry in self.entries[-_RECENT:] if entry.end.spread]
        ends = [end for end in ends if end.against == self.champion] or ends
        if not ends:
            return None
        spread = float(np.median([end.spread or 0.0 for end in ends]))
        return max(deviations * spread, ends[-1].negligible)

    def least_gain(self) -> float | None:
        """About the smallest gain that the next confirmation could keep."""
        return self._as_gain(self.next_confirmation().least_gain)

    def detectable(self) -> float | None:
        """The gain that passes a screen and the next confirmation four times in five."""
        return self._as_gain(stopping.detectable(self.screen(), self.next_confirmation()))

    def after(self, event: Upgrade | Begin | Confirm | End | Total) -> Self:
        """The ledger with one more event. In format 1, an event belongs to the latest attempt."""
        change = dataclasses.replace
        if isinstance(event, Upgrade):
            return change(self, format_version=event.format_version)
        if isinstance(event, Total):
            number = self.champion if event.attempt is None else event.attempt
            return change(self, totals={**self.totals, number: event})
        if isinstance(event, Begin):
            slim = msgspec.structs.replace(event, source={}, stored=Stored())
            today = self.arm(self.champion).name, self.alpha_left
            return change(self, entries=(*self.entries, Entry(len(self.entries) + 1, slim, *today)))
        place = (event.attempt or len(self.entries)) - 1
        entry = self.entries[place]
        new = self
        if isinstance(event, Confirm):
            counts = {"confirmations": self.confirmations + 1, "spent": self.spent + 1}
            new = change(self, alpha_left=self.alpha_left - event.alpha, **counts)  # type: ignore[arg-type]
            entry = change(entry, confirm=event)
        else:
            entry = change(entry, end=event)
            if event.status == "kept":
                new = self._crowned(entry)
            elif event.refunded and entry.confirm:
                left = self.alpha_left + entry.confirm.alpha
                new = change(self, alpha_left=left, spent=self.spent - 1)
        before = self.entries[:place]
        later = self.entries[place + 1 :]
        new = change(new, entries=(*before, entry, *later))
        entry = change(
            entry,
            champion=new.arm(new.champion).name,
            alpha_left=new.alpha_left,
            least_gain=new.least_gain(),
        )
        return change(new, entries=(*before, entry, *later))

    def _crowned(self, entry: Entry) -> Self:
        assert entry.confirm
        won = dataclasses.replace(self, wins=(*self.wins, entry.number))
        if entry.end.beats_all:
            left = self.alpha_left + entry.confirm.alpha
            spent = self.spent - 1
            return dataclasses.replace(won, unbeaten=(entry.number,), alpha_left=left, spent=spent)
        standing = self.unbeaten if entry.begin.no_worse else self.unbeaten[:-1]
        return dataclasses.replace(won, unbeaten=(*standing, entry.number))
