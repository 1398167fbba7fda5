"""Matrix products."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.ops.dims import agree
from autotune.ops.dtypes import INT16, INT32, DType
from autotune.ops.problem import Array, Operator, Problem
from autotune.ops.shapes import Shape, broadcast


class Product(Operator):
    """Of bytes, it gives exact sums in int32. The weights may then be int16 too: bytes less their zero point. A third
    type in `dtype` is that of a third operand: one value, the zero point, which is taken off the first. Padding counts
    as that value."""

    def check_types(self, dtypes: Sequence[DType]) -> None:
        if not dtypes[0].is_byte:
            self.require(len(dtypes) == 2, "has a zero point only for 8-bit integers")
            return super().check_types(dtypes)
        self.require(dtypes[1].is_byte or dtypes[1] is INT16, f"multiplies bytes by bytes or int16, not by {dtypes[1]}")
        return self.require(set(dtypes[2:]) <= {dtypes[0]}, "needs a zero point of its input's type")

    def result_type(self, dtype: DType, attributes: Sequence[Any]) -> DType:
        return INT32 if dtype.is_byte else dtype

    def operands(self, problem: Problem) -> tuple[Shape, ...]:
        x, w = self.factors(problem)
        return (x, w, (1,) * len(x)) if len(problem.dtypes) == 3 else (x, w)

    def factors(self, problem: Problem) -> tuple[Shape, Shape]:
        raise NotImplementedError

    def flops(self, problem: Problem) -> int:
        return 2 * math.prod(problem.result) * self.terms(problem)

    def reference(self, problem: Problem, *operands: Array) -> Array:
        x, w, *zero = operands
        if not problem.dtype.is_byte:
            return self.multiply(problem, x, w)
        centred = x.astype(np.float64) - (zero[0].item() if zero else 0)
        return np.rint(self.multiply(problem, centred, w.astype(np.float64))).astype(np.int64).astype(np.int32)

    def multiply(self, problem: Problem, x: Array, w: Array) -> Array:
        raise NotImplementedError


class Matmul(Product):
    """`a @ b`. The shape is MxKxN for two matrices, and the two operands' shapes for batches of them."""

    weights = (1,)
    takes = "any type"
    example = "67x512x8691"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        if len(shapes) == 1:
            self.require(len(shapes[0]) == 3, "takes the shape MxKxN")
            return shapes
        self.require(len(shapes) == 2 and min(map(len, shapes)) >= 2, "takes MxKxN, or the shapes of two operands")
        a, b = shapes
        self.require(agree(a[-1], b[-2]), f"cannot multiply rows of {a[-1]} by columns of {b[-2]}")
        broadcast(a[:-2], b[:-2])
        return ((*a, b[1]),) if len(a) == len(b) == 2 else shapes

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        return tuple(operands[:2]), {}

    def factors(self, problem: Problem) -> tuple[Shape, Shape]:
        if len(problem.shapes) == 2:
            return problem.shapes[0], problem.shapes[1]
        rows, depth, columns = problem.shapes[0]
        return (rows, depth), (depth, columns)

    def result(self, problem: Problem) -> Shape:
        a, b = self.factors(problem)
        return (*broadcast(a[:-2], b[:-2]), a[-2], b[-1])

    def terms(self, problem: Problem) -> int:
        return problem.own_operands[0][-1]

    def multiply(self, problem: Problem, x: Array, w: Array) -> Array:
        return x @ w


class Dense(Matmul):
    """`x @ w.T`, with the weights NxK as torch stores them. It is tuned as the matmul of the same shape."""

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(len(shapes) == 1 and len(shapes[0]) == 3, "takes the shape MxKxN")
        return shapes

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        return ((*operands[0], operands[1][0]),), {}

    def factors(self, problem: Problem) -> tuple[Shape, Shape]:
        rows, depth, columns = problem.shapes[0]
        return (rows, depth), (columns, depth)

    def result(self, problem: Problem) -> Shape:
        return problem.shapes[0][::2]

    def multiply(self, problem: Problem, x: Array, w: Array) -> Array:
        return x @ w.T
