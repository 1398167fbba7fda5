"""Spells out the operators whose kernels read tables of positions, where an open size rules such a table out."""

from autotune.graph.editor import Editor
from autotune.graph.graph import Node
from autotune.ops.dims import FixedSizeError


def _border(graph: Editor, node: Node, x: str, axis: int, count: int, *, is_before: bool) -> str:
    shape, mode = graph.shapes[x], node.problem["mode"]
    size, to = shape[axis], (*shape[:axis], count, *shape[axis + 1 :])
    if mode == "constant":
        return graph.add("expand", node.problem["value"], to=to)
    if mode == "edge":
        return graph.add("expand", graph.add("slice", x, axis=axis, start=0 if is_before else size - 1, size=1), to=to)
    if count > size - (mode == "reflect"):
        raise FixedSizeError(f"layer {node.label or node.name!r} pads by more than its input's length")
    if mode == "wrap":
        return graph.add("slice", x, axis=axis, start=size - count if is_before else 0, size=count)
    return graph.add("slice", x, axis=axis, start=count if is_before else size - 2, size=count, step=-1)


def pad(graph: Editor, node: Node) -> str | None:
    if node.op != "pad" or not node.problem.is_open:
        return None
    x = node.inputs[0]
    for axis, (before, after) in enumerate(zip(node.problem["before"], node.problem["after"], strict=True)):
        first = [_border(graph, node, x, axis, before, is_before=True)] if before else []
        last = [_border(graph, node, x, axis, after, is_before=False)] if after else []
        x = graph.add("concat", *first, x, *last, axis=axis) if first or last else x
    return x


RULES = (pad,)
