"""Convolutions, pools and resizing."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Value
from autotune.models.converters import UnsupportedError
from autotune.models.layered import windows
from autotune.models.layered.call import LayerBuilder, LayerCall
from autotune.models.layered.layer import Layer
from autotune.models.tnn.converters.table import converts, numbers, with_rank
from autotune.models.windows import Padding, halved, resize_by_steps, same_totals, spans
from autotune.ops.dims import most

_WRITTEN, _SAME, _VALID, _FULL, _TORCH = -1, 0, 1, 2, 3
_ACTIVATIONS = {0: "", 1: "relu", 2: "relu6", 256: "silu"}


def _pair(layer: Layer, position: int, default: int = 0) -> tuple[int, int]:
    return layer.positive(position, default), layer.positive(position + 1, default)


def _padding(
    build: LayerBuilder, x: Value, pad_type: int, written: Padding, span: Sequence[int], stride: Sequence[int]
) -> tuple[Value, Padding]:
    """The padding, and `x` less its first rows and columns where SAME comes out negative."""
    if pad_type in (_WRITTEN, _TORCH):
        return x, written
    if pad_type == _VALID:
        return x, Padding((0, 0), (0, 0))
    if pad_type != _SAME:
        raise UnsupportedError(f"with pad type {pad_type}")
    totals = same_totals(build.shape(x)[2:], span, stride)
    x = build.pad(x, (0, 0, *(-(most(-total, 0) // 2) for total in totals)), (0, 0, 0, 0), "constant", 0)
    return x, halved(totals, odd_after=True)


def _activated(build: LayerBuilder, layer: Layer, x: Value) -> Value:
    if layer.integer(13) not in _ACTIVATIONS:
        raise UnsupportedError(f"with activation {layer.integer(13)}")
    return formulas.unary(build, name, x) if (name := _ACTIVATIONS[layer.integer(13)]) else x


def _groups(build: LayerBuilder, layer: Layer, x: Value) -> tuple[int, int, int]:
    """The groups, the inputs of each, and all outputs. A file's own count of inputs is not reliable."""
    groups, outputs, channels = layer.positive(0), layer.positive(2), build.shape(x)[1]
    if channels % groups or outputs % groups:
        raise build.misfit(f"{groups} groups do not divide its {channels} inputs and {outputs} outputs")
    return groups, channels // groups, outputs


def _convolve(build: LayerBuilder, call: LayerCall, layer: Layer, x: Value, written: Padding) -> Value:
    (_, depth, outputs), kernel = _groups(build, layer, x), _pair(layer, 3)
    stride, dilation = _pair(layer, 5), _pair(layer, 11, 1)
    x, padding = _padding(build, x, layer.integer(10), written, spans(kernel, dilation), stride)
    weights = call.weights.filters("weights", (outputs, depth, *kernel), x)
    y = windows.convolve(build, x, weights, stride, dilation, padding)
    if layer.integer(9):
        bias = call.weights.shifts("bias", (outputs,), None, activated=call.activated or bool(layer.integer(13)))
        y = build.add("add", y, build.per_channel(bias, y))
    return _activated(build, layer, y)


@converts("Convolution")
def _convolution(build: LayerBuilder, call: LayerCall) -> Value:
    pads = call.layer.integer(7), call.layer.integer(8)
    return _convolve(build, call, call.layer, with_rank(build, call[0], 4), Padding(pads, pads))


@converts("Convolution1D")
def _line_convolution(build: LayerBuilder, call: LayerCall) -> Value:
    """Its parameters are moved to where a convolution over one row has them."""
    layer, (batch, channels, width) = call.layer, build.shape(with_rank(build, call[0], 3))
    places = (0, 1, 2, 4, 6, 7, 8, 9, 10, 12, 13)
    settings = {3: "1", 5: "1"} | {new: layer.settings[old] for old, new in enumerate(places) if old in layer.settings}
    x, written = (
        build.reshape(call[0], (batch, channels, 1, width)),
        Padding((0, layer.integer(6)), (0, layer.integer(5))),
    )
    y = _convolve(build, call, replace(layer, settings=settings), x, written)
    return build.reshape(y, (*build.shape(y)[:2], -1))


