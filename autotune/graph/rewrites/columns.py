"""Kernels fill their vectors with channels, so a convolution with one output takes adjacent columns as those."""

import numpy as np

from autotune.graph.editor import Editor
from autotune.graph.graph import Node
from autotune.graph.sites import Offer
from autotune.ops.dims import are_fixed
from autotune.ops.operators.window import slides


def wide_filter(graph: Editor, node: Node, offer: Offer | None = None) -> str | None:
    """It takes 16 columns as its channels, and with a stride as many times more of its input. That needs an `offer`."""
    weights, lanes = graph.constants.get(node.inputs[1]) if node.op == "conv2d" else None, 16
    if weights is None or weights.shape[:2] != (1, 1) or weights.shape[3] <= 8 * (step := node.problem["stride"][1]):
        return None
    if node.problem["stride"][0] != 1 or node.problem["dilation"] != (1, 1) or not are_fixed(node.problem.result[3]):
        return None
    if step > 1 and not (offer and offer([node])):
        return None
    (rows, columns), (batch, _, height, width) = slides(node.problem), node.problem.result
    inputs = lanes * step
    blocks, taps = -(-width // lanes), -(-(columns.kernel - 1) // inputs) + 1
    right = (blocks + taps - 1) * inputs - columns.before - columns.size
    x = graph.add("pad", node.inputs[0], before=(0, 0, 0, columns.before), after=(0, 0, 0, right))
    x = graph.add(
        "transpose", graph.add("reshape", x, to=(batch, rows.size, blocks + taps - 1, inputs)), axes=(0, 3, 1, 2)
    )
    shifted = np.zeros((lanes, rows.kernel, taps * inputs), np.float32)
    for lane in range(lanes):
        shifted[lane, :, lane * step : lane * step + columns.kernel] = weights[0, 0]
    filters = np.ascontiguousarray(shifted.reshape(lanes, rows.kernel, taps, inputs).transpose(0, 3, 1, 2))
    y = graph.add("conv2d", x, filters, padding=(rows.before, 0, rows.after, 0))
    y = graph.add("reshape", graph.add("transpose", y, axes=(0, 2, 3, 1)), to=(batch, 1, height, blocks * lanes))
    return graph.add("slice", y, axis=3, size=width)


def line_of_one_channel(graph: Editor, node: Node, offer: Offer) -> str | None:
    """The last layer of a vocoder has one output. It takes 8 adjacent columns as its channels, with a stride of 8."""
    weights, lanes = graph.constants.get(node.inputs[1]) if node.op == "conv2d" else None, 8
    if weights is None or weights.shape[0] != 1 or weights.shape[1] < lanes or weights.shape[3] == 1:
        return None
    (batch, _, height, width), (_, inputs, rows, taps) = node.problem.result, weights.shape
    if (
        (height, rows) != (1, 1)
        or width % lanes != 0
        or not node.problem["stride"] == node.problem["dilation"] == (1, 1)
        or not offer([node])
    ):
        return None
    shifted = np.zeros((lanes, inputs, 1, taps + lanes - 1), np.float32)
    for lane in range(lanes):
        shifted[lane, ..., lane : lane + taps] = weights[0]
    y = graph.add("conv2d", node.inputs[0], shifted, stride=(1, lanes), padding=node.problem["padding"])
    return graph.add("reshape", graph.add("transpose", y, axes=(0, 2, 3, 1)), to=(batch, 1, 1, width))
