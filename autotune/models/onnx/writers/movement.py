"""Operators that move or pick values."""

import numpy as np
import onnx

from autotune.graph import Node
from autotune.models.onnx.writers.file import Writer


def reshape(writer: Writer, node: Node) -> None:
    shape, result = node.problem.shapes[0], node.problem.result
    if (len(shape), len(result)) == (4, 2) and shape[0] == result[0]:
        writer.finish(node, "Flatten", *writer.operands(node), axis=1)
    else:
        writer.finish(node, "Reshape", *writer.operands(node), writer.integers(*result))


def expand(writer: Writer, node: Node) -> None:
    writer.finish(node, "Expand", *writer.operands(node), writer.integers(*node.problem.result))


def transpose(writer: Writer, node: Node) -> None:
    writer.finish(node, "Transpose", *writer.operands(node), perm=node.problem["axes"] or None)


def slice_or_split(writer: Writer, node: Node) -> None:
    axis, start, size, step = (node.problem[name] for name in ("axis", "start", "size", "step"))
    (x,), length = writer.operands(node), node.problem.shapes[0][axis]
    parts = [other for other in writer.readers[node.inputs[0]] if other.op == "slice" and other.problem["axis"] == axis]
    parts.sort(key=lambda part: part.problem["start"])
    sizes = [part.problem["size"] for part in parts]
    starts = [part.problem["start"] for part in parts if part.problem["step"] == 1]
    if len(parts) > 1 and [*starts, length] == [0, *np.cumsum(sizes)]:
        writer.finish(parts, "Split", x, writer.integers(*sizes), axis=axis)
    else:
        end = start + size * step
        bounds = start, (end if end >= 0 else -length - 1), axis, step  # a negative end counts from the back
        writer.finish(node, "Slice", x, *map(writer.integers, bounds))


def shuffle(writer: Writer, node: Node) -> None:
    (batch, channels, *image), groups = node.problem.result, node.problem["groups"]
    split = writer.step("Reshape", *writer.operands(node), writer.integers(batch, groups, channels // groups, *image))
    swapped = writer.step("Transpose", split, perm=(0, 2, 1, 3, 4))
    writer.finish(node, "Reshape", swapped, writer.integers(*node.problem.result))


def pad(writer: Writer, node: Node) -> None:
    problem = node.problem
    amounts, value = writer.integers(*problem["before"], *problem["after"]), writer.array(problem["value"])
    writer.finish(node, "Pad", *writer.operands(node), amounts, value, mode=problem["mode"])


def gather(writer: Writer, node: Node) -> None:
    x, indices = writer.operands(node)
    op = "GatherElements" if node.problem["elements"] else "Gather"
    writer.finish(node, op, x, writer.step("Cast", indices, to=onnx.TensorProto.INT64), axis=node.problem["axis"])


def scatter(writer: Writer, node: Node) -> None:
    x, indices, updates = writer.operands(node)
    indices = writer.step("Cast", indices, to=onnx.TensorProto.INT64)
    writer.finish(node, "ScatterElements", x, indices, updates, **dict(node.problem.attributes))


def top_k(writer: Writer, node: Node) -> None:
    problem, (x,) = node.problem, writer.operands(node)
    writer.step("TopK", x, writer.integers(problem["count"]), axis=problem["axis"], largest=int(problem["largest"]))
    writer.nodes[-1].output.append(writer.tensor(node.name))


def nonzero(writer: Writer, node: Node) -> None:
    count, found = node.problem["count"], writer.step("NonZero", *writer.operands(node))
    padded = writer.step("Pad", found, writer.integers(0, 0, 0, count))
    writer.finish(node, "Slice", padded, *map(writer.integers, (0, count, 1)))
