"""Brings equal computations to one spelling, in the operators that kernels exist for."""

import math

import numpy as np

from autotune.graph.editor import Editor, for_any_type
from autotune.graph.exactness import scales_exactly
from autotune.graph.graph import Node
from autotune.graph.rewrites.columns import wide_filter
from autotune.ops.arithmetic import is_scalar, is_scan, is_vector
from autotune.ops.dims import are_fixed
from autotune.ops.dtypes import FP32
from autotune.ops.fallback import Reference
from autotune.ops.operators.elementwise import SWAPPED
from autotune.ops.operators.movement import Movement
from autotune.ops.operators.recurrent import Recurrent
from autotune.ops.operators.window import slides


@for_any_type
def identity(graph: Editor, node: Node) -> str | None:
    x, problem = node.inputs[0], node.problem
    if graph.shapes[x] != problem.result:
        return None
    unchanged = (
        node.op in ("copy", "reshape", "expand", "pad", "reduce", "concat")
        or (node.op == "slice" and problem["step"] == 1)
        or (node.op == "transpose" and list(problem["axes"]) == sorted(problem["axes"]))
    )
    return x if unchanged else None


@for_any_type
def without_empty_parts(graph: Editor, node: Node) -> str | None:
    parts = [tensor for tensor in node.inputs if math.prod(graph.shapes[tensor])]
    return graph.repeat(node, *parts) if node.op == "concat" and 0 < len(parts) < len(node.inputs) else None


def batch_norm(graph: Editor, node: Node) -> str | None:
    if node.op != "batch_norm":
        return None
    x, per_channel = node.inputs[0], (-1,) + (1,) * (len(node.problem.result) - 2)
    if all(tensor in graph.constants for tensor in node.inputs[1:]):
        scale, shift, mean, variance = (graph.constants[t].astype(np.float64) for t in node.inputs[1:])
        factor = scale / np.sqrt(variance + node.problem["epsilon"])
        scaled = graph.add("mul", x, factor.reshape(per_channel))
        return graph.add("add", scaled, (shift - mean * factor).reshape(per_channel))
    column = (node.problem.result[1], *per_channel[1:])
    gamma, beta, centre, spread = (graph.add("reshape", t, to=column) for t in node.inputs[1:])
    gain = graph.add("div", gamma, graph.add("sqrt", graph.add("add", spread, node.problem["epsilon"])))
    return graph.add("add", graph.add("mul", graph.add("sub", x, centre), gain), beta)


@for_any_type
def dense(graph: Editor, node: Node) -> str | None:
    if node.op != "dense":
        return None
    return graph.add("matmul", node.inputs[0], graph.add("transpose", node.inputs[1], axes=(1, 0)), *node.inputs[2:])


def recurrent(graph: Editor, node: Node) -> str | None:
    """One product makes the input gates of all time steps, so their weights are read once."""
    operator = node.problem.operator
    if not isinstance(operator, Recurrent):
        return None
    x, weights, recurrent, biases, states = node.inputs
    count, rows, features = graph.shapes[weights]
    matrix = graph.add("transpose", graph.add("reshape", weights, to=(count * rows, features)), axes=(1, 0))
    outer = graph.add("reshape", graph.add("slice", biases, size=rows), to=(count * rows,))
    gates = graph.add("add", graph.add("matmul", x, matrix), outer)
    inner = [graph.add("slice", biases, start=rows, size=node.problem["hidden"])] if operator.steps.inner_biases else []
    return graph.add(operator.steps.name, gates, recurrent, *inner, states, name=None, **dict(node.problem.attributes))


@for_any_type
def matmul_rank(graph: Editor, node: Node) -> str | None:
    """A product with constant weights is one of two matrices; any other is a batch, if only of one."""
    if node.op != "matmul":
        return None
    (a, b, *zero), (a_shape, b_shape, *_) = node.inputs, node.problem.own_operands
    if b in graph.constants and math.prod(b_shape[:-2]) == 1:
        if len(a_shape) == len(b_shape) == 2:
            return None
        a = graph.add("reshape", a, to=(math.prod(a_shape[:-1]), a_shape[-1]))
        b = graph.add("reshape", b, to=b_shape[-2:])
    elif len(a_shape) == len(b_shape) == 2:
        a = graph.add("reshape", a, to=(1, *a_shape))
    else:
        return None
    zero = [graph.add("reshape", tensor, to=()) for tensor in zero]
    return graph.add("reshape", graph.add("matmul", a, b, *zero), to=node.problem.result)


