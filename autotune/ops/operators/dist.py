"""The p-norm of a difference."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.ops.attributes import real
from autotune.ops.problem import Array, Operator, Problem
from autotune.ops.shapes import Shape, align, broadcast, check_size


class Dist(Operator):
    """`torch.dist`. The shape is that of both operands, or one for each where they broadcast."""

    attributes = {"p": real(2)}
    plain = True
    takes = "fp32"
    example = "1000x1000 p=2"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(len(shapes) <= 2, "takes one shape, or those of two operands")
        self.require(not math.isnan(attributes["p"]), "needs a number as p")
        attributes["p"] += 0.0  # -0 is 0
        check_size(whole := broadcast(*shapes))
        return tuple(dict.fromkeys(align(shape, len(whole)) for shape in shapes))

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        return tuple(operands), {}

    def operands(self, problem: Problem) -> tuple[Shape, ...]:
        return problem.shapes[0], problem.shapes[-1]

    def result(self, problem: Problem) -> Shape:
        return ()

    def terms(self, problem: Problem) -> int:
        """Kernels sum in a tree of short runs, so the error does not grow with the size."""
        return min(math.prod(broadcast(*problem.shapes)), 256)

    def flops(self, problem: Problem) -> int:
        return 3 * math.prod(broadcast(*problem.shapes))

    def measures(self, problem: Problem) -> tuple[float, ...]:
        return self.flops(problem), 1 + 7 * (problem["p"] not in (0, 1, 2, math.inf, -math.inf))

    def reference(self, problem: Problem, *operands: Array) -> Array:
        return np.asarray(np.linalg.norm(np.ravel(operands[0] - operands[1]), problem["p"]))
