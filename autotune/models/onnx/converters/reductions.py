"""Reductions, softmax and normalisations."""

import math
from collections.abc import Sequence

import numpy as np

from autotune.models.builder import Builder, Value
from autotune.models.onnx.call import OnnxCall, UnsupportedError, converts
from autotune.models.onnx.types import is_whole

_REDUCTIONS = {
    "ReduceMean": (None, "mean", None),
    "ReduceSum": (None, "sum", None),
    "ReduceMax": (None, "max", None),
    "ReduceMin": (None, "min", None),
    "ReduceL1": ("abs", "sum", None),
    "ReduceL2": ("square", "sum", "sqrt"),
    "ReduceSumSquare": ("square", "sum", None),
    "ReduceLogSum": (None, "sum", "log"),
}
"""What is applied before, the kind of reduction, and what is applied after."""

_LONGEST_RUNNING_SUM = 1024


def _reduced(build: Builder, op: str, x: Value, axes: Sequence[int]) -> Value:
    if op == "ReduceLogSumExp":
        largest = build.reduce(x, "max", axes)
        return build.add("add", _log_sum_exp(build, build.add("sub", x, largest), axes), largest)
    before, kind, after = _REDUCTIONS[op]
    if before:
        x = build.add("mul", x, x) if before == "square" else build.add(before, x)
    y = build.reduce(x, kind, axes)
    return build.add(after, y) if after else y


def _log_sum_exp(build: Builder, x: Value, axes: Sequence[int]) -> Value:
    return build.add("log", build.reduce(build.add("exp", x), "sum", axes))


def _axes_from(build: Builder, x: Value, first: int) -> range:
    rank = len(build.shape(x))
    return range(build.axis(first, rank), rank)


@converts(*_REDUCTIONS, "ReduceLogSumExp")
def _reduce(build: Builder, call: OnnxCall) -> Value:
    shape = build.shape(call[0])
    stated = call.setting("axes", 1) or ([] if call.get("noop_with_empty_axes") else range(len(shape)))
    axes = [build.axis(axis, len(shape)) for axis in stated]
    if is_whole(call.type_of(0)) and call.op not in ("ReduceSum", "ReduceMax", "ReduceMin", "ReduceL1"):
        raise UnsupportedError("of integers")
    y = _reduced(build, call.op, call[0], axes)
    if call.get("keepdims", 1):
        return y
    return build.reshape(y, [size for axis, size in enumerate(shape) if axis not in axes])


@converts("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(build: Builder, call: OnnxCall) -> Value:
    return build.reduce(call[0], "max" if call.op == "GlobalMaxPool" else "mean", _axes_from(build, call[0], 2))


@converts("Softmax", "LogSoftmax")
def _softmax(build: Builder, call: OnnxCall) -> Value:
    x, shape = call[0], build.shape(call[0])
    axis = build.axis(call.get("axis", -1 if call.opset >= 13 else 1), len(shape))
    if call.opset < 13 and math.prod(shape[axis + 1 :]) > 1:  # these opsets take all the later axes as one
        x, axis = build.reshape(x, (math.prod(shape[:axis]), -1)), 1
    if call.op == "Softmax":
        return build.reshape(build.add("softmax", x, axis=axis), shape)
    x = build.add("sub", x, build.reduce(x, "max", [axis]))
    return build.reshape(build.add("sub", x, _log_sum_exp(build, x, [axis])), shape)


@converts("BatchNormalization")
def _batch_norm(build: Builder, call: OnnxCall) -> Value:
    if call.get("training_mode"):
        raise UnsupportedError("in training mode")
    x, *parameters = call.operands
    shape = build.shape(x)
    if len(shape) == 1 or not call.get("spatial", 1):  # one channel, or one for each value of a sample
        x, parameters = build.reshape(x, (shape[0], -1)), [build.reshape(value, (-1,)) for value in parameters]
    return build.reshape(build.add("batch_norm", x, *parameters, epsilon=call.get("epsilon", 1e-5)), shape)


def _scale_and_shift(build: Builder, x: Value, scale: Value, shift: Value | None) -> Value:
    """Exporters write a group normalisation with a scale of 1 and a shift of 0, and the real ones after it."""
    if isinstance(scale, str) or (scale != 1).any():
        x = build.add("mul", x, scale)
    return build.add("add", x, shift) if shift is not None and (isinstance(shift, str) or np.any(shift)) else x


@converts("LayerNormalization")
def _layer_norm(build: Builder, call: OnnxCall) -> Sequence[Value]:
    axes, epsilon = _axes_from(build, call[0], call.get("axis", -1)), call.get("epsilon", 1e-5)
    results = [_scale_and_shift(build, build.standardise(call[0], axes, epsilon), call[1], call.optional(2))]
    if any(call.wanted[1:]):
        mean = build.reduce(call[0], "mean", axes)
        variance = build.reduce(build.add("mul", *[build.add("sub", call[0], mean)] * 2), "mean", axes)
        results += [mean, build.add("reciprocal", build.add("sqrt", build.add("add", variance, epsilon)))]
    return results


@converts("RMSNormalization")
def _rms_norm(build: Builder, call: OnnxCall) -> Value:
    axes = _axes_from(build, call[0], call.get("axis", -1))
    return _scale_and_shift(build, build.divide_by_rms(call[0], axes, call.get("epsilon", 1e-5)), call[1], None)


@converts("InstanceNormalization")
def _instance_norm(build: Builder, call: OnnxCall) -> Value:
    y = build.standardise(call[0], _axes_from(build, call[0], 2), call.get("epsilon", 1e-5))
    return _scale_and_shift(build, y, build.per_channel(call[1], y), build.per_channel(call[2], y))


@converts("GroupNormalization")
def _group_norm(build: Builder, call: OnnxCall) -> Value:
    shape = build.shape(call[0])
    y = build.reshape(call[0], (shape[0], call.attributes["num_groups"], -1))
    y = build.standardise(y, [2], call.get("epsilon", 1e-5))
    if build.shape(call[1]) == shape[1:2]:  # from opset 21; before it there is a scale for each group
        y = build.reshape(y, shape)
    y = _scale_and_shift(build, y, build.per_channel(call[1], y), build.per_channel(call[2], y))
    return build.reshape(y, shape)


@converts("LpNormalization")
def _lp_norm(build: Builder, call: OnnxCall) -> Value:
    norm = _reduced(build, "ReduceL1" if call.get("p") == 1 else "ReduceL2", call[0], [call.get("axis", -1)])
    return build.add("div", call[0], build.add("clip", norm, min=np.finfo(np.float32).tiny))  # zeros stay zeros


@converts("CumSum")
def _running_sum(build: Builder, call: OnnxCall) -> Value:
    """As a product with a triangle of ones, which suits the short axes of masks and positions."""
    rank = len(shape := build.shape(call[0]))
    axis = build.axis(call.numbers("axis", 1)[0], rank)
    if shape[axis] > _LONGEST_RUNNING_SUM:
        raise UnsupportedError(f"of more than {_LONGEST_RUNNING_SUM} values")
    triangle = np.triu(np.ones((shape[axis],) * 2, np.float32), call.get("exclusive", 0))
    order = [*range(axis), *range(axis + 1, rank), axis]
    x = build.transpose(call[0], order)
    y = build.add("matmul", build.reshape(x, (-1, shape[axis])), triangle.T if call.get("reverse") else triangle)
    return build.transpose(build.reshape(y, build.shape(x)), np.argsort(order).tolist())
