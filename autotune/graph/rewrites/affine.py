"""Folds constant scales and shifts, BatchNorm among them, into each other and into weights."""

import numpy as np

from autotune.graph.editor import Editor
from autotune.graph.graph import Node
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


RULES = (neutral, merge, scale_into_weights)
