"""A user's file as bytes or as text, within a limit on its size."""

import json
from pathlib import Path

from jaxbench.spec.errors import InputError

MAX_BYTES = 1_000_000_000


def require_size(name: object, size: int) -> None:
    """Refuse contents of this many bytes if they are past the limit."""
    if size > MAX_BYTES:
        raise InputError(f"{name} is too large: the limit is 1 GB, once expanded. Use a sample.")


def read_bytes(path: Path, expand: bool = False) -> bytes:
    """The contents of `path`; with `expand`, decompressed as its name says."""
    try:
        require_size(path, path.stat().st_size)
        if not expand:
            return path.read_bytes()
        from pandas.io.common import get_handle

        with get_handle(path.absolute(), "rb", compression="infer", is_text=False) as opened:
            raw: bytes = opened.handle.read(MAX_BYTES + 1)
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
    found = UnicodeDammit(raw or b"\n", user_encodings=known)
    text = found.unicode_markup or "\0"
    if "\0" in text or not (found.original_encoding or "").startswith(("utf", "cp1252")):
        raise InputError(f"{name} is not a text file. Save it as UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_text(path: Path) -> str:
    """The text of `path`."""
    return decode(read_bytes(path), path)
