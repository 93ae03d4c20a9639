"""What a campaign shows: one attempt, its status and page, and its instructions for an agent."""

import collections
import dataclasses
import json
import shlex
import string
import warnings
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from jaxbench.judge import ledger as events
from jaxbench.judge.evidence import Finding
from jaxbench.report import records, serial, text
from jaxbench.report.document import Direction
from jaxbench.report.page import Notes, Page, Table, without_empty_columns
from jaxbench.report.prose import number, percent, percents
from jaxbench.spec.errors import printable
from jaxbench.storage import folders

if TYPE_CHECKING:
    from jaxbench.report.axes import Plot

PAGE, INSTRUCTIONS = "campaign.html", "INSTRUCTIONS.md"
_BRIEF_BYTES, _TERMINAL_ROWS = 1_900, 20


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


def brief(one: Attempt) -> str:
    """The attempt as JSON of under 2 KB. Long texts lose their middles."""

    def cut(value: object, most: int) -> object:
        if isinstance(value, dict):
            return {k: v if k in ("report", "code") else cut(v, most) for k, v in value.items()}
        if isinstance(value, list):
            return [cut(item, most) for item in value[: 2 + most // 60]]
        long = isinstance(value, str) and len(value) > most
        return (
            f"{value[: most // 2]}...{value[-most // 2 :]}"
            if isinstance(value, str) and long
            else value
        )

    versions = [json.dumps(cut(serial.strict(one), most)) for most in (800, 400, 200, 100, 50, 16)]
    return next((version for version in versions if len(version) < _BRIEF_BYTES), versions[-1])


def status(ledger: events.Ledger, folder: Path, busy: bool) -> Status:
    """What the ledger in `folder` comes to."""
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


def _table(title: str, attempts: Sequence[Attempt], remarks: bool) -> Table:
    rows = [
        [
            str(one.number),
            one.name,
            one.status,
            f"{percent(one.gain)} {percents(one.ci)}" if one.seeds else "",
            str(one.seeds or ""),
            f"{one.alpha:.2g}" if one.alpha else "",
            number(one.score, missing=""),
            " ".join([one.note, *(one.error or "").splitlines()[-1:]])[:160].strip() * remarks,
        ]
        for one in attempts
    ]
    header = ["attempt", "idea", "status", "gain", "seeds", "α", "score", "note"]
    links = [f"attempts/{a.number}/{Path(a.report).name}" if a.report else "" for a in attempts]
    return without_empty_columns(Table(title, header, rows, links))


def _page(now: Status, shown: int | None) -> Page:
    lead = f"The champion is still {now.champion}"
    if now.counts["kept"]:
        lead = f"The champion is {now.champion}"
    if now.total:
        lead += (
            f", with a gain of {percent(now.total.gain)} {percents(now.total.ci)} over "
            f"{now.baseline}"
        )
    counts = ", ".join(f"{count} {name}" for name, count in now.counts.items() if count)
    effect = (
        f"{len(now.attempts)} attempts on {now.track}{': ' * bool(counts)}{counts}. "
        f"Of α = {now.alpha:g}, "
        f"{now.alpha_left:.2g} is left, and the next confirmation gets {now.next_alpha:.2g}."
    )
    if now.detectable_gain:
        effect += (
            f" At the noise seen so far, it would find a gain of {now.detectable_gain:.1%} four "
            "times in five."
        )
    effect += f" {now.running} is being tried now." * bool(now.running)
    recent = now.attempts[::-1][:shown]
    title = (
        "Attempts, the latest first"
        if len(recent) == len(now.attempts)
        else f"The last {shown} attempts"
    )
    wins = [
        f"Attempt {one.number}, {one.name}: "
        f"{now.metric} from {number(one.champion_score)} to {number(one.score)}."
        for one in now.attempts
        if one.status == "kept"
    ]
    limits = [
        "The chance that any kept idea is no better than the champion before it is at most "
        f"{now.alpha:g}.",
        "A kept idea's own gain is flattered by having won. The total is measured on fresh seeds.",
    ]
    notes = [
        Notes("Champions", wins, early=True),
        Notes("Setup", now.notes),
        Notes("Reading this", limits),
    ]
    tone, table = "helps" if wins else "inconclusive", _table(title, recent, shown is None)
    return Page(
        f"jaxbench campaign: {now.name}",
        f"{lead}.",
        tone,
        effect,
        None,
        table,
        [],
        [n for n in notes if n.lines],
        "",
    )


def _plots(now: Status) -> "list[Plot]":
    import numpy as np

    from jaxbench.report import axes as look

    scored = [one for one in now.attempts if one.champion_score is not None]
    if not scored:
        return []
    figure, axes = look.canvas("attempt", f"test {now.metric}")
    # Every attempt has its own seeds, so its scores are put on the scale of the first champion's.
    sign, level = (
        1 if now.metric_direction == "higher is better" else -1,
        scored[0].champion_score or 0.0,
    )
    levels, scores = [level], []
    for one in scored:
        scores.append(np.nan if one.gain is None else level + sign * abs(level) * one.gain)
        levels.append(level := scores[-1] if one.status == "kept" else level)
    x, y = look.floats([one.number for one in scored]), look.floats(scores)
    look.fit_scale(axes, [levels, y[abs(y - levels[:-1]) < 0.5 * abs(np.array(levels[:-1]))]])
    entries = [
        (
            axes.step([0, *x, now.attempts[-1].number + 0.5], [*levels, level], where="post")[0],
            "champion",
        )
    ]
    for name, colour, marker in (
        ("discarded", "#999999", "."),
        ("unproven", look.COLOURS[4], "s"),
        ("kept", look.COLOURS[0], "o"),
    ):
        if (own := np.array([one.status == name for one in scored])).any():
            entries.append((axes.plot(x[own], y[own], marker, color=colour, markersize=5)[0], name))
    look.mark_off_scale(axes, x, y, "#999999", sign > 0)
    axes.locator_params(axis="x", integer=True)
    look.legend(axes, entries)
    caption = (
        "Each idea is placed by its gain over the champion of its time. A cross lies off the scale."
    )
    return [look.Plot("effect", "The champion's score", caption, figure)]


def as_text(now: Status) -> str:
    """The status for a terminal, with the latest attempts."""
    return text.terminal(_page(now, _TERMINAL_ROWS))


def as_html(now: Status) -> str:
    """The page, with every attempt."""
    from jaxbench.report import web

    return web.render(_page(now, None), lambda: _plots(now))


def _write(path: Path, content: str) -> bool:
    """These files can be made again from the ledger, so failing to write one only warns."""
    try:
        with folders.replacing(path) as file:
            file.write(content.encode())
    except OSError as error:
        warnings.warn(f"Cannot write {path}: {error.strerror}.", stacklevel=1)
        return False
    return True


def write_page(now: Status, folder: Path) -> bool:
    """Bring the folder's page up to date. Returns whether that worked."""
    return _write(folder / PAGE, as_html(now))


def write_instructions(start: events.Start, folder: Path) -> None:
    """One page that tells an agent what to do."""
    template = (
        resources.files("jaxbench.report").joinpath("instructions.md.template").read_text("utf-8")
    )
    facts = {"track": start.track.name, "metric": start.track.metric, "baseline": start.name}
    filled = string.Template(template).substitute(
        {name: text.escaped(value) for name, value in facts.items()},
        direction=records.direction(start.track.higher_is_better),
        alpha=f"{start.alpha:g}",
        folder=shlex.quote(printable(str(folder))),
    )
    _write(folder / INSTRUCTIONS, filled)
