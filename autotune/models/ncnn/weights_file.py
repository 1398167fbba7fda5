"""Reads a `.bin` file: arrays one after another, with no names and no lengths, each padded to four bytes."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from autotune.errors import InputError
from autotune.models.layered.layer import Layer
from autotune.models.ncnn.layout import slots
from autotune.models.wiring import quoted
from autotune.ops import Array
from autotune.ops.shapes import check_size

_TYPES = {0: "<f4", 0x0002C056: "<f4", 0x01306B47: "<f2", 0x01348B83: "<u2", 0x000D4B38: "i1"}
"""By tag; "<u2" holds bfloat16. Any other tag is followed by a table of 256 floats, and a byte of index per value."""
_TABLE_BYTES = 1024


class _Entry(NamedTuple):
    offset: int
    length: int
    dtype: str


class WeightsFile:
    """Making one checks that the file fits the layers to the byte, having read only its tags."""

    def __init__(self, path: Path, file: BinaryIO, layers: Sequence[Layer]) -> None:
        self._file = file
        self._entries: dict[tuple[int, str], _Entry] = {}
        size, offset = file.seek(0, 2), 0
        misfit = f"{str(path)!r} does not fit its .param"
        remedy = "use the two files of one conversion, or move the .bin away to tune on random weights"
        for layer in layers:
            for name, length, tagged in slots(layer):
                file.seek(offset)
                dtype = _TYPES.get(int.from_bytes(file.read(4), "little"), "u1") if tagged else "<f4"
                offset += 4 * tagged + _TABLE_BYTES * (dtype == "u1")
                self._entries[layer.index, name] = _Entry(offset, length, dtype)
                offset += -(-length * np.dtype(dtype).itemsize // 4) * 4
                if offset > size:
                    raise InputError(f"{misfit}: it ends inside the {name} of layer {quoted(layer.name)}; {remedy}")
        if offset < size:
            raise InputError(f"{misfit}: {size - offset} of its {size} bytes belong to no layer; {remedy}")

    def array(self, layer: Layer, name: str) -> Array:
        """The values in fp32, whatever they are stored as. Those of an int8 layer are whole steps of their scales."""
        values = self._decoded(layer, name)
        if name in ("input scale", "output scale") or (layer.kind.lower().endswith("quantize") and name != "bias"):
            _check_scales(layer, name, values)
        if name.endswith(".scales"):
            return np.where(np.isfinite(values) & (values > 0), values, 1)  # `_check_scales` sees them with the weights
        if (layer.index, f"{name}.scales") not in self._entries:
            return values
        scales = self._decoded(layer, f"{name}.scales")
        rows = values.reshape(len(scales), -1)
        # Converters divide 127 by a filter's largest weight, and ncnn gives 0 for a filter that had none.
        is_empty = ((scales == 0) | (scales == np.inf)) & (rows == rows[:, :1]).all(1)
        _check_scales(layer, f"{name}.scales", scales[~is_empty])
        scales = np.where(is_empty, 1, scales)[:, None]
        if self._entries[layer.index, name].dtype != "i1":
            rows = np.clip(np.trunc(rows * scales + np.copysign(0.5, rows)), -127, 127)
        return (rows * (~is_empty[:, None] / scales)).ravel()

    def _decoded(self, layer: Layer, name: str) -> Array:
        if (layer.index, name) not in self._entries:
            raise layer.malformed(f"it states no size for its {name}")
        offset, length, dtype = self._entries[layer.index, name]
        check_size((length,))
        values = self._read(offset, length, dtype)
        if dtype == "u1":
            return self._read(offset - _TABLE_BYTES, 256, "<f4")[values]
        if dtype == "<u2":
            return (values.astype(np.uint32) << 16).view(np.float32)
        return values.astype(np.float32, copy=False)

    def _read(self, offset: int, length: int, dtype: str) -> Array:
        self._file.seek(offset)
        return np.fromfile(self._file, dtype, length)


def _check_scales(layer: Layer, name: str, scales: Array) -> None:
    if (wrong := scales[~(np.isfinite(scales) & (scales > 0))]).size:
        raise layer.malformed(f"{wrong[0]:g}, in its {name}, is not a positive, finite number")
