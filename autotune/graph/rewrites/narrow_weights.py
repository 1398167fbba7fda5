"""Keeps quantised weights narrow where their input is in floats: in products, and in an LSTM."""

import math
from functools import partial

import numpy as np

from autotune.graph.editor import Editor, rewrite
from autotune.graph.graph import Graph, Node
from autotune.ops import Array
from autotune.ops.dtypes import FP32, INT8, UINT8, find_dtype
from autotune.ops.operators.nbits import packed
from autotune.ops.operators.quantisation import centred

_KEEPING_BYTES = ("reshape", "transpose", "slice", "expand", "shuffle", "gather", "concat", "max_pool2d", "avg_pool2d")
_LONGEST_BLOCK = 128  # the rounding error of `cpu/nbits` grows with it

_Packed = tuple[list[str], dict[str, int]]
"""The operands of a `matmul_nbits` that follow the first, and its attributes."""


def with_narrow_weights(graph: Graph) -> Graph:
    is_quantised = any(node.op == "dequantize" for node in graph.nodes)
    return rewrite(graph, (partial(_product, {}), _lstm)) if is_quantised else graph


def _stored(graph: Editor, tensor: str) -> list[Array] | None:
    """The bytes, scales and zero points of dequantised constants, as views of one shape."""
    maker = graph.maker(tensor, "dequantize")
    if not maker or not maker.problem.dtype.is_byte or not graph.constants.keys() >= set(maker.inputs):
        return None
    return [np.broadcast_to(graph.constants[name], maker.problem.result) for name in maker.inputs]


def _is_same_along_rows(*tables: Array) -> bool:
    return all(table.shape[-1] == 1 or not table.strides[-1] for table in tables)


def _in_blocks(graph: Editor, tensor: str, axis: int) -> list[Array] | None:
    """The same for a matrix whose depth is `axis`, as (outputs, blocks, length of a block)."""
    if maker := graph.maker(tensor, "transpose"):
        return _in_blocks(graph, maker.inputs[0], maker.problem["axes"][axis])
    if maker := graph.maker(tensor, "slice"):  # of whole blocks
        is_start = [maker.problem[name] for name in ("axis", "start", "step")] == [axis, 0, 1]
        return _in_blocks(graph, maker.inputs[0], axis) if is_start else None
    maker, outputs = graph.maker(tensor, "reshape"), graph.shapes[tensor][1 - axis]
    found = _stored(graph, maker.inputs[0] if maker else tensor)
    if not found or found[0].ndim not in (2, 3) or found[0].shape[axis - 1] != outputs:
        return None
    found = [np.moveaxis(x if x.ndim == 3 else np.expand_dims(x, axis), axis - 1, 0) for x in found]
    return found if _is_same_along_rows(*found[1:]) else None


def _has_bytes(graph: Editor, tensor: str) -> bool:
    """Whether it is bytes with one scale, which a product of bytes takes as they are."""
    while maker := graph.maker(tensor, *_KEEPING_BYTES):
        tensor = maker.inputs[0]
    if not (maker := graph.maker(tensor, "dequantize")) or not maker.problem.dtype.is_byte:
        return False
    return all(name in graph.constants and not np.ptp(graph.constants[name]) for name in maker.inputs[1:])


def _pack(graph: Editor, depth: int, values: Array, scales: Array, zeros: Array) -> _Packed | None:
    (outputs, count, length), zeros = values.shape, zeros[..., 0]
    block = math.gcd(length, _LONGEST_BLOCK) if count > 1 else 32 if depth < 4 * _LONGEST_BLOCK else _LONGEST_BLOCK
    least, most = int(min(values.min(), zeros.min())), int(max(values.max(), zeros.max()))
    if block < 16 or most - least > 255 or (zeros % 1).any():
        return None
    bits, owners = 4 if most - least < 16 else 8, np.arange(0, depth, block) // length
    centre, half = int(zeros.flat[0]), 2 ** (bits - 1)
    is_centred = not np.ptp(zeros) and centre - half <= least and most < centre + half
    least = centre - half if is_centred else least
    codes = packed(values.reshape(outputs, -1)[:, :depth], bits, len(owners) * block, least)
    tables = [(codes.reshape(outputs, len(owners), -1), UINT8), (scales[:, owners, 0], FP32)]
    tables += [] if is_centred else [(zeros[:, owners] - least, UINT8)]
    return [graph.constant(table, "weights", dtype) for table, dtype in tables], {"bits": bits, "block": block}


def _product(known: dict[tuple[str, str], _Packed | None], graph: Editor, node: Node) -> str | None:
    """Products that share their weights share the packed ones, through `known`."""
    if node.op not in ("matmul", "dense") or len(graph.shapes[node.inputs[1]]) != 2:
        return None
    (x, w), depth = node.inputs, node.problem.own_operands[0][-1]
    found = _in_blocks(graph, w, int(node.op == "dense"))
    if not found or not found[0].size or (found[0].shape[1] == 1 and _has_bytes(graph, x)):
        return None
    if (node.op, w) not in known:
        known[node.op, w] = _pack(graph, depth, *found)
    if not (weights := known[node.op, w]):
        return None
    rows = graph.add("reshape", x, to=(math.prod(graph.shapes[x][:-1]), depth))
    return graph.add(
        "reshape", graph.add("matmul_nbits", rows, *weights[0], name=None, **weights[1]), to=node.problem.result
    )


def _lstm(graph: Editor, node: Node) -> str | None:
    """The input gates of all time steps are one product of bytes. The state stays in floats."""
    if node.op != "lstm":
        return None
    x, (w, r), (biases, states) = graph.maker(node.inputs[0], "dequantize"), node.inputs[1:3], node.inputs[3:]
    outer, inner = _stored(graph, w), _stored(graph, r)
    if not (x and x.problem.dtype.is_byte and outer and inner and _is_same_along_rows(*outer[1:], *inner[1:])):
        return None
    (steps, batch, features), (source, scale, zero) = x.problem.result, x.inputs
    if graph.shapes[scale] or graph.shapes[zero] or features * 255**2 >= 2**31:
        return None
    matrix, recurrent = (centred(values, zeros[..., :1]) for values, _, zeros in (outer, inner))
    cast, dtype = graph.maker(zero, "cast"), x.problem.dtype
    sums = graph.add(
        "matmul",
        graph.add("reshape", source, to=(steps * batch, features)),
        graph.constant(matrix.reshape(-1, features).T, "weights", find_dtype(matrix.dtype)),
        cast.inputs[0] if cast and cast.problem.dtype is dtype else graph.add("cast", zero, to=dtype),
    )
    gates = graph.add("mul", graph.add("cast", sums, to=FP32), graph.add("mul", scale, outer[1][..., 0].ravel()))
    gates = graph.add("add", gates, graph.add("reshape", biases, to=graph.shapes[sums][1:]))
    gates = graph.add("reshape", gates, to=(steps, batch, graph.shapes[sums][1]))
    weights = [graph.constant(recurrent, "weights", INT8), inner[1][..., 0]] if recurrent.dtype == np.int8 else [r]
    return graph.add("lstm_steps", gates, *weights, states, name=None, **dict(node.problem.attributes))
