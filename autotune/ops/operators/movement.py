"""Operators that only move values."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.ops.attributes import integer, integers, option, real
from autotune.ops.dims import agree
from autotune.ops.dtypes import INT64, UINT8, DType, find_dtype
from autotune.ops.operators.elementwise import Cast
from autotune.ops.problem import Array, Operator, Problem
from autotune.ops.shapes import Shape, are_alike, broadcast, format_shape


class Movement(Operator):
    takes = "any type"


class Reshape(Movement):
    attributes = {"to": integers(least=0)}
    example = "1x64x7x7 to=1,3136"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        super().canonical(shapes, attributes)
        fits = agree(math.prod(shapes[0]), math.prod(attributes["to"]))
        self.require(fits, f"cannot make {format_shape(attributes['to'])} of {format_shape(shapes[0])}")
        return shapes

    def result(self, problem: Problem) -> Shape:
        return problem["to"]

    def reference(self, problem: Problem, *operands: Array) -> Array:
        return operands[0].reshape(problem["to"])


class Expand(Reshape):
    example = "1x64x1x1 to=1,64,7,7"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(len(shapes) == 1, "takes one shape")
        attributes["to"] = broadcast(shapes[0], attributes["to"])
        return shapes

    def reference(self, problem: Problem, *operands: Array) -> Array:
        return np.broadcast_to(operands[0], problem["to"])


class Transpose(Movement):
    attributes = {"axes": integers()}
    example = "1x64x56x56 axes=0,2,3,1"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        rank = len(super().canonical(shapes, attributes)[0])
        attributes["axes"] = tuple(self.axis(axis, rank) for axis in attributes["axes"])
        self.require(sorted(attributes["axes"]) == list(range(rank)), "needs each axis once")
        return shapes

    def result(self, problem: Problem) -> Shape:
        return tuple(problem.shapes[0][axis] for axis in problem["axes"])

    def reference(self, problem: Problem, *operands: Array) -> Array:
        return operands[0].transpose(problem["axes"])


class Slice(Movement):
    """`size` values along one axis, from `start`, `step` apart. A split is several slices."""

    attributes = {
        "axis": integer(1, least=None),
        "start": integer(0, least=0),
        "size": integer(least=0),
        "step": integer(1, least=None),
    }
    example = "1x116x28x28 axis=1 start=58 size=58"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        shape = super().canonical(shapes, attributes)[0]
        axis = attributes["axis"] = self.axis(attributes["axis"], len(shape))
        start, size, step = attributes["start"], attributes["size"], attributes["step"]
        last = start + (size - 1) * step
        inside = size == 0 or (last < shape[axis] if step > 0 else start < shape[axis] and last >= 0)
        self.require(step and inside, f"reaches outside an axis of {shape[axis]}")
        return shapes

    def result(self, problem: Problem) -> Shape:
        shape, axis = problem.shapes[0], problem["axis"]
        return (*shape[:axis], problem["size"], *shape[axis + 1 :])

    def reference(self, problem: Problem, *operands: Array) -> Array:
        return operands[0].take(problem["start"] + problem["step"] * np.arange(problem["size"]), problem["axis"])


class Concat(Movement):
    attributes = {"axis": integer(1, least=None)}
    example = "1x32x56x56 1x64x56x56 axis=1"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        axis = attributes["axis"] = self.axis(attributes["axis"], len(shapes[0]))
        first, *others = ((len(shape), *shape[:axis], *shape[axis + 1 :]) for shape in shapes)
        self.require(
            all(are_alike(first, other) for other in others), f"needs shapes that differ only along axis {axis}"
        )
        return shapes

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        return tuple(operands), {}

    def result(self, problem: Problem) -> Shape:
        first, axis = problem.shapes[0], problem["axis"]
        return (*first[:axis], sum(shape[axis] for shape in problem.shapes), *first[axis + 1 :])

    def reference(self, problem: Problem, *operands: Array) -> Array:
        return np.concatenate(operands, problem["axis"])


class Shuffle(Movement):
    """ShuffleNet's channel shuffle: the groups' channels are interleaved."""

    attributes = {"groups": integer(2)}
    spatial = True
    example = "1x116x28x28 groups=2"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(len(shapes) == 1 and len(shapes[0]) == 4, "takes one shape, NxCxHxW")
        self.require(shapes[0][1] % attributes["groups"] == 0, "needs a channel count that its groups divide")
        return shapes

    def reference(self, problem: Problem, *operands: Array) -> Array:
        x = operands[0]
        return x.reshape(x.shape[0], problem["groups"], -1, *x.shape[2:]).swapaxes(1, 2).reshape(x.shape)


class Bitcast(Movement):
    """A row of bytes as values of another type."""

    attributes = Cast.attributes
    example = "64 to=int64 dtype=uint8"

    def check_types(self, dtypes: Sequence[DType]) -> None:
        self.require(dtypes[0] is UINT8, "takes uint8")

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        shape = super().canonical(shapes, attributes)[0]
        self.require(len(shape) == 1 and shape[0] % find_dtype(attributes["to"]).bytes == 0, "takes whole values")
        return shapes

    def result_type(self, dtype: DType, attributes: Sequence[Any]) -> DType:
        return find_dtype(attributes[0])

    def result(self, problem: Problem) -> Shape:
        return (problem.shapes[0][0] // problem.step_types[0].bytes,)

    def reference(self, problem: Problem, *operands: Array) -> Array:
        return np.ascontiguousarray(operands[0]).view(problem.step_types[0].numpy)


class Positions(Operator):
    """`count` whole numbers that go up by one, from its operand plus `start`. It makes tensors of open sizes."""

    attributes = {"start": integer(0, least=None), "count": integer(least=0)}
    takes = "integers"
    example = "1 start=3 count=40 dtype=int64"

    def check_types(self, dtypes: Sequence[DType]) -> None:
        self.require(dtypes[0] is INT64, "takes int64")

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(shapes == ((1,),), "takes one number")
        return shapes

    def result(self, problem: Problem) -> Shape:
        return (problem["count"],)

    def reference(self, problem: Problem, *operands: Array) -> Array:
        return np.asarray(operands[0] + problem["start"] + np.arange(problem["count"]))


class Pad(Operator):
    attributes = {
        "before": integers(least=0),
        "after": integers(least=0),
        "mode": option("constant", "reflect", "edge", "wrap"),
        "value": real(0),
    }
    example = "1x64x56x56 before=0,0,1,1 after=0,0,1,1"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        rank = len(super().canonical(shapes, attributes)[0])
        self.require(0 < rank == len(attributes["before"]) == len(attributes["after"]), "needs amounts for each axis")
        if attributes["mode"] != "constant":
            attributes["value"] = 0.0
        return shapes

    def result(self, problem: Problem) -> Shape:
        return tuple(map(sum, zip(problem.shapes[0], problem["before"], problem["after"], strict=True)))

    def reference(self, problem: Problem, *operands: Array) -> Array:
        amounts = list(zip(problem["before"], problem["after"], strict=True))
        if problem["mode"] == "constant":
            return np.pad(operands[0], amounts, constant_values=problem["value"])
        return np.pad(operands[0], amounts, problem["mode"])
