"""A problem as it would be if its model were changed a little. Each is None where there is no such problem."""

from typing import Any

from autotune.errors import InputError
from autotune.families.common.products import Product
from autotune.ops import Problem, Shape, format_shape, make_problem

_PRODUCTS = ("conv2d", "preact_conv2d", "selected_conv2d")
_PER_CHANNEL = ("depthwise_branches", "max_pool2d", "avg_pool2d")


def _changed(problem: Problem, shape: Shape, **attributes: Any) -> Problem | None:
    text = " ".join([format_shape(shape), *problem.shape_text.split()[1:]])
    try:
        return make_problem(problem.op, text, **attributes)
    except InputError:
        return None


def _with_axis(problem: Problem, axis: int, size: int, **attributes: Any) -> Problem | None:
    shape = problem.shapes[0]
    return _changed(problem, (*shape[:axis], size, *shape[axis + 1 :]), **attributes)


def _is_dense(problem: Problem) -> bool:
    return problem.op == "matmul" and len(problem.shapes) == 1


def _is_depthwise(problem: Problem) -> bool:
    return problem.op == "conv2d" and 1 < problem["groups"] == problem["out_channels"] == problem.shapes[0][1]


def vector_channels(problem: Problem) -> int | None:
    """The channels that a kernel lays along its vectors: a product's outputs in each group, or else all of them."""
    if problem.op in _PER_CHANNEL or _is_depthwise(problem):
        return problem.shapes[0][1]
    return int(Product.of(problem).outputs) if problem.op in _PRODUCTS or _is_dense(problem) else None


def groups_of(problem: Problem) -> int:
    return int(problem["groups"]) if problem.op == "conv2d" and not _is_depthwise(problem) else 1


def with_channels(problem: Problem, channels: int) -> Problem | None:
    """With another count of `vector_channels`."""
    if channels < 1:
        return None
    if _is_dense(problem):
        return _with_axis(problem, 2, channels)
    if problem.op in _PER_CHANNEL:
        return _with_axis(problem, 1, channels)
    if _is_depthwise(problem):
        return _with_axis(problem, 1, channels, out_channels=channels, groups=channels)
    return _changed(problem, problem.shapes[0], out_channels=channels * groups_of(problem))


def takes_one_row(problem: Problem) -> bool:
    """A dense layer, or a convolution that amounts to one."""
    if problem.op == "conv2d" and problem["groups"] == 1:
        return bool(Product.of(problem).pixels == 1)
    return _is_dense(problem) and problem.shapes[0][0] == 1


def with_rows(problem: Problem, rows: int) -> Problem | None:
    return _with_axis(problem, 0, rows)


def with_batch(problem: Problem, times: int) -> Problem | None:
    """For an operator whose first axis grows with the batch."""
    return with_rows(problem, times * problem.shapes[0][0]) if problem.operator.spatial or _is_dense(problem) else None


def halved(problem: Problem) -> tuple[Problem, str] | None:
    """With about half the work, and that change in words."""
    if (channels := vector_channels(problem)) and (narrow := with_channels(problem, channels // 2)):
        groups = groups_of(problem)
        return narrow, f"{channels // 2 * groups} output channels in place of {channels * groups}"
    shape = problem.shapes[0]
    for axis in sorted(range(len(shape)), key=lambda axis: -shape[axis]):
        if shape[axis] > 1 and (smaller := _with_axis(problem, axis, shape[axis] // 2)):
            return smaller, f"an input of {format_shape(smaller.shapes[0])} in place of {format_shape(shape)}"
    return None
