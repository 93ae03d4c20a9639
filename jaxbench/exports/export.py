"""Writing an export, and predicting with one. Neither runs any of the user's code."""

import functools
import os
import shutil
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from jaxbench.exports import records
from jaxbench.exports.records import ExportRecord, Kept, Scaling
from jaxbench.spec.errors import InputError, listing, printable
from jaxbench.storage import ownership
from jaxbench.storage.ownership import EXPORT_MARK

if TYPE_CHECKING:
    from jaxbench.models.base import Tree, Weights


def _checkpointer() -> Any:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        import orbax.checkpoint

    return orbax.checkpoint.PyTreeCheckpointer()


def _nested(arrays: Mapping[str, np.ndarray]) -> "Tree":
    """Dicts within dicts, by path. orbax takes no empty array."""
    from flax.traverse_util import unflatten_dict

    return dict(unflatten_dict({k: array for k, array in arrays.items() if array.size}, sep="/"))


def kept_in(folder: Path) -> Kept:
    """What an output folder keeps of its better arm's model."""
    try:
        kept = msgspec.json.decode((folder / records.FOLDER / records.KEPT).read_bytes(), type=Kept)
    except (OSError, msgspec.DecodeError):
        raise InputError(
            f"{folder} keeps no model. A run, race or ablation in the engine keeps one with --out, "
            "from release 0.3 on. Run it again with the same folder."
        ) from None
    if kept.lacking:
        raise InputError(
            f"The model of {kept.arm} cannot run without its code ({kept.lacking}). Use "
            "report.weights with your own model."
        )
    return kept


def write(
    folder: Path,
    out: Path,
    kept: Kept,
    record: ExportRecord,
    weights: "Weights",
    sources: Sequence[Path],
) -> None:
    """Make the export in a new or empty folder."""
    from jaxbench.models.frozen import by_path

    ownership.require_empty(out)
    try:
        source = out / records.SOURCE
        source.mkdir(parents=True)
        for part, text in kept.sources.items():
            (source / f"{part}.py").write_text(text, "utf-8")
        for place in sources:
            shutil.copytree(place, source, symlinks=True, dirs_exist_ok=True)
        shutil.copyfile(folder / records.FOLDER / record.model.program, out / records.PROGRAM)
        _checkpointer().save(out.absolute() / records.WEIGHTS, _nested(by_path(weights)))
        model = msgspec.structs.replace(record.model, program=records.PROGRAM)
        stored = msgspec.json.encode(msgspec.structs.replace(record, model=model))
        (out / EXPORT_MARK).touch()
        (out / records.RECORD).write_bytes(msgspec.json.format(stored, indent=1))
    except OSError as error:
        raise InputError(f"Cannot write the export in {out}: {error}.") from None


def _scaled(values: np.ndarray, scaling: Scaling) -> np.ndarray:
    return np.asarray(values.astype(float) * np.array(scaling.gain) + np.array(scaling.offset))


def _fitted(name: str, given: object, shape: tuple[int, ...]) -> np.ndarray:
    """`given` with each row in `shape`. An image may lack its one channel, or have them first."""
    array = np.asarray(given)
    moved = [np.moveaxis(array, 1, -1)] if array.ndim == 4 else []
    for form in (array, array[..., None], *moved):
        if form.ndim and form.shape[1:] == shape and form.dtype.kind in "biuf":
            return form
    raise InputError(
        f"The {name} have shape {array.shape} and type {array.dtype}, but the model takes numbers "
        f"of shape {('rows', *shape)}. Give a row for each example, even if there is only one."
    )


