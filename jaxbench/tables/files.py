"""Reading a user's text in whatever encoding it was saved."""

import codecs
from pathlib import Path

from jaxbench.spec.errors import InputError

MAX_BYTES = 1_000_000_000


def require_size(path: Path, size: int) -> None:
    """Refuse contents of this many bytes if they are past the limit."""
    if size > MAX_BYTES:
        raise InputError(
            f"{path} holds {size / 1e9:.1f} GB; the limit is {MAX_BYTES / 1e9:g} GB. "
            "Use a sample of it."
        )


def read_bytes(path: Path) -> bytes:
    """The contents of `path`."""
    try:
        require_size(path, path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _encoding(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    head = raw[:2000]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8-sig"


def decode(raw: bytes, name: object) -> str:
    """`raw` as UTF-8, UTF-16 or Windows-1252 text, with Unix line ends."""
    for encoding in (_encoding(raw), "cp1252"):
        try:
            text = raw.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise InputError(f"{name} is not a text file. Save it as UTF-8 text.")


def read_text(path: Path) -> str:
    """The text of `path`."""
    return decode(read_bytes(path), path)
