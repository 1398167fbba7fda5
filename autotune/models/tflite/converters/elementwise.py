"""Activations, arithmetic, logic and conversions between types."""

from functools import partial, reduce

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Builder, Value
from autotune.models.converters import UnsupportedError
from autotune.models.tflite.call import TfliteCall, any_order, converts, moves
from autotune.models.tflite.converters.spectra import part_of

_BOUNDS = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_UNARY = {name.upper(): name for name in "abs ceil cos elu exp floor log neg relu round rsqrt sign sin sqrt".split()}  # noqa: SIM905
_UNARY |= {"SQUARE": "square", "TANH": "tanh", "LOGISTIC": "sigmoid", "HARD_SWISH": "hardswish"}
_BINARY = {name.upper(): name for name in "add sub mul div equal less less_equal greater greater_equal".split()}  # noqa: SIM905
_BINARY |= {"MAXIMUM": "max", "MINIMUM": "min", "LOGICAL_AND": "mul", "LOGICAL_OR": "max", "PRELU": "prelu"}
_BINARY |= {"BITWISE_XOR": "bit_xor", "RIGHT_SHIFT": "shift_right"}
_FUSED = (None, "RELU", "RELU_N1_TO_1", "RELU6", "TANH")


def _function(build: Builder, kind: str, x: Value) -> Value:
    return formulas.clip(build, x, *_BOUNDS[kind]) if kind in _BOUNDS else formulas.unary(build, _UNARY[kind], x)


def activated(build: Builder, x: Value, number: int) -> Value:
    """By the number that an operator's options have for its fused activation."""
    if not 0 <= number < len(_FUSED):
        raise UnsupportedError(f"with activation {number}")
    return _function(build, kind, x) if (kind := _FUSED[number]) else x


@converts(any_order(*_UNARY, *_BOUNDS))
def _unary(build: Builder, call: TfliteCall) -> Value:
    return _function(build, call.layer.kind, call[0])


@converts(any_order("LEAKY_RELU"))
def _leaky_relu(build: Builder, call: TfliteCall) -> Value:
    return formulas.leaky_relu(build, call[0], call.get("Alpha"))


@converts(any_order("GELU"))
def _gelu(build: Builder, call: TfliteCall) -> Value:
    return build.add("gelu_tanh" if call.get("Approximate") else "gelu", call[0])


@converts(any_order(*_BINARY))
def _binary(build: Builder, call: TfliteCall) -> Value:
    return build.add(_BINARY[call.layer.kind], call[0], call[1])


@converts(any_order("ADD_N"))
def _total(build: Builder, call: TfliteCall) -> Value:
    return reduce(partial(build.add, "add"), call.operands)


@converts(any_order("POW"))
def _power(build: Builder, call: TfliteCall) -> Value:
    x, exponent = call[0], call[1]
    if isinstance(exponent, str) or exponent.size > 1 or exponent.ndim > len(build.shape(x)):
        return build.add("pow", x, exponent)
    return formulas.power(build, x, exponent.item())


@converts(any_order("SQUARED_DIFFERENCE"))
def _squared_difference(build: Builder, call: TfliteCall) -> Value:
    return formulas.unary(build, "square", build.add("sub", call[0], call[1]))


@converts(any_order("FLOOR_DIV"))
def _floor_div(build: Builder, call: TfliteCall) -> Value:
    if build.arithmetic.is_float:
        return build.add("floor", build.add("div", call[0], call[1]))
    return build.add("floor_div", call[0], call[1])


@converts(any_order("FLOOR_MOD"))
def _floor_mod(build: Builder, call: TfliteCall) -> Value:
    if build.arithmetic.is_float:
        raise UnsupportedError("of fractions")
    return build.add("mod", call[0], call[1])


@converts(any_order("NOT_EQUAL LOGICAL_NOT"))
def _not(build: Builder, call: TfliteCall) -> Value:
    x = build.add("equal", call[0], call[1]) if call.layer.kind == "NOT_EQUAL" else call[0]
    return build.add("equal", x, 0)


@converts("SELECT SELECT_V2")
def _select(build: Builder, call: TfliteCall) -> Value:
    condition, a, b = call[0], call[1], call[2]
    if call.layer.kind == "SELECT" and len(build.shape(condition)) == 1:  # it chooses whole rows
        condition = build.reshape(condition, (-1, *[1] * (len(build.shape(a)) - 1)))
    return build.where(condition, a, b)


@converts("ZEROS_LIKE")
def _zeros(build: Builder, call: TfliteCall) -> Value:
    return build.expand(np.zeros((), build.arithmetic.numpy), build.shape(call.stored(0)))


@converts("CAST")
def _cast(build: Builder, call: TfliteCall) -> Value:
    """Of a quantised tensor it takes the integers, and of a complex one the real part."""
    if call.result.type == "COMPLEX64" or call.result.is_quantised:
        raise UnsupportedError(f"to {'quantised ' * call.result.is_quantised}{call.result.type.lower()}")
    return build.convert(part_of(call, imaginary=False), call.result.dtype)


@converts(any_order("QUANTIZE", moves("READ_VARIABLE")))
def _unchanged(build: Builder, call: TfliteCall) -> Value:
    return call[0]


@converts(any_order("DEQUANTIZE"))
def _dequantize(build: Builder, call: TfliteCall) -> Value:
    """Weights stay narrow for a matrix product."""
    integers = call.integers(0, range(len(call.tensor(0).shape))) if call.readers == {"FULLY_CONNECTED"} else None
    return build.dequantize(*integers) if integers else call[0]


@converts("DENSIFY")
def _densify(build: Builder, call: TfliteCall) -> Value:
    return call.stored(0)
