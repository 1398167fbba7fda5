"""Activations, arithmetic, logic and conversions between types."""

from functools import partial, reduce

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Builder, Value
from autotune.models.converters import UnsupportedError
from autotune.models.tflite.call import TfliteCall, any_order, as_stored, converts, moves
from autotune.models.tflite.converters.spectra import part_of
from autotune.ops.dtypes import FP32, FP64

_BOUNDS = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_UNARY = {name.upper(): name for name in "abs ceil cos elu exp floor log neg relu round rsqrt sign sin sqrt".split()}  # noqa: SIM905
_UNARY |= {"SQUARE": "square", "TANH": "tanh", "LOGISTIC": "sigmoid", "HARD_SWISH": "hardswish"}
_BINARY = {name.upper(): name for name in "add sub mul div equal less less_equal greater greater_equal".split()}  # noqa: SIM905
_BINARY |= {
    moves("MAXIMUM"): "max",
    moves("MINIMUM"): "min",
    "LOGICAL_AND": "mul",
    "LOGICAL_OR": "max",
    "PRELU": "prelu",
}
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
    x, divisor = call[0], call[1]
    if not build.arithmetic.is_float:
        return build.add("mod", x, divisor)
    with build.computing_in(FP64):  # in which the quotient of two fp32 is whole only if they divide
        return build.add("sub", x, build.add("mul", build.add("floor", build.add("div", x, divisor)), divisor))


@converts(any_order("ATAN2"))
def _angle(build: Builder, call: TfliteCall) -> Value:
    return formulas.angle(build, call[0], call[1])


@converts("BUCKETIZE")
def _bucket(build: Builder, call: TfliteCall) -> Value:
    bounds, shape = np.array(call.get("Boundaries", []), np.float32), build.shape(call[0])
    build.arithmetic = FP32
    passed = build.add("greater_equal", build.reshape(call[0], (*shape, 1)), bounds)
    return build.reshape(build.reduce(passed, "sum", [len(shape)]), shape)


@converts(any_order("FAKE_QUANT"))
def _as_if_quantised(build: Builder, call: TfliteCall) -> Value:
    """The range moves so that 0 is one of its steps. Halves round up."""
    low, high, last = (
        np.float32(call.get("Min")),
        np.float32(call.get("Max")),
        2 ** min(call.positive("NumBits"), 24) - 1,
    )
    step = (high - low) / np.float32(last)
    low = -np.clip(np.floor(np.float32(0.5) - low / step), 0, last) * step
    steps = build.add(
        "floor", build.add("add", build.add("mul", build.add("sub", call[0], float(low)), float(1 / step)), 0.5)
    )
    return formulas.affine(build, formulas.clip(build, steps, 0, last), float(step), float(low))


@converts("RANDOM_UNIFORM RANDOM_STANDARD_NORMAL")
def _noise(build: Builder, call: TfliteCall) -> Value:
    """Not LiteRT's numbers, and new ones in each run."""
    shape = call.shape(0)
    if build.faults is not None:
        raise UnsupportedError("inside a loop")
    return build.uniform(shape, None)[0] if "UNIFORM" in call.layer.kind else formulas.normal(build, shape, None)


@converts(any_order("NOT_EQUAL LOGICAL_NOT"))
def _not(build: Builder, call: TfliteCall) -> Value:
    x = build.add("equal", call[0], call[1]) if call.layer.kind == "NOT_EQUAL" else call[0]
    return build.add("equal", x, 0)


@converts(moves("SELECT SELECT_V2"))
def _select(build: Builder, call: TfliteCall) -> Value:
    condition, a, b = call[0], call[1], call[2]
    if call.layer.kind == "SELECT" and len(build.shape(condition)) == 1:  # it chooses whole rows
        condition = build.reshape(condition, (-1, *[1] * (len(build.shape(a)) - 1)))
    return build.where(condition, a, b)


@converts("ZEROS_LIKE")
def _zeros(build: Builder, call: TfliteCall) -> Value:
    return build.expand(np.zeros((), build.arithmetic.numpy), build.shape(call.stored(0)))


@converts(as_stored("CAST"))
def _cast(build: Builder, call: TfliteCall) -> Value:
    """Of a quantised tensor it takes the integers, and of a complex one the real part."""
    if call.result.type == "COMPLEX64":
        raise UnsupportedError("to complex64")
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
