"""Reductions, norms and running sums."""

import numpy as np

from autotune.graph import Node
from autotune.models.onnx.writers.file import Writer, reduced


def reduction(writer: Writer, node: Node) -> None:
    (x,), axes, kind = writer.operands(node), node.problem["axes"], node.problem["kind"]
    if len(node.problem.result) == 4 and axes == (2, 3) and kind in ("mean", "max"):
        writer.finish(node, "GlobalAveragePool" if kind == "mean" else "GlobalMaxPool", x)
    elif kind == "sum" or writer.opset >= 18:
        writer.finish(node, f"Reduce{kind.title()}", x, writer.integers(*axes))
    else:
        writer.finish(node, f"Reduce{kind.title()}", x, axes=axes)


def layer_norm(writer: Writer, node: Node) -> None:
    (x,), shape = writer.operands(node), node.problem.result
    axes, epsilon = node.problem["axes"], node.problem["epsilon"]
    if node.problem["centred"] and axes == tuple(range(axes[0], len(shape))):
        writer.finish(
            node, "LayerNormalization", x, writer.array(np.ones(shape[axes[0] :])), axis=axes[0], epsilon=epsilon
        )
        return

    x = writer.step("Sub", x, reduced(writer, "Mean", x, axes)) if node.problem["centred"] else x
    variance = reduced(writer, "Mean", writer.step("Pow", x, writer.array(2)), axes)
    writer.finish(node, "Div", x, writer.step("Sqrt", writer.step("Add", variance, writer.array(epsilon))))


def cumsum(writer: Writer, node: Node) -> None:
    axis, flags = writer.array(node.problem["axis"], dtype=np.int64), node.problem.attributes[1:]
    writer.finish(node, "CumSum", *writer.operands(node), axis, **{name: int(value) for name, value in flags})
