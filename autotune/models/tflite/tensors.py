"""A tensor as a TFLite file states it: its type, its scales, and its stored values, dense or sparse."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from autotune.errors import InputError
from autotune.models.axes import Declared
from autotune.models.converters import UnsupportedError
from autotune.models.wiring import quoted
from autotune.ops import Array, Shape, format_shape
from autotune.ops.dtypes import DTYPES, FP32, INT8, DType

_DTYPES = {dtype.numpy_name.upper(): dtype for dtype in DTYPES.values()} | {"INT4": INT8, "COMPLEX64": FP32}
QUANTISED = ("INT4", "INT8", "UINT8", "INT16")


class Level(NamedTuple):
    """One axis of a sparse tensor, in the order of storage. A dense one has no segments."""

    size: int
    segments: Array | None
    indices: Array | None


class Sparsity(NamedTuple):
    order: Sequence[int]
    """The axis of each level. Those past the tensor's own run inside a block."""
    blocked: Sequence[int]
    """The tensor's axis that each of those divides."""
    levels: Sequence[Level]


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    type: str
    """By the schema's name."""
    shape: Shape
    declared: Declared
    """The shape with its open sizes."""
    data: Array | None = None
    """The bytes of a constant."""
    scales: Array | None = None
    zero_points: Array | None = None
    scaled_axis: int = 0
    has_other_scales: bool = False
    """By block, or of a custom kind."""
    sparsity: Sparsity | None = None
    is_variable: bool = False

    @property
    def dtype(self) -> DType:
        """Integers of 4 bits take a byte each, and a complex tensor is two of floats."""
        if self.type not in _DTYPES:
            raise UnsupportedError(f"of {self.type.lower()}")
        return _DTYPES[self.type]

    @property
    def is_quantised(self) -> bool:
        """Early converters gave plain integers a scale of 0."""
        if self.has_other_scales:
            raise UnsupportedError("with scales by block")
        return self.type in QUANTISED and self.scales is not None and bool(self.scales.any())

    def fault(self, cause: str) -> InputError:
        return InputError(f"tensor {quoted(self.name)} {cause}; convert the model again")

    def steps(self) -> tuple[Array, Array]:
        """The scale and the zero point, shaped to broadcast. A filter of zeros may have the scale 0."""
        if self.scales is None:
            raise self.fault("has no scale")
        scales, limits = self.scales, self.dtype.limits
        zeros = np.zeros(1) if self.zero_points is None else self.zero_points
        if (wrong := scales[~(np.isfinite(scales) & (scales >= 0))]).size:
            raise self.fault(f"has the scale {wrong[0]:g}, which is not a positive, finite number")
        if (wrong := zeros[(zeros < limits.min) | (zeros > limits.max)]).size:
            raise self.fault(f"has the zero point {wrong[0]}, which is no {self.type.lower()}")
        if scales.size == zeros.size == 1:
            return scales.reshape(()).copy(), zeros.astype(np.float32).reshape(())
        axis = self.scaled_axis if len(self.shape) > 1 else 0
        if self.data is None:
            raise UnsupportedError("with a scale for each channel of a computed tensor")
        if not 0 <= axis < len(self.shape) or self.shape[axis] != scales.size or zeros.size not in (1, scales.size):
            counts = f"{scales.size} scales and {zeros.size} zero points"
            raise self.fault(f"has {counts}, which do not fit axis {axis} of {format_shape(self.shape)}")
        along = [-1 if other == axis else 1 for other in range(len(self.shape))]
        return scales.reshape(along).copy(), zeros.astype(np.float32).reshape(along)

    def values(self) -> Array:
        """Of a constant, in memory of their own."""
        assert self.data is not None
        if self.type == "COMPLEX64":
            raise UnsupportedError("of complex constants")
        places = self._places(self.sparsity) if self.sparsity else None
        count = math.prod(self.shape) if places is None else len(places)
        needed = -(-count // 2) if self.type == "INT4" else count * self.dtype.bytes
        if self.data.size < needed or (places is None and self.type != "INT4" and self.data.size != needed):
            raise self.fault(f"has {self.data.size} bytes, where {count} values of {self.type.lower()} take {needed}")
        stored = self.data[:needed]
        if self.type == "INT4":  # the low half of a byte comes first
            values = (np.stack([stored << 4, stored], 1).view(np.int8) >> 4).ravel()[:count]
        else:
            values = stored != 0 if self.type == "BOOL" else stored.copy().view(self.dtype.numpy)
        if places is None:
            return values.reshape(self.shape)
        dense = np.zeros(math.prod(self.shape), values.dtype)
        dense[places] = values
        return dense.reshape(self.shape)

    def _places(self, sparsity: Sparsity) -> Array:
        """Where each stored value lies. A level has, for each entry of the one before, all of its own or a run."""
        (order, blocked, levels), rank, total = sparsity, len(self.shape), math.prod(self.shape)
        misfit = self.fault(f"has sparse indices that do not fit its shape, {format_shape(self.shape)}")
        is_order = sorted(order) == list(range(rank + len(blocked))) and len(levels) == len(order)
        if not is_order or len(set(blocked).intersection(range(rank))) < len(blocked):
            raise misfit
        sizes, strides = list(self.shape), [math.prod(self.shape[axis + 1 :]) for axis in range(rank)]
        for inner, axis in enumerate(blocked, start=rank):
            if (block := levels[order.index(inner)].size) < 1 or sizes[axis] % block:
                raise misfit
            sizes, strides = [*sizes, block], [*strides, strides[axis]]
            sizes[axis], strides[axis] = sizes[axis] // block, strides[axis] * block
        places = np.zeros(1, np.int64)
        for axis, (_, segments, indices) in zip(order, levels, strict=True):
            if segments is None or indices is None:
                if len(places) * sizes[axis] > total:
                    raise misfit
                places = (places[:, None] + strides[axis] * np.arange(sizes[axis])).ravel()
                continue
            counts: Array = np.diff(segments.astype(np.int64))
            indices = indices.astype(np.int64)
            are_runs = len(counts) == len(places) and counts.min(initial=0) >= 0 and counts.sum() == len(indices)
            if not are_runs or segments[0] or ((indices < 0) | (indices >= sizes[axis])).any():
                raise misfit
            places = np.repeat(places, counts) + strides[axis] * indices
        return places
