"""Random numbers, as a function of a seed."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.ops.attributes import integer, integers
from autotune.ops.dtypes import FP32, INT64, DType
from autotune.ops.problem import Array, Operator, Problem
from autotune.ops.shapes import Shape

SEED = "\x02seed"
"""A graph's last input, if it has this one. The application does not see it: each run is given a new number."""

_STEP, *_FACTORS = (word - 2**64 for word in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


def fractions(counters: Any) -> Any:
    """The first 23 bits of SplitMix64 at each counter, as the middle of their interval. For numpy and torch alike,
    whose int64 wraps round and shifts its sign in."""
    bits = counters * _STEP
    for shift, factor in zip((30, 27), _FACTORS, strict=True):
        bits = (bits ^ (bits >> shift) & (2 ** (64 - shift) - 1)) * factor
    return ((bits >> 41 & (2**23 - 1)) + 0.5) * 2.0**-23


class Uniform(Operator):
    """A tensor of the shape `to`, between 0 and 1 and never either. Its operand is the seed, a scalar. Each value
    depends only on that, the stream and its own place, so every backend gives the same."""

    attributes = {"to": integers(least=0), "stream": integer(0, least=0)}
    takes = "integers"
    example = "scalar to=1,192,64 dtype=int64"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(shapes == ((),), "takes a scalar")
        return shapes

    def check_types(self, dtypes: Sequence[DType]) -> None:
        self.require(dtypes[0] is INT64, f"takes int64, not {dtypes[0]}")

    def result(self, problem: Problem) -> Shape:
        return problem["to"]

    def result_type(self, dtype: DType, attributes: Sequence[Any]) -> DType:
        return FP32

    def reference(self, problem: Problem, *operands: Array) -> Array:
        places = np.arange(math.prod(problem.result)) + (problem["stream"] << 32)
        return fractions(places + operands[0]).reshape(problem.result)
