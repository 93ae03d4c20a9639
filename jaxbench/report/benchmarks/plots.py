"""A benchmark's plots. Each arm has a row, so a dozen need no legend."""

import io
import math
import warnings
from collections.abc import Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxbench.report import axes as look
from jaxbench.report.axes import COLOURS, Plot, floats
from jaxbench.report.benchmarks.document import ArmOnTrack, Benchmark, BenchmarkArm

_COLUMNS = 2


def _tree(name: str, entry: BenchmarkArm | ArmOnTrack) -> look.Tree:
    label = look.plain(name, 18)
    if entry.practical_verdict is None:
        return look.Tree(label, 0.0, (0.0, 0.0), "")
    if entry.gain is None:
        return look.Tree(label, None, (0.0, 0.0), entry.practical_verdict)
    return look.Tree(label, entry.gain.estimate, entry.gain.ci, entry.practical_verdict)


def _panels(benchmark: Benchmark, label: str) -> tuple[Figure, Sequence[Axes]]:
    """A panel for each track. Those of one line share their rows."""
    count = len(benchmark.tracks)
    lines = math.ceil(count / _COLUMNS)
    height = 0.3 + lines * (0.65 + 0.19 * len(benchmark.ranked))
    figure = Figure(figsize=(5.5, height), layout="constrained")
    grid = figure.subplots(lines, min(count, _COLUMNS), sharey=True, squeeze=False).ravel()
    for spare in grid[count:]:
        spare.remove()
    for axes, track in zip(grid, benchmark.tracks, strict=False):
        look.tidy(axes)
        axes.set_title(look.plain(track.name), fontsize=10)
        axes.tick_params(labelsize=9)
    figure.supxlabel(label, fontsize=10)
    return figure, list(grid[:count])


def _gains(benchmark: Benchmark) -> Plot:
    figure, panels = _panels(benchmark, "gain over the standard baseline (right is better)")
    for axes, track in zip(panels, benchmark.tracks, strict=True):
        look.draw_forest(
            axes, [_tree(arm.name, arm.tracks[track.name]) for arm in benchmark.ranked]
        )
    caption = "Each track has its own scale. A filled mark helps or harms after the correction."
    return Plot("gains", "Gain on each track", caption, figure)


def _step_sizes(benchmark: Benchmark) -> Plot:
    figure, panels = _panels(benchmark, "step size")
    arms = benchmark.ranked
    for axes, track in zip(panels, benchmark.tracks, strict=True):
        for row, arm in enumerate(arms):
            sizes = floats(arm.tracks[track.name].step_sizes)
            sizes = sizes[sizes > 0]
            axes.plot(sizes, [row] * len(sizes), "o", color=COLOURS[0], ms=4, alpha=0.5, mew=0)
        axes.set_xscale("log")
        look.log_ticks(axes.xaxis, decades=1.2)
        axes.set_yticks(range(len(arms)), [look.plain(arm.name, 18) for arm in arms])
        axes.set_ylim(len(arms) - 0.5, -0.5)
    caption = "The step size that each seed chose, whatever its arm calls it."
    return Plot("step_sizes", "Step sizes", caption, figure)


def of(benchmark: Benchmark) -> list[Plot]:
    """The pooled gains, the gains on each track, and the step sizes."""
    caption = (
        f"Pooled gains with {100 * (1 - benchmark.alpha):g}% intervals, each taken alone. A filled "
        "mark helps or harms after the correction, and a cross is not judged."
    )
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # All-NaN slices.
        pooled = look.forest([_tree(arm.name, arm) for arm in benchmark.ranked])
        effect = Plot("effect", "Gain on all tracks", caption, pooled)
        return [effect, _gains(benchmark), _step_sizes(benchmark)]


def as_pdfs(benchmark: Benchmark) -> dict[str, bytes]:
    """The figures for a paper, by file name. Publishers refuse matplotlib's usual Type 3 fonts."""
    files = {}
    with (
        matplotlib.rc_context({"pdf.fonttype": 42, "text.usetex": False}),
        warnings.catch_warnings(action="ignore", category=UserWarning),  # Missing glyphs.
    ):
        for plot in of(benchmark)[1:]:
            buffer = io.BytesIO()
            plot.figure.savefig(buffer, format="pdf", metadata={"CreationDate": None})
            files[f"{plot.name}.pdf"] = buffer.getvalue()
    return files
