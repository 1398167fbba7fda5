"""Convolutions, pools and resizing, with MediaPipe's custom ones."""

import math
import struct
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Builder, Span, Value
from autotune.models.converters import UnsupportedError
from autotune.models.files import check_node_count
from autotune.models.layered.call import LayerBuilder
from autotune.models.layered.windows import check_padded, deconvolve
from autotune.models.tflite.call import CHANNELS_FIRST, TfliteCall, converts, moves, spatial
from autotune.models.tflite.converters.products import bias_of, check_scales, dynamic_product, is_dynamic
from autotune.models.windows import halved, resize, resize_by_steps, same_totals, size_ratio, spans
from autotune.ops.dims import are_fixed, is_likely, most
from autotune.ops.operators.quantisation import centred
from autotune.ops.shapes import CHANNELS_LAST

_SAME = 0
_CUSTOM_SAME = 1  # a custom operator's options are a structure of the C interface, which counts from "unknown"


def _pair(call: TfliteCall, option: str, default: int = 0) -> list[int]:
    """The option's name has `{}` for the axis."""
    return [call.positive(option.format(axis), default) for axis in "HW"]


def _window(build: Builder, call: TfliteCall, x: Value, span: Sequence[int]) -> dict[str, Any]:
    stride = _pair(call, "Stride{}")
    totals = same_totals(build.shape(x)[2:], span, stride) if call.get("Padding") == _SAME else (0, 0)
    check_padded(build, x, padding := halved(totals, odd_after=True))
    return {"stride": stride, "padding": (*padding.before, *padding.after)}


