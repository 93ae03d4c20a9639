"""Tracks over a finite set of examples, which is held once while each seed picks its rows."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from jaxbench.spec.counters import Array, namespace
from jaxbench.spec.errors import InputError, unknown
from jaxbench.tracks import metrics, scaling, splitting
from jaxbench.tracks.checks import numeric, require_aligned
from jaxbench.tracks.source import Draw, Examples, Pool, Source

TASKS = ("regression", "classification")
MAX_CLASSES = 1_000
MIN_ROWS = 10
_TARGET_STEPS = 1_000


class Dataset(NamedTuple):
    """Examples ready to be split.

    Attributes:
        x: Features; NaN where one is missing.
        y: Targets as given.
        given_test: How many of the last rows are a fixed test set.
        scaled: Which features to standardise; indicator columns are only centred.
        groups: Each row's group number, if groups must stay together.
        times: Each row's time, if the splits must follow it.
    """

    x: np.ndarray
    y: np.ndarray
    given_test: int = 0
    scaled: np.ndarray | bool = True
    groups: np.ndarray | None = None
    times: np.ndarray | None = None


def infer_task(y: np.ndarray) -> tuple[str, str]:
    """The likely task, and the reason."""
    if y.dtype.kind not in "iuf":
        return "classification", "the target is not numeric"
    values = np.unique(y)
    if y.ndim == 1 and len(values) == 2:
        return "classification", "the target has two values"
    whole = y.ndim == 1 and np.all(values == np.round(values))
    if whole and len(values) <= 20 and values[0] in (0, 1) and np.all(np.diff(values) == 1):
        return "classification", f"the target counts from {values[0]:g} to {values[-1]:g}"
    return "regression", f"the target is numeric, with {len(values)} values"


def schedule(rows: int, steps: int = _TARGET_STEPS, largest_batch: int = 256) -> dict[str, int]:
    """A batch size and a number of epochs that give about `steps` steps on `rows` examples."""
    batch = min(rows, largest_batch, max(16, 2 ** round(math.log2(rows / 32))))
    return {"batch_size": batch, "epochs": min(100, max(2, round(steps / (rows // batch))))}


def _fetch(pool: Pool, fitted: tuple[Array, ...], rows: Array) -> Examples:
    x, y = scaling.standardised(pool["x"][rows], *fitted[:2]), pool["y"][rows]
    return x, scaling.standardised(y, *fitted[2:]) if fitted[2:] else y


def _draw(splitter: splitting.Splitter, given_test: int, pool: Pool, key: Array) -> Draw:
    xp, (parts, sizes) = namespace(key), splitter.split(pool, key)
    if given_test:
        parts = [*parts, xp.arange(len(pool["y"]) - given_test, len(pool["y"]), dtype=np.int32)]
        sizes = sizes and [*sizes, given_test]
    training = parts[0], sizes[0] if sizes else len(parts[0])
    mean, variance = scaling.moments(pool["x"], pool.get("x_summary"), *training)
    # A feature that is constant in training carries nothing that a model could have learned.
    spread = xp.sqrt(xp.where(pool["scaled"] & (variance > 0), variance, 1))
    fitted, unit = [mean, (variance > 0) / spread], 1.0
    targets: tuple[Array, ...] = ()
    if pool["y"].dtype.kind == "f":
        mean, variance = scaling.moments(pool["y"], pool.get("y_summary"), *training)
        unit = xp.where(variance.mean() > 0, variance.mean(), 1)
        fitted, targets = [*fitted, mean, unit**-0.5], (mean, unit**0.5)
    sized = tuple(xp.asarray(size, np.int32) for size in sizes) if sizes else None
    return Draw(tuple((rows,) for rows in parts), unit, tuple(fitted), sized, targets)


def _source(data: Dataset, y: np.ndarray, splitter: splitting.Splitter, known: int) -> Source:
    x = data.x.copy() if data.x.dtype == np.uint8 else scaling.single("features", data.x, known)[0]
    shift, scale = np.zeros(1), 1.0
    if y.dtype.kind == "f":
        y, shift, scale = scaling.single("targets", y, known, together=True)
    scaled = np.broadcast_to(data.scaled, x.shape[-1:])
    pool = {"x": x, "y": y, "scaled": scaled, **splitter.pool}
    pool |= {f"{k}_summary": scaling.summary(pool[k]) for k in "xy" if pool[k].ndim > 2}
    return Source(
        functools.partial(_draw, splitter, data.given_test), pool, _fetch, scale**2, shift
    )


def _targets(y: np.ndarray, task: str) -> tuple[np.ndarray, dict[str, Any]]:
    """The targets as the model sees them, and the fields of `Track` that depend on the task."""
    if task == "regression":
        y = numeric("A regression target", y).astype(np.float64)
        outputs = y.shape[-1] if y.ndim > 1 else 1
        return y, {"loss": metrics.squared_error, "metric_name": "MSE", "outputs": outputs}
    if y.ndim != 1:
        raise InputError(f"Labels have shape {y.shape}. Give one label a row, not one-hot codes.")
    classes, labels = np.unique(y, return_inverse=True)
    if len(classes) > min(MAX_CLASSES, len(y) // 2):
        raise InputError(
            f"The target has {len(classes)} classes in {len(y)} rows; the limit is {MAX_CLASSES}, "
            "and two rows a class. If it is a quantity, set the task to regression."
        )
    return labels.astype(np.int32), {
        "loss": metrics.cross_entropy,
        "metric": metrics.accuracy,
        "metric_name": "accuracy",
        "higher_is_better": True,
        "outputs": len(classes),
        "ideal": 1.0,
    }


def _splitter(data: Dataset, y: np.ndarray, known: int) -> tuple[splitting.Splitter, str]:
    held_out = 1 if data.given_test else 2
    if data.times is not None:
        return splitting.by_time(data.times[:known], held_out), "All seeds split the rows by time"
    if data.groups is not None:
        split = splitting.by_group(data.groups[:known], held_out)
        return split, "Each seed draws its own split of whole groups"
    stratified = y.dtype.kind == "i"
    split = splitting.at_random(y[:known] if stratified else np.zeros(known), held_out)
    return split, f"Each seed draws its own {'stratified ' * stratified}split"


def track_fields(data: Dataset, task: str | None) -> dict[str, Any]:
    """The fields of a `Track` over `data`."""
    known = len(data.x) - data.given_test
    if known < MIN_ROWS:
        raise InputError(f"There are {known} usable rows. Three splits need at least {MIN_ROWS}.")
    if np.all(data.y[:known] == data.y[0]):
        raise InputError(f"Every target is {data.y[0]}: nothing to learn. Choose another target.")
    stated = f"Task: {task}."
    if task is None:
        task, reason = infer_task(data.y[:known])
        stated = f"Task: {task}, inferred because {reason}. Set the task to override it."
    if task not in TASKS:
        raise unknown("task", task, TASKS)
    y, fields = _targets(data.y, task)
    splitter, how = _splitter(data, y, known)
    shares = "80/20, with the given test set" if data.given_test else "60/20/20"
    reach = (
        f"{how} ({shares}). Seeds reuse the same {len(y)} rows, so the verdict holds for these "
        "rows, not for new data from their source."
    )
    draw, length = _source(data, y, splitter, known), schedule(splitter.lengths[0])
    return {"draw": draw, "notes": (stated, reach), **fields, **length}


def _examples(name: str, x: Any, y: Any) -> Examples:
    x, y = numeric(f"{name}x", x), np.asarray(y)
    if y.dtype.kind == "O":
        missing = [row for row, label in enumerate(y.flat) if label is None or label != label]
        if missing:
            raise InputError(f"{name}y has no value in row {missing[0]}. Remove such rows.")
        y = np.array(y.tolist())
    if y.dtype.kind not in "USb" or y.ndim == 0:
        y = numeric(f"{name}y", y)
    require_aligned(f"The {name}data", x, y)
    return x[:, None] if x.ndim == 1 else x, y[:, 0] if y.shape[1:] == (1,) else y


def from_arrays(x: Any, y: Any, task: str | None, test: Any) -> dict[str, Any]:
    """The fields of `Track.from_arrays`."""
    x, y = _examples("", x, y)
    if test is None:
        return track_fields(Dataset(x, y), task)
    if not (isinstance(test, tuple | list) and len(test) == 2):
        raise InputError("test must be a pair (x_test, y_test).")
    test_x, test_y = _examples("test ", *test)
    if (test_x.shape[1:], test_y.shape[1:]) != (x.shape[1:], y.shape[1:]):
        raise InputError(
            f"The test set has shapes {test_x.shape} and {test_y.shape}, the rest {x.shape} and "
            f"{y.shape}. They may differ only in their number of rows."
        )
    joined = Dataset(np.concatenate([x, test_x]), np.concatenate([y, test_y]), len(test_x))
    return track_fields(joined, task)
