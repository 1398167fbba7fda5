"""Convolutions and pools. One over a line is read as one over an image of a single row."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Builder, Value
from autotune.models.converters import UnsupportedError
from autotune.models.onnx.call import OnnxCall, converts
from autotune.models.onnx.converters.volumes import in_three_dimensions
from autotune.models.windows import conv_transpose, halved, same_totals, spans
from autotune.ops import Array
from autotune.ops.dims import are_fixed
from autotune.ops.dtypes import FP32
from autotune.ops.operators.quantisation import centred


def as_image(build: Builder, x: Value) -> Value:
    shape = build.shape(x)
    if len(shape) > 4:
        raise UnsupportedError(f"in {len(shape) - 2} dimensions")
    if len(shape) < 3:
        raise build.misfit(f"it takes 3 or 4 axes, not {len(shape)}")
    return x if len(shape) == 4 else build.reshape(x, (*shape[:2], 1, shape[2]))


def as_before(build: Builder, call: OnnxCall, y: Value) -> Value:
    """Undo `as_image` on the result."""
    return y if len(build.shape(call[0])) == 4 else build.reshape(y, (*build.shape(y)[:2], -1))


def _pair(values: Sequence[int] | None, neutral: int) -> list[int]:
    return [neutral, neutral, *(values or ())][-2:]


def _stated_pads(call: OnnxCall) -> tuple[Sequence[int], Sequence[int]]:
    pads = call.get("pads", []) if call.get("auto_pad") != "VALID" else []
    return _pair(pads[: len(pads) // 2], 0), _pair(pads[len(pads) // 2 :], 0)


def _is_same(call: OnnxCall) -> bool:
    return call.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


def geometry(call: OnnxCall, image: Sequence[int], kernel: Sequence[int]) -> dict[str, Any]:
    stride, dilation = _pair(call.get("strides"), 1), _pair(call.get("dilations"), 1)
    before, after = _stated_pads(call)
    if _is_same(call):
        totals = same_totals(image, reach := spans(kernel, dilation), stride)
        unread = (-x if are_fixed(x) else step - span for x, span, step in zip(totals, reach, stride, strict=True))
        if max(unread) > (1 if call.op.endswith("Pool") else 2):  # onnxruntime then moves the windows, or refuses
            raise UnsupportedError("with SAME padding and a stride that leaves the end unread")
        before, after = halved(totals, odd_after=call.get("auto_pad") == "SAME_UPPER")
    return {"stride": stride, "dilation": dilation, "padding": (*before, *after)}


@converts("Conv")
def _conv(build: Builder, call: OnnxCall) -> Value:
    if len(build.shape(call[0])) == 5:
        return in_three_dimensions(build, call)
    x, weights, bias = as_image(build, call[0]), as_image(build, call[1]), call.optional(2)
    if not build.is_stored(weights):
        raise UnsupportedError("with computed weights")
    window = geometry(call, build.shape(x)[2:], build.shape(weights)[2:])
    y = build.add("conv2d", x, weights, groups=call.get("group", 1), **window)
    return as_before(build, call, y if bias is None else build.add("add", y, build.per_channel(bias, y)))


@converts("MaxPool", "AveragePool")
def _pool(build: Builder, call: OnnxCall) -> Value:
    if len(build.shape(call[0])) == 5:
        return in_three_dimensions(build, call)
    x, kernel = as_image(build, call[0]), _pair(call.attributes["kernel_shape"], 1)
    attributes = geometry(call, build.shape(x)[2:], kernel)
    attributes |= {"kernel": kernel, "ceil_mode": bool(call.get("ceil_mode")) and not _is_same(call)}
    if call.op == "MaxPool" and (dtype := build.arithmetic).is_byte:  # a quantised tensor, which is to stay in bytes
        one, zero, build.arithmetic = np.ones(()), np.zeros(()), FP32
        y = build.add("max_pool2d", build.dequantize(x, one, zero), **attributes)
        return as_before(build, call, build.quantize(y, one, zero, dtype))
    if call.op == "MaxPool":
        return as_before(build, call, build.add("max_pool2d", x, **attributes))
    counted = bool(call.get("count_include_pad"))
    return as_before(build, call, build.add("avg_pool2d", x, count_include_pad=counted, **attributes))


def _transposed_filters(build: Builder, weights: Value, groups: int) -> tuple[Array, Array | None]:
    """As signed bytes and a scale for each output channel if they are quantised so, and else as floats."""
    if found := build.dequantised(weights):
        values, scale, zero = found
        by_output = scale.size == 1 or scale.ndim == values.ndim - 1
        if by_output and values.itemsize == 1 and (steps := centred(values, zero)).dtype == np.int8:
            return steps, np.resize(scale, values.shape[1] * groups)
    return build.evaluated(weights), None


@converts("ConvTranspose")
def _conv_transpose(build: Builder, call: OnnxCall) -> Value:
    if len(build.shape(call[0])) == 5:
        return in_three_dimensions(build, call)
    x, bias, groups = as_image(build, call[0]), call.constant(2, "bias"), call.get("group", 1)
    if not build.is_stored(call[1]):
        raise UnsupportedError("with computed weights")
    weights, scales = _transposed_filters(build, call[1], groups)
    weights = np.asarray(as_image(build, weights))
    stride, dilation = _pair(call.get("strides"), 1), _pair(call.get("dilations"), 1)
    image, kernel = np.array(build.shape(x)[2:], object), np.array(weights.shape[2:])
    full = (image - 1) * stride + (kernel - 1) * dilation + 1 + _pair(call.get("output_padding"), 0)
    if call.get("output_shape") or _is_same(call):
        stated = call.get("output_shape", [])[2 - len(build.shape(call[0])) :]
        size = np.array(_pair(stated, 1)) if stated else image * stride
        before, _ = halved((full - size).tolist(), odd_after=call.get("auto_pad") == "SAME_UPPER")
    else:
        before, after = _stated_pads(call)
        size = full - before - after
    if any(length < 1 for length in size):
        raise build.misfit("its padding leaves no output")
    window: dict[str, Any] = {"stride": stride, "dilation": dilation, "crop": before, "size": size.tolist()}
    y = conv_transpose(build, x, weights, bias, groups=groups, scales=scales, **window)
    return as_before(build, call, y)


@converts("LRN")
def _local_response_norm(build: Builder, call: OnnxCall) -> Value:
    size, factors = call.attributes["size"], (call.get("alpha", 1e-4), call.get("beta", 0.75), call.get("bias", 1))
    return formulas.response_norm(build, call[0], ((size - 1) // 2, size // 2), *factors)
