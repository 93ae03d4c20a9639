"""What a campaign shows: its status as text and as a page, and its instructions for an agent."""

import shlex
import string
import warnings
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from jaxbench.campaign import events
from jaxbench.campaign.status import Attempt, CampaignStatus, Stage, TotalGain, times
from jaxbench.report import records, text
from jaxbench.report.page import Notes, Page, TextTable, without_empty_columns
from jaxbench.report.prose import number, percent, percents
from jaxbench.spec import secrets
from jaxbench.spec.errors import listing, printable
from jaxbench.storage import folders

if TYPE_CHECKING:
    from jaxbench.report.axes import Plot

PAGE = "campaign.html"
INSTRUCTIONS = "INSTRUCTIONS.md"
_TERMINAL_ROWS = 20


def _gain(stage: Stage | TotalGain | None, interval: bool = True) -> str:
    if stage is None:
        return ""
    if interval and None not in stage.ci:
        return f"{percent(stage.gain)} {percents(stage.ci)}"
    return percent(stage.gain)


def _on_seeds(stage: Stage | None, interval: bool) -> str:
    return f"{_gain(stage, interval)} on {stage.seeds}" if stage else ""


def _outcome(attempt: Attempt) -> str:
    outcome: str = attempt.status
    if attempt.near_miss:
        outcome += " (near miss)"
    if attempt.no_worse:
        outcome += " (tried as no worse)"
    return outcome


def _table(title: str, attempts: Sequence[Attempt], in_full: bool) -> TextTable:
    rows = [
        [
            str(attempt.number),
            attempt.name,
            _outcome(attempt),
            _on_seeds(attempt.screen, interval=False),
            _on_seeds(attempt.confirmation, interval=True),
            f"{attempt.alpha:.2g}" if attempt.alpha else "",
            times(attempt.cost),
            attempt.note[: 300 if in_full else 40],
            attempt.reason[:300] if in_full else "",
        ]
        for attempt in attempts
    ]
    header = ["attempt", "idea", "status", "screen", "confirmation", "α", "cost", "note", "reason"]
    links = [
        f"attempts/{attempt.number}/{Path(attempt.report).name}" if attempt.report else ""
        for attempt in attempts
    ]
    return without_empty_columns(TextTable(title, header, rows, links))


def _wins(status: CampaignStatus) -> Iterator[str]:
    totals = {total.attempt: total for total in status.totals}
    for win in (attempt for attempt in status.attempts if attempt.status == "kept"):
        line = f"Attempt {win.number}, {win.name}: {status.metric}"
        line += f" from {number(win.champion_score)} to {number(win.score)}"
        if win.cost:
            line += f", at {times(win.cost)} the first baseline's cost"
        total = totals.get(win.number)
        yield f"{line}. In all, {_gain(total)}." if total else f"{line}."


def _setup(status: CampaignStatus) -> Iterator[str]:
    yield from status.notes
    if status.protect is not None:
        unprotected = "Nothing is protected, so an edit can change how it is scored."
        yield f"Protected: {listing(status.protect)}." if status.protect else unprotected
    if status.max_cost:
        yield f"A run may cost up to {times(status.max_cost)} the first baseline's."
    if status.best != status.champion:
        yield f"The best champion so far is {status.best}, from which --no-worse counts."


def _page(status: CampaignStatus, shown: int | None) -> Page:
    still = "still " if status.attempts and not status.counts["kept"] else ""
    lead = f"The champion is {still}{status.champion}"
    names = [
        status.baseline,
        *(attempt.name for attempt in status.attempts if attempt.status == "kept"),
    ]
    if names.count(status.champion) > 1:
        lead += f" (attempt {status.champion_attempt})"
    if status.total:
        lead += f", with a gain of {_gain(status.total)} over {status.baseline}"
        if status.total.cost:
            lead += f", at {times(status.total.cost)} its cost"
    counts = ", ".join(f"{count} {name}" for name, count in status.counts.items() if count)
    noun = "attempt" if len(status.attempts) == 1 else "attempts"
    effect = f"{len(status.attempts)} {noun} on {status.track}"
    if counts:
        effect += f": {counts}"
    effect += (
        f". Of α = {status.alpha:g}, {status.alpha_left:.2g} is left, and "
        f"the next confirmation gets {status.next_alpha:.2g}."
    )
    if status.detectable_gain and status.smallest_gain:
        effect += (
            f" At the recent noise, a gain of {100 * status.detectable_gain:.2g}% passes "
            "its screen "
            "and its confirmation four times in five, and one under about "
            f"{100 * status.smallest_gain:.2g}% cannot be kept."
        )
    if status.running:
        effect += f" Being tried now: {status.running}."
    recent = status.attempts[::-1][:shown]
    is_all = len(recent) == len(status.attempts)
    title = "Attempts, the latest first" if is_all else f"The last {shown} attempts"
    limits = [
        "The chance that any kept idea is no better than the champion before it is at most "
        f"{status.alpha:g}.",
        "Each stage gives a gain over the champion of its time, and its number of seeds. A screen "
        "proves nothing.",
        "A kept idea's own gain is flattered by having won. The total is measured on fresh seeds.",
    ]
    if any(attempt.no_worse for attempt in status.attempts):
        limits[0] += " One marked no worse has only to lose less than its margin."
    notes = [
        Notes("Champions", list(_wins(status)), early=True),
        Notes("Setup", list(_setup(status))),
        Notes("Reading this", limits, essential=False),
    ]
    return Page(
        f"jaxbench campaign: {status.name}",
        f"{lead}.",
        "helps" if status.counts["kept"] else "inconclusive",
        effect,
        None,
        _table(title, recent, shown is None),
        [],
        [section for section in notes if section.lines],
        "",
    )