class Export:
    """One trained model, from `report.export` or `jb.load`.

    Attributes:
        folder: Where it lies.

    >>> x = np.random.default_rng(0).normal(size=(100, 3))
    >>> track = jb.Track.from_arrays(x, np.where(x[:, 0] > 0, "up", "down"), epochs=10)
    >>> _ = jb.race(["sgd", "adam"], track, seeds=2, out="run").export("model")
    >>> jb.load("model").predict([[3, 0, 0], [-3, 0, 0]]).tolist()
    ['up', 'down']
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        try:
            stored = (self.folder / records.RECORD).read_bytes()
            version = msgspec.json.decode(stored)["format_version"]
            is_known = version <= records.FORMAT_VERSION
            self._record: ExportRecord = is_known and msgspec.json.decode(stored, type=ExportRecord)
        except (OSError, msgspec.DecodeError, LookupError, TypeError):
            raise InputError(f"{folder} is not a whole export. Export it again.") from None
        if not is_known:
            raise InputError(f"{folder} has format {version}, from a newer jaxbench. Upgrade.")

    def __repr__(self) -> str:
        record = self._record
        return printable(
            f"<Export: {record.arm}, seed {record.seed}, with {record.metric} "
            f"{record.score or np.nan:.4g}>"
        )

    def to_dict(self) -> dict[str, Any]:
        """The contents of `export.json`: the arm, its knobs and score, and how rows are encoded."""
        return dict(msgspec.json.decode(msgspec.json.encode(self._record)))

    @functools.cached_property
    def _loaded(self) -> tuple[Callable[[list[np.ndarray]], "Tree"], Sequence[Any]]:
        """The model as a function of one batch, and the shapes of that batch's arrays."""
        import jax
        import orbax.checkpoint as ocp

        from jaxbench.exports import programs
        from jaxbench.models.frozen import by_path

        names = self._record.model.weights
        try:
            program = programs.read(self.folder / records.PROGRAM)
            blank = {
                k: np.zeros(a.shape, a.dtype) for k, a in zip(names, program.in_avals, strict=False)
            }
            like = _nested(blank)
            as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(np.ndarray), like)
            place = self.folder.absolute() / records.WEIGHTS
            held = blank | by_path(_checkpointer().restore(place, like, restore_args=as_numpy))
        except Exception as error:  # Damaged files fail in many ways.
            raise InputError(
                f"{self.folder} is not a whole export ({error}). Copy it again."
            ) from None
        model = self._record.model
        knobs = list(map(np.float32, model.model_knobs))
        key = np.array(model.key, np.uint32)
        with programs.in_its_precision(program):
            given = jax.device_put(([held[name] for name in names], knobs, key))
        compiled = jax.jit(program.call)

        def call(inputs: list[np.ndarray]) -> "Tree":
            with programs.in_its_precision(program):
                return jax.device_get(compiled(*given, inputs))

        return call, program.in_avals[-len(model.inputs) :]

    def _inputs(self, rows: Any, shapes: Sequence[Any]) -> list[np.ndarray]:
        record = self._record
        if record.encoding.features:
            from jaxbench.tables import features, reader

            rows = features.encoded_as(
                reader.read(rows, called="the rows"), record.encoding.features
            )
        inputs = []
        for name, like, scaling in zip(
            record.model.inputs, shapes, record.model.scalings, strict=True
        ):
            given = rows
            try:
                for key in filter(None, name.split("/")):
                    given = given[int(key)] if isinstance(given, tuple | list) else given[key]
            except (LookupError, TypeError, ValueError):
                raise InputError(
                    f"The rows lack {name!r}. Give {listing(record.model.inputs)}."
                ) from None
            values = _fitted(f"rows of {name}" if name else "rows", given, like.shape[1:])
            if np.isinf(values).any():
                raise InputError("The rows hold an infinite value. Correct it, or leave it empty.")
            values = np.nan_to_num(_scaled(values, scaling), nan=0) if scaling else values
            inputs.append(values.astype(like.dtype))
        if len(set(map(len, inputs))) > 1 or not len(inputs[0]):
            raise InputError("Give every input as many rows, and at least one.")
        return inputs

    def predict(self, rows: Any) -> "Tree":
        """Labels, or values in the target's own units; for any other model, its outputs.

        Args:
            rows: As the track was given them: a DataFrame, a table's path or a list of records; an
                array with a row for each example; or a dict or tuple of such arrays.
        """
        import jax

        call, shapes = self._loaded
        record = self._record
        inputs = self._inputs(rows, shapes)
        batch = shapes[0].shape[0]
        count = len(inputs[0])
        batches = [
            call([array[np.arange(start, start + batch) % count] for array in inputs])
            for start in range(0, count, batch)
        ]
        outputs = jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *batches)
        if not isinstance(outputs, np.ndarray):
            return outputs
        if outputs.shape[1:] == (len(record.encoding.classes),):
            return np.array(record.encoding.classes)[outputs.argmax(axis=1)]
        outputs = _scaled(outputs, record.model.target) if record.model.target else outputs
        return outputs[:, 0] if outputs.shape[1:] == (1,) else outputs
