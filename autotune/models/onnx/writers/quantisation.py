"""Ranges, scales and zero points."""

import numpy as np

from autotune.graph import Node
from autotune.models.onnx.writers.elementwise import saturate
from autotune.models.onnx.writers.file import Writer, as_floats, reduced
from autotune.ops.dtypes import BOOL, FP32
from autotune.ops.shapes import align


def byte_range(writer: Writer, node: Node) -> None:
    (x,), apart, nought = writer.operands(node), node.problem["apart"], writer.array(0)
    order = sorted(range(len(node.problem.shapes[0])), key=lambda axis: axis not in apart)
    x = writer.step("Transpose", x, perm=order) if apart else x
    rows = writer.step("Reshape", x, writer.integers(node.problem.result[0], -1))
    ends = low, high = [writer.step(op, reduced(writer, op, rows, [1]), nought) for op in ("Min", "Max")]
    if not apart:
        step = writer.step("Div", writer.step("Sub", high, low), writer.array(255))
        scale = writer.step("Where", writer.step("Equal", step, nought), writer.array(1), step)
        ends = [scale, writer.step("Div", writer.step("Abs", low), scale)]
    writer.finish(node, "Concat", *ends, axis=1)


def linear(writer: Writer, node: Node) -> None:
    """QuantizeLinear or DequantizeLinear, which peers fuse, if the scale and the zero point are constants along one
    axis. Else the same in arithmetic."""
    problem, constants, rounds = node.problem, writer.graph.constants, node.op == "quantize"
    dtype, shape = problem.result_type if rounds else problem.dtype, problem.result
    axes = {a for own in problem.shapes[1:] for a, size in enumerate(align(own, len(shape))) if size > 1}
    if len(axes) <= 1 and constants.keys() >= set(node.inputs[1:]) and (dtype.bytes <= 2 and dtype is not BOOL):
        scale, zero = (
            writer.array(np.resize(constants[name], [shape[axis] for axis in axes]), name, own.numpy)
            for name, own in zip(node.inputs[1:], (FP32, dtype), strict=True)
        )
        op, x = f"{node.op.title()}Linear", writer.tensor(node.inputs[0])
        writer.finish(node, op, x, scale, zero, axis=min(axes, default=None))
        return
    x, scale, zero = as_floats(writer, node)
    if rounds:
        saturate(writer, node, writer.step("Add", writer.step("Round", writer.step("Div", x, scale)), zero))
    else:
        writer.finish(node, "Mul", writer.step("Sub", x, zero), scale)