def operand_order(graph: Editor, node: Node) -> str | None:
    """Constants and broadcast operands come second."""
    if node.op not in SWAPPED:
        return None
    first, second = ((graph.shapes[t] == node.problem.result, t not in graph.constants) for t in node.inputs)
    return graph.add(SWAPPED[node.op], *node.inputs[::-1]) if second > first else None


def constant_arithmetic(graph: Editor, node: Node) -> str | None:
    """Subtracting or dividing by a constant is adding or multiplying, which fold into weights."""
    value = graph.constant_operand(node) if node.op in ("sub", "div") else None
    if value is None:
        return None
    if node.op == "sub":
        return graph.add("add", node.inputs[0], -value)
    if node.name in graph.exact and not scales_exactly(value):  # 41 · (1 / 41) is less than 1
        return None
    invertible = np.all((np.abs(value) > 1e-30) & (np.abs(value) < 1e30))
    return graph.add("mul", node.inputs[0], 1 / value) if invertible else None


@for_any_type
def chained_reshapes(graph: Editor, node: Node) -> str | None:
    first = graph.maker(node.inputs[0], "reshape") if node.op == "reshape" else None
    return graph.repeat(node, first.inputs[0]) if first else None


def padding_into_window(graph: Editor, node: Node) -> str | None:
    averages = node.op == "avg_pool2d" and node.problem["count_include_pad"] and not node.problem["ceil_mode"]
    pad = graph.maker(node.inputs[0], "pad") if node.op == "conv2d" or averages else None
    return with_padding(graph, node, pad) if pad else None


def with_padding(graph: Editor, node: Node, pad: Node) -> str | None:
    """The window on the input of `pad`, if that only puts zeros around the image."""
    if pad.problem["mode"] != "constant" or pad.problem["value"]:
        return None
    before, after = pad.problem["before"], pad.problem["after"]
    if any(before[:2] + after[:2]):
        return None
    padding = tuple(a + b for a, b in zip(node.problem["padding"], before[2:] + after[2:], strict=True))
    return graph.repeat(node, pad.inputs[0], *node.inputs[1:], padding=padding)


def global_pool(graph: Editor, node: Node) -> str | None:
    if node.op not in ("avg_pool2d", "max_pool2d"):
        return None
    if not are_fixed(*node.problem.shapes[0][2:]):
        return None
    covers = all(slide.kernel >= slide.size and slide.dilation == 1 for slide in slides(node.problem))
    if not covers or any(node.problem["padding"]):  # with ceil_mode a window may be larger than the image
        return None
    return graph.add("reduce", node.inputs[0], axes=(2, 3), kind="mean" if node.op == "avg_pool2d" else "max")


@for_any_type
def without_a_kernel(graph: Editor, node: Node) -> str | None:
    """Narrow floats are computed in fp32. What else no kernel has in its type is left to numpy."""
    problem = node.problem
    has_kernel = is_vector(problem) or is_scalar(problem) or is_scan(problem)
    if has_kernel or problem.falls_back or isinstance(problem.operator, Movement):
        return None
    if not problem.dtype.is_narrow_float:
        return graph.add("fallback", *node.inputs, runs=Reference.of(problem))
    operands = (graph.add("cast", x, to=FP32) if graph.dtype(x).is_float else x for x in node.inputs)
    return graph.add("cast", graph.repeat(node, *operands), to=problem.result_type)


RULES = (
    identity,
    without_empty_parts,
    batch_norm,
    dense,
    recurrent,
    matmul_rank,
    operand_order,
    constant_arithmetic,
    chained_reshapes,
    padding_into_window,
    global_pool,
    wide_filter,
    without_a_kernel,
)
