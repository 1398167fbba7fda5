"""Activations and broadcast arithmetic."""

import math
from functools import reduce

from autotune.models import formulas
from autotune.models.builder import Value
from autotune.models.layered.call import LayerBuilder, LayerCall
from autotune.models.ncnn.converters.quantised import keeps_bytes, to_bytes
from autotune.models.ncnn.converters.table import blob_axis, converts, with_channels
from autotune.models.ncnn.layout import OPEN

_PLAIN = {"AbsVal": "abs", "BNLL": "softplus", "Erf": "erf", "Mish": "mish", "Sigmoid": "sigmoid"}
_PLAIN |= {"Softplus": "softplus", "Swish": "silu", "TanH": "tanh"}
_UNARY = ("abs", "neg", "floor", "ceil", "square", "sqrt", "rsqrt", "exp", "log", "sin", "cos", "tan")
_UNARY_OPS = (*_UNARY, None, None, None, "reciprocal", "tanh", "log10", "round", "trunc", "sign")
_BINARY_OPS = ("add", "sub", "mul", "div", "max", "min", "pow", "rsub", "rdiv", "rpow")
_FUSED = ("", "relu", "leaky_relu", "clip", "sigmoid", "mish", "hardswish")


def fused_activation(build: LayerBuilder, call: LayerCall, x: Value, key: int = 9) -> Value:
    """The activation that a parameter and the next put after a convolution or a dense layer."""
    name, values = call.choice(key, _FUSED, "activation"), call.layer.reals(key + 1)
    if len(values) < {"leaky_relu": 1, "clip": 2, "hardswish": 2}.get(name, 0):
        raise call.layer.malformed(f"parameter {key + 1} has too few values for {name}")
    match name:
        case "":
            return x
        case "leaky_relu":
            return formulas.leaky_relu(build, x, values[0])
        case "clip":
            return formulas.clip(build, x, values[0], values[1])
        case "hardswish":
            return formulas.hard_swish(build, x, values[0], values[1])
    return build.add(name, x)


@converts(*_PLAIN, "ReLU", "Clip", "ELU", "CELU", "SELU", "GELU", "HardSigmoid", "HardSwish", "Threshold", "Shrink")
@keeps_bytes
def _activation(build: LayerBuilder, call: LayerCall) -> Value:
    return build.reshape(_activated(build, call, build.before_reshape(call[0])), build.shape(call[0]))


def _activated(build: LayerBuilder, call: LayerCall, x: Value) -> Value:
    real = call.layer.real
    match call.layer.kind:
        case "ReLU":
            return formulas.leaky_relu(build, x, real(0))
        case "Clip":
            return formulas.clip(build, x, real(0, -math.inf), real(1, math.inf))
        case "ELU":
            return build.add("elu", x, alpha=real(0, 0.1))
        case "CELU":
            return formulas.celu(build, x, real(0, 1))
        case "SELU":
            return build.add("mul", build.add("elu", x, alpha=real(0, 1.67326324)), real(1, 1.050700987))
        case "GELU":
            return build.add("gelu_tanh" if call.layer.integer(0) else "gelu", x)
        case "HardSigmoid":
            return formulas.hard_sigmoid(build, x, real(0, 0.2), real(1, 0.5))
        case "HardSwish":
            return formulas.hard_swish(build, x, real(0, 0.2), real(1, 0.5))
        case "Threshold":
            return build.add("greater", x, real(0))
        case "Shrink":
            moved = build.add("sub", x, formulas.affine(build, build.add("sign", x), real(0)))
            return build.add("keep_if", moved, build.add("greater", build.add("abs", x), real(1, 0.5)))
    return build.add(_PLAIN[call.layer.kind], x)


@converts("UnaryOp")
def _unary(build: LayerBuilder, call: LayerCall) -> Value:
    return formulas.unary(build, call.choice(0, _UNARY_OPS, "operation"), call[0])


@converts("Power", "Exp", "Log")
def _power(build: LayerBuilder, call: LayerCall) -> Value:
    layer = call.layer
    x = formulas.affine(build, call[0], layer.real(1, 1), layer.real(2))
    if layer.kind == "Power":
        return formulas.power(build, x, layer.real(0, 1))
    log_base = 1 if layer.real(0, -1) == -1 else math.log(layer.real(0))
    if layer.kind == "Exp":
        return build.add("exp", formulas.affine(build, x, log_base))
    return formulas.affine(build, build.add("log", x), 1 / log_base)


