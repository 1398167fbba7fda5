"""Operators and problems. For each operator: its attributes, shape rule, cost and numpy reference."""

from autotune.ops.catalogue import OPERATORS, make_problem
from autotune.ops.problem import Array, Link, Problem
from autotune.ops.shapes import Shape, format_shape, parse_shape

__all__ = ["OPERATORS", "Array", "Link", "Problem", "Shape", "format_shape", "make_problem", "parse_shape"]
