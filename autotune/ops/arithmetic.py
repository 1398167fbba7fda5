"""Which kind of kernel can compute a problem, by the types that its steps have."""

from autotune.ops.dtypes import FP32, FP64
from autotune.ops.elementwise import TAIL_OPERATORS
from autotune.ops.problem import Problem

SCALAR_OPERATORS = ("gather", "reduce", "matmul", "check", *TAIL_OPERATORS)


def is_vector(problem: Problem) -> bool:
    """Whether it computes in fp32 throughout. Its indices may be integers, and its last step a cast."""
    steps = problem.step_types[:-1] or problem.step_types
    return problem.dtype is FP32 and problem.op != "cast" and all(dtype is FP32 for dtype in steps)


def scalar_steps(problem: Problem) -> int:
    """How many steps of the tail come before its value is fp32."""
    return [*problem.step_types[:-1], FP32].index(FP32)


def is_scalar(problem: Problem) -> bool:
    """Whether it begins in integers or fp64, or with a cast, and is a vector's work from where it reaches fp32."""
    count, types = scalar_steps(problem), problem.step_types
    steps = zip(
        (problem.operator, *(link.operator for link in problem.post[:count])), (problem.dtype, *types), strict=False
    )
    return (
        problem.op in SCALAR_OPERATORS
        and not is_vector(problem)
        and not any(dtype.is_narrow_float for dtype in types[:count])
        and all(dtype is FP32 for dtype in types[count:-1])
        and all(
            step.name in ("cast", "copy", "gather")
            or (step.takes != "floats" and (dtype is FP64 or not dtype.is_float))
            for step, dtype in steps
        )
    )
