"""Convolutions, matrix products and attention."""

import numpy as np

from autotune.errors import InputError
from autotune.graph import Node
from autotune.models.onnx.writers.file import Writer, element_type
from autotune.models.onnx.writers.windows import window_attributes
from autotune.ops.dtypes import FP32
from autotune.ops.operators.nbits import packed


def conv(writer: Writer, node: Node) -> None:
    last, operands = writer.with_bias(node)
    writer.finish(last, "Conv", *operands, group=node.problem["groups"], **window_attributes(node))


def dense(writer: Writer, node: Node) -> None:
    last, operands = writer.with_bias(node)
    writer.finish(last, "Gemm", *operands, transB=1)


def integer_product(writer: Writer, node: Node) -> None:
    x, weights, *zero = node.inputs
    op, options = "MatMulInteger", {}
    if node.op == "conv2d":
        op, options = "ConvInteger", {"group": node.problem["groups"], **window_attributes(node)}
    zero = [writer.step("Reshape", writer.tensor(tensor), writer.integers()) for tensor in zero]

    def operands(w: str) -> list[str]:
        return [writer.tensor(x), writer.step("Transpose", w) if node.op == "dense" else w, *zero]

    if writer.graph.dtype(weights).is_byte:
        writer.finish(node, op, *operands(writer.tensor(weights)), **options)
        return
    if weights not in writer.graph.constants:
        raise InputError(f"layer {node.name!r} computes weights of int16, which cannot be saved; make them bytes")
    # ONNX multiplies only bytes, so each half of the weights has a product.
    halves = zip(np.divmod(writer.graph.constants[weights], 256), (np.int8, np.uint8), strict=True)
    high, low = (writer.step(op, *operands(writer.array(half, weights, own)), **options) for half, own in halves)
    writer.finish(node, "Add", writer.step("Mul", high, writer.array(256, dtype=np.int32)), low)


def nbits_product(writer: Writer, node: Node) -> None:
    """As onnxruntime's own operator, which packs zero points in bytes as it does the codes."""
    (_, depth, outputs), bits, zeros = node.problem.shapes[0], node.problem["bits"], node.inputs[3:]
    operands = list(map(writer.tensor, node.inputs[:3]))
    for tensor in zeros:
        values = writer.graph.constants.get(tensor)
        if values is not None and values.dtype == np.uint8 and values.max() < 2**bits:
            codes = packed(values, bits, values.shape[1] + -values.shape[1] % (8 // bits))
            operands.append(writer.array(codes, tensor, np.uint8))
        else:
            operands.append(writer.step("Cast", writer.tensor(tensor), to=element_type(FP32)))
    sizes = {"K": depth, "N": outputs, "bits": bits, "block_size": node.problem["block"]}
    writer.finish(node, "MatMulNBits", *operands, domain="com.microsoft", **sizes)


def attention(writer: Writer, node: Node) -> None:
    """Spelled out, since ONNX's own needs opset 23 and takes one number for a scale."""
    (queries, keys, values, scale, *masks), step = writer.operands(node), writer.step
    (*batch, heads, length, _), count = node.problem.result, node.problem.shapes[1][-2]

    def for_each_head(x: str, index: int) -> str:
        *leading, groups, rows, columns = node.problem.shapes[index]
        x = step("Reshape", x, writer.integers(*leading, groups, 1, rows, columns))
        x = step("Expand", x, writer.integers(heads // groups, 1, 1))
        return step("Reshape", x, writer.integers(*leading, heads, rows, columns))

    turned = step("Transpose", for_each_head(keys, 1), perm=[*range(len(batch) + 1), len(batch) + 2, len(batch) + 1])
    scores = step("Mul", step("MatMul", queries, turned), scale)
    if node.problem["causal"]:
        masks.append(writer.array(np.triu(np.full((length, count), -np.inf), count - length + 1)))
    weights = step("Softmax", step("Sum", scores, *masks), axis=-1)
    if node.problem["guarded"]:
        weights = step("Where", step("IsNaN", weights), writer.array(0), weights)
    writer.finish(node, "MatMul", weights, for_each_head(values, 2))
