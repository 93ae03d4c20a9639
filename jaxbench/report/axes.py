"""How every plot looks: its size, colours, labels and scales."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from jaxbench.report.document import Basis
from jaxbench.spec.errors import printable

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's palette for colour-blind readers. Markers repeat the distinction."""

MARKERS = "osD^vP<>"
GREY = "#666666"


class Plot(NamedTuple):
    """A figure, its key in `Report.figures()`, and the words that go with it."""

    name: str
    title: str
    caption: str
    figure: Figure


def worst(basis: Basis) -> float | None:
    """The score of having learned nothing, if that is the top of the scale."""
    constant = basis.references.get("constant")
    return None if constant is None or basis.higher_is_better else constant.mean


def style(arm: int) -> dict[str, Any]:
    """The colour and marker of the arm at this position."""
    return {"color": COLOURS[arm % len(COLOURS)], "marker": MARKERS[arm % len(MARKERS)]}


def plain(text: str, most: int = 26) -> str:
    """A user's text as a short label that matplotlib will not read as mathematics."""
    text = printable(text)
    return (text if len(text) <= most else text[: most - 1] + "…").replace("$", r"\$")


def floats(values: object) -> np.ndarray:
    """JSON numbers as an array, with NaN for null."""
    return np.array(values, dtype=np.float64)


def tidy(axes: Axes) -> None:
    """Give a plot a faint grid, and no frame at the top or on the right."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eeeeee")
    axes.set_axisbelow(True)


def canvas(x: str, y: str = "", height: float = 3.1) -> tuple[Figure, Axes]:
    """An empty plot, small enough to read at the width of a phone."""
    figure = Figure(figsize=(4.6, height), layout="constrained")
    axes = figure.add_subplot()
    axes.set(xlabel=plain(x, 52), ylabel=plain(y, 36))
    tidy(axes)
    return figure, axes


def legend(axes: Axes, entries: Sequence[tuple[Artist, str]]) -> None:
    """A legend above the plot, where it hides no data."""
    if entries:
        handles, names = zip(*entries, strict=True)
        labels = [plain(name, 50) for name in names]
        longest = max(map(len, labels))
        if longest < 14:
            columns = 3
        elif longest < 24:
            columns = 2
        else:
            columns = 1
        place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": columns}
        axes.legend(handles, labels, frameon=False, fontsize=9, borderaxespad=0.4, **place)
        figure = axes.figure
        if isinstance(figure, Figure):  # A tall legend must not crush the plot.
            figure.set_figheight(figure.get_figheight() + 0.19 * max(0, len(labels) // columns - 3))


def bands(axes: Axes, lines: Mapping[int, Sequence[np.ndarray]], names: Sequence[str]) -> None:
    """For each position among `names`, steps with a low, a middle and a high line."""
    entries = []
    for k, (steps, low, middle, high) in lines.items():
        (line,) = axes.plot(steps, middle, markersize=4, markevery=1 + len(steps) // 11, **style(k))
        axes.fill_between(steps, low, high, color=style(k)["color"], alpha=0.18, linewidth=0)
        entries.append((line, names[k]))
    legend(axes, entries)


class Tree(NamedTuple):
    """One row of a forest plot."""

    label: str
    gain: float | None
    ci: Sequence[float | None]
    verdict: str
    pooled: bool = False


def forest(rows: Sequence[Tree]) -> Figure:
    """Gains and their intervals, one below another."""
    figure, axes = canvas("gain (right is better)", height=0.9 + 0.21 * len(rows))
    draw_forest(axes, rows)
    return figure


def draw_forest(axes: Axes, rows: Sequence[Tree]) -> None:
    """Draw such rows on given axes. A very long interval runs off the edge."""
    ends = floats([[row.gain, *row.ci] for row in rows])
    limit = 1.6 * np.nanmax([*abs(ends[:, 0]), np.nanmedian([*abs(ends).ravel(), 0])])
    known = np.clip([0, *ends[np.isfinite(ends)]], -limit, limit)
    room = 0.06 * np.ptp(known) or 0.01
    left = known.min() - room
    right = known.max() + room
    axes.axvline(0, color=GREY, linewidth=1)
    for y, (row, (gain, low, high)) in enumerate(zip(rows, ends, strict=True)):
        colour = {"helps": COLOURS[0], "harms": COLOURS[1]}.get(row.verdict, GREY)
        span = np.nan_to_num(low, nan=left), np.nan_to_num(high, nan=right)
        if low != high:
            axes.plot(span, [y, y], ":" if np.isnan(low + high) else "-", color=colour)
        marker = "D" if row.pooled else "o"
        if row.verdict == "not judged":
            marker = "x"
        axes.plot(gain, y, marker, color=colour, mfc="white" if colour == GREY else colour, ms=5)
    axes.set(xlim=(left, right), ylim=(len(rows) - 0.5, -0.5))
    axes.set_yticks(range(len(rows)), [row.label for row in rows], fontsize=9)
    axes.xaxis.set_major_formatter(ticker.PercentFormatter(1))
    axes.locator_params(axis="x", nbins=4)


def log_ticks(axis: Axis, decades: float) -> None:
    """Label 1, 2 and 5 on a log axis that spans under `decades`, and else only powers of ten."""
    low, high = axis.get_view_interval()
    if high < low * 10**decades:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(ticker.NullLocator())


def fit_scale(axes: Axes, series: Iterable[ArrayLike], worst: float | None = None) -> None:
    """Choose the y scale. Values far beyond `worst`, as from runs that blew up, go off the edge."""
    values = np.concatenate([np.empty(0), *(np.ravel(line) for line in series)])
    values = values[np.isfinite(values)]
    if not values.size:
        return
    limit = 4 * abs(worst) if worst else 1e4 * np.median(abs(values))
    shown = values[abs(values) <= limit] if np.any(abs(values) <= limit) and limit else values
    low = shown.min()
    high = shown.max()
    if low > 0 and high > 6 * low:
        axes.set_yscale("log")
        axes.set_ylim(low / 1.2, high * 1.2)
        log_ticks(axes.yaxis, decades=2.6)
    else:
        room = 0.08 * (high - low) or 0.05 * abs(high) or 1
        axes.set_ylim(low - room, high + room)
        axes.yaxis.set_major_formatter("{x:g}")


def mark_off_scale(
    axes: Axes, x: ArrayLike, y: np.ndarray, colour: str, higher_is_better: bool
) -> None:
    """Put a cross on the worse edge for each point that diverged or lies beyond the scale."""
    low, high = axes.get_ylim()
    lost = np.asarray(x)[~((low <= y) & (y <= high))]
    edge = list(itertools.repeat(0.0 if higher_is_better else 1.0, len(lost)))
    place = axes.get_xaxis_transform()
    axes.plot(lost, edge, "x", color=colour, transform=place, clip_on=False, markeredgewidth=2)
