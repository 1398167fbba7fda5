"""Between real numbers and the integers of a quantised model. `graph.rewrites.quantisation` turns both into others."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.ops.attributes import integers
from autotune.ops.dtypes import FP32, DType
from autotune.ops.operators.elementwise import TAIL_OPERATORS, Saturate
from autotune.ops.problem import Array, Operator, Problem
from autotune.ops.shapes import Shape, align, broadcast


class Dequantize(Operator):
    """(x - zero point) · scale. The operands are x, the scale and the zero point, which are fp32 and broadcast."""

    takes_tail = False
    example = "1x64x56x56 scalar scalar dtype=uint8,fp32,fp32"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(len(shapes) == 3 and broadcast(*shapes) == shapes[0], "takes a scale and a zero point that fit")
        return shapes

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        return tuple(operands), {}

    def check_types(self, dtypes: Sequence[DType]) -> None:
        self.require(not dtypes[0].is_float and dtypes[1] is dtypes[2] is FP32, "takes integers, and then two of fp32")

    def result_type(self, dtype: DType, attributes: Sequence[Any]) -> DType:
        return FP32

    def reference(self, problem: Problem, *operands: Array) -> Array:
        x, scale, zero = operands
        return (x.astype(scale.dtype) - zero) * scale


class Quantize(Dequantize):
    """round(x / scale) + zero point, saturated."""

    attributes = Saturate.attributes
    example = "1x64x56x56 scalar scalar"

    def check_types(self, dtypes: Sequence[DType]) -> None:
        self.require(set(dtypes) == {FP32}, "takes fp32")

    def result_type(self, dtype: DType, attributes: Sequence[Any]) -> DType:
        return TAIL_OPERATORS["saturate"].result_type(dtype, attributes)

    def reference(self, problem: Problem, *operands: Array) -> Array:
        x, scale, zero = (np.asarray(operand, np.float32) for operand in operands)  # which decides the halves
        return TAIL_OPERATORS["saturate"].apply(np.rint(x / scale) + zero, problem["to"])


class ByteRange(Operator):
    """The scale of unsigned bytes that span the values and 0, and their zero point before it is rounded, as one row.
    All zeros have the scale 1.

    With `apart`, each position along those axes has a row with the ends of its own span, which threads can share."""

    attributes = {"apart": integers((), least=0)}
    takes = "fp32"
    example = "1x128x384"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        rank = len(super().canonical(shapes, attributes)[0])
        attributes["apart"] = tuple(sorted({self.axis(axis, rank) for axis in attributes["apart"]}))
        return shapes

    def result(self, problem: Problem) -> Shape:
        return math.prod(problem.shapes[0][axis] for axis in problem["apart"]), 2

    def reference(self, problem: Problem, *operands: Array) -> Array:
        (x,), folded = operands, tuple({*range(operands[0].ndim)} - {*problem["apart"]})
        ends = np.stack([x.min(folded, initial=0), x.max(folded, initial=0)], -1).reshape(-1, 2)
        if problem["apart"]:
            return ends
        low, high = ends[0].astype(np.float32)  # which decides the halves
        scale = (high - low) / np.float32(255) or np.float32(1)
        return np.array([[scale, abs(low) / scale]], x.dtype)


def centred(weights: Array, zero: Array) -> Array:
    """Bytes less their zero point, as int8 if that holds them and else as int16."""
    if weights.dtype == np.int8 and not zero.any():
        return weights
    zero = zero.astype(np.int16)
    apart = tuple(axis for axis, size in enumerate(align(zero.shape, weights.ndim)) if size == 1)
    low, high = (end(weights, apart, keepdims=True) - zero for end in (np.min, np.max))
    dtype = np.int8 if low.min() >= -128 and high.max() <= 127 else np.int16
    return np.subtract(weights, zero, dtype=dtype, casting="unsafe")
