"""Plots of the trials that each seed tuned on."""

from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib.axes import Axes

from jaxbench.judge.evidence import RangeEvidence
from jaxbench.report import axes as look
from jaxbench.report.axes import Plot, floats
from jaxbench.report.document import Document
from jaxbench.spec.space import is_number

_MOST_KNOBS = 8
_MOST_POINTS = 400
_BINS = 10


def expected_best(errors: np.ndarray) -> np.ndarray:
    """`[seed, k]`: the mean least of k + 1 of a seed's `errors`, drawn without replacement."""
    ordered = np.sort(errors, axis=1)
    count = errors.shape[1]
    drawn = np.arange(1, count + 1)[:, None]
    rank = np.arange(count)[None]
    beaten = np.cumprod(np.maximum(0, (count - drawn - rank) / (count - rank)), axis=1)
    chances = -np.diff(beaten, axis=1, prepend=1)  # That each rank is the best one drawn.
    return np.asarray(ordered @ chances.T)


def by_trials(document: Document) -> Iterator[Plot]:
    """Each arm's expected best validation score, against the number of trials."""
    basis = document.basis
    sign = -1 if document.basis.higher_is_better else 1
    constant = basis.references.get("constant")
    curves = {}
    for k, arm in enumerate(document.arms):
        seeds = [sign * floats(scores) for scores in arm.per_seed_trials]
        most = max(map(len, seeds), default=0)
        if most > 1 and np.isfinite(np.concatenate(seeds)).any():
            worst = np.nanmax(np.concatenate(seeds))
            if constant and constant.mean is not None:
                worst = sign * constant.mean
            bests = [expected_best(np.fmin(errors, worst)[None])[0] for errors in seeds]
            padded = [np.pad(best, (0, most - len(best)), mode="edge") for best in bests]
            curves[k] = sign * np.median(padded, axis=0)
    if not curves:
        return
    figure, axes = look.canvas("trials on a seed", f"best {document.tuned_by}")
    look.fit_scale(axes, curves.values(), look.worst(basis))
    lines = {
        k: axes.plot(1 + np.arange(len(c)), c, markersize=3, **look.style(k))[0]
        for k, c in curves.items()
    }
    axes.locator_params(axis="x", integer=True)
    look.legend(axes, [(line, document.arms[k].name) for k, line in lines.items()])
    caption = (
        "The expected best of that many of a seed's trials, as a median over seeds. "
        "A trial that diverged counts as having learned nothing."
    )
    yield Plot("trials", "What more tuning buys", caption, figure)


def _mark_walls(axes: Axes, ranges: Mapping[int, RangeEvidence | None]) -> None:
    """Arms often share a wall, so each has its own dashes."""
    for k, axis in ranges.items():
        for wall in filter(None, axis.walls if axis else ()):
            dashes = (4 * k, (3, 5))
            axes.axvline(wall, color=look.style(k)["color"], linestyle=dashes, linewidth=1)


def _shared_plots(document: Document) -> dict[str, dict[int, str]]:
    """For each plot, the knob of each arm in it. Step sizes share one, whatever their names."""
    step_sizes = {arm.step_size for arm in document.arms} - {None}
    plots: dict[str, dict[int, str]] = {}
    for k, arm in enumerate(document.arms):
        for knob in arm.chosen.trial_knobs if arm.chosen else ():
            is_shared = knob == arm.step_size and len(step_sizes) > 1
            plots.setdefault("step size" if is_shared else knob, {})[k] = knob
    return plots


def by_knob(document: Document) -> Iterator[Plot]:
    """The validation score against each knob that the seeds tuned."""
    basis = document.basis
    sign = -1 if document.basis.higher_is_better else 1
    tuned = {k: arm.chosen for k, arm in enumerate(document.arms) if arm.chosen}
    for name, knobs in list(_shared_plots(document).items())[:_MOST_KNOBS]:
        points = {}
        for k, knob in knobs.items():
            values = [value for seed in tuned[k].trial_knobs[knob] for value in seed]
            if values and all(map(is_number, values)):
                scores = [score for seed in document.arms[k].per_seed_trials for score in seed]
                points[k] = floats(values), floats(scores)
        if not points:
            continue
        figure, axes = look.canvas(name, document.tuned_by)
        if all(tuned[k].knobs[knobs[k]].axis == "log" for k in points):
            axes.set_xscale("log")
        look.fit_scale(axes, [y for _, y in points.values()], look.worst(basis))
        entries = []
        for k, (x, y) in points.items():
            style = look.style(k)
            shown = slice(None, None, 1 + len(x) // _MOST_POINTS)
            axes.plot(x[shown], y[shown], linestyle="", markersize=2.5, alpha=0.3, mew=0, **style)
            bins = np.array_split(np.argsort(x), min(_BINS, max(1, len(x) // 8)))
            errors = np.where(np.isfinite(y), sign * y, np.inf)
            good = [sign * np.quantile(errors[rows], 0.25, method="lower") for rows in bins]
            (line,) = axes.plot([np.median(x[rows]) for rows in bins], good, markersize=4, **style)
            entries.append((line, document.arms[k].name))
        _mark_walls(axes, {k: document.arms[k].ranges.get(knobs[k]) for k in points})
        if axes.get_xscale() == "log":
            look.log_ticks(axes.xaxis, decades=1.5)
        look.legend(axes, entries)
        caption = (
            "Points are the seeds' trials, in which the other knobs vary too. The line is their "
            "better quartile. Trials that diverged or lie off the scale are not drawn. A dashed "
            "line is where the score is plainly worse."
        )
        yield Plot(f"knob:{name}", f"Knob: {name}", caption, figure)
