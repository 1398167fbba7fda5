"""Folds constant scales and shifts, BatchNorm among them, into each other and into weights."""

import math
from collections.abc import Callable

import numpy as np

from autotune.graph.editor import Editor
from autotune.graph.graph import Node
from autotune.ops.problem import Elementwise
from autotune.ops.shapes import align


def neutral(graph: Editor, node: Node) -> str | None:
    value = graph.constant_operand(node) if node.op in ("mul", "add") else None
    if value is None or value.size > 1:
        return None
    # 6 · (1/6) may round to a neighbour of 1.
    return node.inputs[0] if (abs(value.item() - 1) < 2e-7 if node.op == "mul" else value.item() == 0) else None


def merge(graph: Editor, node: Node) -> str | None:
    """Neighbouring constant multiplications, or additions, become one. A scale passes a bias to reach the weights."""
    value = graph.constant_operand(node) if node.op in ("mul", "add") else None
    first = graph.private_maker(node.inputs[0], "add", node.op)
    if value is None or not first or (earlier := graph.constant_operand(first)) is None:
        return None
    x = first.inputs[0]
    if earlier.size > 1 and value.size > 1 and np.broadcast(earlier, value).size > max(earlier.size, value.size):
        return None
    if first.op == node.op:
        return graph.repeat(first, x, earlier * value if node.op == "mul" else earlier + value)
    if not graph.private_maker(x, "conv2d", "matmul") or not np.isfinite(value).all():
        return None  # nothing would be saved, and x · s + a · s cancels where x + a did not
    return graph.add("add", graph.add("mul", x, value), earlier * value)


def scale_into_weights(graph: Editor, node: Node) -> str | None:
    scale = graph.constant_operand(node) if node.op == "mul" else None
    product = graph.private_maker(node.inputs[0], "conv2d", "matmul")
    if scale is None or not product or product.inputs[1] not in graph.constants or not np.isfinite(scale).all():
        return None
    axis, per_channel = (1, (-1, 1, 1, 1)) if product.op == "conv2d" else (-1, (-1,))
    if scale.size != align(scale.shape, len(node.problem.result))[axis]:
        return None
    return graph.repeat(product, product.inputs[0], graph.constants[product.inputs[1]] * scale.reshape(per_channel))


def _before_reshape(graph: Editor, tensor: str, reshape: Node) -> Callable[[], str] | None:
    shape, (source,) = graph.shapes[tensor], reshape.problem.shapes
    if len(source) != 2 or source[-1:] != reshape.problem.result[-1:]:
        return None
    if shape == reshape.problem.result:
        return lambda: graph.add("reshape", tensor, to=source)
    per_column = math.prod(shape) == math.prod(shape[-1:])
    return (lambda: graph.add("reshape", tensor, to=(1, math.prod(shape)))) if per_column else None


def _before_transpose(graph: Editor, tensor: str, transpose: Node) -> Callable[[], str] | None:
    axes = np.argsort(transpose.problem["axes"]).tolist()
    return lambda: graph.add(
        "transpose", graph.add("reshape", tensor, to=align(graph.shapes[tensor], len(axes))), axes=axes
    )


def _follows_a_product(graph: Editor, tensor: str) -> bool:
    while (node := graph.private_maker(tensor)) and node.op not in ("matmul", "conv2d"):
        if node.op not in ("reshape", "transpose") and not isinstance(node.problem.operator, Elementwise):
            return False
        tensor = node.inputs[0]
    return node is not None


def elementwise_before_view(graph: Editor, node: Node) -> str | None:
    """Moves a bias, a residual add or an activation next to the product that it follows, so that they fuse."""
    if not isinstance(node.problem.operator, Elementwise):
        return None
    for x, *others in (node.inputs, node.inputs[::-1]) if node.op in ("add", "mul") else (node.inputs,):
        view = graph.private_maker(x, "reshape", "transpose")
        if not view or view.problem.result != node.problem.result or not _follows_a_product(graph, x):
            continue
        undo = _before_reshape if view.op == "reshape" else _before_transpose
        moves = [move for tensor in others if (move := undo(graph, tensor, view))]
        if len(moves) == len(others) and (view.op == "transpose" or len(view.problem.shapes[0]) == 2):
            return graph.repeat(view, graph.repeat(node, view.inputs[0], *(move() for move in moves)))
    return None


RULES = (neutral, merge, scale_into_weights, elementwise_before_view)
