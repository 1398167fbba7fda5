"""int8. A blob of bytes has no scale of its own: the layer that reads it states one, by which reals were multiplied."""

from collections.abc import Callable
from functools import wraps

import numpy as np

from autotune.models.builder import Value
from autotune.models.layered.call import LayerBuilder, LayerCall
from autotune.models.ncnn.layout import int8_term
from autotune.ops import Shape
from autotune.ops.dtypes import INT8

_AWAY = 1 - 2.0**-22
"""ncnn rounds halves away from zero. A step that is shorter by this takes them past the half."""
_NO_ZERO_POINT = np.zeros(())

_Converter = Callable[[LayerBuilder, LayerCall], Value]


def keeps_bytes(converter: _Converter) -> _Converter:
    """For a layer that gives bytes if it is given them."""

    @wraps(converter)
    def convert(build: LayerBuilder, call: LayerCall) -> Value:
        y = converter(build, call)
        return build.cast(y, INT8) if build.dtype(call[0]) is INT8 else y

    return convert


def to_bytes(build: LayerBuilder, x: Value, scale: float = 1) -> Value:
    """From -127 to 127."""
    x = x if build.is_rectified(x) else build.add("clip", x, min=-127 / scale)
    return build.quantize(x, np.asarray(_AWAY / scale), _NO_ZERO_POINT, INT8)


def _is_int8(call: LayerCall) -> bool:
    return bool(int8_term(call.layer)) and not call.weights.is_blank


def _scale_of(call: LayerCall, name: str, x: Value) -> float:
    mean, deviation = call.weights.spread(x)
    return call.weights.int8_scales(name, np.array([abs(mean) + 4 * deviation])).item()


def rounded_input(build: LayerBuilder, call: LayerCall, x: Value) -> tuple[Value, float | None]:
    """A product's input in real numbers, and if the layer is int8 the step between them."""
    if not _is_int8(call):
        return x, None
    scale = _scale_of(call, "input scale", x)
    stored = x if build.dtype(x) is INT8 else to_bytes(build, x, scale)
    return build.dequantize(stored, np.asarray(1 / scale), _NO_ZERO_POINT), 1 / scale


def filters(build: LayerBuilder, call: LayerCall, shape: Shape, x: Value) -> Value:
    weights = call.weights.filters("weights", shape, x)
    if not _is_int8(call):
        return weights
    rows = weights.reshape(len(weights), -1)
    scales = call.weights.int8_scales("weights.scales", np.maximum(rows.max(1), -rows.min(1)))
    scales = np.repeat(scales, len(weights) // len(scales)).reshape(-1, *[1] * (weights.ndim - 1))
    return build.dequantize(np.rint(weights * scales).astype(np.int8), 1 / scales, _NO_ZERO_POINT)


def output(build: LayerBuilder, call: LayerCall, y: Value) -> Value:
    """A convolution writes bytes if its term is above 100."""
    writes_bytes = _is_int8(call) and int8_term(call.layer) > 100
    return to_bytes(build, y, _scale_of(call, "output scale", y)) if writes_bytes else y
