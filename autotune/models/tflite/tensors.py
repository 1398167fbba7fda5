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
from autotune.ops.dtypes import DTYPES, FP32, INT8, UINT8, DType

_DTYPES = {dtype.numpy_name.upper(): dtype for dtype in DTYPES.values()}
_DTYPES |= {"INT2": INT8, "INT4": INT8, "UINT4": UINT8, "COMPLEX64": FP32}
FEW_BITS = {"INT2": 2, "INT4": 4, "UINT4": 4}
QUANTISED = (*FEW_BITS, "INT8", "UINT8", "INT16")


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


class Blocks(NamedTuple):
    """A scale for each block of a constant, and perhaps a zero point. Both are tensors."""

    shape: Shape
    scales: "Tensor"
    zero_points: "Tensor | None"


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
    """Of a kind that is not read."""
    blocks: Blocks | None = None
    sparsity: Sparsity | None = None
    is_variable: bool = False
    number: int = -1
    """In its subgraph."""

    @property
    def dtype(self) -> DType:
        """Integers of 2 or 4 bits take a byte each, and a complex tensor is two of floats."""
        if self.type not in _DTYPES:
            raise UnsupportedError(f"of {self.type.lower()}")
        return _DTYPES[self.type]

    @property
    def is_quantised(self) -> bool:
        """Early converters gave plain integers a scale of 0."""
        if self.has_other_scales:
            raise UnsupportedError("with scales of a custom kind")
        return self.type in QUANTISED and bool(self.blocks or (self.scales is not None and self.scales.any()))

    def fault(self, cause: str) -> InputError:
        return InputError(f"tensor {quoted(self.name)} {cause}; convert the model again")

    def steps(self) -> tuple[Array, Array]:
        """The scale and the zero point, shaped to broadcast. A filter of zeros may have the scale 0."""
        if self.blocks:
            owners = np.ix_(*(np.arange(n) // block for n, block in zip(self.shape, self.blocks.shape, strict=True)))
            scales, zeros = self.by_block()
            return scales[owners], zeros[owners]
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

    def by_block(self) -> tuple[Array, Array]:
        """The scales, which may have either sign, and the zero points."""
        assert self.blocks
        sizes, *tables = self.blocks
        if self.data is None:
            raise UnsupportedError("with a scale for each block of a computed tensor")
        counts = tuple(-(-size // block) for size, block in zip(self.shape, sizes, strict=True))
        if any(x and (x.data is None or x.sparsity or math.prod(x.shape) != math.prod(counts)) for x in tables):
            raise self.fault(f"has scales or zero points that do not fit its {format_shape(counts)} blocks")
        scales, zeros = (x.values().astype(np.float32).reshape(counts) if x else np.zeros(counts, "f4") for x in tables)
        if not (np.isfinite(scales).all() and np.isfinite(zeros).all()):
            raise self.fault("has a scale or a zero point that is not finite")
        return scales, zeros

    def values(self) -> Array:
        """Of a constant, in memory of their own."""
        assert self.data is not None
        if self.type == "COMPLEX64":
            raise UnsupportedError("of complex constants")
        places = self._places(self.sparsity) if self.sparsity else None
        count = math.prod(self.shape) if places is None else len(places)
        bits = FEW_BITS.get(self.type, 8 * self.dtype.bytes)
        needed = -(-count * bits // 8)
        if self.data.size < needed or (places is None and bits >= 8 and self.data.size != needed):
            raise self.fault(f"has {self.data.size} bytes, where {count} values of {self.type.lower()} take {needed}")
        stored = self.data[:needed]
        if bits < 8:  # the low bits of a byte come first
            fields = np.stack([stored << shift for shift in range(8 - bits, -1, -bits)], 1)
            values = (fields.view(self.dtype.numpy) >> 8 - bits).ravel()[:count]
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
