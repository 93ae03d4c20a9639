"""A campaign's events, and what they add up to: its attempts, champion and remaining alpha."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Literal, Self, TypeAlias

import msgspec
import numpy as np

from jaxbench.judge.evidence import Finding
from jaxbench.protocol.settings import Settings
from jaxbench.spec.runner import Identity, TrackFacts
from jaxbench.stats.power import detectable_in_pairs

Status: TypeAlias = Literal["kept", "discarded", "unproven", "invalid", "crashed"]
Action: TypeAlias = Literal[
    "build_on_it", "try_another", "strengthen_it", "fix_it", "speed_it_up", "retry"
]
Interval: TypeAlias = tuple[float | None, float | None]

ACTIONS: Mapping[Status, Action] = {
    "kept": "build_on_it",
    "discarded": "try_another",
    "unproven": "strengthen_it",
    "invalid": "fix_it",
    "crashed": "fix_it",
}
SCREEN_SEEDS = 8


def first_root(seed: int) -> int:
    """A campaign's first root seed: far from any on which a user may have tried ideas before."""
    return 10**12 * (1 + seed)


class Event(msgspec.Struct, frozen=True, tag_field="event", tag=str.lower):
    """One line of the ledger."""


class Start(Event, frozen=True):
    """The rules, which never change. `flags` let the command line build the track again."""

    format_version: int
    time: str
    alpha: float
    seed: int
    max_seeds: int
    budget: str
    flops: float
    track: TrackFacts
    name: str
    identity: Identity
    source: Mapping[str, str]
    flags: Mapping[str, object] | None


class Begin(Event, frozen=True):
    """An idea is about to be tried. It has no identity if it could not be traced."""

    time: str
    name: str
    note: str
    identity: Identity | None
    source: Mapping[str, str]


class Confirm(Event, frozen=True):
    """It passed the screen, and this share of alpha and this root seed are now spent."""

    alpha: float
    seed: int


class End(Event, frozen=True):
    """What came of it. The figures are its confirmation's, or else its screen's.

    Gains are shares of the champion's score, and `spread` is their standard deviation over seeds.
    """

    status: Status
    next_action: Action
    gain: float | None = None
    ci: Interval = (None, None)
    spread: float | None = None
    p_value: float | None = None
    seeds: int = 0
    score: float | None = None
    champion_score: float | None = None
    findings: Sequence[Finding] = ()
    error: str | None = None
    runs: int = 0
    seconds: float = 0.0
    report: str | None = None


class Total(Event, frozen=True):
    """The champion against the first baseline, on seeds that chose nothing."""

    gain: float | None
    ci: Interval
    seeds: int
    seed: int


AnyEvent: TypeAlias = Start | Begin | Confirm | End | Total

_KILLED = End("crashed", "retry", error="The process ended before the attempt did.")


@dataclasses.dataclass(frozen=True)
class Entry:
    """An attempt, without its source. Until it has an end of its own, it counts as killed."""

    number: int
    begin: Begin
    champion: str
    alpha_left: float
    alpha: float = 0.0
    end: End = _KILLED

    @property
    def finished(self) -> bool:
        """Whether its end was recorded."""
        return self.end is not _KILLED


def _unspent(confirmations: int) -> float:
    """The part of alpha for all later confirmations. It falls slowly, so late ones keep power."""
    return 1 / math.log2(confirmations + 2)


@dataclasses.dataclass(frozen=True)
class Ledger:
    """A campaign so far.

    Attributes:
        champion: The event that brought in the arm to beat.
        carried: The alpha that the last confirmation handed on by winning.
        total: The present champion's, if it has been measured.
    """

    start: Start
    champion: Start | Begin
    entries: tuple[Entry, ...] = ()
    confirmations: int = 0
    carried: float = 0.0
    total: Total | None = None
    latest: Begin | None = None

    @property
    def alpha_left(self) -> float:
        """What all later confirmations may spend together."""
        return self.start.alpha * _unspent(self.confirmations) + self.carried

    def root(self, use: Literal["screen", "confirm", "total"]) -> int:
        """The root seed of the screen, of the next confirmation, or of the latest total."""
        offsets = {
            "screen": 0,
            "confirm": 2 * self.confirmations + 2,
            "total": 2 * self.confirmations + 1,
        }
        return first_root(self.start.seed) + offsets[use]

    def next_confirmation(self) -> Settings:
        """Its seeds, and its share of alpha by the online fallback procedure."""
        share = self.alpha_left - self.start.alpha * _unspent(self.confirmations + 1)
        return Settings(
            "auto",
            self.root("confirm"),
            alpha=share,
            max_seeds=self.start.max_seeds,
            budget=self.start.budget,
        )

    def recorded(self, identity: Identity) -> Entry | None:
        """The attempt that already judged this computation."""
        for entry in self.entries:
            own, end = entry.begin.identity, entry.end
            if (
                own
                and own.computation == identity.computation
                and end.seeds
                and end.status != "crashed"
            ):
                return entry
        return None

    def detectable(self) -> float | None:
        """The gain that the next confirmation finds 80% of the time, at the noise seen so far."""
        known = [entry for entry in self.entries if entry.end.spread]
        known = [entry for entry in known if entry.alpha] or known
        if not known:
            return None
        settings, spread = (
            self.next_confirmation(),
            np.median(np.array([e.end.spread for e in known])),
        )
        level = settings.alpha / len(settings.looks())
        return float(spread * detectable_in_pairs(self.start.max_seeds, level, 0.8))

    def after(self, event: Begin | Confirm | End | Total) -> Self:
        """The ledger with one more event. Only the champion's source stays in memory."""
        change = dataclasses.replace
        if isinstance(event, Total):
            return change(self, total=event)
        if isinstance(event, Begin):
            slim = msgspec.structs.replace(event, source={})
            entry = Entry(len(self.entries) + 1, slim, self.champion.name, self.alpha_left)
            return change(self, entries=(*self.entries, entry), latest=event)
        last = self.entries[-1]
        if isinstance(event, Confirm):
            new = change(self, confirmations=self.confirmations + 1, carried=0.0)
            last = change(last, alpha=event.alpha)
        else:
            won = event.status == "kept" and self.latest
            new = change(self, champion=won, carried=last.alpha, total=None) if won else self
            last = change(last, end=event)
        last = change(last, champion=new.champion.name, alpha_left=new.alpha_left)
        return change(new, entries=(*self.entries[:-1], last))
