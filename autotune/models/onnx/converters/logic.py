"""Comparisons, truth values and choices. True is 1 and false 0."""

import math

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Builder, Value
from autotune.models.onnx.call import OnnxCall, converts

_BINARY = {
    "Equal": "equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "And": "mul",
    "Or": "max",
    **{f"Bitwise{name}": f"bit_{name.lower()}" for name in ("And", "Or", "Xor")},
}


@converts(*_BINARY)
def _binary(build: Builder, call: OnnxCall) -> Value:
    return build.add(_BINARY[call.op], call[0], call[1])


@converts("Not")
def _not(build: Builder, call: OnnxCall) -> Value:
    return build.add("equal", call[0], 0)


@converts("BitwiseNot")
def _inverted(build: Builder, call: OnnxCall) -> Value:
    return build.add("bit_xor", call[0], ~np.zeros((), call.type_of(0)))


@converts("BitShift")
def _shift(build: Builder, call: OnnxCall) -> Value:
    return build.add(f"shift_{call.attributes['direction'].lower()}", call[0], call[1])


@converts("Xor")
def _xor(build: Builder, call: OnnxCall) -> Value:
    return build.add("equal", build.add("equal", call[0], call[1]), 0)


@converts("Where")
def _where(build: Builder, call: OnnxCall) -> Value:
    return build.where(*call.operands)


@converts("IsInf")
def _is_infinite(build: Builder, call: OnnxCall) -> Value:
    negative, positive = call.get("detect_negative", 1), call.get("detect_positive", 1)
    if negative and positive:
        return build.add("equal", build.add("abs", call[0]), math.inf)
    return build.add("equal", call[0], math.inf if positive else -math.inf if negative else math.nan)


@converts("ThresholdedRelu")
def _thresholded_relu(build: Builder, call: OnnxCall) -> Value:
    return build.add("keep_if", call[0], build.add("greater", call[0], call.get("alpha", 1)))


@converts("Trilu")
def _triangle(build: Builder, call: OnnxCall) -> Value:
    diagonal = 0 if call.optional(1) is None else build.reshape(call[1], ())
    return formulas.triangle(build, call[0], diagonal, upper=call.get("upper", 1))


@converts("ArgMax", "ArgMin")
def _position_of_extreme(build: Builder, call: OnnxCall) -> Value:
    x, shape = call[0], build.shape(call[0])
    axis = build.axis(call.get("axis", 0), len(shape))
    kind, last = call.op[3:].lower(), bool(call.get("select_last_index"))
    y = formulas.place_of_extreme(build, x, kind, axis, has_nan=call.type_of(0).kind not in "iub", last=last)
    return y if call.get("keepdims", 1) else build.reshape(y, shape[:axis] + shape[axis + 1 :])
