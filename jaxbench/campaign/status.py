"""A campaign's attempts and status as typed values, named as in their JSON."""

import collections
import dataclasses
import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from msgspec.structs import asdict

from jaxbench.campaign import events
from jaxbench.campaign.ledger import Entry
from jaxbench.campaign.ledger_file import LedgerFile, attempt_lock
from jaxbench.judge.evidence import Finding
from jaxbench.report import records, serial, text
from jaxbench.report.document import Direction
from jaxbench.report.prose import percent
from jaxbench.spec.errors import listing, printable

_BRIEF_BYTES = 1_900


@dataclasses.dataclass(frozen=True)
class Stage:
    """What a screen or a confirmation measured. The two use other seeds, and may use other rows."""

    seeds: int
    gain: float | None
    ci: events.Interval
    score: float | None
    champion_score: float | None


@dataclasses.dataclass(frozen=True)
class Attempt:
    """What a campaign made of one idea. The figures are its confirmation's, or else its screen's.

    Attributes:
        status: "kept", "discarded", "unproven", "invalid" or "crashed".
        next_action: "build_on_it", "try_another", "strengthen_it", "fix_it", "speed_it_up" or
            "retry".
        champion: The arm to beat, after this attempt.
        gain: How much better the idea scored, as a share of the champion's score.
        ci: Its interval, at the confirmation's own level. An unbounded end is None.
        p_value: One-sided. An idea is kept if it is at most `alpha`.
        alpha: The share that its confirmation was given; 0 if it had none.
        error: For a crash, the failing line and its message.
        report: The path of its report, which `jb.load` opens; None if it trained nothing.
        repeat: Whether this is the recorded result of an earlier attempt.
        reason: Why it has this status, in a sentence or two.
        near_miss: Whether more seeds might still keep it, so that `again` is worth its cost.
        cost: Of a run, as a multiple of the first baseline's: in FLOPs, or for a script in time.
        smallest_gain: About the least that a later idea could gain and still be kept.
        against: The attempt of the champion that it met. The first baseline is 0.
        changed: The files in which it differs from that champion.
        screen: Its screen's own figures. All screens share their seeds.
        confirmation: Its confirmation's own figures.

    >>> campaign = jb.Campaign("night", "tabular", jb.Arm(optax.adam))
    >>> attempt = campaign.attempt(jb.Arm(lambda lr: 1 / 0))
    >>> attempt.status, attempt.next_action
    ('crashed', 'fix_it')
    """

    number: int
    name: str
    note: str
    status: events.Status
    next_action: events.Action
    champion: str
    gain: float | None
    ci: events.Interval
    p_value: float | None
    seeds: int
    score: float | None
    champion_score: float | None
    alpha: float
    alpha_left: float
    findings: Sequence[Finding]
    error: str | None
    runs: int
    seconds: float
    report: str | None
    repeat: bool = False
    reason: str = ""
    near_miss: bool = False
    cost: float | None = None
    smallest_gain: float | None = None
    no_worse: float | None = None
    against: int | None = None
    changed: Sequence[str] = ()
    screen: Stage | None = None
    confirmation: Stage | None = None

    def __str__(self) -> str:
        repeat = ", as recorded" if self.repeat else ""
        lines = [f"{self.status.capitalize()}: {self.name} (attempt {self.number}{repeat})."]
        if not self.error:
            lines.append(self.reason or f"Its gain was {percent(self.gain)}.")
        facts = []
        if self.changed:
            facts.append(f"It changes {listing(self.changed, 5)}.")
        if self.cost:
            facts.append(f"A run costs {times(self.cost)} the first baseline's.")
        if facts and self.status != "invalid":
            lines.append(" ".join(facts))
        for finding in self.findings:
            if finding.message != self.reason:
                lines.append(f"  - {finding.severity} {text.label(finding)}: {finding.message}")
        lines += (self.error or "").splitlines()
        lines.append(f"The champion is {self.champion}, with α = {self.alpha_left:.2g} left.")
        if self.smallest_gain:
            lines[-1] += f" A gain under about {100 * self.smallest_gain:.2g}% cannot be kept."
        folder = shlex.quote(str(Path(self.report).parents[2])) if self.report else "DIR"
        again = f", or `jaxbench campaign again {folder} {self.number}`" if self.near_miss else ""
        lines.append(f"Next: {self.next_action}{again}.")
        if self.report:
            lines.append(f"Report: {self.report}")
        return "\n".join(map(printable, lines))

    def to_json(self) -> str:
        """What `jaxbench campaign try --json` prints: under 2 KB, with long texts shortened."""
        limits = (800, 400, 200, 100, 50, 16)
        versions = [json.dumps(_shortened(serial.strict(self), most)) for most in limits]
        return next((version for version in versions if len(version) < _BRIEF_BYTES), versions[-1])


def times(cost: float | None) -> str:
    """A cost as a multiple, such as 1.2×."""
    return f"{cost:.2f}×" if cost else ""


