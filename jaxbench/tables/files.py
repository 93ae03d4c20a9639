"""A user's file as bytes or as text, within a limit on its size."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import zipfile
from pathlib import Path
from typing import Any

from jaxbench.spec.errors import InputError

MAX_BYTES = 1_000_000_000


def require_size(name: object, size: int) -> None:
    """Refuse contents of this many bytes if they are past the limit."""
    if size > MAX_BYTES:
        raise InputError(f"{name} is too large: the limit is 1 GB, once expanded. Use a sample.")


def _opened(path: Path) -> Any:
    """A binary file that decompresses `path` as its name says. An archive must hold one file."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            return archive.open(_only(archive.namelist()))
    if ".tar" in [ending.lower() for ending in path.suffixes[-2:]]:
        with tarfile.open(path) as tape:
            member = tape.extractfile(_only(tape.getnames()))
            return io.BytesIO(member.read(MAX_BYTES + 1) if member else b"")
    module = {".gz": gzip, ".bz2": bz2, ".xz": lzma}.get(suffix, io)
    return module.open(path, "rb")


def _only(names: list[str]) -> str:
    if len(names) != 1:
        raise ValueError(f"it holds {len(names)} files, and should hold one")
    return names[0]


def read_bytes(path: Path, expand: bool = False) -> bytes:
    """The contents of `path`; with `expand`, decompressed as its name says."""
    try:
        require_size(path, path.stat().st_size)
        if not expand:
            return path.read_bytes()
        with _opened(path) as file:
            raw: bytes = file.read(MAX_BYTES + 1)
    except InputError:
        raise
    except Exception as error:  # Each kind of archive fails in its own ways.
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise InputError(f"Cannot read {path}: {reason}. Check the path and the file.") from None
    require_size(path, len(raw))
    return raw


def decode(raw: bytes, name: object) -> str:
    """`raw` as Unicode or Windows-1252 text, with Unix line ends."""
    from bs4 import UnicodeDammit

    # Statistical detectors misread short files. This takes the first of these that fits.
    known = [json.detect_encoding(raw), "cp1252"]
    decoded = UnicodeDammit(raw or b"\n", user_encodings=known)
    text = decoded.unicode_markup or "\0"
    if "\0" in text or not (decoded.original_encoding or "").startswith(("utf", "cp1252")):
        raise InputError(f"{name} is not a text file. Save it as UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_text(path: Path) -> str:
    """The text of `path`."""
    return decode(read_bytes(path), path)