@converts(spatial("CONV_2D DEPTHWISE_CONV_2D"))
def _conv(build: Builder, call: TfliteCall) -> Value:
    check_scales(call)
    is_depthwise = call.layer.kind != "CONV_2D"
    x, order, bias = call[0], (3, 0, 1, 2) if is_depthwise else (0, 3, 1, 2), bias_of(call, 2)
    integers = call.integers(1, order)
    shape = [call.tensor(1).shape[axis] for axis in order]
    dilation = _pair(call, "Dilation{}Factor", 1)
    window = _window(build, call, x, spans(shape[2:], dilation))
    window |= {"dilation": dilation, "groups": build.shape(x)[1] // shape[1]}
    if integers and is_dynamic(call, integers) and not is_depthwise:
        y = dynamic_product(build, "conv2d", x, integers, **window)
    elif integers and call.tensor(0).is_quantised:
        y = build.add("conv2d", x, call.dequantised(integers), **window)
    else:
        y = build.add("conv2d", x, call.constant(1, "weights").transpose(order), **window)
    return y if bias is None else build.add("add", y, build.per_channel(bias, y))


@converts("CONV_3D")
def _conv_of_volumes(build: Builder, call: TfliteCall) -> Value:
    """A sum, with a convolution of planes for each plane of the filters."""
    x, filters = call[0], call.constant(1, "weights").transpose(0, 4, 3, 1, 2)
    (batch, depth, *plane), stride = build.shape(x), call.positive("StrideD")
    apart, dilation = call.positive("DilationDFactor", 1), _pair(call, "Dilation{}Factor", 1)
    (span,) = spans([len(filters)], [apart])
    if call.get("Padding") == _SAME:
        (before,), (after,) = halved(same_totals([depth], [span], [stride]), odd_after=True)
        x = build.pad(x, (0, before, 0, 0, 0), (0, after, 0, 0, 0), "constant", 0)
    if not is_likely(span, build.shape(x)[1]):
        raise build.misfit("its window is larger than its input")
    check_node_count(len(build.graph.nodes) + 8 * len(filters))
    count, terms = (build.shape(x)[1] - span) // stride + 1, []
    for tap, weights in enumerate(filters):
        images = build.reshape(build.take(x, 1, Span(tap * apart, count, stride)), (batch * count, *plane))
        images = build.transpose(images, CHANNELS_FIRST)
        window = _window(build, call, images, spans(weights.shape[2:], dilation))
        terms.append(build.add("conv2d", images, weights, dilation=dilation, **window))
    terms += [build.per_channel(call[2], terms[0])] if call.has(2) else []
    y = build.transpose(reduce(partial(build.add, "add"), terms), CHANNELS_LAST)
    return build.reshape(y, (batch, count, *build.shape(y)[1:]))


def _spread_out(
    build: LayerBuilder, call: TfliteCall, source: int, stride: Sequence[int], size: Sequence[int], is_same: bool
) -> Value:
    """The transpose of the convolution that would take an image of `size`. The bias follows the other inputs."""
    check_scales(call, source)
    x, order, scales = call[source], (3, 0, 1, 2), None
    weights, bias = call.constant(1, "weights").transpose(order), bias_of(call, max(source, 1) + 1, source)
    if isinstance(bias, str):
        raise UnsupportedError("with computed bias")
    if call.tensor(source).is_quantised and (integers := call.integers(1, order)):
        is_by_output = integers[1].size in (1, math.prod(integers[1].shape[:2]) // len(np.atleast_1d(integers[1])))
        if is_by_output and integers[0].itemsize == 1 and (steps := centred(integers[0], integers[2])).dtype == np.int8:
            weights, scales = steps, np.resize(integers[1], steps.shape[1])
    if any(length < 1 for length in size):
        raise build.misfit("it leaves no output")
    totals = same_totals(size, weights.shape[2:], stride) if is_same else (0, 0)
    crop = [most(total, 0) // 2 for total in totals]
    geometry = {"stride": stride, "dilation": (1, 1), "groups": 1, "crop": crop, "size": size, "scales": scales}
    return deconvolve(build, x, weights, None if bias is None else bias.ravel(), **geometry)


@converts(spatial("TRANSPOSE_CONV"))
def _conv_transpose(build: LayerBuilder, call: TfliteCall) -> Value:
    _, rows, columns, _ = call.numbers(0)
    return _spread_out(build, call, 2, _pair(call, "Stride{}"), (rows, columns), call.get("Padding") == _SAME)


def _custom(call: TfliteCall, count: int) -> tuple[bool, list[list[int]]]:
    """Whether the padding is SAME, and the pairs that follow it, which have the width first."""
    if len(call.layer.custom) < 4 + 8 * count:
        raise call.layer.malformed("its options are cut off")
    padding, *numbers = struct.unpack_from(f"<{1 + 2 * count}i", call.layer.custom)
    if min(numbers) < 1:
        raise call.layer.malformed(f"it has a stride or a window of {min(numbers)}")
    return padding == _CUSTOM_SAME, [numbers[place : place + 2][::-1] for place in range(0, 2 * count, 2)]


@converts(spatial("custom:Convolution2DTransposeBias"))
def _conv_transpose_with_bias(build: LayerBuilder, call: TfliteCall) -> Value:
    is_same, (stride,) = _custom(call, 1)
    images = build.shape(call.stored(0)), call.tensor(0).shape, call.result.shape
    sizes = zip(*(shape[1:3] for shape in images), stride, strict=True)
    return _spread_out(build, call, 0, stride, [out + (now - was) * step for now, was, out, step in sizes], is_same)


@converts(spatial(moves("MAX_POOL_2D AVERAGE_POOL_2D"), "L2_POOL_2D"))
def _pool(build: Builder, call: TfliteCall) -> Value:
    x, kernel = call[0], [call.positive("FilterHeight"), call.positive("FilterWidth")]
    window = _window(build, call, x, kernel) | {"kernel": kernel}
    if call.layer.kind == "MAX_POOL_2D":
        return build.add("max_pool2d", x, **window)
    if call.layer.kind == "AVERAGE_POOL_2D":
        return build.add("avg_pool2d", x, count_include_pad=False, **window)
    return build.add("sqrt", build.add("avg_pool2d", build.add("mul", x, x), count_include_pad=False, **window))


def _tiles(build: LayerBuilder, call: TfliteCall) -> tuple[list[int], Value]:
    """The window of a pool that says where its maxima lay, and the number of each place in it."""
    _, (stride, kernel) = _custom(call, 2)
    if stride != kernel:
        raise UnsupportedError("with windows that overlap")
    build.charge(4 * math.prod(kernel))
    return kernel, np.arange(math.prod(kernel), dtype=np.float32).reshape(1, -1, 1, 1, 1)


@converts(spatial("custom:MaxPoolingWithArgmax2D"))
def _pool_with_places(build: LayerBuilder, call: TfliteCall) -> Sequence[Value]:
    x, ((rows, columns), _) = call[0], _tiles(build, call)
    batch, channels, height, width = build.shape(x)
    if height % rows or width % columns:
        raise UnsupportedError("with windows that do not fill the image")
    y = build.add("max_pool2d", x, kernel=(rows, columns))
    tiles = build.reshape(x, (batch, channels, height // rows, rows, width // columns, columns))
    is_largest = build.add("equal", tiles, formulas.unsqueeze(build, y, [3, 5]))
    return y, build.reshape(formulas.place_of(build, is_largest, [3, 5]), build.shape(y))


@converts(spatial("custom:MaxUnpooling2D"))
def _unpool(build: LayerBuilder, call: TfliteCall) -> Value:
    (rows, columns), numbers = _tiles(build, call)
    x, places = (formulas.unsqueeze(build, value, [1]) for value in (call[0], call[1]))
    batch, _, _, height, width = build.shape(x)
    spread = build.add("keep_if", x, build.add("equal", build.add("floor", places), numbers))
    return formulas.depth_to_space(
        build, build.reshape(spread, (batch, -1, height, width)), rows, columns, channels_first=False
    )


@converts(moves(spatial("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")))
def _resize(build: LayerBuilder, call: TfliteCall) -> Value:
    x, size, corners, centres = call[0], call.numbers(1), call.get("AlignCorners"), call.get("HalfPixelCenters")
    mode, pairs = "linear" if "BILINEAR" in call.layer.kind else "nearest", zip(size, build.shape(x)[2:], strict=True)
    if corners and centres:
        raise UnsupportedError("with both aligned corners and half-pixel centres")
    if any(length < 1 for length in size):
        raise build.misfit("it leaves no output")
    build.charge(32 * sum(size))
    method: dict[str, Any] = {"coordinates": "align_corners" if corners else "half_pixel" if centres else "asymmetric"}
    if mode == "nearest" and (corners or centres):
        method = method | {"rounding": "round_prefer_ceil"} if corners else {"coordinates": "tf_half_pixel_for_nn"}
    if not are_fixed(*size, *build.shape(x)[2:]):
        return resize_by_steps(build, x, size, [size_ratio(*pair) for pair in pairs], mode, **method)
    steps = [(old - 1) / max(new - 1, 1) if corners else old / new for new, old in pairs]
    return resize(build, x, steps, size=size, mode=mode, **method)
