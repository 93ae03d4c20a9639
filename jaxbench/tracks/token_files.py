"""Tokens in a file or an array, read a few passages at a time."""

import mmap
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxbench.spec.errors import InputError, explained

_ROWS_AT_ONCE = 64
_SAMPLED_STRETCHES = 1024
_STRETCH = 16_384


def _mapping_of(array: object) -> mmap.mmap | None:
    while isinstance(array, np.ndarray):
        array = array.base
    return array if isinstance(array, mmap.mmap) else None


def _stamp(path: str) -> str:
    with explained(f"read {path}"):
        facts = os.stat(path)
    return f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"


class Tokens(NamedTuple):
    """A run of tokens. If it is mapped from a file, it has that file's `path` and `stamp`."""

    array: np.ndarray
    path: str | None = None
    stamp: str = ""

    @property
    def name(self) -> str:
        """What an error calls it."""
        return self.path or "The array"

    @property
    def state(self) -> str:
        """What changes if the file does, or if this is another part of it."""
        whole = np.frombuffer(_mapping_of(self.array) or b"", np.uint8)
        start = getattr(self.array, "offset", 0) + self.array.ctypes.data - whole.ctypes.data
        return f"{self.stamp} {start} {self.array.shape} {self.array.strides} {self.array.dtype}"

    def read(self, starts: np.ndarray, length: int) -> np.ndarray:
        """`[start, length]` tokens. The pages that were touched are given back at once."""
        if self.path and _stamp(self.path) != self.stamp:
            raise InputError(f"{self.path} has changed since its track was made. Make it again.")
        mapping = _mapping_of(self.array) if self.path and hasattr(mmap, "MADV_RANDOM") else None
        if mapping is not None:
            mapping.madvise(mmap.MADV_RANDOM)
        windows = np.lib.stride_tricks.sliding_window_view(self.array, length)
        rows = np.empty((len(starts), length), self.array.dtype.newbyteorder("="))
        for first in range(0, len(starts), _ROWS_AT_ONCE):
            rows[first : first + _ROWS_AT_ONCE] = windows[starts[first : first + _ROWS_AT_ONCE]]
            if mapping is not None:
                mapping.madvise(mmap.MADV_DONTNEED)
        return rows

    def vocabulary(self) -> int:
        """One more than the largest token. Of a long run it is found from a sample, and padded."""
        if len(self.array) <= _SAMPLED_STRETCHES * _STRETCH:
            return int(self.array.max()) + 1
        starts = np.linspace(0, len(self.array) - _STRETCH, _SAMPLED_STRETCHES).astype(np.int64)
        return (int(self.read(starts, _STRETCH).max()) // 64 + 1) * 64


def _mapped(path: Path, dtype: str | None) -> np.ndarray:
    if path.suffix == ".npy":
        return np.asanyarray(np.load(path, mmap_mode="r"))
    if dtype is None:
        raise InputError(f'{path} does not say how wide its tokens are. Pass dtype="uint16", say.')
    return np.memmap(path, np.dtype(dtype), "r")


def opened(given: str | os.PathLike[str] | np.ndarray, dtype: str | None) -> Tokens:
    """The tokens of a raw file, a `.npy` file, or an array, which may be memory-mapped."""
    array = given
    if not isinstance(array, np.ndarray):
        try:
            with explained(f"read {given}"):
                array = _mapped(Path(array), dtype)
        except InputError:
            raise
        except (ValueError, TypeError, EOFError) as error:
            raise InputError(f"{given} holds no tokens ({error}). Check it, and dtype=.") from None
    if array.ndim != 1 or array.dtype.kind not in "iu":
        raise InputError(
            f"Tokens are one run of whole numbers, but these have shape {array.shape} and type "
            f"{array.dtype}. For rows of tokens, use Track.from_dataset."
        )
    # A private copy may have been edited, so only its memory tells what it holds.
    if not isinstance(array, np.memmap) or not array.filename or array.mode == "c":
        return Tokens(array)
    return Tokens(array, str(array.filename), _stamp(str(array.filename)))
