"""TensorBoard's event files: length-prefixed, checksummed protocol buffers."""

import functools
import struct
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jaxbench.importers.sources.base import LogRows, cut_short, of_series, require_rows
from jaxbench.spec.errors import InputError
from jaxbench.tables import files

_SCHEMA = {
    "Event": [("step", 2, "int64"), ("summary", 5, "Summary"), ("session", 7, "Session")],
    "Session": [("status", 1, "int32")],
    "Summary": [("value", 1, "Value*")],
    "Value": [("tag", 1, "string"), ("simple_value", 2, "float"), ("tensor", 8, "Tensor")],
    "Tensor": [
        ("dtype", 1, "int32"),
        ("content", 4, "bytes"),
        ("floats", 5, "float*"),
        ("doubles", 6, "double*"),
    ],
}
"""The fields that hold scalars. TensorBoard's own package would bring a web server with it."""

_STARTED = 1
_TYPES = {1: "<f4", 2: "<f8"}


@functools.cache
def _event_class() -> Any:
    from google.protobuf import descriptor_pb2, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="jaxbench/events.proto", package="jaxbench")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for called, number, kind in fields:
            field = message.field.add(name=called, number=number)
            field.label = field.LABEL_REPEATED if kind.endswith("*") else field.LABEL_OPTIONAL
            kind = kind.rstrip("*")
            if kind in _SCHEMA:
                field.type = field.TYPE_MESSAGE
                field.type_name = f".jaxbench.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file])["jaxbench.Event"]


def _checksum(data: bytes) -> bytes:
    import google_crc32c

    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def _records(file: BinaryIO, path: Path, notes: list[str]) -> Iterator[bytes]:
    while head := file.read(12):
        sound = head[8:] == _checksum(head[:8])
        length = int.from_bytes(head[:8], "little") if sound else 0
        files.require_size(path, length)
        data = file.read(length)
        checksum = file.read(4)
        if sound and checksum == _checksum(data):
            yield data
        elif file.read(1 << 20).strip(b"\0"):
            raise InputError(f"{path} is damaged before its end. Copy it again, or remove it.")
        else:
            notes.append(cut_short(path))
            return


def _scalar(value: Any) -> float | None:
    if value.HasField("simple_value"):
        return float(value.simple_value)
    tensor = value.tensor
    if tensor.dtype not in _TYPES:
        return None
    numbers = [*tensor.floats, *tensor.doubles] or np.frombuffer(
        tensor.content, _TYPES[tensor.dtype]
    )
    return float(numbers[0]) if len(numbers) == 1 else None


def read(path: Path, wanted: Collection[str]) -> LogRows:
    """The scalars with these tags, or all of them if none is asked for."""
    series = dict[str, list[tuple[float, float]]]()
    notes = list[str]()
    count = 0
    purges_from = np.inf
    with path.open("rb") as file:
        for event in map(_event_class().FromString, _records(file, path, notes)):
            if event.session.status == _STARTED:
                purges_from = min(purges_from, event.step)
                series = {tag: [p for p in old if p[0] < event.step] for tag, old in series.items()}
            for value in event.summary.value:
                number = _scalar(value)
                if number is None:
                    continue
                points = series.setdefault(value.tag, [])
                if not wanted or value.tag in wanted:
                    points.append((event.step, number))
                    count += 1
                    require_rows(path, count)
    rows = of_series({tag: points for tag, points in series.items() if points})
    return LogRows(rows, list(series), notes, purges_from)
