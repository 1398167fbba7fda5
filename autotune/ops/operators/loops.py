"""What a loop keeps from turn to turn. A graph has its body once, between two sizes that a run reads: the first says
whether there is a turn at all, and the second whether there is another, which then begins after the first again."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.ops.attributes import integer
from autotune.ops.dims import Scope
from autotune.ops.dtypes import DType
from autotune.ops.operators.movement import Movement
from autotune.ops.problem import Array, Problem
from autotune.ops.shapes import Shape

AGAIN = "\x04"
"""After the name of a loop's first size, it makes that of its second."""


def loops_of(axes: Scope) -> dict[int, int]:
    """For each stage that follows a loop, the first stage of its body."""
    stages = {name: stage for stage, name in enumerate(axes.read, 1)}
    pairs = ((stage, stages.get(name.removesuffix(AGAIN), stage)) for name, stage in stages.items())
    return {end: first for end, first in pairs if first < end}


class Carry(Movement):
    """Memory of its own for `rows` rows, of which the last is its operand. `number` tells equal ones apart."""

    attributes = {"rows": integer(1), "number": integer(0, least=0)}
    example = "1x64 rows=8"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(len(shapes) == 1 and shapes[0][:-1] == (1,), "takes one row")
        return shapes

    def result(self, problem: Problem) -> Shape:
        return problem["rows"], problem.shapes[0][1]

    def reference(self, problem: Problem, *operands: Array) -> Array:
        return np.broadcast_to(operands[0], problem.result)


class Store(Movement):
    """Writes its first operand, a row or none, over a row of the second, a `carry`, whose memory is the result."""

    attributes = {"row": integer(0, least=0)}
    example = "1x64 8x64 row=3"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require([*map(len, shapes)] == [2, 2] and shapes[0][1] == shapes[1][1], "takes rows of one length")
        self.require(attributes["row"] < shapes[1][0], "has no such row")
        return shapes

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        return tuple(operands), {}

    def result(self, problem: Problem) -> Shape:
        return problem.shapes[1]

    def reference(self, problem: Problem, *operands: Array) -> Array:
        y = np.array(operands[1])
        y[problem["row"] : problem["row"] + len(operands[0])] = operands[0]
        return y


class After(Movement):
    """Its first operand, once the others have been made."""

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        return shapes

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        return tuple(operands), {}

    def check_types(self, dtypes: Sequence[DType]) -> None:
        pass

    def reference(self, problem: Problem, *operands: Array) -> Array:
        return operands[0]


LOOPING = {operator.name: operator for operator in (Carry("carry"), Store("store"), After("after"))}
