"""Matrix products."""

import math
from collections.abc import Sequence
from typing import Any

from autotune.ops.problem import Array, Operator, Problem
from autotune.ops.shapes import Shape, broadcast


class Matmul(Operator):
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
        self.require(a[-1] == b[-2], f"cannot multiply rows of {a[-1]} by columns of {b[-2]}")
        broadcast(a[:-2], b[:-2])
        return ((*a, b[1]),) if len(a) == len(b) == 2 else shapes

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        return tuple(operands), {}

    def operands(self, problem: Problem) -> tuple[Shape, ...]:
        if len(problem.shapes) == 2:
            return problem.shapes
        rows, depth, columns = problem.shapes[0]
        return (rows, depth), (depth, columns)

    def result(self, problem: Problem) -> Shape:
        a, b = problem.own_operands
        return (*broadcast(a[:-2], b[:-2]), a[-2], b[-1])

    def terms(self, problem: Problem) -> int:
        return problem.own_operands[0][-1]

    def flops(self, problem: Problem) -> int:
        return 2 * math.prod(problem.result) * self.terms(problem)

    def reference(self, problem: Problem, *operands: Array) -> Array:
        return operands[0] @ operands[1]


class Dense(Matmul):
    """`x @ w.T`, with the weights NxK as torch stores them. It is tuned as the matmul of the same shape."""

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(len(shapes) == 1 and len(shapes[0]) == 3, "takes the shape MxKxN")
        return shapes

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        return ((*operands[0], operands[1][0]),), {}

    def operands(self, problem: Problem) -> tuple[Shape, ...]:
        rows, depth, columns = problem.shapes[0]
        return (rows, depth), (columns, depth)

    def result(self, problem: Problem) -> Shape:
        return problem.shapes[0][::2]

    def reference(self, problem: Problem, *operands: Array) -> Array:
        return operands[0] @ operands[1].T
