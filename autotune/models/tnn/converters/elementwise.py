"""Activations and broadcast arithmetic."""

from functools import reduce

from autotune.models import formulas
from autotune.models.builder import Value
from autotune.models.converters import UnsupportedError
from autotune.models.layered.call import LayerBuilder, LayerCall
from autotune.models.tnn.converters.table import converts, with_rank

_UNARY = {kind: kind.lower() for kind in ("Abs", "Neg", "Exp", "Log", "Sqrt", "Rsqrt", "Reciprocal", "Sign", "Erf")}
_UNARY |= {kind: kind.lower() for kind in ("Sin", "Cos", "Tan", "Floor", "Ceil", "Square", "Softplus", "Softsign")}
_UNARY |= {kind: kind.lower() for kind in ("ReLU", "ReLU6", "Sigmoid", "Tanh", "GELU")}
_UNARY |= {"Swish": "silu", "LogSigmoid": "log_sigmoid", "Relu": "relu", "Relu6": "relu6"}
_BINARY = {kind: kind.lower() for kind in ("Add", "Sub", "Mul", "Div", "Greater", "Less", "Equal")}
_BINARY |= {"Maximum": "max", "Minimum": "min", "SquaredDifference": "sub", "BiasAdd": "add"}
_FLOAT_TYPES = (0, 1, 4)
_USUAL_SLOPE = 0.1


@converts(*_UNARY)
def _unary(build: LayerBuilder, call: LayerCall) -> Value:
    return formulas.unary(build, _UNARY[call.layer.kind], call[0])


@converts("Clip")
def _clip(build: LayerBuilder, call: LayerCall) -> Value:
    return formulas.clip(build, call[0], call.layer.real(0), call.layer.real(1))


@converts("Elu", "Selu")
def _elu(build: LayerBuilder, call: LayerCall) -> Value:
    return formulas.affine(build, build.add("elu", call[0], alpha=call.layer.real(0, 1)), call.layer.real(1, 1))


@converts("HardSigmoid")
def _hard_sigmoid(build: LayerBuilder, call: LayerCall) -> Value:
    return formulas.hard_sigmoid(build, call[0], call.layer.real(0, 1), call.layer.real(1))


@converts("HardSwish")
def _hard_swish(build: LayerBuilder, call: LayerCall) -> Value:
    """A second input is the one that goes through the gate."""
    alpha, beta = call.layer.real(0, 1), call.layer.real(1)
    if len(set(call.layer.inputs)) < 2:
        return formulas.hard_swish(build, call[0], alpha, beta)
    return _combined(build, "mul", call[0], formulas.hard_sigmoid(build, call[1], alpha, beta))


@converts("PReLU")
def _prelu(build: LayerBuilder, call: LayerCall) -> Value:
    """With one slope it is how TNN writes a leaky ReLU."""
    x = call[0]
    if call.layer.integer(0):
        return formulas.leaky_relu(build, x, _USUAL_SLOPE)
    return build.add("prelu", x, build.per_channel(call.weights.around("slope", build.shape(x)[1:2], 0.25, 0.15), x))


@converts("Power")
def _power(build: LayerBuilder, call: LayerCall) -> Value:
    real = call.layer.real
    x = formulas.affine(build, call[0], real(1, 1), real(2))
    return formulas.power(build, x, real(0, 1)) if real(0, 1) else formulas.clip(build, x, 1, 1)


@converts("SignedMul")
def _signed_mul(build: LayerBuilder, call: LayerCall) -> Value:
    """(sign(x − alpha) + beta) / gamma, times its own first channel."""
    alpha, beta, gamma = (call.layer.real(key, default) for key, default in enumerate((1, 1, 2)))
    y = formulas.affine(build, build.add("sign", build.add("sub", call[0], alpha)), 1 / gamma, beta / gamma)
    return build.add("mul", y, build.take(y, 1, range(1)))


@converts("Cast")
def _cast(build: LayerBuilder, call: LayerCall) -> Value:
    return call[0] if call.layer.integer(0) in _FLOAT_TYPES else build.add("trunc", call[0])


@converts(*_BINARY)
def _binary(build: LayerBuilder, call: LayerCall) -> Value:
    op, operands = _BINARY[call.layer.kind], call.operands
    if len(operands) == 1:
        operands.insert(call.choice(0, (0, 1), "a constant at place", default=1), _constant(build, call, op))
    y = reduce(lambda a, b: _combined(build, op, a, b), operands)
    return build.add("mul", y, y) if call.layer.kind == "SquaredDifference" else y


def _constant(build: LayerBuilder, call: LayerCall, op: str) -> Value:
    """The operand in the .tnnmodel, whose shape is not in the text. It is taken to have a value for each channel."""
    x, shape = call[0], build.shape(call[0])
    if not isinstance(x, str):
        raise UnsupportedError("on sizes, with a constant that only the .tnnmodel has")
    shape = (1, shape[1], 1, 1) if len(shape) == 4 else shape[-1:]
    if op == "mul":
        return call.weights.scales("scale", shape, x)
    if op == "add":
        return call.weights.shifts("bias", shape, x, activated=call.activated)
    return call.weights.around("operand", shape, 0 if op == "max" else 1, 0.2)


def _combined(build: LayerBuilder, op: str, a: Value, b: Value) -> Value:
    first, second = sorted((build.shape(a), build.shape(b)), key=len)
    if len(first) == 2 and len(second) == 4 and first == second[:2]:  # a dense layer's result gates an image
        a, b = with_rank(build, a, 4), with_rank(build, b, 4)
    return build.add(op, a, b)
