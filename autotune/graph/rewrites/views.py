"""Moves a bias, a residual add or an activation back past data movement, next to the layer that can fuse it."""

import math
from collections.abc import Callable

import numpy as np

from autotune.graph.editor import Editor, for_any_type
from autotune.graph.graph import Node
from autotune.graph.view import View
from autotune.ops import Shape
from autotune.ops.problem import Elementwise
from autotune.ops.shapes import align

Move = Callable[[], str]
"""Adds the nodes that bring an operand to the other side of the movement."""

_HOSTS = ("matmul", "matmul_nbits", "conv2d", "layer_norm")


def _long_axes(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def _before_reshape(graph: Editor, tensor: str, reshape: Node) -> Move | None:
    shape, (source,), result = graph.shapes[tensor], reshape.problem.shapes, reshape.problem.result
    spread = View.dense("", shape).expanded(result).reshaped(source)
    if not spread:
        return None
    # A whole computed operand may be stored in an order that only these reshapes are sure to keep without a copy.
    keeps_axes = _long_axes(source) == _long_axes(result) or (len(source) == 2 and source[-1:] == result[-1:])
    if not keeps_axes and tensor not in graph.constants and len(_long_axes(shape)) > 1:
        return None
    to = [size if stride else 1 for size, stride in zip(source, spread.strides, strict=True)]
    return lambda: graph.add("reshape", tensor, to=to)


def _before_transpose(graph: Editor, tensor: str, transpose: Node) -> Move | None:
    axes = np.argsort(transpose.problem["axes"]).tolist()
    return lambda: graph.add(
        "transpose", graph.add("reshape", tensor, to=align(graph.shapes[tensor], len(axes))), axes=axes
    )


def _before_depth_to_space(graph: Editor, tensor: str, spread: Node) -> Move | None:
    value, phases = graph.constants.get(tensor), math.prod(spread.problem["block"])
    if value is None or value.size != align(value.shape, 4)[1]:
        return None
    repeated = np.repeat(value, phases) if spread.problem["channels_first"] else np.tile(value.ravel(), phases)
    return lambda: tensor if value.size == 1 else graph.constant(repeated.reshape(1, -1, 1, 1))


_MOVES = {"reshape": _before_reshape, "transpose": _before_transpose, "depth_to_space": _before_depth_to_space}


def _moves_since_host(graph: Editor, tensor: str) -> float:
    """How many movements lie between the tensor and a layer that could fuse its reader; infinity if none could."""
    count = 0
    while (node := graph.private_maker(tensor)) and node.op not in _HOSTS:
        if node.op not in _MOVES and not isinstance(node.problem.operator, Elementwise):
            return math.inf
        tensor, count = node.inputs[0], count + (node.op in _MOVES)
    return count if node else math.inf


@for_any_type
def elementwise_before_view(graph: Editor, node: Node) -> str | None:
    if not isinstance(node.problem.operator, Elementwise):
        return None
    commutes = node.op in ("add", "mul") and len(set(node.problem.dtypes)) < 2
    orders = (node.inputs, node.inputs[::-1]) if commutes else (node.inputs,)
    for x, *others in orders:
        view = graph.private_maker(x, *_MOVES)
        if (
            not view
            or view.problem.result != node.problem.result
            or (view.op == "depth_to_space" and not node.problem.is_fp32)
        ):
            continue
        # Only towards the nearer host: each step takes the other operand further from its own, and would be undone.
        distance = _moves_since_host(graph, x)
        rivals = [first for first, *_ in orders if graph.shapes[first] == node.problem.result]
        if distance == math.inf or any(_moves_since_host(graph, rival) < distance for rival in rivals):
            continue
        moves = [move for tensor in others if (move := _MOVES[view.op](graph, tensor, view))]
        if len(moves) == len(others):
            return graph.repeat(view, graph.repeat(node, view.inputs[0], *(move() for move in moves)))
    return None


RULES = (elementwise_before_view,)
