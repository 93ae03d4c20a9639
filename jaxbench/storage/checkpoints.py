"""Named arrays in one NumPy archive, which can be read in part. A damaged one reads as missing."""

import json
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from jaxbench.storage import folders

Columns: TypeAlias = dict[str, np.ndarray]


def under(prefix: str, columns: Columns) -> Columns:
    """The arrays whose names start with `prefix`, by the rest of their names."""
    return {k.removeprefix(prefix): array for k, array in columns.items() if k.startswith(prefix)}


def as_bytes(array: np.ndarray) -> np.ndarray:
    """The memory of `array`, in C order."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def save(path: Path, columns: Columns) -> None:
    """Write `columns` to `path`, which appears whole or not at all."""
    with folders.replacing(path) as file:
        write(file, columns)


def write(file: BinaryIO, columns: Columns) -> None:
    """Write `columns` as an archive."""
    # An archive cannot hold every name or type, so a manifest describes numbered bytes.
    manifest = [[name, array.shape, array.dtype.name] for name, array in columns.items()]
    members: dict[str, Any] = {f"a{i}": as_bytes(a) for i, a in enumerate(columns.values())}
    np.savez(file, manifest=np.frombuffer(json.dumps(manifest).encode(), np.uint8), **members)


def unpack(members: Mapping[str, np.ndarray], wanted: Callable[[str], bool]) -> Columns:
    """The `wanted` arrays that the manifest among `members` describes."""
    return {
        name: np.frombuffer(members[f"a{i}"] if all(shape) else b"", dtype).reshape(shape)
        for i, (name, shape, dtype) in enumerate(json.loads(members["manifest"].tobytes()))
        if wanted(name)
    }


def load(path: Path, wanted: Callable[[str], bool], verify: bool = False) -> Columns | None:
    """The `wanted` arrays; None if they, or with `verify` any others, fail their checksums."""
    try:
        with path.open("rb") as file, np.load(file) as members:
            if verify and members.zip.testzip():
                raise zipfile.BadZipFile
            return unpack(members, wanted)
    except Exception:  # Damage shows as anything from a JSON error to a system error.
        return None
