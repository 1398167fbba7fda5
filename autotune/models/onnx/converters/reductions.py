"""Reductions, softmax and normalisations."""

import math
from collections.abc import Sequence

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Builder, Value
from autotune.models.converters import UnsupportedError
from autotune.models.onnx.call import OnnxCall, converts
from autotune.models.onnx.types import is_whole


def _axes_from(build: Builder, x: Value, first: int) -> range:
    rank = len(build.shape(x))
    return range(build.axis(first, rank), rank)


@converts(*(f"Reduce{name}" for name in formulas.REDUCTIONS), "ReduceLogSumExp")
def _reduce(build: Builder, call: OnnxCall) -> Value:
    shape = build.shape(call[0])
    stated = call.setting("axes", 1) or ([] if call.get("noop_with_empty_axes") else range(len(shape)))
    axes = [build.axis(axis, len(shape)) for axis in stated]
    if is_whole(call.type_of(0)) and call.op in ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp"):
        raise UnsupportedError("of integers")
    is_of_nothing = call.op == "ReduceMean" and any(shape[axis] == 0 for axis in axes)  # which onnxruntime takes for 0
    y = formulas.reduction(build, "Sum" if is_of_nothing else call.op.removeprefix("Reduce"), call[0], axes)
    return y if call.get("keepdims", 1) or not axes else formulas.squeeze(build, y, axes)


@converts("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(build: Builder, call: OnnxCall) -> Value:
    return build.reduce(call[0], "max" if call.op == "GlobalMaxPool" else "mean", _axes_from(build, call[0], 2))


@converts("Softmax", "LogSoftmax")
def _softmax(build: Builder, call: OnnxCall) -> Value:
    x, shape = call[0], build.shape(call[0])
    axis = build.axis(call.get("axis", -1 if call.opset >= 13 else 1), len(shape))
    if call.opset < 13 and math.prod(shape[axis + 1 :]) != 1:  # these opsets take all the later axes as one
        x, axis = build.reshape(x, (math.prod(shape[:axis]), -1)), 1
    y = build.add("softmax", x, axis=axis) if call.op == "Softmax" else formulas.log_softmax(build, x, axis)
    return build.reshape(y, shape)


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
    norm = formulas.reduction(build, "L1" if call.get("p") == 1 else "L2", call[0], [call.get("axis", -1)])
    return build.add("div", call[0], build.add("clip", norm, min=np.finfo(np.float32).tiny))  # zeros stay zeros


@converts("CumSum")
def _running_sum(build: Builder, call: OnnxCall) -> Value:
    flags = {name: bool(call.get(name)) for name in ("exclusive", "reverse")}
    return build.add("cumsum", call[0], axis=call.numbers("axis", 1)[0], **flags)
