"""A sweep's plots."""

import warnings
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from jaxbench.report import axes as look
from jaxbench.spec.space import Config, describe, is_number

_MOST_CURVES = 6


def _curves(labels: Sequence[str], curves: np.ndarray, steps: np.ndarray, metric: str) -> Figure:
    figure, axes = look.canvas("step", metric, height=3.2 + 0.15 * len(labels))
    quartiles = np.nanquantile(curves, [0.25, 0.5, 0.75], axis=1)
    look.fit_scale(axes, quartiles)
    look.bands(axes, {k: (steps, *quartiles[:, k]) for k in range(len(curves))}, labels)
    return figure


def _knob(
    name: str, values: Sequence[object], errors: np.ndarray, sign: int, metric: str
) -> Figure:
    """Every configuration's median score, and a line through the best at each value."""
    figure, axes = look.canvas(name, metric)
    numeric = all(map(is_number, values))
    if numeric:
        x = look.floats(values)
        axes.set_xscale("log" if x.min() > 0 and x.max() >= 8 * x.min() else "linear")
    else:
        labels = list(dict.fromkeys(map(str, values)))
        x = look.floats([labels.index(str(value)) for value in values])
        axes.set_xticks(range(len(labels)), [look.plain(label, 14) for label in labels])
    places, place = np.unique(x, return_inverse=True)
    best = np.full(len(places), np.inf)
    np.minimum.at(best, place, errors)
    look.fit_scale(axes, [sign * errors])
    axes.plot(x, sign * errors, linestyle="", markersize=3, alpha=0.35, **look.style(0))
    axes.plot(places, sign * best, linestyle="-" if numeric else "", markersize=5, **look.style(0))
    look.mark_off_scale(axes, x, sign * errors, look.style(0)["color"], sign < 0)
    if axes.get_xscale() == "log":
        look.log_ticks(axes.xaxis, decades=1.5)
    return figure


def of(
    configs: Sequence[Config], curves: np.ndarray, steps: np.ndarray, metric: str, higher: bool
) -> dict[str, Figure]:
    """The curves of the best few configurations, and a plot for each knob that varies."""
    sign = -1 if higher else 1
    metric = f"validation {metric}"
    errors = np.median(np.nan_to_num(sign * curves[..., -1], nan=np.inf), axis=1)
    names = dict.fromkeys(name for config in configs for name in config)
    columns = {name: [config.get(name) for config in configs] for name in names}
    varied = {name: values for name, values in columns.items() if len(set(values)) > 1}
    best = np.argsort(errors)[:_MOST_CURVES]
    labels = [describe({name: values[k] for name, values in varied.items()}) for k in best]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # All-NaN slices.
        knobs = {f"knob:{k}": _knob(k, v, errors, sign, metric) for k, v in varied.items()}
        return {"curves": _curves(labels, curves[best], steps, metric), **knobs}