def _shortened(value: object, most: int) -> object:
    """A JSON value whose texts of over `most` characters have lost their middles."""
    if isinstance(value, dict):
        room = {"report": 10**6, "code": 10**6, "status": 10**6, "reason": 4 * most}
        return {k: _shortened(v, room.get(k, most)) for k, v in value.items()}
    if isinstance(value, list):
        texts = any(isinstance(element, str | dict) for element in value)
        return [_shortened(element, most) for element in value[: 1 + most // 50 if texts else None]]
    if isinstance(value, str) and len(json.dumps(value)) > most + 2:
        half = most * len(value) // len(json.dumps(value)) // 2 + 1
        return f"{value[:half]}...{value[-half:]}"
    return value


_STAGES = ("screen", "confirmation")
_OF_A_STAGE = [field.name for field in dataclasses.fields(Stage)]
COLUMNS = [
    *(
        field.name
        for field in dataclasses.fields(Attempt)
        if field.name not in ("repeat", *_STAGES)
    ),
    *(f"{stage}_{name}" for stage in _STAGES for name in _OF_A_STAGE),
]


def row(attempt: Attempt) -> dict[str, object]:
    """An attempt with its stages' figures as `COLUMNS`."""
    columns = dict(vars(attempt))
    for stage in _STAGES:
        figures = getattr(attempt, stage)
        for name in _OF_A_STAGE:
            columns[f"{stage}_{name}"] = getattr(figures, name, None)
    return columns


@dataclasses.dataclass(frozen=True)
class TotalGain:
    """The gain of an attempt's champion over the first baseline, with its 95% interval."""

    gain: float | None
    ci: events.Interval
    seeds: int
    attempt: int
    cost: float | None


@dataclasses.dataclass(frozen=True)
class CampaignStatus:
    """A campaign as it stands.

    Attributes:
        total: The present champion's, if it has been measured.
        detectable_gain: What passes a screen and the next confirmation four times in five.
        running: The ideas that are being tried now.
        best: The champion that `no_worse` counts from.
        totals: Every champion's.
        protect: The patterns of a working tree's protected files; None if it has no tree.
    """

    kind: Literal["campaign"]
    format_version: int
    name: str
    track: str
    metric: str
    metric_direction: Direction
    baseline: str
    champion: str
    total: TotalGain | None
    alpha: float
    alpha_left: float
    next_alpha: float
    detectable_gain: float | None
    confirmations: int
    counts: Mapping[str, int]
    running: str | None
    notes: Sequence[str]
    attempts: Sequence[Attempt]
    champion_attempt: int = 0
    best: str = ""
    smallest_gain: float | None = None
    totals: Sequence[TotalGain] = ()
    max_cost: float | None = None
    protect: Sequence[str] | None = None


def attempt(entry: Entry, folder: Path) -> Attempt:
    """The attempt that an entry of the ledger in `folder` records."""
    end = entry.end
    begin = entry.begin
    shown = {field.name for field in dataclasses.fields(Attempt)}
    fields = {name: value for name, value in asdict(end).items() if name in shown}
    for stage, figures in zip(_STAGES, entry.stages, strict=True):
        fields[stage] = Stage(**asdict(figures)) if figures else None
    fields["report"] = end.report and str(folder / end.report)
    fields["reason"] = end.reason or "".join((end.error or "").splitlines()[-1:])
    return Attempt(
        entry.number,
        begin.name,
        begin.note,
        champion=entry.champion,
        alpha=entry.confirm.alpha if entry.confirm and not entry.end.refunded else 0.0,
        alpha_left=entry.alpha_left,
        smallest_gain=entry.least_gain,
        no_worse=begin.no_worse,
        **fields,
    )


def status(log: LedgerFile) -> CampaignStatus:
    """The campaign's status, from its ledger."""
    open_ = [entry for entry in log.ledger.entries if not entry.finished]
    known = len(log.ledger.entries)
    busy = {entry.number for entry in open_ if log.is_taken(attempt_lock(entry.number))}
    # The ledger is read again, since an attempt that ended meanwhile must not count as killed.
    ledger = log.ledger
    folder = log.folder
    running = {
        entry.number: entry.begin.name
        for entry in ledger.entries
        if not entry.finished and (entry.number in busy or entry.number > known)
    }
    attempts = [attempt(entry, folder) for entry in ledger.entries if entry.number not in running]
    start = ledger.start
    totals = {
        number: TotalGain(total.gain, total.ci, total.seeds, number, ledger.cost(number))
        for number, total in ledger.totals.items()
    }
    return CampaignStatus(
        kind="campaign",
        format_version=serial.FORMAT_VERSION,
        name=folder.name,
        track=start.track.name,
        metric=start.track.metric,
        metric_direction=records.direction(start.track.higher_is_better),
        baseline=start.name,
        champion=ledger.arm(ledger.champion).name,
        total=totals.get(ledger.champion),
        alpha=start.alpha,
        alpha_left=ledger.alpha_left,
        next_alpha=ledger.next_alpha,
        detectable_gain=ledger.detectable(),
        confirmations=ledger.confirmations,
        counts=dict.fromkeys(events.ACTIONS, 0)
        | collections.Counter(ended.status for ended in attempts),  # type: ignore[arg-type]
        running=", ".join(running.values()) or None,
        notes=start.track.notes,
        attempts=attempts,
        champion_attempt=ledger.champion,
        best=ledger.arm(ledger.unbeaten[0]).name,
        smallest_gain=ledger.least_gain(),
        totals=[totals[number] for number in ledger.wins if number in totals],
        max_cost=start.max_cost,
        protect=getattr(start.tree, "protect", None),
    )
