"""Matrix products, and how any product takes its weights and its bias."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Builder, Value
from autotune.models.converters import UnsupportedError
from autotune.models.tflite.call import TfliteCall, converts
from autotune.models.tflite.tensors import FEW_BITS
from autotune.ops import Array
from autotune.ops.dtypes import UINT8
from autotune.ops.operators.nbits import packed

_LEAST_BLOCK = 16


def bias_of(call: TfliteCall, index: int, x: int = 0) -> Value | None:
    """An integer bias counts in the steps of the sums, whatever scale it states. The weights are input 1."""
    if not call.has(index):
        return None
    if call.tensor(index).dtype.is_float:
        return call.real(index)
    steps = call.tensor(x).steps()[0].astype(np.float64) * call.tensor(1).steps()[0].ravel()
    return np.asarray(call.constant(index, "bias").ravel() * steps, np.float32)


def check_scales(call: TfliteCall, x: int = 0) -> None:
    """A product's integers mean nothing without them."""
    for tensor in (call.tensor(x), call.tensor(1), call.result):
        if not tensor.dtype.is_float and not tensor.is_quantised:
            raise tensor.fault("has no scale")


def is_dynamic(call: TfliteCall, integers: Sequence[Array] | None) -> bool:
    """Whether floats meet signed bytes with a scale for the tensor or for each output, which is axis 0."""
    if not integers or not call.tensor(0).dtype.is_float:
        return False
    values, scales, zeros = integers
    return values.dtype == np.int8 and not zeros.any() and scales.size == len(np.atleast_1d(scales))


def dynamic_product(build: Builder, op: str, x: Value, integers: Sequence[Array], **window: Any) -> Value:
    """Each row, or each image of a batch, is rounded to bytes that span its values and 0."""
    (values, scales, _), (count, *others) = integers, build.shape(x)
    along = (1, -1, *[1] * (len(others) - 1))
    if count == 1:
        q, scale, zero = formulas.in_bytes_by_range(build, x)
        sums = build.integer_product(op, q, values, zero, **window)
        return build.add("mul", sums, build.add("mul", scales.reshape(along), scale))
    axes = range(1, len(others) + 1)
    low, high = build.add("clip", build.reduce(x, "min", axes), max=0), build.add("relu", build.reduce(x, "max", axes))
    scale = build.add("clip", build.add("div", build.add("sub", high, low), 255), min=np.finfo(np.float32).tiny)
    zero = build.add("round", build.add("div", build.add("neg", low), scale))
    if padding := window.pop("padding", ()):  # which is each image's own zero point
        x = build.pad(x, (0, 0, *padding[:2]), (0, 0, *padding[2:]), "constant", 0)
    sums = build.integer_product(op, build.quantize(x, scale, zero, UINT8), values, np.zeros(()), **window)
    totals = values.reshape(len(values), -1).sum(1, np.int64).reshape(along)
    centred = build.add("sub", sums, build.add("mul", zero, totals))
    return build.add("mul", build.add("mul", centred, scale), scales.reshape(along))


def _by_blocks(build: Builder, x: Value, blocks: Sequence[Array], bits: int) -> Value:
    """The weights stay packed."""
    values, scales, zeros = blocks
    (outputs, count, block), middle = values.shape, 2 ** (bits - 1)
    least = -middle if values.dtype == np.int8 else 0
    codes = packed(values.reshape(outputs, -1), bits, count * block, least).reshape(outputs, count, -1)
    zeros = zeros[..., 0] - least
    weights = codes, scales[..., 0], *([] if (zeros == middle).all() else [zeros])
    return build.nbits_product(build.reshape(x, (-1, count * block)), weights, bits=bits, block=block)


@converts("FULLY_CONNECTED")
def _dense(build: Builder, call: TfliteCall) -> Value:
    if call.get("WeightsFormat"):
        raise UnsupportedError("with shuffled weights")
    check_scales(call)
    x, bias, blocks = call[0], bias_of(call, 2), call.in_blocks(1)
    if blocks and not blocks[0].shape[2] % _LEAST_BLOCK:
        y = _by_blocks(build, x, blocks, FEW_BITS.get(call.tensor(1).type, 8))
    elif (integers := call.integers(1, (0, 1))) and is_dynamic(call, integers):
        y = dynamic_product(build, "dense", build.reshape(x, (-1, integers[0].shape[1])), integers)
    else:
        weights = call.dequantised(integers) if integers else call[1]
        y = build.add("dense", build.reshape(x, (-1, build.shape(weights)[1])), weights)
    y = y if bias is None else build.add("add", y, build.reshape(bias, (-1,)))
    return build.reshape(y, (*build.shape(x)[:-1], build.shape(y)[1])) if call.get("KeepNumDims") else y


@converts("BATCH_MATMUL")
def _matmul(build: Builder, call: TfliteCall) -> Value:
    a, order = call[0], list(range(len(call.tensor(1).shape)))
    integers = call.integers(1, [*order[:-2], *order[-2:][:: -1 if call.get("AdjY") else 1]])
    b = call.dequantised(integers) if integers else formulas.exchanged(build, call[1]) if call.get("AdjY") else call[1]
    return build.add("matmul", formulas.exchanged(build, a) if call.get("AdjX") else a, b)
