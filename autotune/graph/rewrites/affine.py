"""Folds constant scales and shifts, BatchNorm among them, into each other and into weights."""

import math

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
    """Any chain of constant multiplications and additions is one of each, in that order."""
    value = graph.constant_operand(node) if node.op in ("mul", "add") else None
    first = graph.private_maker(node.inputs[0], "add", node.op)
    if value is None or not first or (earlier := graph.constant_operand(first)) is None:
        return None
    x = first.inputs[0]
    if first.op == node.op:
        return graph.repeat(first, x, earlier * value if node.op == "mul" else earlier + value)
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


def elementwise_before_reshape(graph: Editor, node: Node) -> str | None:
    """Moves a bias or an activation next to the matmul that it follows, so that they fuse."""
    if not isinstance(node.problem.operator, Elementwise):
        return None
    reshape = graph.private_maker(node.inputs[0], "reshape")
    if not reshape or reshape.problem.result != node.problem.result:
        return None
    source = reshape.inputs[0]
    origin = graph.private_maker(source)
    shape = graph.shapes[source]
    if not origin or len(shape) != 2 or shape[-1:] != node.problem.result[-1:]:
        return None
    others = []
    for tensor in node.inputs[1:]:
        size = math.prod(graph.shapes[tensor])
        if graph.shapes[tensor] == node.problem.result:
            others.append((tensor, shape))
        elif size == math.prod(graph.shapes[tensor][-1:]):
            others.append((tensor, (1, size)))
        else:
            return None
    operands = [graph.add("reshape", tensor, to=to) for tensor, to in others]
    return graph.add("reshape", graph.repeat(node, source, *operands), to=node.problem.result)


RULES = (neutral, merge, scale_into_weights, elementwise_before_reshape)
