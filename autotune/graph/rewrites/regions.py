"""Rewrites of several nodes at once: shuffles, pre-activations, and the order of linear operators."""

import math
from dataclasses import replace

import numpy as np

from autotune.graph.editor import Editor, for_any_type, rounds
from autotune.graph.graph import Node
from autotune.graph.rewrites.branches import rounding_steps
from autotune.graph.sites import Offer
from autotune.graph.storage import FEW_CHANNELS
from autotune.ops import Problem
from autotune.ops.catalogue import problem_for
from autotune.ops.dtypes import UINT8
from autotune.ops.shapes import align


def is_plain_pointwise(problem: Problem) -> bool:
    return (
        problem.op == "conv2d"
        and problem["kernel"] == problem["stride"] == (1, 1)
        and problem["groups"] == 1
        and not any(problem["padding"])
    )


@for_any_type
def shuffle(graph: Editor, node: Node) -> str | None:
    """Reshape into groups, exchange the two channel axes, reshape back."""
    exchange = graph.maker(node.inputs[0], "transpose") if node.op == "reshape" else None
    if not exchange or exchange.problem["axes"][:3] != (0, 2, 1) or exchange.problem["axes"][3:] not in ((3,), (3, 4)):
        return None
    split, shape = graph.maker(exchange.inputs[0], "reshape"), node.problem.result
    if not split or graph.shapes[split.inputs[0]] != shape or len(shape) != 4:
        return None
    batch, groups, members = split.problem.result[:3]
    return graph.add("shuffle", split.inputs[0], groups=groups) if (batch, groups * members) == shape[:2] else None


def pixel_shuffle(graph: Editor, node: Node) -> str | None:
    """Reshape the channels into blocks, move those next to the rows and columns, reshape back."""
    moved = graph.maker(node.inputs[0], "transpose") if node.op == "reshape" else None
    split = graph.maker(moved.inputs[0], "reshape") if moved else None
    if not moved or not split or moved.problem["axes"] not in ((0, 1, 4, 2, 5, 3), (0, 3, 4, 1, 5, 2)):
        return None
    batch, channels, height, rows, width, columns = moved.problem.result
    shapes = (batch, channels * rows * columns, height, width), (batch, channels, height * rows, width * columns)
    if (split.problem.shapes[0], node.problem.result) != shapes or channels <= FEW_CHANNELS:
        return None
    first = moved.problem["axes"][1] == 1
    if not first and (height, rows) == (1, 1):  # stored channels last, a line has its values in that order already
        pixels = graph.add("transpose", split.inputs[0], axes=(0, 2, 3, 1))
        line = graph.add("reshape", pixels, to=(batch, 1, width * columns, channels))
        return graph.add("transpose", line, axes=(0, 3, 1, 2))
    return graph.add("depth_to_space", split.inputs[0], block=(rows, columns), size=shapes[1][2:], channels_first=first)


def cropped_pixel_shuffle(graph: Editor, node: Node) -> str | None:
    crops = node.op == "slice" and node.problem["axis"] >= 2 and node.problem["step"] == 1 and node.problem["size"]
    spread = graph.private_maker(node.inputs[0], "depth_to_space") if crops else None
    if not spread:
        return None
    start = list(spread.problem["start"])
    start[node.problem["axis"] - 2] += node.problem["start"]
    return graph.repeat(spread, *spread.inputs, start=start, size=node.problem.result[2:])


@for_any_type
def interleave(graph: Editor, node: Node) -> str | None:
    """A shuffle of two groups reads them where they are, so the concat before it is never made."""
    if node.op != "shuffle" or node.problem["groups"] != 2 or not (node.problem.is_fp32 or node.problem.dtype.is_byte):
        return None
    x, half = node.inputs[0], node.problem.result[1] // 2
    concat = graph.maker(x, "concat")
    if concat and [graph.shapes[tensor][1] for tensor in concat.inputs] == [half, half]:
        return graph.add("interleave", *concat.inputs)
    return graph.add("interleave", *(graph.add("slice", x, start=start, size=half) for start in (0, half)))