def _plots(status: CampaignStatus) -> "list[Plot]":
    import numpy as np

    from jaxbench.report import axes as look

    if not status.attempts:
        return []
    figure, axes = look.canvas("attempt", "total gain (%)")
    wins = [total for total in status.totals if total.gain is not None]
    # With several agents, an attempt can be kept after a later one.
    x = np.maximum.accumulate([0, *(win.attempt for win in wins)])
    y = 100 * look.floats([0.0, *(win.gain for win in wins)])
    colour = look.COLOURS[0]
    axes.step([*x, status.attempts[-1].number + 0.5], [*y, y[-1]], where="post", color=colour)
    ends = 100 * look.floats([win.ci for win in wins]).reshape(-1, 2)
    axes.vlines(x[1:], *ends.T, color=colour, alpha=0.35, linewidth=4)
    axes.plot(x[1:], y[1:], "o", color=colour, markersize=5)
    axes.locator_params(axis="x", integer=True)
    caption = (
        f"The champion's gain in {status.metric} over the first baseline. It is measured on fresh "
        "seeds after each win, and a bar is its 95% interval."
    )
    return [look.Plot("effect", "The total gain", caption, figure)]


def as_text(status: CampaignStatus) -> str:
    """The status for a terminal, with the latest attempts."""
    return text.terminal(_page(status, _TERMINAL_ROWS))


def as_html(status: CampaignStatus) -> str:
    """The page, with every attempt."""
    from jaxbench.report import web

    return web.render(_page(status, None), lambda: _plots(status))


def _write(path: Path, content: str) -> Path | None:
    """These files can be made again from the ledger, so failing to write one only warns."""
    try:
        folders.put(path, content)
    except OSError as error:
        warnings.warn(f"Cannot write {path}: {error.strerror}.", stacklevel=1)
        return None
    return path


def write_page(status: CampaignStatus, folder: Path) -> Path | None:
    """Bring the folder's page up to date. Returns its path, if that worked."""
    return _write(folder / PAGE, as_html(status))


_AN_IDEA = {"engine": "idea.py", "tree": "."}


def _template(name: str) -> string.Template:
    return string.Template(resources.files("jaxbench.campaign").joinpath(name).read_text("utf-8"))


def write_instructions(start: events.Start, folder: Path) -> None:
    """One page that tells an agent what to do."""
    script = start.stored.script or {}
    command = script.get("command", "the function")
    facts = {
        "track": start.track.name,
        "metric": start.track.metric,
        "baseline": start.name,
        "command": secrets.masked(command if isinstance(command, str) else shlex.join(command)),
        "protected": listing(start.limits.protect) or "none",
        "replaced": listing(map(repr, script.get("replace") or ())) or "none",
    }
    values = {name: text.escaped(value) for name, value in facts.items()} | {
        "direction": records.direction(start.track.higher_is_better),
        "alpha": f"{start.alpha:g}",
        "cap": f"It may be at most {start.max_cost:g}." if start.max_cost else "There is no limit.",
        "margin": f"{100 * start.margin:g}",
        "timeout": f"{start.limits.timeout or 0:g}",
        "folder": shlex.quote(printable(str(folder))),
        "idea": _AN_IDEA[start.kind],
    }
    loop = _template(f"loop_{start.kind}.md.template").substitute(values)
    _write(
        folder / INSTRUCTIONS, _template("instructions.md.template").substitute(values, loop=loop)
    )
