"""Reading a tensor at indices, which are whole numbers held in fp32."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.ops.attributes import flag, integer
from autotune.ops.problem import Array, Operator, Problem
from autotune.ops.shapes import Shape

EXACT_INTEGERS = 2**24
"""fp32 holds every whole number up to this."""


class Gather(Operator):
    """Operands: x and the indices, whose axes replace `axis`. A negative index counts from the end, and one that is
    still outside the axis is moved to its nearer end.

    With `elements`, as in `torch.gather`, the indices have the result's shape and each picks one value.
    """

    attributes = {"axis": integer(0, least=None), "elements": flag(False)}
    example = "1000x384 1x128 axis=0"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(len(shapes) == 2, "takes the shapes of a tensor and of its indices")
        x, indices = shapes
        axis = attributes["axis"] = self.axis(attributes["axis"], len(x))
        self.require(0 < x[axis] <= EXACT_INTEGERS, "needs an axis of 1 to 2^24 values")
        alike = (len(x), x[:axis], x[axis + 1 :]) == (len(indices), indices[:axis], indices[axis + 1 :])
        self.require(alike or not attributes["elements"], f"needs shapes that differ only along axis {axis}")
        return shapes

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        return tuple(operands), {}

    def result(self, problem: Problem) -> Shape:
        (x, indices), axis = problem.shapes, problem["axis"]
        return indices if problem["elements"] else (*x[:axis], *indices, *x[axis + 1 :])

    def reference(self, problem: Problem, *operands: Array) -> Array:
        (x, values), axis = operands, problem["axis"]
        size = x.shape[axis]
        indices = np.fmin(np.fmax(values, -size), size - 1).astype(np.int64)
        return np.take_along_axis(x, indices, axis) if problem["elements"] else x.take(indices, axis)
