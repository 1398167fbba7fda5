"""Reductions, softmax and normalisation."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.ops.attributes import flag, integer, integers, option, real
from autotune.ops.dtypes import BOOL, INT64, DType
from autotune.ops.operators.elementwise import ELEMENTWISE
from autotune.ops.problem import Array, Operator, Precondition, Problem
from autotune.ops.shapes import Shape


class Reduce(Operator):
    """Reduced axes stay, with size 1. A global average pool is the mean over axes 2 and 3."""

    attributes = {"axes": integers(), "kind": option("mean", "sum", "max", "min")}
    example = "1x512x7x7 axes=2,3 kind=mean"
    takes: Any = "any type"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        rank = len(super().canonical(shapes, attributes)[0])
        attributes["axes"] = tuple(sorted({self.axis(axis, rank) for axis in attributes["axes"]}))
        self.require(attributes["axes"], "needs at least one axis")
        return shapes

    def result(self, problem: Problem) -> Shape:
        return tuple(1 if axis in problem["axes"] else size for axis, size in enumerate(problem.shapes[0]))

    def terms(self, problem: Problem) -> int:
        return math.prod(problem.shapes[0][axis] for axis in problem["axes"])

    def reference(self, problem: Problem, *operands: Array) -> Array:
        (x,), kind, dtype = operands, problem["kind"], problem.dtype
        if not x.size and kind in ("max", "min"):  # the value that any other would beat
            ends = (
                (-np.inf, np.inf)
                if dtype.is_float
                else (0, 1)
                if dtype is BOOL
                else (dtype.limits.min, dtype.limits.max)
            )
            return np.full(problem.result, ends[kind == "min"], x.dtype)
        if dtype.is_float or kind in ("max", "min"):
            return getattr(x, kind)(axis=problem["axes"], keepdims=True)
        total = x.sum(axis=problem["axes"], keepdims=True, dtype=dtype.numpy)
        wide = dtype if dtype.bytes == 8 else INT64
        return total if kind == "sum" else dtype.convert(ELEMENTWISE["div"].apply_to(wide, total, self.terms(problem)))


class Check(Operator):
    """Whether a precondition fails. Lowering adds one, with an output of its own, and a loop ends by one."""

    attributes = {"first": integer(least=None), "last": integer(least=None), "inside": flag(True)}
    takes = "integers"
    takes_tail = False
    takes_layout = True
    example = "1x128 first=-100 last=99 dtype=int64"

    def result(self, problem: Problem) -> Shape:
        return (1,) * len(problem.shapes[0])

    def result_type(self, dtype: DType, attributes: Sequence[Any]) -> DType:
        return BOOL

    def terms(self, problem: Problem) -> int:
        return math.prod(problem.shapes[0])

    @staticmethod
    def rule(problem: Problem) -> Precondition:
        return Precondition(0, problem["first"], problem["last"], problem["inside"], "")

    def reference(self, problem: Problem, *operands: Array) -> Array:
        return np.reshape(self.rule(problem).fails(operands[0]), problem.result)


class LayerNorm(Reduce):
    """Mean 0 and variance 1 over `axes`, which also makes it instance and group normalisation. A scale and a shift are
    its tail. Without `centred` it only divides by the root mean square."""

    attributes = {"axes": integers((-1,)), "epsilon": real(1e-5), "centred": flag(True)}
    example = "1x197x384 axes=2"
    takes = "floats"

    def result(self, problem: Problem) -> Shape:
        return problem.shapes[0]

    def reference(self, problem: Problem, *operands: Array) -> Array:
        x, axes = operands[0], problem["axes"]
        if problem["centred"]:
            x = x - x.max(axis=axes, keepdims=True)  # the mean of a constant row is then exact
            x = x - x.mean(axis=axes, keepdims=True)
        return x / np.sqrt((x * x).mean(axis=axes, keepdims=True) + problem["epsilon"])


class Softmax(Operator):
    attributes = {"axis": integer(-1, least=None)}
    example = "1x1000 axis=1"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        attributes["axis"] = self.axis(attributes["axis"], len(super().canonical(shapes, attributes)[0]))
        return shapes

    def terms(self, problem: Problem) -> int:
        return problem.shapes[0][problem["axis"]]

    def reference(self, problem: Problem, *operands: Array) -> Array:
        powers = operands[0] - operands[0].max(axis=problem["axis"], keepdims=True)
        np.exp(powers, out=powers)
        return np.divide(powers, powers.sum(axis=problem["axis"], keepdims=True), out=powers)
