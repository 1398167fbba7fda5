"""Quantised weights whose input is scaled as the model runs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Builder, Value
from autotune.models.converters import UnsupportedError
from autotune.models.onnx.call import OnnxCall, contrib, converts
from autotune.models.onnx.converters.recurrent import in_our_order, recurrent_layer
from autotune.models.onnx.converters.windows import as_before, as_image, geometry
from autotune.models.onnx.scales import Quantised
from autotune.ops.dtypes import FP32, INT32
from autotune.ops.operators.quantisation import centred

_EXACT_TERMS = 256  # 256 · 255² is below 2^24


@converts("DynamicQuantizeLinear")
def _quantize(build: Builder, call: OnnxCall) -> Sequence[Value]:
    return formulas.in_bytes_by_range(build, call[0])


def _sums(build: Builder, a: Value, a_zero: Value, b: Value, b_zero: Value) -> Value:
    """(a − its zero point) · (b − its zero point), exactly, in int32."""
    if not isinstance(b, str) and not isinstance(b_zero, str) and b.ndim == 2 and not build.shape(a_zero):
        rows = build.reshape(a, (-1, build.shape(a)[-1]))
        y = build.integer_product("matmul", rows, centred(b, b_zero), a_zero)
        return build.reshape(y, (*build.shape(a)[:-1], -1))
    a, b = build.add("sub", a, a_zero), build.add("sub", b, b_zero)
    axes = len(build.shape(a)) - 1, max(len(build.shape(b)) - 2, 0)
    if (depth := build.shape(a)[axes[0]]) != build.shape(b)[axes[1]]:
        raise build.misfit(f"cannot multiply rows of {depth} by columns of {build.shape(b)[axes[1]]}")
    runs = (range(depth)[first : first + _EXACT_TERMS] for first in range(0, depth, _EXACT_TERMS))
    parts = [formulas.matmul(build, build.take(a, axes[0], run), build.take(b, axes[1], run)) for run in runs]
    build.arithmetic = INT32
    y = build.cast(reduce(partial(build.add, "add"), parts), INT32)
    build.arithmetic = FP32
    return y


@converts("MatMulInteger")
def _matmul(build: Builder, call: OnnxCall) -> Value:
    a, b = Quantised.input(build, call, 0, -2), Quantised.input(build, call, 1, -1)
    return _sums(build, call[0], a.zero(2), call[1], b.zero(3))


@converts("ConvInteger")
def _conv(build: Builder, call: OnnxCall) -> Value:
    zero, weights_zero = Quantised.input(build, call, 0).zero(2), Quantised.input(build, call, 1, 0).zero(3)
    if isinstance(weights := call[1], str) or isinstance(weights_zero, str):
        raise UnsupportedError("with computed weights")
    x, filters = as_image(build, call[0]), np.asarray(as_image(build, centred(weights, weights_zero)))
    window = geometry(call, build.shape(x)[2:], filters.shape[2:])
    y = build.integer_product("conv2d", x, filters, zero, groups=call.get("group", 1), **window)
    return as_before(build, call, y)


def _scaled(build: Builder, sums: Value, scales: Sequence[Value], bias: Value | None) -> Value:
    y = build.add("mul", sums, build.add("mul", *scales))
    return y if bias is None else build.add("add", y, bias)


@converts(*contrib("DynamicQuantizeMatMul"))
def _dynamic_matmul(build: Builder, call: OnnxCall) -> Value:
    (a, scale, zero), b = formulas.in_bytes_by_range(build, call[0]), Quantised.input(build, call, 1, -1)
    return _scaled(build, _sums(build, a, zero, call[1], b.zero(3)), (b.scale(2), scale), call.optional(4))


@converts(*contrib("MatMulIntegerToFloat"))
def _matmul_to_float(build: Builder, call: OnnxCall) -> Value:
    """Both scales broadcast to the result: onnxruntime's fusion may have exchanged them."""
    a, b = Quantised.input(build, call, 0, -2), Quantised.input(build, call, 1, -1)
    sums = _sums(build, call[0], a.zero(4), call[1], b.zero(5))
    scales = [replace(x, shape=build.shape(sums), axis=-1).scale(index) for x, index in ((b, 3), (a, 2))]
    return _scaled(build, sums, scales, call.optional(6))


@converts(*contrib("DynamicQuantizeLSTM"))
def _lstm(build: Builder, call: OnnxCall) -> Sequence[Value]:
    """The input is rounded as in onnxruntime. The state, which that rounds too at every step, stays in floats."""
    call, matrices = replace(call, op="LSTM"), []
    for index, place in ((1, 8), (2, 10)):
        for at in (index, place, place + 1):
            call.constant(at, "weights")
        count, _, rows = build.shape(call[index])
        # One scale for each direction, or for each of its gates' rows.
        tensor = replace(Quantised.input(build, call, index, 0), shape=(count, rows))
        tensor = replace(tensor, axis=1, block=1) if len(build.shape(call[place])) == 2 else tensor
        tables = (np.broadcast_to(x, (count, rows))[..., None] for x in (tensor.scale(place), tensor.zero(place + 1)))
        matrices.append(build.dequantize(*(in_our_order(call, x) for x in (np.swapaxes(call[index], 1, 2), *tables))))
    return recurrent_layer(build, call, build.dequantize(*formulas.in_bytes_by_range(build, call[0])), *matrices)
