"""What a campaign shows: its status as text and as a page, and its instructions for an agent."""

import shlex
import string
import warnings
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from jaxbench.campaign import ledger as events
from jaxbench.campaign.status import Attempt, Status
from jaxbench.report import records, text
from jaxbench.report.page import Notes, Page, Table, without_empty_columns
from jaxbench.report.prose import number, percent, percents
from jaxbench.spec.errors import printable
from jaxbench.storage import folders

if TYPE_CHECKING:
    from jaxbench.report.axes import Plot

PAGE, INSTRUCTIONS = "campaign.html", "INSTRUCTIONS.md"
_TERMINAL_ROWS = 20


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
    # Screens share their seeds. A confirmation has its own, so it is placed by its gain.
    sign = 1 if now.metric_direction == "higher is better" else -1
    levels, scores = [level := scored[0].champion_score or 0.0], []
    for one in scored:
        level = level if one.alpha else one.champion_score or 0.0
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
        "Scores on the screening seeds; a confirmed idea is placed by its gain. A cross lies off "
        "the scale."
    )
    return [look.Plot("effect", "The champion's score", caption, figure)]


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
        with folders.replacing(path) as file:
            file.write(content.encode())
    except OSError as error:
        warnings.warn(f"Cannot write {path}: {error.strerror}.", stacklevel=1)
        return None
    return path


def write_page(now: Status, folder: Path) -> Path | None:
    """Bring the folder's page up to date. Returns its path, if that worked."""
    return _write(folder / PAGE, as_html(now))


def write_instructions(start: events.Start, folder: Path) -> None:
    """One page that tells an agent what to do."""
    template = (
        resources.files("jaxbench.campaign").joinpath("instructions.md.template").read_text("utf-8")
    )
    facts = {"track": start.track.name, "metric": start.track.metric, "baseline": start.name}
    filled = string.Template(template).substitute(
        {name: text.escaped(value) for name, value in facts.items()},
        direction=records.direction(start.track.higher_is_better),
        alpha=f"{start.alpha:g}",
        folder=shlex.quote(printable(str(folder))),
    )
    _write(folder / INSTRUCTIONS, filled)
