"""Normalisations, reductions and softmax."""

import math

from autotune.models import formulas
from autotune.models.builder import Value
from autotune.models.layered.call import LayerBuilder, LayerCall
from autotune.models.ncnn.converters.table import blob_axis, converts, with_channels
from autotune.ops import Shape

_REDUCTIONS = ("Sum", "L1", "SumSquare", "Mean", "Max", "Min", None, "L1", "L2", "LogSum", "LogSumExp")


@converts("BatchNorm")
def _batch_norm(build: LayerBuilder, call: LayerCall) -> Value:
    x, shape, weights = call[0], (call.layer.integer(0),), call.weights
    mean, deviation = weights.spread(x)
    variance = deviation**2 or 1
    scale, bias = weights.around("scale", shape, 1, 0.2), weights.shifts("bias", shape, None, activated=call.activated)
    means = weights.around("mean", shape, mean, 0.1 * deviation)
    variances = weights.around("variance", shape, variance, 0.1 * variance)
    epsilon = call.layer.real(1)
    if (variances + epsilon < 0).any():
        raise call.layer.malformed(f"a variance and its epsilon, {epsilon:g}, add up to less than 0")
    if not epsilon and not variances.all():  # ncnn divides such a channel by 0.0001
        variances = variances + 1e-8 * (variances == 0)
    return build.add("batch_norm", x, scale, bias, means, variances, epsilon=epsilon)


def _affine(build: LayerBuilder, call: LayerCall, x: Value, count: int, shape: Shape) -> Value:
    y = build.add("mul", x, build.reshape(call.weights.around("scale", (count,), 1, 0.2), shape))
    if call.layer.kind == "RMSNorm":
        return y
    bias = call.weights.shifts("bias", (count,), None, activated=call.activated)
    return build.add("add", y, build.reshape(bias, shape))


def _channel_shape(shape: Shape) -> Shape:
    return (1, shape[1], *[1] * (len(shape) - 2))


@converts("LayerNorm", "RMSNorm")
def _layer_norm(build: LayerBuilder, call: LayerCall) -> Value:
    """It covers as many of the last axes as hold the stated number of values, but never an image's channels."""
    layer, x, shape = call.layer, call[0], build.shape(call[0])
    firsts = range(len(shape) - 1, 1 if len(shape) > 3 else len(shape) - 2, -1)
    first = next((axis for axis in firsts if math.prod(shape[axis:]) == layer.integer(0)), firsts[-1])
    normalise = build.standardise if layer.kind == "LayerNorm" else build.divide_by_rms
    y = normalise(x, range(first, len(shape)), layer.real(1, 1e-3))
    return _affine(build, call, y, layer.integer(0), shape[first:]) if layer.integer(2, 1) else y


@converts("InstanceNorm")
def _instance_norm(build: LayerBuilder, call: LayerCall) -> Value:
    layer, shape = call.layer, build.shape(x := with_channels(build, call[0]))
    y = build.standardise(x, range(2, len(shape)), layer.real(1, 1e-3))
    y = _affine(build, call, y, layer.integer(0), _channel_shape(shape)) if layer.integer(2, 1) else y
    return build.reshape(y, build.shape(call[0]))


@converts("GroupNorm")
def _group_norm(build: LayerBuilder, call: LayerCall) -> Value:
    layer, shape = call.layer, build.shape(call[0])
    y = formulas.group_standardise(build, call[0], layer.positive(0, 1), layer.real(2, 1e-3))
    return _affine(build, call, y, layer.integer(1), _channel_shape(shape)) if layer.integer(3, 1) else y


@converts("MVN")
def _mean_variance_norm(build: LayerBuilder, call: LayerCall) -> Value:
    layer, x = call.layer, with_channels(build, call[0])
    axes = range(1 if layer.integer(1) else 2, len(build.shape(x)))
    y = build.add("sub", x, build.reduce(x, "mean", axes))
    if not layer.integer(0):
        return y
    deviation = build.add("sqrt", build.reduce(build.add("mul", y, y), "mean", axes))
    return build.add("div", y, build.add("add", deviation, layer.real(2, 1e-4)))


@converts("Normalize")
def _normalize(build: LayerBuilder, call: LayerCall) -> Value:
    layer, shape = call.layer, build.shape(call[0])
    x, epsilon = with_channels(build, call[0]), layer.real(2, 1e-4)
    axes = [1] * bool(layer.integer(4, 1)) + list(range(2, len(build.shape(x)))) * bool(layer.integer(0))
    if not axes:
        return call[0]
    total = formulas.reduction(build, "SumSquare", x, axes)
    match call.choice(9, ("caffe", "torch", "tensorflow"), "epsilon mode"):
        case "caffe":
            norm = build.add("sqrt", build.add("add", total, epsilon))
        case "torch":
            norm = build.add("clip", build.add("sqrt", total), min=epsilon)
        case _:
            norm = build.add("sqrt", build.add("clip", total, min=epsilon))
    scale = call.weights.around("scale", (layer.integer(3),), 1, 0.2)
    y = build.add("mul", build.add("div", x, norm), build.per_channel(scale[:1] if layer.integer(1) else scale, x))
    return build.reshape(y, shape)


@converts("LRN")
def _response_norm(build: LayerBuilder, call: LayerCall) -> Value:
    layer, across = call.layer, call.choice(0, (True, False), "region")
    alpha, beta, bias = layer.real(2, 1), layer.real(3, 0.75), layer.real(4, 1)
    size = layer.positive(1, 5)
    y = formulas.response_norm(
        build, with_channels(build, call[0]), (size // 2, (size - 1) // 2), alpha, beta, bias, across
    )
    return build.reshape(y, build.shape(call[0]))


@converts("Softmax")
def _softmax(build: LayerBuilder, call: LayerCall) -> Value:
    return build.add("softmax", call[0], axis=blob_axis(build, call[0], call.layer.integer(0)))


@converts("Reduction")
def _reduction(build: LayerBuilder, call: LayerCall) -> Value:
    layer, x, shape = call.layer, call[0], build.shape(call[0])
    axes = list(range(1, len(shape)))
    if not layer.integer(1, 1):  # files from before parameter 5 count the batch axis
        axes = [blob_axis(build, x, axis - (axis > 0 and not layer.integer(5))) for axis in layer.integers(3)]
    y = formulas.reduction(build, call.choice(0, _REDUCTIONS, "operation"), x, axes)
    y = formulas.affine(build, y, layer.real(2, 1))
    kept = [size for axis, size in enumerate(shape) if axis not in axes]
    return y if layer.integer(4) else build.reshape(y, kept if len(kept) > 1 else (shape[0], 1))
