"""A report's plots, drawn from its document alone."""

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxbench.judge.evidence import finite_mean
from jaxbench.report import axes as look
from jaxbench.report import records
from jaxbench.report.axes import GREY, floats
from jaxbench.report.records import Document
from jaxbench.spec.space import config_key, is_number

_MOST_PROBES = 10
_CROSSES = "A cross on the edge is a run that diverged or lies off the scale."


class Plot(NamedTuple):
    """A figure, its key in `Report.figures()`, and the words that go with it."""

    name: str
    title: str
    caption: str
    figure: Figure


def _higher(body: Document) -> bool:
    return bool(body["metric_direction"] == records.direction(True))


def _worst(body: Document) -> float | None:
    """The score of having learned nothing, if that is the top of the scale."""
    constant = body["references"].get("constant")
    return None if constant is None or _higher(body) else constant["mean"]


def _effect(body: Document, arms: Sequence[Document]) -> Iterator[Plot]:
    standings = {entry["name"]: entry["comparison"] for entry in body.get("ranking", ())}
    tests: list[Any] = [standings.get(arm["name"], body.get("comparison")) for arm in arms[1:]]
    if None in tests:
        return
    side = "right" if _higher(body) else "left"
    figure, axes = look.canvas(
        f"{look.plain(body['metric'], 16)} minus baseline's ({side} is better)",
        height=0.9 + 0.3 * len(tests),
    )
    scores = floats(arms[0]["full"]["per_seed"] or [arms[0]["full"]["mean"]])
    margin = np.nan_to_num(body["margin"] * abs(finite_mean(scores.tolist())))
    ends = floats([[test["estimate"], *test["ci"]] for test in tests])
    reach = 1.15 * np.nanmax([*abs(ends).ravel(), margin, 0.0]) or 1.0
    axes.axvspan(-margin, margin, color="#dddddd")
    axes.axvline(0, color=GREY, linewidth=1)
    for row, (estimate, low, high) in enumerate(ends):
        style = look.style(row + 1)
        span = [np.nan_to_num(low, nan=-reach), np.nan_to_num(high, nan=reach)]
        open_ended = math.isnan(low + high)
        axes.plot(span, [row, row], ":" if open_ended else "-", color=style["color"], linewidth=2.5)
        axes.plot(estimate, row, markersize=8, **style)
    axes.set(xlim=(-reach, reach), ylim=(len(tests) - 0.5, -0.5))
    axes.set_yticks(range(len(tests)), [look.plain(arm["name"], 16) for arm in arms[1:]])
    axes.xaxis.set_major_formatter("{x:g}")
    axes.locator_params(axis="x", nbins=5)
    caption = f"Estimate and {100 * (1 - body['alpha']):g}% interval. Grey marks a negligible gap."
    if np.isnan(ends).any():
        caption += " A dotted interval is unbounded."
    yield Plot("effect", "Effect", caption, figure)


def _seeds(body: Document, arms: Sequence[Document]) -> Iterator[Plot]:
    scores = [floats(arm["full"]["per_seed"]) for arm in arms]
    if not any(map(len, scores)):
        return
    figure, axes = look.canvas("", body["metric"])
    paired = body.get("paired", True) and len(set(map(len, scores))) == 1
    look.fit_scale(axes, scores, _worst(body))
    places = [k + np.linspace(-0.08, 0.08, len(own)) for k, own in enumerate(scores)]
    if paired:
        axes.plot(np.array(places), np.array(scores), color="#bbbbbb", linewidth=0.8)
    for k, (x, own) in enumerate(zip(places, scores, strict=True)):
        axes.plot(x, own, linestyle="", markersize=5, **look.style(k))
        look.mark_off_scale(axes, x, own, look.style(k)["color"], _higher(body))
    axes.set_xlim(-0.4, len(arms) - 0.6)
    names = [look.plain(arm["name"], 20) for arm in arms]
    axes.set_xticks(range(len(arms)), names, rotation=30 if len(arms) > 3 else 0)
    caption = "Each line joins the runs of one seed. " * paired + _CROSSES
    yield Plot("seeds", "Test score of each seed", caption, figure)


def _references(axes: Axes, body: Document) -> None:
    low, high = axes.get_ylim()
    for k, (name, scores) in enumerate(body["references"].items()):
        if scores["mean"] is not None and low <= scores["mean"] <= high:
            axes.axhline(scores["mean"], color=GREY, linestyle=":", linewidth=1)
            spot = (0.02 + 0.3 * (k % 3), scores["mean"])
            place = axes.get_yaxis_transform()
            axes.text(*spot, look.plain(name), transform=place, color=GREY, fontsize=8, va="bottom")


