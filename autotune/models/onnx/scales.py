"""The scale and the zero point of a quantised tensor, checked and shaped to broadcast to it."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autotune.errors import InputError
from autotune.models import formulas
from autotune.models.builder import Builder, Value
from autotune.models.converters import UnsupportedError
from autotune.models.onnx.call import OnnxCall
from autotune.models.onnx.types import is_number, result_type
from autotune.ops import Array, Shape, format_shape
from autotune.ops.dtypes import INT8, UINT8, DType, find_dtype


@dataclass(frozen=True)
class Quantised:
    """An input or the result of a node. The methods take places among the node's inputs."""

    build: Builder
    call: OnnxCall
    name: str
    shape: Shape
    dtype: np.dtype
    axis: int | None = None
    """The axis that a vector of scales runs along, if it may have one."""
    block: int = 0
    splits: bool = False
    """Whether its blocks have an axis of their own, before that of their values."""

    @staticmethod
    def input(build: Builder, call: OnnxCall, index: int, axis: int | None = None) -> "Quantised":
        shape, block = build.shape(call[index]), call.get("block_size", 0)
        return Quantised(build, call, call.names[index], shape, call.type_of(index), axis, block)

    @property
    def limits(self) -> Any:
        if self.is_integer and is_number(self.dtype):
            return np.iinfo(self.dtype)
        import ml_dtypes

        return ml_dtypes.iinfo(self.dtype) if self.is_integer else ml_dtypes.finfo(self.dtype)

    @property
    def is_integer(self) -> bool:
        return self.dtype.name.startswith(("int", "uint"))

    @property
    def storage(self) -> DType:
        """Integers of 2 and 4 bits take a byte each."""
        return find_dtype(self.dtype) if is_number(self.dtype) else UINT8 if self.dtype.name[0] == "u" else INT8

    def fault(self, role: str, index: int, cause: str) -> InputError:
        return InputError(
            f"in layer {self.build.layer!r}, the {role} {self.call.names[index]!r} of tensor {self.name!r} {cause}; "
            "quantise the model again"
        )

    def scale(self, index: int) -> Value:
        """Quantisers to 4 bits give a block's scale the sign of its largest value, and 0 to a block of zeros."""
        scale = self.call[index]
        if not isinstance(scale, str):
            scale, is_signed = scale.astype(np.float32), self.block and not is_number(self.dtype)
            if (wrong := scale[~(np.isfinite(scale) & ((scale > 0) | bool(is_signed)))]).size:
                raise self.fault("scale", index, f"holds {wrong[0]:g}, which is not a positive, finite number")
        return self._spread("scale", index, scale)

    def zero(self, index: int) -> Value:
        if (zero := self.call.optional(index)) is None:
            return np.zeros((), np.float32)
        if not isinstance(zero, str):
            zero = zero.astype(np.float32)
            limits = self.limits
            if (wrong := zero[zero != np.clip(np.rint(zero), float(limits.min), float(limits.max))]).size:
                raise self.fault("zero point", index, f"holds {wrong[0]:g}, which is no {self.dtype.name}")
        return self._spread("zero point", index, zero)

    def _spread(self, role: str, index: int, values: Value) -> Value:
        build, given, rank = self.build, self.build.shape(values), len(self.shape)
        if math.prod(given) == 1:
            return build.reshape(values, ())
        cause = f"has the shape {format_shape(given)}, which does not fit {format_shape(self.shape)}"
        if self.axis is None or not -rank <= self.axis < rank:
            raise self.fault(role, index, cause + ("" if self.axis is None else f": it has no axis {self.axis}"))
        axis = self.axis % rank
        length = self.shape[axis]
        if self.block > 0 and given == (*self.shape[:axis], -(-length // self.block), *self.shape[axis + 1 :]):
            if self.splits:
                return formulas.unsqueeze(build, values, [axis + 1])
            blocks = np.arange(length) // self.block
            return build.gather(values, blocks, axis=axis) if isinstance(values, str) else values.take(blocks, axis)
        if not self.block and given == (length,):
            return build.reshape(values, (length, *[1] * (rank - axis - 1)))
        # A batch of matrices may have a scale for each row or column of each.
        is_batch = self.axis < 0 and "MatMul" in self.call.op and 1 < len(given) <= rank
        if is_batch and all(size in (1, whole) for size, whole in zip(given[::-1], self.shape[::-1], strict=False)):
            return values
        raise self.fault(role, index, f"{cause} along axis {axis}" + f" in blocks of {self.block}" * bool(self.block))


def real(build: Builder, call: OnnxCall, index: int, axis: int | None = None, *, is_weights: bool = False) -> Value:
    """The real numbers of an input that its scale and zero point follow. Only weights keep their integers."""
    x, tensor = call[index], Quantised.input(build, call, index, axis)
    is_stored = is_weights and tensor.is_integer and not any(isinstance(value, str) for value in call.inputs)
    if is_stored and tensor.block > 0 and len(tensor.shape) == 2 and all(tensor.shape) and axis in (-2, -1, 0, 1):
        tensor = replace(tensor, block=min(tensor.block, tensor.shape[axis]), splits=True)
        return _matrix_of_blocks(tensor, np.asarray(x), index, axis % 2)
    scale, zero = tensor.scale(index + 1), tensor.zero(index + 2)
    if isinstance(x, str):
        if not tensor.is_integer:
            raise UnsupportedError(f"from {tensor.dtype.name}")
        return build.dequantize(build.cast(x, tensor.storage), scale, zero)
    if isinstance(scale, str) or isinstance(zero, str):
        return build.add("mul", build.add("sub", x.astype(np.float32), zero), scale)
    if is_weights and tensor.is_integer and not tensor.block:
        return build.dequantize(x.astype(tensor.storage.numpy, copy=False), scale, zero)
    return np.asarray((x.astype(np.float32) - zero) * scale)


def _matrix_of_blocks(tensor: Quantised, values: Array, index: int, axis: int) -> Value:
    """Dequantised in three axes, where the scales broadcast."""
    build, length, values = tensor.build, tensor.shape[axis], values.astype(tensor.storage.numpy, copy=False)
    if rest := -length % tensor.block:
        values = np.pad(values, [(0, rest * (own == axis)) for own in range(2)], "edge")
    blocks = values.reshape(*values.shape[:axis], -1, tensor.block, *values.shape[axis + 1 :])
    y = build.dequantize(blocks, tensor.scale(index + 1), tensor.zero(index + 2))
    return build.take(build.reshape(y, values.shape), axis, range(length))


def integers(build: Builder, call: OnnxCall, x: Value, index: int, name: str, axis: int | None = None) -> Value:
    """The node's result for these real numbers, by the scale at `index` and the zero point after it."""
    tensor = Quantised(build, call, name, build.shape(x), result_type(call, 0), axis, call.get("block_size", 0))
    scale, zero = tensor.scale(index), tensor.zero(index + 1)
    if "float" in tensor.dtype.name and not is_number(tensor.dtype):
        raise UnsupportedError(f"to {tensor.dtype.name}")
    if not tensor.is_integer or tensor.dtype.itemsize > 2:
        raise tensor.fault("zero point", index + 1, f"is of type {tensor.dtype.name}, which nothing is quantised to")
    if not is_number(tensor.dtype):
        limits = tensor.limits
        ends = (build.add("mul", build.add("sub", int(end), zero), scale) for end in (limits.min, limits.max))
        x = formulas.bounded(build, x, *ends)
    y = build.quantize(x, scale, zero, tensor.storage)
    return y if isinstance(y, str) else y.astype(tensor.dtype, copy=False)
