"""Folds constant scales and shifts, BatchNorm among them, into each other and into weights."""

import math

import numpy as np

from autotune.graph.editor import Editor, rounds
from autotune.graph.exactness import LARGE, are_ordinary, largest, scales_exactly
from autotune.graph.graph import Node
from autotune.ops import Array
from autotune.ops.dtypes import INT32
from autotune.ops.shapes import align


def neutral(graph: Editor, node: Node) -> str | None:
    value = graph.constant_operand(node) if node.op in ("mul", "add") else None
    if value is None or value.size > 1:
        return None
    slack = 2e-7 if node.op == "mul" and node.name not in graph.exact else 0  # 6 · (1/6) may be a neighbour of 1
    return node.inputs[0] if abs(value.item() - (node.op == "mul")) <= slack else None


def _movable_scale(graph: Editor, node: Node) -> Array | None:
    scale = graph.constant_operand(node) if node.op == "mul" else None
    if scale is None or not are_ordinary(scale):
        return None
    return scale if node.name not in graph.exact or scales_exactly(scale) else None


def _step_before(graph: Editor, node: Node, value: Array, *ops: str) -> tuple[Node, Array] | None:
    """With its constant, if that can be combined with `value` into one that is no larger."""
    first = graph.private_maker(node.inputs[0], *ops)
    if not first or (earlier := graph.constant_operand(first)) is None or not are_ordinary(earlier):
        return None
    return (first, earlier) if np.broadcast(earlier, value).size <= max(earlier.size, value.size) else None


def merge_scales(graph: Editor, node: Node) -> str | None:
    """Neighbouring constant multiplications become one. A scale passes a bias to reach the weights."""
    if (scale := _movable_scale(graph, node)) is None or not (found := _step_before(graph, node, scale, "add", "mul")):
        return None
    first, earlier = found
    if first.op == "mul":
        return graph.repeat(first, first.inputs[0], earlier * scale)
    if not graph.private_maker(first.inputs[0], "conv2d", "matmul"):
        return None  # nothing would be saved, and x · s + a · s cancels where x + a did not
    return graph.add("add", graph.add("mul", first.inputs[0], scale), earlier * scale)


@rounds
def merge_biases(graph: Editor, node: Node) -> str | None:
    """They are terms of a product's sum. Elsewhere the order counts: (x − 1000) + 0.001 is not x − 999.999."""
    bias = graph.constant_operand(node) if node.op == "add" else None
    if bias is None or not (found := _step_before(graph, node, bias, "add")):
        return None
    first, earlier = found
    if largest(earlier) > LARGE or not graph.private_maker(first.inputs[0], "conv2d", "matmul"):
        return None
    return graph.repeat(first, first.inputs[0], earlier + bias)


def scale_into_weights(graph: Editor, node: Node) -> str | None:
    scale, product = _movable_scale(graph, node), graph.private_maker(node.inputs[0], "conv2d", "matmul")
    weights = graph.constants.get(product.inputs[1]) if product else None
    if scale is None or not product or weights is None or not are_ordinary(weights):
        return None
    axis, per_channel = (1, (-1, 1, 1, 1)) if product.op == "conv2d" else (-1, (-1,))
    if scale.size != align(scale.shape, len(node.problem.result))[axis]:
        return None
    return graph.repeat(product, product.inputs[0], weights * scale.reshape(per_channel))


@rounds
def scales_of_sums(graph: Editor, node: Node) -> str | None:
    """Integer sums take their weights' scales and their input's computed one in turn, so no layer combines the two."""
    sums = graph.maker(node.inputs[0], "cast") if node.op == "mul" else None
    both = graph.maker(node.inputs[1], "mul") if sums and sums.problem.dtype is INT32 else None
    if not both:
        return None
    computed, known = sorted(both.inputs, key=graph.constants.__contains__)
    if (
        known not in graph.constants
        or not are_ordinary(graph.constants[known])
        or math.prod(graph.shapes[computed]) != 1
    ):
        return None
    return graph.add("mul", graph.add("mul", node.inputs[0], known), computed)


RULES = (neutral, merge_scales, merge_biases, scale_into_weights)
