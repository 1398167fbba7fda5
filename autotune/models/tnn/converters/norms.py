"""Normalisations, reductions and softmax."""

from autotune.models import formulas
from autotune.models.builder import Value
from autotune.models.layered.call import LayerBuilder, LayerCall
from autotune.models.tnn.converters.table import converts, rest, with_rank
from autotune.ops import Shape


def _affine(
    build: LayerBuilder, call: LayerCall, x: Value, shape: Shape | None = None, *, shifted: bool = True
) -> Value:
    """A scale and a shift of this shape, or else for each channel."""
    shape = shape or (1, build.shape(x)[1], *[1] * (len(build.shape(x)) - 2))
    y = build.add("mul", x, call.weights.scales("scale", shape, x))
    return build.add("add", y, call.weights.shifts("bias", shape, y, activated=call.activated)) if shifted else y


@converts("BatchNormCxx", "BatchNorm", "BatchNormalization")
def _batch_norm(build: LayerBuilder, call: LayerCall) -> Value:
    return _affine(build, call, call[0])


@converts("Scale")
def _scale(build: LayerBuilder, call: LayerCall) -> Value:
    if len(call.inputs) > 1:
        return build.add("mul", call[0], with_rank(build, call[1], len(build.shape(call[0]))))
    return _affine(build, call, call[0], shifted=bool(call.layer.integer(2)))


@converts("InstBatchNormCxx")
def _instance_norm(build: LayerBuilder, call: LayerCall) -> Value:
    axes = range(2, len(build.shape(call[0])))
    return _affine(build, call, build.standardise(call[0], axes, call.layer.real(1, 1e-5)))


@converts("GroupNorm")
def _group_norm(build: LayerBuilder, call: LayerCall) -> Value:
    y = formulas.group_standardise(build, call[0], call.layer.positive(0), call.layer.real(1, 1e-5))
    return _affine(build, call, y)


@converts("LayerNorm")
def _layer_norm(build: LayerBuilder, call: LayerCall) -> Value:
    shape = build.shape(call[0])
    first = build.axis(-call.layer.positive(0), len(shape))
    y = build.standardise(call[0], range(first, len(shape)), call.layer.real(1, 1e-5))
    return _affine(build, call, y, shape[first:])


@converts("Normalize")
def _normalize(build: LayerBuilder, call: LayerCall) -> Value:
    layer, x = call.layer, call[0]
    norm = formulas.reduction(build, call.choice(4, (None, "L1", "L2"), "p", default=2), x, [layer.integer(3, 1)])
    return build.add("div", x, build.add("clip", norm, min=layer.real(1, 1e-12)))


@converts("LRN")
def _response_norm(build: LayerBuilder, call: LayerCall) -> Value:
    (alpha, beta, bias), size = map(call.layer.real, range(3)), call.layer.positive(3)
    return formulas.response_norm(build, call[0], (size // 2, (size - 1) // 2), alpha, beta, bias)


@converts("Softmax", "SoftmaxCaffe", "LogSoftmax")
def _softmax(build: LayerBuilder, call: LayerCall) -> Value:
    x, axis = call[0], build.axis(call.layer.integer(0, 1), len(build.shape(call[0])))
    return (
        formulas.log_softmax(build, x, axis) if call.layer.kind == "LogSoftmax" else build.add("softmax", x, axis=axis)
    )


@converts(*(f"Reduce{name}" for name in formulas.REDUCTIONS), "ReduceLogSumExp")
def _reduce(build: LayerBuilder, call: LayerCall) -> Value:
    shape = build.shape(call[0])
    axes = [build.axis(axis, len(shape)) for axis in rest(call.layer, 1) or range(len(shape))]
    y = formulas.reduction(build, call.layer.kind.removeprefix("Reduce"), call[0], axes)
    return (
        y if call.layer.integer(0) else build.reshape(y, [n for axis, n in enumerate(shape) if axis not in axes] or [1])
    )


@converts("ArgMaxOrMin")
def _place_of_extreme(build: LayerBuilder, call: LayerCall) -> Value:
    layer, x, shape = call.layer, call[0], build.shape(call[0])
    axis = build.axis(layer.integer(1), len(shape))
    build.charge(shape[axis])
    found = build.add("equal", x, build.reduce(x, call.choice(0, ("min", "max"), "mode"), [axis]))
    y = formulas.place_of(build, found, [axis], last=bool(layer.integer(3)))
    return y if layer.integer(2, 1) else build.reshape(y, shape[:axis] + shape[axis + 1 :] or (1,))
