"""Reading a tensor at indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.ops.attributes import flag, integer
from autotune.ops.dtypes import FP32, DType
from autotune.ops.problem import Array, Operator, Precondition, Problem
from autotune.ops.shapes import Shape, are_alike


def index_rule(size: int, *, from_end: bool) -> Precondition:
    """For a second operand that holds indices into an axis of this size."""
    first = -size if from_end else 0
    return Precondition(1, first, size - 1, True, f"has an index outside {first} to {size - 1}")


def fitted_indices(values: Array, size: int) -> Array:
    return np.fmod(values, np.int64(size)).astype(values.dtype)


class Gather(Operator):
    """Operands: x and the indices, whose axes replace `axis`. With `from_end`, a negative index counts from the end.
    An integer that is outside the axis fails the run. Indices may also be fp32, and are then moved to its nearer end.

    With `elements`, as in `torch.gather`, the indices have the result's shape and each picks one value.
    """

    attributes = {"axis": integer(0, least=None), "elements": flag(False), "from_end": flag(True)}
    takes = "any type"
    example = "1000x384 1x128 axis=0"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(len(shapes) == 2, "takes the shapes of a tensor and of its indices")
        x, indices = shapes
        axis = attributes["axis"] = self.axis(attributes["axis"], len(x))
        self.require(x[axis] or 0 in indices, "needs an axis that is not empty")
        others = ((len(shape), *shape[:axis], *shape[axis + 1 :]) for shape in shapes)
        self.require(
            not attributes["elements"] or are_alike(*others), f"needs shapes that differ only along axis {axis}"
        )
        return shapes

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        return tuple(operands), {}

    def check_types(self, dtypes: Sequence[DType]) -> None:
        whole = dtypes[1].kind in ("signed", "unsigned")
        self.require(whole or dtypes[1] is dtypes[0] is FP32, f"takes integers as its indices, not {dtypes[1]}")

    def precondition(self, problem: Problem) -> Precondition | None:
        size = problem.shapes[0][problem["axis"]]
        return index_rule(size, from_end=problem["from_end"]) if problem.dtypes else None

    def suited(self, problem: Problem, operands: Sequence[Array]) -> Sequence[Array]:
        (x, indices), size = operands, problem.shapes[0][problem["axis"]]
        return (x, fitted_indices(indices, size)) if problem.dtypes else operands

    def result(self, problem: Problem) -> Shape:
        (x, indices), axis = problem.shapes, problem["axis"]
        return indices if problem["elements"] else (*x[:axis], *indices, *x[axis + 1 :])

    def reference(self, problem: Problem, *operands: Array) -> Array:
        (x, values), axis = operands, problem["axis"]
        size = x.shape[axis]
        if problem.dtypes:  # the run fails, but a tune still compares the kernels, which read the first place
            values = np.where((values >= -size) & (values < size), values, 0)
        indices = np.fmin(np.fmax(np.asarray(values, np.float64), -size), size - 1).astype(np.int64)
        return np.take_along_axis(x, indices, axis) if problem["elements"] else x.take(indices, axis)
