"""Tracks over a data set's columns: Hugging Face's, a mapping of arrays, or a sequence of rows."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxbench.spec.errors import InputError, listing, unknown
from jaxbench.tables import files
from jaxbench.tracks import arrays, text
from jaxbench.tracks.source import Tree

Column = str | int
_CHUNK = 1_024
_USUAL_PLACES = {"image": 0, "label": 1}


class Roles(NamedTuple):
    """What `Track.from_dataset` was told about the columns."""

    x: Column | Sequence[str]
    y: Column | Sequence[str] | None
    task: str | None
    context: int
    passages: int
    own_loss: bool


def _stacked(name: Column, values: Sequence[object]) -> np.ndarray:
    if isinstance(values[0], str):  # NumPy would pad every string to the longest.
        return np.array(values, object)
    try:
        return np.stack([np.asarray(value) for value in values])
    except ValueError:
        shapes = listing(dict.fromkeys(np.shape(value) for value in values), 4)  # type: ignore[call-overload]
        raise InputError(
            f"The rows of {name!r} have different shapes: {shapes}. Resize or pad them to one."
        ) from None


def _cell(row: Any, name: Column) -> object:
    if isinstance(row, Mapping):
        if name not in row:
            raise unknown("column", name, map(str, row))
        return row[name]
    place = _USUAL_PLACES.get(name, name)  # type: ignore[arg-type]
    if not (isinstance(row, Sequence) and isinstance(place, int) and place < len(row)):
        raise InputError(f"The rows have no column {name!r}. Give x= and y= as positions, from 0.")
    return row[place]


def _values(dataset: Any, name: Column) -> np.ndarray:
    if isinstance(dataset, Mapping) or hasattr(dataset, "iloc"):
        if name not in dataset:
            if any(hasattr(dataset[key], "column_names") for key in dataset):
                raise InputError(f"The data set has splits ({listing(dataset)}). Pass one of them.")
            raise unknown("column", name, map(str, dataset))
        column = dataset[name]
        if hasattr(column, "dtype") and np.asarray(column).dtype.kind != "O":
            return np.asarray(column)
        return _stacked(name, list(column)) if len(column) else np.empty(0)
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")) or isinstance(
        dataset, str
    ):
        raise InputError(
            f"A {type(dataset).__name__} is no data set. Give a Hugging Face dataset that is not "
            "streamed, a dict of arrays, or anything with a length and rows."
        )
    if not len(dataset):
        raise InputError("The data set has no rows.")
    _cell(dataset[0], name)
    if hasattr(dataset, "select_columns"):
        chunks = (c[name] for c in dataset.select_columns(name).with_format("numpy").iter(_CHUNK))
    else:
        spans = (range(k, min(k + _CHUNK, len(dataset))) for k in range(0, len(dataset), _CHUNK))
        chunks = ([_cell(dataset[k], name) for k in span] for span in spans)
    parts = [_compact(_stacked(name, chunk)) for chunk in chunks]
    _stacked(name, [part[0] for part in parts])
    return np.concatenate(parts)


def _compact(values: np.ndarray) -> np.ndarray:
    """Images of whole numbers as bytes, whatever type they were read as."""
    if values.ndim > 2 and values.dtype.kind in "iu" and 0 <= values.min() <= values.max() < 256:
        return values.astype(np.uint8, copy=False)
    return values


def _columns(dataset: Any, names: Column | Sequence[str] | None, inputs: bool) -> Tree:
    if names is None:
        return None
    if not isinstance(names, Column):
        return {name: _columns(dataset, name, inputs) for name in names}
    values = _compact(_values(dataset, names))
    if inputs and values.ndim == 4 and values.shape[1] in (1, 3) and values.shape[3] > 4:
        return np.moveaxis(values, 1, -1)  # PyTorch's images have their channels first.
    return values[..., None] if inputs and values.ndim == 3 and values.dtype == np.uint8 else values


def from_dataset(train: Any, test: Any, roles: Roles) -> dict[str, Any]:
    """The fields of `Track.from_dataset`."""
    name = getattr(getattr(train, "info", None), "dataset_name", None) or "dataset"
    given = [dataset for dataset in (train, test) if dataset is not None]
    x = [_columns(dataset, roles.x, inputs=True) for dataset in given]
    kind = x[0].dtype.kind if isinstance(x[0], np.ndarray) else ""
    if roles.y is None and kind in ("O", "U"):
        own, *tested = ("\n".join(map(str, filter(None, lines))) for lines in x)
        found = text.from_text(
            f"The column {roles.x!r}", own, roles.context, roles.passages, *tested
        )
        return {**found, "name": name, "model": "gpt"}
    if roles.y is None and kind in ("i", "u") and x[0].ndim == 2 and not roles.own_loss:
        _stacked(str(roles.x), [own[0] for own in x])
        found = text.from_passages(np.vstack(x), sum(map(len, x[1:])), roles.passages)
        return {**found, "name": name, "model": "gpt"}
    y = [_columns(dataset, roles.y, inputs=False) for dataset in given]
    found = arrays.from_arrays(x[0], y[0], roles.task, (x[1], y[1]) if x[1:] else None, ids=True)
    images = kind and x[0].ndim == 4 and getattr(y[0], "ndim", 0) in (1, 2)
    return {**found, "name": name, "model": "resnet" if images else "mlp_tiny"}


def _read_archive(path: Path) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray] | None]:
    """The arrays of an .npz file, and apart from them those named as a test set: `x_test`."""
    try:
        with np.load(path) as archive:
            files.require_size(path, sum(info.file_size for info in archive.zip.infolist()))
            found = dict(archive)
    except InputError:
        raise
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror or error}. Check the path."
        ) from None
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile):
        raise InputError(
            f"{path} is not a whole .npz of plain arrays. Save numbers or strings with numpy.savez."
        ) from None
    splits: dict[str, dict[str, np.ndarray]] = {"train": {}, "test": {}}
    for name, array in found.items():
        words = name.split("_")
        split = "test" if "test" in words[:1] + words[-1:] else "train"
        splits[split]["_".join(word for word in words if word != split) or name] = array
    return splits["train"], splits["test"] or None


def from_archive(path: Path, **options: Any) -> tuple[tuple[Any, ...], str]:
    """The first four arguments of `Track.from_dataset` for an `.npz`, and a note on the choice."""
    if misfits := options.keys() - {"target", "task", "test", "drop"}:
        raise InputError(f"--{min(misfits)} is for tables. Leave it out for an .npz.")
    train, test = _read_archive(path)
    if "test" in options:
        test = _read_archive(Path(options["test"]))[0]
    likely = [k for k in train if k.lower() in ("y", "label", "labels", "target", "targets")]
    if "target" not in options and len(likely) != 1:
        raise InputError(f"{path} holds {listing(train)}. Name the array to predict with --target.")
    set_aside = [options.get("target") or likely[0], *options.get("drop", ())]
    for name in set_aside:
        if name not in train:
            raise unknown("array", name, train)
    inputs = [name for name in train if name not in set_aside]
    note = f"Predicting {set_aside[0]!r} from {listing(map(repr, inputs))}."
    return (train, inputs[0] if len(inputs) == 1 else inputs, set_aside[0], test), note