@converts("Deconvolution")
def _deconvolution(build: LayerBuilder, call: LayerCall) -> Value:
    layer, x = call.layer, with_rank(build, call[0], 4)
    (groups, depth, outputs), kernel = _groups(build, layer, x), _pair(layer, 3)
    stride, dilation, pad_type = _pair(layer, 5), _pair(layer, 11, 1), layer.integer(10)
    size, crop = [], []
    for axis, (length, step, span) in enumerate(zip(build.shape(x)[2:], stride, spans(kernel, dilation), strict=True)):
        full = (length - 1) * step + span
        lengths = {_WRITTEN: full - 2 * layer.integer(7 + axis), _SAME: length * step, _TORCH: length * step}
        lengths |= {_VALID: max(full, length * step), _FULL: length * step - (step + span - 2)}
        if pad_type not in lengths:
            raise UnsupportedError(f"with pad type {pad_type}")
        size.append(lengths[pad_type])
        crop.append((max(full - size[-1], 0) + (pad_type == _TORCH)) // 2)
    if min(size) < 1:
        raise build.misfit("its padding leaves no output")
    terms = depth * max(math.prod(kernel) / math.prod(stride), 1)
    weights = call.weights.filters("weights", (groups * depth, outputs // groups, *kernel), x, terms=terms)
    activated = call.activated or bool(layer.integer(13))
    bias = call.weights.shifts("bias", (outputs,), None, activated=activated) if layer.integer(9) else None
    y = windows.deconvolve(
        build, x, weights, bias, stride=stride, dilation=dilation, groups=groups, crop=crop, size=size
    )
    return _activated(build, layer, y)


@converts("Pooling")
def _pooling(build: LayerBuilder, call: LayerCall) -> Value:
    layer, x, kind = call.layer, with_rank(build, call[0], 4), call.choice(0, ("max", "mean"), "pooling type")
    shape, stated = build.shape(x), (layer.integer(1), layer.integer(2))
    if layer.integer(11):
        return call.weights.equate(windows.adaptive_pool(build, x, kind, _pair(layer, 12)), x)
    indices, pads, pad_type = (
        (layer.integer(7, -1), layer.integer(8, -1)),
        (layer.integer(5), layer.integer(6)),
        layer.integer(9, -1),
    )
    if stated == (0, 0) and indices == (-1, -1) and pads == (0, 0):
        return build.reduce(x, kind, (2, 3))
    kernel = [(stated[i] or shape[2 + i]) if indices[i] == -1 else shape[indices[i]] for i in (0, 1)]
    stride, round_up = _pair(layer, 3), pad_type in (_WRITTEN, _TORCH) and layer.integer(10) == 1
    y, padding = _padding(build, x, pad_type, Padding(pads, pads), kernel, stride)
    y = windows.pool(build, y, kind, kernel, stride, padding, round_up=round_up, count_padding=False)
    return y if all(stated) and indices == (-1, -1) else call.weights.equate(y, x)


@converts("Upsample")
def _upsample(build: LayerBuilder, call: LayerCall) -> Value:
    layer, x = call.layer, with_rank(build, call[0], 4)
    mode, image = call.choice(0, (None, "nearest", "linear", "cubic"), "mode"), build.shape(x)[2:]
    corners = layer.integer(3) != 0
    if len(call.inputs) > 1:
        size = numbers(call, -1)[-2:]
    elif layer.integer(4) > 0:
        size = list(_pair(layer, 4))
    else:
        scales = [layer.real(1), layer.real(2)]
        size = [math.floor(float(length) + 0.5) for length in np.multiply(image, scales, dtype=np.float32)]
        corners &= layer.integer(3) > 0 or min(scales) < 1  # left unset, it is on for shrinking
    if min(size) < 1:
        raise build.misfit("it leaves no output")
    if tuple(size) == image:
        return x
    return resize_by_steps(build, x, size, np.divide(size, image).tolist(), mode, corners=corners)
