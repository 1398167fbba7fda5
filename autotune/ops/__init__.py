"""Operators and problems. For each operator: its attributes, shape rule, cost and numpy reference."""

from autotune.ops.catalogue import OPERATORS, make_problem
from autotune.ops.dtypes import DType, TensorType
from autotune.ops.problem import Array, Problem, TailOp
from autotune.ops.shapes import Shape, format_shape, parse_shape

__all__ = [
    "OPERATORS",
    "Array",
    "DType",
    "Problem",
    "Shape",
    "TailOp",
    "TensorType",
    "format_shape",
    "make_problem",
    "parse_shape",
]
