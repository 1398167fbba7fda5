"""The narrow number formats that a product of fp32 tensors may be computed in."""

from dataclasses import replace

from autotune.errors import unknown_name
from autotune.ops.problem import Problem

FORMATS = ("bf16x3", "int16", "fp16", "bf16", "int8")
"""The most exact first."""
PRECISIONS = ("fp32", "auto", *FORMATS, "tf32")
"""What a user may ask for: fp32 alone, or beside it any of the formats, or one. Only torch's devices have the last."""
NO_FORMAT_ALONE = (
    "an operator by itself has no model to judge its error in, so it keeps its own format; "
    "ask for a narrow one with an attribute such as arithmetic=int16"
)
_PRODUCTS = ("conv2d", "preact_conv2d", "selected_conv2d", "matmul")


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise unknown_name("precision", precision, PRECISIONS)


def in_format(problem: Problem, name: str) -> Problem:
    if name == "fp32":
        return replace(problem, arithmetic="") if problem.arithmetic else problem
    if name not in FORMATS:
        raise unknown_name("arithmetic", name, ("fp32", *FORMATS))
    problem.operator.require(has_formats(problem), "has no narrow arithmetic: that is for products of fp32 by weights")
    return replace(problem, arithmetic=name)


def has_formats(problem: Problem) -> bool:
    return problem.op in _PRODUCTS and bool(problem.weights) and not problem.dtypes
