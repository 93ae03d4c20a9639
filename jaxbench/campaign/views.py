"""What a campaign shows: its status as text and as a page, and its instructions for an agent."""

import shlex
import string
import warnings
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from jaxbench.campaign import events
from jaxbench.campaign.status import Attempt, Stage, Status, Total, times
from jaxbench.report import records, text
from jaxbench.report.page import Notes, Page, Table, without_empty_columns
from jaxbench.report.prose import number, percent, percents
from jaxbench.spec import secrets
from jaxbench.spec.errors import listing, printable
from jaxbench.storage import folders

if TYPE_CHECKING:
    from jaxbench.report.axes import Plot

PAGE = "campaign.html"
INSTRUCTIONS = "INSTRUCTIONS.md"
_TERMINAL_ROWS = 20


def _gain(stage: Stage | Total | None, interval: bool = True) -> str:
    if stage is None:
        return ""
    return percent(stage.gain) + f" {percents(stage.ci)}" * (interval and None not in stage.ci)


def _on_seeds(stage: Stage | None, interval: bool) -> str:
    return f"{_gain(stage, interval)} on {stage.seeds}" if stage else ""


def _table(title: str, attempts: Sequence[Attempt], in_full: bool) -> Table:
    rows = [
        [
            str(one.number),
            one.name,
            one.status
            + " (near miss)" * one.near_miss
            + " (tried as no worse)" * bool(one.no_worse),
            _on_seeds(one.screen, interval=False),
            _on_seeds(one.confirmation, interval=True),
            f"{one.alpha:.2g}" if one.alpha else "",
            times(one.cost),
            one.note[: 300 if in_full else 40],
            one.reason[:300] * in_full,
        ]
        for one in attempts
    ]
    header = ["attempt", "idea", "status", "screen", "confirmation", "α", "cost", "note", "reason"]
    links = [f"attempts/{a.number}/{Path(a.report).name}" if a.report else "" for a in attempts]
    return without_empty_columns(Table(title, header, rows, links))


def _wins(now: Status) -> Iterator[str]:
    totals = {one.attempt: one for one in now.totals}
    for one in (one for one in now.attempts if one.status == "kept"):
        line = f"Attempt {one.number}, {one.name}: {now.metric} from {number(one.champion_score)}"
        line += f" to {number(one.score)}"
        line += f", at {times(one.cost)} the first baseline's cost" * bool(one.cost)
        total = totals.get(one.number)
        yield f"{line}. In all, {_gain(total)}." if total else f"{line}."


def _setup(now: Status) -> Iterator[str]:
    yield from now.notes
    if now.protect is not None:
        unprotected = "Nothing is protected, so an edit can change how it is scored."
        yield f"Protected: {listing(now.protect)}." if now.protect else unprotected
    if now.max_cost:
        yield f"A run may cost up to {times(now.max_cost)} the first baseline's."
    if now.best != now.champion:
        yield f"The best champion so far is {now.best}, from which --no-worse counts."


def _page(now: Status, shown: int | None) -> Page:
    lead = (
        f"The champion is {'still ' * bool(now.attempts and not now.counts['kept'])}{now.champion}"
    )
    names = [now.baseline, *(one.name for one in now.attempts if one.status == "kept")]
    lead += f" (attempt {now.champion_attempt})" * (names.count(now.champion) > 1)
    if now.total:
        lead += f", with a gain of {_gain(now.total)} over {now.baseline}"
        lead += f", at {times(now.total.cost)} its cost" * bool(now.total.cost)
    counts = ", ".join(f"{count} {name}" for name, count in now.counts.items() if count)
    effect = (
        f"{len(now.attempts)} attempt{'s' * (len(now.attempts) != 1)} on {now.track}"
        f"{': ' * bool(counts)}{counts}. Of α = {now.alpha:g}, {now.alpha_left:.2g} is left, and "
        f"the next confirmation gets {now.next_alpha:.2g}."
    )
    if now.detectable_gain and now.smallest_gain:
        effect += (
            f" At the recent noise, a gain of {100 * now.detectable_gain:.2g}% passes its screen "
            "and its confirmation four times in five, and one under about "
            f"{100 * now.smallest_gain:.2g}% cannot be kept."
        )
    effect += f" Being tried now: {now.running}." * bool(now.running)
    recent = now.attempts[::-1][:shown]
    is_all = len(recent) == len(now.attempts)
    title = "Attempts, the latest first" if is_all else f"The last {shown} attempts"
    limits = [
        "The chance that any kept idea is no better than the champion before it is at most "
        f"{now.alpha:g}.",
        "Each stage gives a gain over the champion of its time, and its number of seeds. A screen "
        "proves nothing.",
        "A kept idea's own gain is flattered by having won. The total is measured on fresh seeds.",
    ]
    if any(one.no_worse for one in now.attempts):
        limits[0] += " One marked no worse has only to lose less than its margin."
    notes = [
        Notes("Champions", list(_wins(now)), early=True),
        Notes("Setup", list(_setup(now))),
        Notes("Reading this", limits, essential=False),
    ]
    return Page(
        f"jaxbench campaign: {now.name}",
        f"{lead}.",
        "helps" if now.counts["kept"] else "inconclusive",
        effect,
        None,
        _table(title, recent, shown is None),
        [],
        [section for section in notes if section.lines],
        "",
    )


def _plots(now: Status) -> "list[Plot]":
    import numpy as np

    from jaxbench.report import axes as look

    if not now.attempts:
        return []
    figure, axes = look.canvas("attempt", "total gain (%)")
    wins = [one for one in now.totals if one.gain is not None]
    # With several agents, an attempt can be kept after a later one.
    x = np.maximum.accumulate([0, *(one.attempt for one in wins)])
    y = 100 * look.floats([0.0, *(one.gain for one in wins)])
    colour = look.COLOURS[0]
    axes.step([*x, now.attempts[-1].number + 0.5], [*y, y[-1]], where="post", color=colour)
    ends = 100 * look.floats([one.ci for one in wins]).reshape(-1, 2)
    axes.vlines(x[1:], *ends.T, color=colour, alpha=0.35, linewidth=4)
    axes.plot(x[1:], y[1:], "o", color=colour, markersize=5)
    axes.locator_params(axis="x", integer=True)
    caption = (
        f"The champion's gain in {now.metric} over the first baseline. It is measured on fresh "
        "seeds after each win, and a bar is its 95% interval."
    )
    return [look.Plot("effect", "The total gain", caption, figure)]


def as_text(now: Status) -> str:
    """The status for a terminal, with the latest attempts."""
    return text.terminal(_page(now, _TERMINAL_ROWS))


def as_html(now: Status) -> str:
    """The page, with every attempt."""
    from jaxbench.report import web

    return web.render(_page(now, None), lambda: _plots(now))


def _write(path: Path, content: str) -> Path | None:
    """These files can be made again from the ledger, so failing to write one only warns."""
    try:
        folders.put(path, content)
    except OSError as error:
        warnings.warn(f"Cannot write {path}: {error.strerror}.", stacklevel=1)
        return None
    return path


def write_page(now: Status, folder: Path) -> Path | None:
    """Bring the folder's page up to date. Returns its path, if that worked."""
    return _write(folder / PAGE, as_html(now))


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
