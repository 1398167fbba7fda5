"""Parses an ONNX file without the data of its large tensors, which protobuf would hold as long as any of its nodes.

Such a tensor becomes external data at its own place in the file. Messages merge, so the rest is parsed in pieces.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from autotune.models.files import MAX_NODES
from autotune.models.onnx import messages as onnx

LARGE = 1 << 14  # bytes

_WAY = (
    onnx.ModelProto.GRAPH_FIELD_NUMBER,
    onnx.GraphProto.INITIALIZER_FIELD_NUMBER,
    onnx.TensorProto.RAW_DATA_FIELD_NUMBER,
)
"""The numbers of the fields that lead from a model to a tensor's data."""
_VARINT, _SIZED, _FIXED = 0, 2, {1: 8, 5: 4}


def parse_model(path: Path) -> onnx.ModelProto:
    with path.open("rb") as file:
        with suppress(ValueError):  # protobuf itself judges whatever is unusual
            _merge(model := onnx.ModelProto(), file, path.stat().st_size, 0, path.name)
            return model
        file.seek(0)
        return onnx.ModelProto.FromString(file.read())


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = file.read(1)
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise ValueError


def _large_fields(file: BinaryIO, end: int, number: int) -> Iterator[tuple[int, int, int]]:
    """Where each begins, where its content does, and where it ends."""
    at = file.tell()
    for _ in range(4 * MAX_NODES):
        if at == end:
            return
        file.seek(start := at)
        own, kind = divmod(_varint(file), 8)
        if kind not in (_VARINT, _SIZED, *_FIXED):
            break
        size = _FIXED.get(kind) or _varint(file) * (kind == _SIZED)
        if (at := file.tell() + size) > end:
            break
        if own == number and size >= LARGE:
            yield start, at - size, at
    raise ValueError


def _merge(message: Any, file: BinaryIO, end: int, depth: int, location: str) -> None:
    """The fields from the file's position up to `end`."""
    done, data = file.tell(), None
    for start, content, after in [*_large_fields(file, end, _WAY[depth]), (end, end, end)]:
        file.seek(done)
        message.MergeFromString(file.read(start - done))
        file.seek(content)
        if content < after and depth < 2:
            _merge(message.initializer.add() if depth else message.graph, file, after, depth + 1, location)
        elif content < after:
            data = {"location": location, "offset": content, "length": after - content}
        done = after
    if data:
        if message.HasField("raw_data") or message.data_location or message.external_data:
            raise ValueError
        message.data_location = onnx.TensorProto.EXTERNAL
        message.external_data.extend(onnx.StringStringEntryProto(key=k, value=str(v)) for k, v in data.items())
