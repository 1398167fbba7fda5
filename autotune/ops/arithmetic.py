"""Which kind of kernel can compute a problem, by the types that its steps have."""

from autotune.ops.dtypes import FP32, FP64, INT32
from autotune.ops.operators.elementwise import TAIL_OPERATORS
from autotune.ops.operators.scans import Scan
from autotune.ops.problem import Problem

SCALAR_OPERATORS = ("gather", "reduce", "matmul", "check", "uniform", "positions", *TAIL_OPERATORS)
_ON_BYTES = ("conv2d", "preact_conv2d", "selected_conv2d", "depthwise_branches", "matmul", "max_pool2d", "avg_pool2d")
_MOVES = ("copy", "interleave")


def _fits_vectors(problem: Problem, first: int) -> bool:
    """Whether the tail from this step on can be computed in vectors of floats. Those hold bytes, and near enough their
    sums, so a step may leave fp32 if the next comes back; else it has to be the last."""
    steps = list(zip(problem.post, problem.step_types, problem.step_types[1:], strict=False))[first:]
    return all(
        (link.operator.name == "cast" and after is FP32)
        if before is not FP32
        else (link.operator.name != "cast" or after is FP32 or place == len(steps) - 1)
        for place, (link, before, after) in enumerate(steps)
    )


def can_look_back(problem: Problem, steps: int) -> bool:
    """Whether a further step of its tail may take the value of so many steps before: an fp32 one, made from bytes."""
    types = (problem.dtype, *problem.step_types)
    return types[-1] is FP32 and any(dtype.is_byte for dtype in types[: -1 - steps]) and types[-1 - steps] is FP32


def reads_bytes(problem: Problem) -> bool:
    """Whether it is a window or a product with constant weights, on the bytes of a quantised model."""
    return problem.dtype.is_byte and problem.op in _ON_BYTES and len(problem.shapes) == 1


def keeps_sums(problem: Problem) -> bool:
    """Whether its result is the int32 sums of a product of bytes, which sums of floats would not give exactly."""
    return reads_bytes(problem) and problem.result_type is INT32 and not problem.post


def is_vector(problem: Problem) -> bool:
    """Whether it computes in fp32, or on bytes that it moves or takes to fp32. Its indices may be integers."""
    if problem.op == "cast":
        begins = problem.dtype.is_byte and problem.step_types[0] is FP32
    else:
        begins = problem.dtype is FP32 or reads_bytes(problem) or (problem.dtype.is_byte and problem.op in _MOVES)
    return begins and _fits_vectors(problem, 0)


def is_scan(problem: Problem) -> bool:
    return isinstance(problem.operator, Scan) and not problem.dtype.is_narrow_float


def scalar_steps(problem: Problem) -> int:
    """How many steps of the tail come before its value is fp32."""
    return [*problem.step_types[:-1], FP32].index(FP32)


def is_scalar(problem: Problem) -> bool:
    """Whether it begins in integers or fp64, or with a cast, and is a vector's work from where it reaches fp32."""
    count, types = scalar_steps(problem), problem.step_types
    operators = (problem.operator, *(link.operator for link in problem.post[:count]))
    return (
        problem.op in SCALAR_OPERATORS
        and not (is_vector(problem) and (problem.post or problem.dtype is FP32 or problem.op != "matmul"))
        and not any(dtype.is_narrow_float for dtype in types[:count])
        and _fits_vectors(problem, count)
        and all(
            step.name in ("cast", "copy", "gather")
            or (step.takes in ("integers", "any type") and (dtype is FP64 or not dtype.is_float))
            for step, dtype in zip(operators, (problem.dtype, *types), strict=False)
        )
    )
