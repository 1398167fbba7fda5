"""Weights of a few bits, with a scale for each block, which stay packed: in a product, and in a table.

A scale has the sign of its block's largest value, and is 0 for a block of zeros."""

import math

import numpy as np

from autotune.models.builder import Builder, Value
from autotune.models.converters import UnsupportedError
from autotune.models.onnx.call import OnnxCall, contrib, converts
from autotune.models.onnx.scales import Quantised
from autotune.ops import Array
from autotune.ops.dtypes import FP32
from autotune.ops.operators.nbits import BITS, packed, unpacked


def _tables(build: Builder, call: OnnxCall, codes: int, bits: int, rows: int, blocks: int) -> list[Array]:
    """The scales, and the zero points if there are any, each as (rows, blocks). Those in bytes are stored packed."""
    tensor, tables = Quantised.input(build, call, codes), []
    for role, index in (("scale", 2), ("zero point", 3)):
        if call.optional(index) is None and index == 3:
            break
        call.constant(index, "weights")
        values = np.asarray(call[index])
        is_packed = index == 3 and values.dtype == np.uint8
        if values.size != rows * (math.ceil(blocks * bits / 8) if is_packed else blocks):
            raise tensor.fault(role, index, f"has {values.size} values for {rows} rows of {blocks} blocks")
        values = values.reshape(rows, -1)
        tables.append(unpacked(values, bits)[:, :blocks] if is_packed else values.astype(np.float32, copy=False))
        if not np.isfinite(tables[-1]).all():
            raise tensor.fault(role, index, "holds a number that is not finite")
    return tables


@converts(*contrib("MatMulNBits"))
def _matmul(build: Builder, call: OnnxCall) -> Value:
    depth, outputs, block, bits = *(call.attributes[name] for name in ("K", "N", "block_size")), call.get("bits", 4)
    if (codes := call.constant(1, "weights")) is None:
        raise KeyError("weights")
    if bits not in BITS or call.optional(4) is not None or call.get("weight_prepacked") or not codes.size:
        raise UnsupportedError("with reordered or absent weights, or an odd number of bits")
    (*leading, given), blocks = build.shape(call[0]), math.ceil(depth / block)
    if given != depth:
        raise build.misfit(f"cannot multiply rows of {given} by columns of {depth}")
    weights = codes.reshape(outputs, blocks, block * bits // 8), *_tables(build, call, 1, bits, outputs, blocks)
    y = build.nbits_product(build.reshape(call[0], (-1, depth)), weights, bits=bits, block=block)
    y, bias = build.reshape(y, (*leading, outputs)), call.optional(5)
    return y if bias is None else build.add("add", y, bias)


def _looked_up(build: Builder, table: Array, indices: Value) -> Value:
    """In fp32, with one axis for all the indices."""
    build.arithmetic = build.dtype(table)
    rows = build.gather(table, build.reshape(indices, (-1,)))
    build.arithmetic = FP32
    return build.cast(rows, FP32)


def _fields(build: Builder, codes: Value, bits: int) -> Value:
    """`unpacked` for rows of bytes in fp32."""
    if bits == 8:
        return codes
    rows, places = build.shape(codes)[0], 0.5 ** np.arange(0, 8, bits)[:, None]
    codes = build.reshape(codes, (rows, 1, -1))
    own, above = (build.add("floor", build.add("mul", codes, places * share)) for share in (1, 0.5**bits))
    return build.transpose(build.add("add", build.add("mul", above, -(2**bits)), own), (0, 2, 1))


@converts(*contrib("GatherBlockQuantized"))
def _gather(build: Builder, call: OnnxCall) -> Value:
    """Only the rows that are looked up become floats."""
    if (table := call.constant(0, "tables")) is None:
        raise KeyError("data")
    block, is_packed = call.get("block_size", 128), table.dtype == np.uint8
    bits, is_signed = call.get("bits", 4) if is_packed else 4, table.dtype.name == "int4"
    axes = [build.axis(call.get(name, usual), table.ndim) for name, usual in (("gather_axis", 0), ("quantize_axis", 1))]
    is_known = is_packed or table.dtype.name in ("int4", "uint4")
    if table.ndim != 2 or axes != [0, 1] or bits not in BITS or not is_known or block % 16 or not table.size:
        raise UnsupportedError("but for the rows of a matrix, with blocks along them")
    width = table.shape[1] * (8 // bits if is_packed else 1)
    blocks, middle = math.ceil(width / block), 2 ** (bits - 1)
    scales, *zeros = _tables(build, call, 0, bits, len(table), blocks)
    if not is_packed:
        table = packed(table, bits, blocks * block, -middle * is_signed)
    elif width % block:
        table = np.pad(table, ((0, 0), (0, -width % block * bits // 8)))
    steps = build.reshape(_fields(build, _looked_up(build, table, call[1]), bits), (-1, blocks, block))

    def of_blocks(values: Array) -> Value:
        return build.reshape(_looked_up(build, values, call[1]), (-1, blocks, 1))

    if zeros:
        steps = build.add("sub", steps, of_blocks((zeros[0] + middle * is_signed).astype(np.uint8)))
    elif is_packed or is_signed:
        steps = build.add("sub", steps, middle)
    y = build.reshape(build.add("mul", steps, of_blocks(scales)), (-1, blocks * block))
    return build.reshape(build.take(y, 1, range(width)), (*build.shape(call[1]), width))
