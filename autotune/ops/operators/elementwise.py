"""Activations, broadcast arithmetic and casts. `common/activations.h` has those of fp32 under the same names, and
`common/scalar.h` those of the other types.

A comparison gives 1 or 0 in its operands' type. Integers wrap round, and a boolean is true if the result is not 0.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotune.ops.attributes import Attribute, option, real
from autotune.ops.dtypes import BOOL, FP32, UINT8, DType, find_dtype
from autotune.ops.numerics import erf, erfc
from autotune.ops.problem import Array, Elementwise, Operator, Precondition, Problem
from autotune.ops.shapes import Shape, align, broadcast

_FOR_ANY_TYPE = {"copy", "relu", "abs", "neg", "sign", "add", "sub", "rsub", "mul", "div", "max", "min"}
_FOR_ANY_TYPE |= {"equal", "less", "less_equal", "greater", "greater_equal", "keep_if", "keep_unless"}
DIVISIONS = ("div", "floor_div", "mod", "fmod")
_OF_INTEGERS = {"div": lambda x, y: (x - np.fmod(x, y)) // y}  # towards zero, as in C


class Unary(Elementwise):
    def __init__(self, name: str, function: Callable[..., Any], **attributes: Attribute) -> None:
        super().__init__(name)
        self.function = function
        self.attributes = attributes
        self.takes = "any type" if name in _FOR_ANY_TYPE else "floats"

    def apply(self, *values: Any) -> Array:
        return np.asarray(self.function(*values))

    def apply_to(self, dtype: DType, *values: Any) -> Array:
        if dtype.is_float:
            return self.apply(*values)
        operands = (np.asarray(value, UINT8.numpy if dtype is BOOL else dtype.numpy) for value in values)
        return np.asarray(_OF_INTEGERS.get(self.name, self.function)(*operands)).astype(dtype.numpy)

    def reference(self, problem: Problem, *operands: Array) -> Array:
        return self.apply_to(problem.dtype, *operands, *(value for _, value in problem.attributes))


class Binary(Unary):
    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(len(shapes) <= 2, "takes one shape, or two that broadcast")
        rank = len(broadcast(*shapes))
        return tuple(dict.fromkeys(align(shape, rank) for shape in shapes))

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        return tuple(operands), {}

    def operands(self, problem: Problem) -> tuple[Shape, ...]:
        return problem.shapes[0], problem.shapes[-1]

    def result(self, problem: Problem) -> Shape:
        return broadcast(*problem.shapes)

    def check_types(self, dtypes: Sequence[DType]) -> None:
        """A sum or a product of floats may read its second operand as bytes."""
        widens = self.name in ("add", "mul") and dtypes[0] is FP32 and dtypes[-1].is_byte
        super().check_types(dtypes[:1] if widens else dtypes)

    def precondition(self, problem: Problem) -> Precondition | None:
        divides = self.name in DIVISIONS and not problem.dtype.is_float
        return Precondition(1, 0, 0, False, "divides an integer by zero") if divides else None


class OfIntegers(Binary):
    example = "1x64x56x56 dtype=int64"

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        super().__init__(name, function)
        self.takes = "integers"


class Cast(Elementwise):
    attributes = {"to": Attribute(lambda value: find_dtype(value).name, "an element type")}
    takes: Any = "any type"
    example = "1x3x224x224 to=fp32 dtype=uint8"

    def result_type(self, dtype: DType, attributes: Sequence[Any]) -> DType:
        return find_dtype(attributes[0])

    def apply(self, *values: Any) -> Array:
        return np.asarray(find_dtype(values[1]).convert(values[0]))

    def reference(self, problem: Problem, *operands: Array) -> Array:
        return self.apply(*operands, problem["to"])


class Saturate(Cast):
    """To the nearest integer, halves to the even one, and then to the nearest that the type has."""

    attributes = {"to": option("uint8", "int8", "uint16", "int16")}
    takes = "fp32"
    example = "1x64x56x56"

    def apply(self, *values: Any) -> Array:
        dtype = find_dtype(values[1])
        return np.asarray(dtype.convert(np.fmin(np.fmax(np.rint(values[0]), dtype.limits.min), dtype.limits.max)))


class BatchNorm(Operator):
    """Inference-time batch normalisation along axis 1. Operands: x, scale, shift, mean, variance."""

    attributes = {"epsilon": real(1e-5)}
    weights = (1, 2, 3, 4)

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(len(shapes) == 1 and len(shapes[0]) >= 2, "takes one shape with a channel axis")
        return shapes

    def operands(self, problem: Problem) -> tuple[Shape, ...]:
        return (problem.shapes[0], *[problem.shapes[0][1:2]] * 4)

    def reference(self, problem: Problem, *operands: Array) -> Array:
        x = operands[0]
        scale, shift, mean, variance = (v.reshape((-1,) + (1,) * (x.ndim - 2)) for v in operands[1:])
        return (x - mean) * (scale / np.sqrt(variance + problem["epsilon"])) + shift


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def _truth(comparison: np.ufunc) -> Callable[[Array, Array], Array]:
    return lambda x, y: comparison(x, y).astype(np.result_type(x, y))


ELEMENTWISE: dict[str, Unary] = {
    operator.name: operator
    for operator in (
        Unary("copy", lambda x: x),
        Unary("relu", lambda x: np.maximum(x, 0)),
        Unary("leaky_relu", lambda x, alpha: np.where(x < 0, alpha * x, x), alpha=real(0.01)),
        Unary("clip", lambda x, low, high: np.minimum(np.maximum(x, low), high), min=real(-np.inf), max=real(np.inf)),
        Unary("elu", lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x), alpha=real(1)),
        Unary("sigmoid", _sigmoid),
        Unary("silu", lambda x: x * _sigmoid(x)),
        Unary("hardsigmoid", lambda x, a, b: np.clip(a * x + b, 0, 1), alpha=real(1 / 6), beta=real(0.5)),
        Unary("hardswish", lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
        Unary("gelu", lambda x: x / 2 * erfc(x * -math.sqrt(0.5))),
        Unary("gelu_tanh", lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))),
        Unary("mish", lambda x: x * np.tanh(np.logaddexp(x, 0))),
        Unary("softplus", lambda x: np.logaddexp(x, 0)),
        Unary("tanh", np.tanh),
        Unary("erf", erf),
        Unary("exp", np.exp),
        Unary("log", np.log),
        Unary("sqrt", np.sqrt),
        Unary("abs", np.abs),
        Unary("neg", np.negative),
        Unary("reciprocal", lambda x: 1 / x),
        *(Unary(name, getattr(np, name)) for name in ("sin", "cos", "sign", "round", "floor", "ceil", "trunc")),
        Binary("add", np.add),
        Binary("sub", np.subtract),
        Binary("rsub", lambda x, y: y - x),
        Binary("mul", np.multiply),
        Binary("div", np.divide),
        Binary("rdiv", lambda x, y: y / x),
        Binary("max", np.maximum),
        Binary("min", np.minimum),
        Binary("prelu", lambda x, slope: np.where(x < 0, slope * x, x)),
        Binary("pow", np.power),
        Binary("rpow", lambda x, y: np.power(y, x)),
        *(Binary(f.__name__, _truth(f)) for f in (np.equal, np.less, np.less_equal, np.greater, np.greater_equal)),
        # Unlike a product with a mask, these leave no trace of an infinity or a NaN.
        Binary("keep_if", lambda x, condition: np.where(condition, x, 0)),
        Binary("keep_unless", lambda x, condition: np.where(condition, 0, x)),
    )
}
"""Those that fp32 has."""

TAIL_OPERATORS: dict[str, Elementwise] = {
    operator.name: operator
    for operator in (
        *ELEMENTWISE.values(),
        Cast("cast"),
        Saturate("saturate"),
        Binary("round_div", lambda x, y: np.rint(x / y)),
        OfIntegers("floor_div", np.floor_divide),
        OfIntegers("mod", np.mod),  # with the divisor's sign
        OfIntegers("fmod", np.fmod),  # with the dividend's
        OfIntegers("bit_and", np.bitwise_and),
        OfIntegers("bit_or", np.bitwise_or),
        OfIntegers("bit_xor", np.bitwise_xor),
        OfIntegers("shift_left", np.left_shift),
        OfIntegers("shift_right", np.right_shift),
    )
}

SWAPPED = {"add": "add", "mul": "mul", "max": "max", "min": "min", "equal": "equal"}
SWAPPED |= {"sub": "rsub", "div": "rdiv", "pow": "rpow", "less": "greater", "less_equal": "greater_equal"}
SWAPPED |= {second: first for first, second in SWAPPED.items()}
"""The operator that gives the same result with its operands exchanged."""