def _tuning(body: Document, arms: Sequence[Document]) -> Iterator[Plot]:
    swept = {
        k: trials
        for k, arm in enumerate(arms)
        if (
            trials := [
                trial
                for trial in arm["sweep"]
                if "mean" in trial
                and is_number(step := trial["cfg"].get(arm["step_size"]))
                and step > 0
            ]
        )
    }
    if not swept:
        return
    scored = "validation " if body.get("tuned_on") else "sweep "
    figure, axes = look.canvas("step size", scored + body["metric"])
    means = [
        floats([np.nanmean(floats(trial.get("per_seed", [trial["mean"]]))) for trial in trials])
        for trials in swept.values()
    ]
    marks = floats([scores["mean"] for scores in body["references"].values()])
    # A reference that is all but exact would flatten the curves.
    marks = marks[~(abs(marks) < np.nanmin(abs(np.concatenate(means))) / 100)]
    axes.set_xscale("log")
    look.fit_scale(axes, [*means, marks], _worst(body))
    entries = []
    for (k, trials), y in zip(swept.items(), means, strict=True):
        knob, best, style = arms[k]["step_size"], arms[k]["best_cfg"] or {}, look.style(k)
        x = floats([trial["cfg"][knob] for trial in trials])
        steps = np.unique(x)
        envelope = [(np.nanmax if _higher(body) else np.nanmin)(y[x == step]) for step in steps]
        axes.plot(x, y, linestyle="", markersize=3, alpha=0.35, **style)
        entries.append((axes.plot(steps, envelope, markersize=4, **style)[0], arms[k]["name"]))
        chosen = [config_key(trial["cfg"]) == config_key(best) for trial in trials]
        axes.plot(x[chosen], y[chosen], "*", color=style["color"], markersize=15, mec="black")
        whole = floats([trial["mean"] for trial in trials])  # NaN if any seed diverged.
        look.mark_off_scale(axes, x, whole, style["color"], _higher(body))
    look.log_ticks(axes.xaxis, decades=1.5)
    _references(axes, body)
    look.legend(axes, entries)
    caption = (
        "The best score at each step size; faint points vary other knobs. A star is the located "
        f"configuration. Dotted lines are the reference predictors. {_CROSSES}"
    )
    yield Plot("tuning", "Tuning", caption, figure)


def _bands(axes: Axes, bands: dict[int, Sequence[np.ndarray]], arms: Sequence[Document]) -> None:
    """For each arm's position, steps with a low, a middle and a high line."""
    entries = []
    for k, (steps, low, middle, high) in bands.items():
        style = look.style(k)
        (line,) = axes.plot(steps, middle, markersize=4, markevery=1 + len(steps) // 11, **style)
        axes.fill_between(steps, low, high, color=style["color"], alpha=0.18, linewidth=0)
        entries.append((line, arms[k]["name"]))
    look.legend(axes, entries)


def _curves(body: Document, arms: Sequence[Document]) -> Iterator[Plot]:
    if "curve_steps" not in body:
        return
    steps, metric = floats(body["curve_steps"]), body["metric"]
    curves = [floats(arm["curves"]) for arm in arms]
    figure, axes = look.canvas("step", f"validation {metric}")
    quartiles = [np.nanquantile(curve, [0.25, 0.5, 0.75], axis=0) for curve in curves]
    look.fit_scale(axes, quartiles, _worst(body))
    _bands(axes, {k: (steps, *lines) for k, lines in enumerate(quartiles)}, arms)
    _references(axes, body)
    caption = "Median and quartiles of the chosen runs, among those that had not diverged."
    yield Plot("curves", "Learning curves", caption, figure)

    figure, axes = look.canvas("step", f"{look.plain(metric, 16)} minus baseline's")
    gaps = [np.nanquantile(curve - curves[0], [0.25, 0.5, 0.75], axis=0) for curve in curves[1:]]
    axes.axhline(0, color=GREY, linewidth=1)
    look.fit_scale(axes, [*gaps, [0.0]], _worst(body))
    _bands(axes, {k: (steps, *lines) for k, lines in enumerate(gaps, start=1)}, arms)
    caption = (
        "Median and quartiles of the paired validation gap. Descriptive only: it is not tested, "
        "and the runs were tuned for the last step. Rankings often flip with training length."
    )
    yield Plot("gap", "The gap during training (descriptive)", caption, figure)


def _probes(body: Document, arms: Sequence[Document]) -> Iterator[Plot]:
    names = dict.fromkeys(name for arm in arms for name in arm.get("probes", ()))
    for name in list(names)[:_MOST_PROBES]:
        found = {k: arm["probes"][name] for k, arm in enumerate(arms) if name in arm["probes"]}
        bands: dict[int, Sequence[np.ndarray]] = {
            k: [floats(probe[key]) for key in ("steps", "low", "median", "high")]
            for k, probe in found.items()
            if "steps" in probe
        }
        finals = {
            k: floats(probe["per_seed"]) for k, probe in found.items() if probe.get("per_seed")
        }
        if bands:
            figure, axes = look.canvas("step", name, height=2.6)
            look.fit_scale(axes, [band[1:] for band in bands.values()])
            _bands(axes, bands, arms)
            caption = "Median and quartiles over seeds; an array is shown by its mean."
        elif finals:
            figure, axes = look.canvas("seed", name, height=2.6)
            look.fit_scale(axes, finals.values())
            axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
            points = {k: axes.plot(v, linestyle="", **look.style(k))[0] for k, v in finals.items()}
            look.legend(axes, [(line, arms[k]["name"]) for k, line in points.items()])
            caption = "At the end of training."
        else:
            continue
        yield Plot(f"probe:{name}", f"Probe: {name}", caption, figure)


def of(document: Document) -> list[Plot]:
    """Every plot that the document has the data for."""
    body, arms = records.body(document), records.arms(document)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # All-NaN slices.
        kinds = (_effect, _seeds, _tuning, _curves, _probes)
        return [plot for kind in kinds for plot in kind(body, arms)]
