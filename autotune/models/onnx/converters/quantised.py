"""Quantised tensors."""

import numpy as np

from autotune.errors import InputError
from autotune.models.builder import Builder, Value
from autotune.models.converters import UnsupportedError
from autotune.models.onnx.call import OnnxCall, converts
from autotune.models.onnx.types import is_number, result_type
from autotune.ops.dtypes import find_dtype


def _parameters(build: Builder, call: OnnxCall) -> list[Value]:
    """The scale and the zero point, shaped to broadcast."""
    shape, scale, zero = build.shape(call[0]), call[1], call.optional(2)
    if call.get("block_size") or not all(is_number(dtype) for dtype in call.types if dtype is not None):
        raise UnsupportedError("in blocks, or of fewer than 8 bits")
    if not isinstance(scale, str) and not (np.isfinite(scale) & (scale > 0)).all():
        raise InputError(f"layer {build.layer!r} has a scale that is not a positive number; quantise the model again")
    found = []
    for x in (scale, np.zeros(()) if zero is None else zero):
        if (count := int(np.prod(build.shape(x)))) > 1:
            axis = build.axis(call.get("axis", 1), len(shape))
            if count != shape[axis]:
                raise build.misfit(f"it has {count} scales or zero points for an axis of {shape[axis]}")
        found.append(build.reshape(x, (count, *[1] * (len(shape) - axis - 1)) if count > 1 else ()))
    return found


@converts("QuantizeLinear")
def _quantize(build: Builder, call: OnnxCall) -> Value:
    scale, zero = _parameters(build, call)
    if not is_number(dtype := result_type(call, 0)):
        raise UnsupportedError(f"to {dtype.name}")
    return build.quantize(call[0], scale, zero, find_dtype(dtype))


@converts("DequantizeLinear", any_type=True)
def _dequantize(build: Builder, call: OnnxCall) -> Value:
    scale, zero = _parameters(build, call)
    if not any(isinstance(x, str) for x in (call[0], scale, zero)) and not call.makes_weights:
        raise UnsupportedError  # so it is evaluated
    return build.dequantize(call[0], scale, zero)
