"""Operators that walk a tensor in order, since each step depends on those before it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.ops.attributes import flag, integer, option
from autotune.ops.dtypes import BOOL, INT64, DType
from autotune.ops.operators.gather import fitted_indices, index_rule
from autotune.ops.problem import Array, Operator, Precondition, Problem
from autotune.ops.shapes import Shape, are_alike


class Scan(Operator):
    takes: Any = "any type"
    takes_tail = False
    takes_layout = True


class CumSum(Scan):
    """Running sums along an axis. With `exclusive` a sum leaves out its own place."""

    attributes = {"axis": integer(-1, least=None), "exclusive": flag(False), "reverse": flag(False)}
    example = "1x128 axis=1"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        attributes["axis"] = self.axis(attributes["axis"], len(super().canonical(shapes, attributes)[0]))
        return shapes

    def is_defined_for(self, dtype: DType) -> bool:
        return dtype is not BOOL

    def terms(self, problem: Problem) -> int:
        return problem.shapes[0][problem["axis"]]

    def reference(self, problem: Problem, *operands: Array) -> Array:
        order = slice(None, None, -1 if problem["reverse"] else 1)
        x = np.moveaxis(operands[0], problem["axis"], 0)[order]
        x = np.concatenate([np.zeros_like(x[:1]), x[:-1]]) if problem["exclusive"] else x
        return np.moveaxis(x.cumsum(0, x.dtype)[order], 0, problem["axis"])


class Scatter(Scan):
    """Operands: x, the indices and the updates, which have one shape. The result is x with each update put at its index
    along `axis`, or combined with what is there. Of several at one place the last stays. Indices are as `gather`'s."""

    attributes = {"axis": integer(0, least=None), "reduction": option("none", "add", "mul", "max", "min")}
    example = "1000x384 128x384 axis=0 dtype=fp32,int64,fp32"
    takes_empty = True

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(len(shapes) == 2, "takes the shapes of a tensor and of its updates")
        axis = attributes["axis"] = self.axis(attributes["axis"], len(shapes[0]))
        alike = are_alike(*((len(shape), *shape[:axis], *shape[axis + 1 :]) for shape in shapes))
        self.require(alike, f"needs shapes that differ only along axis {axis}")
        return shapes

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        return tuple(operands[:2]), {}

    def operands(self, problem: Problem) -> tuple[Shape, ...]:
        return *problem.shapes, problem.shapes[1]

    def check_types(self, dtypes: Sequence[DType]) -> None:
        self.require(dtypes[1].kind in ("signed", "unsigned"), f"takes integers as its indices, not {dtypes[1]}")
        super().check_types(dtypes[::2])

    def precondition(self, problem: Problem) -> Precondition:
        return index_rule(problem.shapes[0][problem["axis"]], from_end=True)

    def terms(self, problem: Problem) -> int:
        return 1 if problem["reduction"] == "none" else problem.shapes[1][problem["axis"]]

    def suited(self, problem: Problem, operands: Sequence[Array]) -> Sequence[Array]:
        x, indices, updates = operands
        return x, fitted_indices(indices, problem.shapes[0][problem["axis"]]), updates

    def reference(self, problem: Problem, *operands: Array) -> Array:
        (x, indices, updates), axis = operands, problem["axis"]
        y, size = np.array(x), x.shape[axis]
        places: list[Array] = [*np.indices(indices.shape, sparse=True)]
        places[axis] = np.where((indices >= -size) & (indices < size), indices, 0).astype(np.int64)  # as in `gather`
        if problem["reduction"] == "none":
            y[tuple(places)] = updates
        else:
            combine = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}[problem["reduction"]]
            combine.at(y, tuple(places), updates)
        return y


class Nonzero(Scan):
    """The positions of the first `count` values that are not 0, one to a column. If there are fewer, the rest are 0."""

    attributes = {"count": integer(least=0)}
    example = "1x128 count=64"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(super().canonical(shapes, attributes)[0], "needs at least one axis")
        return shapes

    def result(self, problem: Problem) -> Shape:
        return len(problem.shapes[0]), problem["count"]

    def result_type(self, dtype: DType, attributes: Sequence[Any]) -> DType:
        return INT64

    def terms(self, problem: Problem) -> int:
        return math.prod(problem.shapes[0])

    def suited(self, problem: Problem, operands: Sequence[Array]) -> Sequence[Array]:
        return [np.where(operands[0] > 0, operands[0], np.zeros_like(operands[0]))]

    def reference(self, problem: Problem, *operands: Array) -> Array:
        found = np.array(np.nonzero(operands[0]), np.int64)[:, : problem["count"]]
        return np.pad(found, ((0, 0), (0, problem["count"] - found.shape[1])))


SCANS = {operator.name: operator for operator in (CumSum("cumsum"), Scatter("scatter"), Nonzero("nonzero"))}