@for_any_type
def shuffle_into_weights(graph: Editor, node: Node) -> str | None:
    """A convolution of all the channels does not care about their order, so a shuffle before it moves its weights."""
    is_whole = node.op == "conv2d" and node.problem["groups"] == 1 and node.inputs[1] in graph.constants
    mixer = graph.private_maker(node.inputs[0], "shuffle", "interleave") if is_whole else None
    if not mixer:
        return None
    groups = mixer.problem["groups"] if mixer.op == "shuffle" else 2
    position = np.arange(mixer.problem.result[1]).reshape(-1, groups).T.ravel()  # where each channel would have gone
    weights = graph.constant(graph.constants[node.inputs[1]][:, position], dtype=graph.dtype(node.inputs[1]))
    return graph.repeat(node, graph.add("concat", *mixer.inputs), weights, *node.inputs[2:])


@rounds
def pool_before_pointwise(graph: Editor, node: Node) -> str | None:
    """An average and a 1×1 convolution commute. Where the average shrinks the image, it goes first."""
    if node.op != "avg_pool2d" or node.problem["stride"] == (1, 1):
        return None
    conv = graph.private_maker(node.inputs[0], "conv2d")
    if not conv or not is_plain_pointwise(conv.problem):
        return None
    return graph.repeat(conv, graph.repeat(node, conv.inputs[0]), conv.inputs[1])


@rounds
def pointwise_before_pool(graph: Editor, node: Node) -> str | None:
    """Where the average keeps the image's size and the convolution drops channels, the convolution goes first."""
    pool = graph.private_maker(node.inputs[0], "avg_pool2d") if is_plain_pointwise(node.problem) else None
    if not pool or pool.problem["stride"] != (1, 1) or pool.problem.result != pool.problem.shapes[0]:
        return None
    if node.problem.result[1] >= pool.problem.result[1]:
        return None
    return graph.repeat(pool, graph.repeat(node, pool.inputs[0], node.inputs[1]))


def preactivation(offer: Offer, graph: Editor, node: Node) -> str | None:
    """Scale, shift and ReLU before a 1×1 convolution, on a tensor whose maker cannot apply them."""
    relu = graph.private_maker(node.inputs[0], "relu") if is_plain_pointwise(node.problem) else None
    shift = graph.private_maker(relu.inputs[0], "add") if relu else None
    scale = graph.private_maker(shift.inputs[0], "mul") if shift else None
    if not relu or not shift or not scale or node.inputs[1] not in graph.constants:
        return None
    origin = graph.private_maker(scale.inputs[0])
    if origin and origin.op != "concat":
        return None
    per_channel, vectors = (1, node.problem.shapes[0][1], 1, 1), []
    for step in (scale, shift):
        value = graph.constant_operand(step)
        if value is None or math.prod(value.shape) != align(value.shape, 4)[1]:
            return None
        vectors.append(np.broadcast_to(value, per_channel))
    if not offer([scale, shift, relu, node]):
        return None
    return graph.add("preact_conv2d", scale.inputs[0], node.inputs[1], *vectors)


def preactivation_of_bytes(offer: Offer, graph: Editor, node: Node) -> str | None:
    """The same once tails are fused, where it is a pass from bytes to bytes."""
    is_pointwise = is_plain_pointwise(node.problem) and node.problem.dtype is UINT8
    cast = graph.private_maker(node.inputs[0]) if is_pointwise else None
    own = len(node.problem.own_operands)
    if not cast or (cast.op, cast.problem.dtype) != ("cast", UINT8) or node.inputs[1] not in graph.constants:
        return None
    zero, post = graph.constants.get(node.inputs[2]) if own > 2 else np.zeros(()), cast.problem.post
    if zero is None:
        return None
    if zero.any():  # else saturating is the ReLU
        if [link.parameters for link in post[-2:-1] if link.operator.name == "clip"] != [(zero.item(), math.inf)]:
            return None
        post = (*post[:-2], post[-1])
    steps = rounding_steps(graph, replace(cast, problem=replace(cast.problem, post=post)))
    if steps is None or not offer([cast, node]):
        return None
    inputs = cast.inputs[0], node.inputs[1], graph.constant(zero.reshape(()), dtype=UINT8), graph.constant(steps[:4])
    problem = problem_for("preact_conv2d", [graph.shapes[x] for x in inputs], {}, list(map(graph.dtype, inputs)))
    return graph.append(Node(node.name, replace(problem, post=node.problem.post), (*inputs, *node.inputs[own:])))


RULES = (
    shuffle,
    pixel_shuffle,
    cropped_pixel_shuffle,
    interleave,
    shuffle_into_weights,
    pool_before_pointwise,
    pointwise_before_pool,
)
