"""Makes one layer of a concat of depthwise convolutions of one input, each alone or added to the one before."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from autotune.graph.editor import Editor
from autotune.graph.graph import Node
from autotune.graph.sites import Offer
from autotune.ops import Array
from autotune.ops.dtypes import UINT8, find_dtype
from autotune.ops.shapes import align


def _is_centred_depthwise(graph: Editor, conv: Node | None) -> bool:
    if not conv or conv.op != "conv2d" or conv.inputs[1] not in graph.constants:
        return False
    problem = conv.problem
    (rows, columns), (dilation, other) = problem["kernel"], problem["dilation"]
    depthwise = problem["groups"] == problem["out_channels"] == problem.shapes[0][1]
    centred = rows % 2 and columns % 2 and problem["padding"] == (rows // 2 * dilation, columns // 2 * dilation) * 2
    return bool(depthwise and centred and dilation == other)


def _siblings(graph: Editor, makers: Sequence[Node | None]) -> list[Node]:
    """All of them, or none."""
    convs = [conv for conv in makers if conv and _is_centred_depthwise(graph, conv)]
    alike = {(conv.inputs[0], conv.problem["kernel"], conv.problem["stride"]) for conv in convs}
    return convs if len(convs) == len(makers) and len(alike) == 1 else []


def _joined(graph: Editor, convs: Sequence[Node], *others: str, cumulative: bool) -> str:
    graph.label = convs[0].label or convs[0].name
    weights = np.stack([graph.constants[conv.inputs[1]][:, 0] for conv in convs])
    return graph.add(
        "depthwise_branches",
        convs[0].inputs[0],
        graph.constant(weights, dtype=find_dtype(weights.dtype)),
        *others,
        stride=convs[0].problem["stride"],
        dilations=[conv.problem["dilation"][0] for conv in convs],
        cumulative=cumulative,
    )


def _joins_channels(node: Node) -> bool:
    return node.op == "concat" and node.problem["axis"] == 1 and len(node.inputs) > 1


def of_floats(offer: Offer, graph: Editor, node: Node) -> str | None:
    if not _joins_channels(node):
        return None
    tensors = list(node.inputs)
    cumulative = graph.maker(tensors[1], "add") is not None
    readers = [1 + cumulative] * (len(tensors) - 1) + [1]
    if [graph.uses(tensor) for tensor in tensors] != readers:
        return None
    for index in range(1, len(tensors)) if cumulative else ():
        total = graph.maker(node.inputs[index], "add")
        others = [tensor for tensor in total.inputs if tensor != node.inputs[index - 1]] if total else []
        if len(others) != 1 or graph.uses(others[0]) != 1:
            return None
        tensors[index] = others[0]
    convs = _siblings(graph, [graph.maker(tensor, "conv2d") for tensor in tensors])
    return _joined(graph, convs, cumulative=cumulative) if convs and offer([*convs, node]) else None


def rounding_steps(graph: Editor, node: Node, before: str | None = None) -> Array | None:
    """The rows a to e of saturate(saturate(x · a + b) · c + d + e · before), if they can spell a node's tail."""
    channels, roundings = node.problem.result[1], list[Array]()
    operands, plain = iter(node.inputs[len(node.problem.own_operands) :]), np.outer([1.0, 0, 0], np.ones(channels))
    terms = plain  # the factors of the value, of 1 and of the branch before
    for link, dtype in zip(node.problem.post, node.problem.step_types[1:], strict=True):
        op, operand = link.operator.name, None if link.operand is None else next(operands)
        values = graph.constants.get(operand or "")
        if op == "saturate" and dtype is UINT8:
            roundings, terms = [*roundings, terms], plain
        elif op == "add" and before and operand == before and roundings:
            terms = terms + np.outer([0, 0, 1], 1)
        elif op in ("add", "mul") and values is not None and values.size == align(values.shape, 4)[1]:
            terms = terms * values.ravel() if op == "mul" else terms + np.outer([0, 1, 0], values)
        elif op != "cast" or not dtype.is_float:
            return None
    if len(roundings) not in (1, 2) or node.problem.post[-1].operator.name != "saturate":
        return None
    return np.concatenate([roundings[0][:2], [*roundings, plain][1]])


def of_bytes(offer: Offer, graph: Editor, node: Node) -> str | None:
    """Once their tails are fused, since those hold the roundings and the sums."""
    if not _joins_channels(node) or node.problem.dtype is not UINT8:
        return None
    convs = _siblings(graph, [graph.private_maker(tensor, uses=graph.uses(tensor)) for tensor in node.inputs])
    if not convs or not convs[0].problem.dtype.is_byte:
        return None
    points = [conv.inputs[2] for conv in convs if len(conv.problem.own_operands) > 2]
    zeros = {graph.constants[x].item() if x in graph.constants else None for x in points} or {0}
    if len(zeros) > 1 or None in zeros or 0 < len(points) < len(convs):
        return None
    found = [rounding_steps(graph, conv, before) for conv, before in zip(convs, (None, *node.inputs), strict=False)]
    steps = [rows for rows in found if rows is not None]
    readers = [1 + after.inputs.count(conv.name) for conv, after in pairwise(convs)]
    if len(steps) < len(convs) or [*map(graph.uses, node.inputs)] != [*readers, 1] or not offer([*convs, node]):
        return None
    zero = graph.constant(zeros.pop(), dtype=convs[0].problem.dtype)
    return _joined(graph, convs, zero, graph.constant(np.hstack(steps)), cumulative=max(readers) > 1)
