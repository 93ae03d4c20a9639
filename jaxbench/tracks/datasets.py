"""Tracks over a data set's columns: Hugging Face's, a mapping of arrays, or a sequence of rows."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxbench.spec.errors import InputError, listing, unknown
from jaxbench.tables import files
from jaxbench.tracks import arrays, text
from jaxbench.tracks.source import TrackFields, Tree

Column = str | int
_CHUNK = 1_024
_USUAL_PLACES = {"image": 0, "label": 1}


class DatasetRoles(NamedTuple):
    """What `Track.from_dataset` was told about the columns."""

    x: Column | Sequence[str]
    y: Column | Sequence[str] | None
    asked: arrays.Asked
    context: int
    passages: int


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


def _cell(row: object, name: Column) -> object:
    if isinstance(row, Mapping):
        if name not in row:
            raise unknown("column", name, map(str, row))
        return row[name]
    place = _USUAL_PLACES.get(name, name)  # type: ignore[arg-type]
    if not (isinstance(row, Sequence) and isinstance(place, int) and place < len(row)):
        raise InputError(f"The rows have no column {name!r}. Give x= and y= as positions, from 0.")
    return row[place]


def _of_mapping(dataset: Any, name: Column) -> np.ndarray:
    if name not in dataset:
        if any(hasattr(dataset[key], "column_names") for key in dataset):
            raise InputError(f"The data set has splits ({listing(dataset)}). Pass one of them.")
        raise unknown("column", name, map(str, dataset))
    column = dataset[name]
    if hasattr(column, "dtype") and np.asarray(column).dtype.kind != "O":
        return np.asarray(column)
    return _stacked(name, list(column)) if len(column) else np.empty(0)


def _chunks(dataset: Any, names: Sequence[Column]) -> Iterator[Mapping[Column, Sequence[object]]]:
    """Some rows at a time. Each is read once, as a data set may draw or augment as it is read."""
    if hasattr(dataset, "select_columns"):  # From Hugging Face.
        for name in names:
            _cell(dataset[0], name)
        if dataset.format["type"] != "custom":
            dataset = dataset.select_columns(names)
            # Its NumPy format is faster, but narrows floats to 32 bits.
            dataset = dataset.with_format(None if "float64" in repr(dataset.features) else "numpy")
        yield from dataset.iter(_CHUNK)
        return
    for start in range(0, len(dataset), _CHUNK):
        rows = [dataset[k] for k in range(start, min(start + _CHUNK, len(dataset)))]
        yield {name: [_cell(row, name) for row in rows] for name in names}


def _read(dataset: Any, names: Sequence[Column]) -> dict[Column, np.ndarray]:
    if isinstance(dataset, Mapping) or hasattr(dataset, "iloc"):
        return {name: _of_mapping(dataset, name) for name in names}
    has_rows = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if not has_rows or isinstance(dataset, str):
        raise InputError(
            f"A {type(dataset).__name__} is no data set. Give a Hugging Face dataset that is not "
            "streamed, a dict of arrays, or anything with a length and rows."
        )
    if not len(dataset):
        raise InputError("The data set has no rows.")
    chunks = [
        {name: _compact(_stacked(name, rows[name])) for name in names}
        for rows in _chunks(dataset, names)
    ]
    for name in names:
        _stacked(name, [chunk[name][0] for chunk in chunks])
    return {name: np.concatenate([chunk.pop(name) for chunk in chunks]) for name in names}


def _classes(dataset: object, name: object) -> int | None:
    """The number of classes that a Hugging Face feature, or a torchvision data set, states."""
    features = getattr(dataset, "features", None)
    if isinstance(features, Mapping):
        return getattr(features.get(name), "num_classes", None)
    is_relabelled = getattr(dataset, "target_transform", None) or hasattr(dataset, "iloc")
    return None if is_relabelled else len(getattr(dataset, "classes", ())) or None


def _listed(names: Column | Sequence[str] | None) -> Sequence[Column]:
    return [names] if isinstance(names, Column) else names or []


def _compact(values: np.ndarray) -> np.ndarray:
    """Images of whole numbers as bytes, whatever type they were read as."""
    if values.ndim > 2 and values.dtype.kind in "iu" and 0 <= values.min() <= values.max() < 256:
        return values.astype(np.uint8, copy=False)
    return values


def _columns(
    read: Mapping[Column, np.ndarray], names: Column | Sequence[str] | None, inputs: bool
) -> Tree:
    if names is None:
        return None
    if not isinstance(names, Column):
        return {name: _columns(read, name, inputs) for name in names}
    values = _compact(read[names])
    if inputs and values.ndim == 4 and values.shape[1] in (1, 3) and values.shape[3] > 4:
        return np.moveaxis(values, 1, -1)  # PyTorch's images have their channels first.
    return values[..., None] if inputs and values.ndim == 3 and values.dtype == np.uint8 else values


def from_dataset(train: object, test: object, roles: DatasetRoles) -> TrackFields:
    """The fields of `Track.from_dataset`."""
    name = getattr(getattr(train, "info", None), "dataset_name", None) or "dataset"
    given = [dataset for dataset in (train, test) if dataset is not None]
    names = [*_listed(roles.x), *_listed(roles.y)]
    read = [_read(dataset, list(dict.fromkeys(names))) for dataset in given]
    x = [_columns(columns, roles.x, inputs=True) for columns in read]
    kind = x[0].dtype.kind if isinstance(x[0], np.ndarray) else ""
    if roles.y is None and kind in ("O", "U"):
        training_text, *tested = ("\n".join(map(str, filter(None, lines))) for lines in x)
        fields = text.from_text(
            f"The column {roles.x!r}", training_text, roles.context, roles.passages, *tested
        )
        return {**fields, "name": name, "model": "gpt"}
    if roles.y is None and kind in ("i", "u") and x[0].ndim == 2 and not roles.asked.loss:
        _stacked(str(roles.x), [passages[0] for passages in x])
        fields = text.from_passages(np.vstack(x), sum(map(len, x[1:])), roles.passages)
        return {**fields, "name": name, "model": "gpt"}
    y = [_columns(columns, roles.y, inputs=False) for columns in read]
    are_labels = isinstance(y[0], np.ndarray) and y[0].ndim == 1 and y[0].dtype.kind in "iu"
    asked = roles.asked._replace(classes=_classes(train, roles.y) if are_labels else None)
    fields = arrays.from_arrays(x[0], y[0], asked, (x[1], y[1]) if x[1:] else None, ids=True)
    images = kind and x[0].ndim == 4 and getattr(y[0], "ndim", 0) in (1, 2)
    return {**fields, "name": name, "model": "resnet" if images else "mlp_tiny"}


def _read_archive(path: Path) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray] | None]:
    """The arrays of an .npz file, and apart from them those named as a test set: `x_test`."""
    try:
        with np.load(path) as archive:
            files.require_size(path, sum(info.file_size for info in archive.zip.infolist()))
            by_name = dict(archive)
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
    for name, array in by_name.items():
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
