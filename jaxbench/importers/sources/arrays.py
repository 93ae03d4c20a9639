"""Arrays of `[seed, step, ...]`, and the `evaluations.npz` of Stable-Baselines3."""

import io
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from jaxbench.importers.sources.base import LogRows, require_rows
from jaxbench.spec.errors import InputError, summary
from jaxbench.tables import files, reader
from jaxbench.tables.table import Table


def _loaded(path: Path) -> np.ndarray | dict[str, np.ndarray]:
    raw = io.BytesIO(files.read_bytes(path))
    try:
        if path.suffix.lower() == ".npy":
            return np.load(raw)
        files.require_size(
            path, sum(member.file_size for member in zipfile.ZipFile(raw).infolist())
        )
        raw.seek(0)
        return dict(np.load(raw))
    except InputError:
        raise
    except Exception as error:  # Damaged files fail in many ways.
        raise InputError(f"{path} is not a whole file of arrays ({summary(error)}).") from None


def _means(array: np.ndarray, kept: int) -> np.ndarray:
    """The mean over all but the first `kept` axes, infinite where any value is not finite."""
    with np.errstate(invalid="ignore"):
        means = array.reshape(*array.shape[:kept], -1).mean(axis=-1, dtype=float)
    return np.where(np.isfinite(means), means, np.inf)


def read_log(path: Path) -> LogRows:
    """One run's arrays of `[step, ...]`. Further axes, such as episodes, are averaged."""
    loaded = _loaded(path)
    named = loaded if isinstance(loaded, dict) else {"0": loaded}
    numeric = {k: np.atleast_1d(a) for k, a in named.items() if a.dtype.kind in "iuf" and a.size}
    rows = pd.DataFrame({name: pd.Series(_means(array, 1)) for name, array in numeric.items()})
    return LogRows(rows, list(rows))


def read(source: object, called: str, metric: str | None, has_steps: bool) -> Table | None:
    """The rows of one array of `[seed, step, ...]`, or of several by name; None for other data.

    An array with two axes is a plain table, unless the caller says that it `has_steps`.
    """
    if isinstance(source, Path) and source.suffix.lower() in (".npy", ".npz"):
        source = _loaded(source)
    named = dict(source) if isinstance(source, Mapping) else {metric or "score": source}
    least = 2 if has_steps else 3
    arrays = {
        str(name): np.asarray(values)
        for name, values in named.items()
        if getattr(values, "ndim", 0) >= least and not isinstance(values, pd.DataFrame)
    }
    if not arrays:
        return None
    shapes = list(dict.fromkeys(array.shape for array in arrays.values()))
    if any(
        a.dtype.kind not in "iufb" or not a.size or len(a) != shapes[0][0] for a in arrays.values()
    ):
        raise InputError(
            f"{called} has arrays of shape {shapes}. Give numbers of shape [seed, step, ...], with "
            "as many seeds in each."
        )
    require_rows(called, sum(math.prod(shape[:2]) for shape in shapes))
    columns = {name: pd.DataFrame(_means(values, 2)).stack() for name, values in arrays.items()}
    rows = pd.DataFrame(columns).rename_axis(["seed", "step"]).reset_index()
    rest = ", whose further axes are averaged" if len(shapes[0]) > 2 else ""
    note = f"{called} has shape {shapes[0]}, and was read as [seed, step]{rest}."
    return reader.read(rows, called=called).noting(note)
