"""A campaign's attempts and status as typed values, named as in their JSON."""

import collections
import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from jaxbench.campaign import ledger as events
from jaxbench.campaign.log import LedgerFile
from jaxbench.judge.evidence import Finding
from jaxbench.report import records, serial, text
from jaxbench.report.document import Direction
from jaxbench.report.prose import percent, percents
from jaxbench.spec.errors import printable

_BRIEF_BYTES = 1_900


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
        alpha: The share that its confirmation was given; 0 if it had none.
        error: For a crash, the failing line and its message.
        report: The path of its report, which `jb.load` opens; None if it trained nothing.
        repeat: Whether this is the recorded result of an earlier attempt.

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

    def __str__(self) -> str:
        stage = "confirmation" if self.alpha else "screen"
        lines = [
            f"{self.status.capitalize()}: {self.name} (attempt "
            f"{self.number}{', as recorded' * self.repeat})."
        ]
        if self.seeds:
            lines.append(
                f"Gain {percent(self.gain)} {percents(self.ci)}, "
                f"on the {self.seeds} seeds of its {stage}."
            )
        lines += [f"  - {f.severity} {text.label(f)}: {f.message}" for f in self.findings]
        lines += (self.error or "").splitlines()
        lines.append(
            f"The champion is {self.champion}, with α = {self.alpha_left:.2g} left. Next: "
            f"{self.next_action}."
        )
        return "\n".join(map(printable, [*lines, *[f"Report: {self.report}"] * bool(self.report)]))

    def to_json(self) -> str:
        """What `jaxbench campaign try --json` prints: under 2 KB, with long texts shortened."""
        limits = (800, 400, 200, 100, 50, 16)
        versions = [json.dumps(_shortened(serial.strict(self), most)) for most in limits]
        return next((one for one in versions if len(one) < _BRIEF_BYTES), versions[-1])


def _shortened(value: object, most: int) -> object:
    """A JSON value whose texts of over `most` characters have lost their middles."""
    if isinstance(value, dict):
        return {k: v if k in ("report", "code") else _shortened(v, most) for k, v in value.items()}
    if isinstance(value, list):
        return [_shortened(item, most) for item in value[: 2 + most // 60]]
    if isinstance(value, str) and len(value) > most:
        return f"{value[: most // 2]}...{value[-most // 2 :]}"
    return value


@dataclasses.dataclass(frozen=True)
class Total:
    """The champion's gain over the first baseline, with its 95% interval."""

    gain: float | None
    ci: events.Interval
    seeds: int


@dataclasses.dataclass(frozen=True)
class Status:
    """A campaign as it stands. `running` names the idea that another command is trying."""

    kind: Literal["campaign"]
    format_version: int
    name: str
    track: str
    metric: str
    metric_direction: Direction
    baseline: str
    champion: str
    total: Total | None
    alpha: float
    alpha_left: float
    next_alpha: float
    detectable_gain: float | None
    confirmations: int
    counts: Mapping[str, int]
    running: str | None
    notes: Sequence[str]
    attempts: Sequence[Attempt]


def attempt(entry: events.Entry, folder: Path) -> Attempt:
    """An entry of the ledger in `folder`."""
    end = entry.end
    own = {name: getattr(end, name) for name in end.__struct_fields__ if name != "spread"}
    own["report"] = end.report and str(folder / end.report)
    own |= {"name": entry.begin.name, "note": entry.begin.note, "champion": entry.champion}
    return Attempt(entry.number, alpha=entry.alpha, alpha_left=entry.alpha_left, **own)


def status(log: LedgerFile) -> Status:
    """What a ledger comes to."""
    ledger, folder, busy = log.ledger, log.folder, log.busy
    start, total, entries = ledger.start, ledger.total, ledger.entries
    running = entries[-1].begin.name if busy and entries and not entries[-1].finished else None
    attempts = [attempt(entry, folder) for entry in entries[: None if running is None else -1]]
    return Status(
        kind="campaign",
        format_version=start.format_version,
        name=folder.resolve().name,
        track=start.track.name,
        metric=start.track.metric,
        metric_direction=records.direction(start.track.higher_is_better),
        baseline=start.name,
        champion=ledger.champion.name,
        total=Total(total.gain, total.ci, total.seeds) if total else None,
        alpha=start.alpha,
        alpha_left=ledger.alpha_left,
        next_alpha=ledger.next_confirmation().alpha,
        detectable_gain=ledger.detectable(),
        confirmations=ledger.confirmations,
        counts=dict.fromkeys(events.ACTIONS, 0)
        | collections.Counter(one.status for one in attempts),  # type: ignore[arg-type]
        running=running,
        notes=start.track.notes,
        attempts=attempts,
    )
