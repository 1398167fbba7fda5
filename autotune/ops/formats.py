"""The narrow number formats that a product of fp32 tensors may be computed in."""

from dataclasses import replace

from autotune.errors import unknown_name
from autotune.ops.problem import Problem

FORMATS = ("int16", "int8", "bf16", "fp16")
_PRODUCTS = ("conv2d", "preact_conv2d", "selected_conv2d", "matmul")


def in_format(problem: Problem, name: str) -> Problem:
    if name == "fp32":
        return replace(problem, arithmetic="") if problem.arithmetic else problem
    if name not in FORMATS:
        raise unknown_name("arithmetic", name, ("fp32", *FORMATS))
    problem.operator.require(has_formats(problem), "has no narrow arithmetic: that is for products of fp32 by weights")
    return replace(problem, arithmetic=name)


def has_formats(problem: Problem) -> bool:
    return problem.op in _PRODUCTS and bool(problem.weights) and not problem.dtypes