@converts("Dropout")
def _dropout(build: LayerBuilder, call: LayerCall) -> Value:
    return formulas.affine(build, call[0], call.layer.real(0, 1))


@converts("GLU")
def _gated(build: LayerBuilder, call: LayerCall) -> Value:
    axis = blob_axis(build, call[0], call.layer.integer(0))
    half = build.shape(call[0])[axis] // 2
    x, gate = (build.take(call[0], axis, range(start, start + half)) for start in (0, half))
    return build.add("mul", x, build.add("sigmoid", gate))


@converts("BinaryOp")
def _binary(build: LayerBuilder, call: LayerCall) -> Value:
    op = call.choice(0, _BINARY_OPS, "operation")
    if not call.layer.integer(1):
        return build.add(op, _aligned(build, call[0], call[1]), _aligned(build, call[1], call[0]))
    scalar = call.layer.real(2)
    return formulas.power(build, call[0], scalar) if op == "pow" else build.add(op, call[0], scalar)


def _aligned(build: LayerBuilder, x: Value, other: Value) -> Value:
    """Unlike numpy, ncnn lines a blob of fewer axes up with the outer ones. Only a row that does not fit goes last."""
    (batch, *sizes), wider = build.shape(x), build.shape(other)[1:]
    ones = [1] * (len(wider) - len(sizes))
    return build.reshape(
        x, (batch, *ones, *sizes) if len(sizes) == 1 and sizes[0] != wider[0] else (batch, *sizes, *ones)
    )


@converts("Eltwise")
def _eltwise(build: LayerBuilder, call: LayerCall) -> Value:
    op, operands, factors = call.choice(0, ("mul", "add", "max"), "operation"), call.operands, call.layer.reals(1)
    if op == "add" and factors:
        operands = [formulas.affine(build, x, factor) for x, factor in zip(operands, factors, strict=True)]
    return reduce(lambda a, b: build.add(op, a, _aligned(build, b, a)), operands)


@converts("PReLU")
def _prelu(build: LayerBuilder, call: LayerCall) -> Value:
    slopes = call.weights.around("slope", (call.layer.integer(0),), 0.25, 0.15)
    return build.add("prelu", call[0], build.per_channel(slopes, call[0]))


@converts("Scale")
def _scale(build: LayerBuilder, call: LayerCall) -> Value:
    x, count = call[0], call.layer.integer(0)
    if count == OPEN:
        return build.add("mul", x, _aligned(build, build.reshape(call[1], (build.shape(call[1])[0], -1)), x))
    y = build.add("mul", x, build.per_channel(call.weights.scales("scale", (count,), x), x))
    return add_bias(build, call, y, count) if call.layer.integer(1) else y


@converts("Bias")
def _bias(build: LayerBuilder, call: LayerCall) -> Value:
    x = with_channels(build, call[0])
    bias = call.weights.shifts("bias", (call.layer.integer(0),), x, activated=call.activated)[: build.shape(x)[1]]
    return build.reshape(build.add("add", x, build.per_channel(bias, x)), build.shape(call[0]))


def add_bias(build: LayerBuilder, call: LayerCall, x: Value, count: int) -> Value:
    bias = call.weights.shifts("bias", (count,), x, activated=call.activated or bool(call.layer.integer(9)))
    return build.add("add", x, build.per_channel(bias, x))


@converts("Quantize", "Dequantize", "Requantize")
def _rescale(build: LayerBuilder, call: LayerCall) -> Value:
    layer, x = call.layer, call[0]
    x = build.add("mul", x, build.per_channel(call.weights.scales("scale", (layer.integer(0, 1),), x), x))
    if layer.kind != "Quantize" and (count := layer.integer(1 if layer.kind == "Dequantize" else 2)):
        x = add_bias(build, call, x, count)
    if layer.kind == "Requantize":
        x = fused_activation(build, call, x, key=3)
        x = build.add("mul", x, build.per_channel(call.weights.scales("new scale", (layer.integer(1, 1),), x), x))
    return x if layer.kind == "Dequantize" else to_bytes(build, x)
