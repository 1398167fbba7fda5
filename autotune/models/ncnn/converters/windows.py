"""Convolutions, pools and resizing. A window over a line is read as one over an image of a single row."""

import math

import numpy as np

from autotune.models.builder import Value
from autotune.models.converters import UnsupportedError
from autotune.models.layered import windows
from autotune.models.layered.call import LayerBuilder, LayerCall
from autotune.models.layered.layer import Layer
from autotune.models.ncnn.converters import quantised
from autotune.models.ncnn.converters.elementwise import add_bias, fused_activation
from autotune.models.ncnn.converters.table import converts, with_rank
from autotune.models.ncnn.expressions import evaluate
from autotune.models.ncnn.layout import CONVOLUTIONS, DECONVOLUTIONS, OPEN
from autotune.models.windows import Padding, halved, resize_by_steps, same_totals, scaled_size, size_ratio, spans
from autotune.ops import Shape
from autotune.ops.attributes import read_real

_SAME_UPPER, _SAME_LOWER = -233, -234


def _is_line(layer: Layer) -> bool:
    return layer.kind.endswith("1D")


def _pair(layer: Layer, key: int, default: int) -> tuple[int, int]:
    """For rows and columns. The rows' parameter is the columns' plus ten, and defaults to it."""
    columns = layer.positive(key, default)
    return 1 if _is_line(layer) else layer.positive(key + 10, columns), columns


def _written_padding(layer: Layer, *keys: int) -> Padding:
    """The keys are those of left, top, right and bottom."""
    left = layer.integer(keys[0])
    top, right = layer.integer(keys[1], left), layer.integer(keys[2], left)
    if _is_line(layer):
        return Padding((0, left), (0, right))
    return Padding((top, left), (layer.integer(keys[3], top), right))


def _as_image(build: LayerBuilder, call: LayerCall) -> Value:
    shape = build.shape(call[0])
    if _is_line(call.layer):
        batch, channels, width = build.shape(with_rank(build, call[0], 3))
        return build.reshape(call[0], (batch, channels, 1, width))
    if len(shape) == 2:  # the result of a global pool, whose values are channels
        return build.reshape(call[0], (*shape, 1, 1))
    return with_rank(build, call[0], 4)


def _as_before(build: LayerBuilder, call: LayerCall, y: Value) -> Value:
    batch, channels, *image = build.shape(y)
    if _is_line(call.layer):
        return build.reshape(y, (batch, channels, -1))
    is_vector = len(build.shape(call[0])) == 2 and image == [1, 1] and call.layer.kind == "Convolution"
    return build.reshape(y, (batch, channels)) if is_vector else y


def _filter_shape(build: LayerBuilder, layer: Layer, x: Value) -> tuple[int, Shape]:
    """The groups, and the weights' shape: outputs, inputs of a group, rows, columns."""
    groups = layer.positive(7, 1) if "DepthWise" in layer.kind else 1
    outputs, kernel, channels = layer.positive(0), _pair(layer, 1, 0), build.shape(x)[1]
    depth, rest = divmod(layer.positive(6), outputs * math.prod(kernel))
    if rest or outputs % groups:
        raise layer.malformed(f"{layer.integer(6)} weights do not make {outputs} filters of {kernel[0]}x{kernel[1]}")
    if depth * groups != channels:
        raise build.misfit(f"its weights take {depth * groups} channels, not {channels}")
    return groups, (outputs, depth, *kernel)


@converts(*CONVOLUTIONS)
def _convolution(build: LayerBuilder, call: LayerCall) -> Value:
    layer, x = call.layer, _as_image(build, call)
    if layer.integer(19):
        raise UnsupportedError("with computed weights")
    _, shape = _filter_shape(build, layer, x)
    dilation, stride = _pair(layer, 2, 1), _pair(layer, 3, 1)
    before, after = _written_padding(layer, 4, 14, 15, 16)
    if layer.integer(4) in (_SAME_UPPER, _SAME_LOWER):
        totals = same_totals(build.shape(x)[2:], spans(shape[2:], dilation), stride)
        before, after = halved(totals, odd_after=layer.integer(4) == _SAME_UPPER)
    x, step = quantised.rounded_input(build, call, x)
    if value := layer.real(18):  # in an int8 layer it is a byte
        value = int(value) * step if step else value
        x, before, after = build.pad(x, (0, 0, *before), (0, 0, *after), "constant", value), (0, 0), (0, 0)
    weights = quantised.filters(build, call, shape, x)
    y = windows.convolve(build, x, weights, stride, dilation, Padding(before, after))
    y = add_bias(build, call, y, shape[0]) if layer.integer(5) else y
    return _as_before(build, call, quantised.output(build, call, fused_activation(build, call, y)))


@converts(*DECONVOLUTIONS)
def _deconvolution(build: LayerBuilder, call: LayerCall) -> Value:
    layer, x = call.layer, _as_image(build, call)
    if layer.integer(28):
        raise UnsupportedError("with computed weights")
    groups, (outputs, depth, *kernel) = _filter_shape(build, layer, x)
    dilation, stride = _pair(layer, 2, 1), _pair(layer, 3, 1)
    extra = 0 if _is_line(layer) else layer.integer(19, layer.integer(18)), layer.integer(18)
    stated = 1 if _is_line(layer) else layer.integer(21, layer.integer(20)), layer.integer(20)
    reach, image = spans(kernel, dilation), build.shape(x)[2:]
    full = [(image[i] - 1) * stride[i] + reach[i] + extra[i] for i in (0, 1)]
    before, after = _written_padding(layer, 4, 14, 15, 16)
    if max(*before, *after) <= 0:
        totals = [full[i] - stated[i] for i in (0, 1)] if min(stated) > 0 else [0, 0]
        before, after = halved(totals, odd_after=_SAME_LOWER not in (*before, *after))
    size = [full[i] - before[i] - after[i] for i in (0, 1)]
    if min(size) < 1 or min(*before, *after) < 0:
        raise build.misfit("its padding leaves no output")

    terms = depth * max(math.prod(kernel) / math.prod(stride), 1)
    weights = call.weights.filters("weights", (groups, outputs // groups, depth, *kernel), x, terms=terms)
    weights = weights.swapaxes(1, 2).reshape(groups * depth, outputs // groups, *kernel)
    activated = call.activated or bool(layer.integer(9))
    bias = call.weights.shifts("bias", (outputs,), None, activated=activated) if layer.integer(5) else None
    y = windows.deconvolve(
        build, x, weights, bias, stride=stride, dilation=dilation, groups=groups, crop=before, size=size
    )
    return _as_before(build, call, fused_activation(build, call, y))


@converts("Pooling", "Pooling1D")
@quantised.keeps_bytes
def _pooling(build: LayerBuilder, call: LayerCall) -> Value:
    layer, x, kind = call.layer, _as_image(build, call), call.choice(0, ("max", "mean"), "pooling type")
    batch, channels, *image = build.shape(x)
    if layer.integer(4):
        return build.reshape(build.reduce(x, kind, (2, 3)), (batch, channels))
    if layer.integer(7):
        stated = 1 if _is_line(layer) else layer.integer(18, layer.integer(8)), layer.integer(8)
        size = [old if new == OPEN else new for old, new in zip(image, stated, strict=True)]
        return _as_before(build, call, call.weights.equate(windows.adaptive_pool(build, x, kind, size), x))
    kernel, stride, padding = _pair(layer, 1, 0), _pair(layer, 2, 1), _written_padding(layer, 3, 13, 14, 15)
    mode, counted = call.choice(5, ("full", "valid", "upper", "lower"), "pad mode"), bool(layer.integer(6))
    if mode in ("upper", "lower"):  # ncnn's average leaves out only the padding that the file writes
        same = halved(same_totals(image, kernel, stride), odd_after=mode == "upper")
        if kind == "max" or counted or not np.any(padding):
            padding, counted = same, True
        else:
            before, after = np.pad(np.subtract(same, padding), [(0, 0), (2, 0)]).tolist()
            x = build.pad(x, before, after, "constant", 0)
    y = windows.pool(build, x, kind, kernel, stride, padding, round_up=mode == "full", count_padding=counted)
    return _as_before(build, call, y)


@converts("Interp")
def _interp(build: LayerBuilder, call: LayerCall) -> Value:
    layer, shape = call.layer, build.shape(call[0])
    mode = call.choice(0, (None, "nearest", "linear", "cubic"), "resize type")
    x = build.reshape(call[0], (*shape, 1, 1)) if len(shape) == 2 else with_rank(build, call[0], 4)
    image, scales = build.shape(x)[2:], [layer.real(1, 1), layer.real(2, 1)]
    size = [layer.integer(3), layer.integer(4)]
    if 9 in layer.settings:
        size = [image[0], *evaluate(layer.settings[9], list(map(build.shape, call.operands)))[::-1]][-2:]
    elif layer.integer(5):
        size = [1, *build.shape(call[1])[1:]][-2:]
    stated = size
    if 0 in stated:
        size = list(map(scaled_size, image, map(read_real, scales)))
    by_size = [stated[i] or (mode == "linear" and size[i] == image[i]) for i in (0, 1)]
    scales = [size_ratio(size[i], image[i]) if by_size[i] else read_real(scales[i]) for i in (0, 1)]
    if len(shape) == 3:  # each row is resized by itself
        size[0], scales[0] = image[0], 1
    if any(length < 1 for length in size):
        raise build.misfit("it leaves no output")
    if tuple(size) == image and (mode != "cubic" or scales == [1, 1]):
        y = x
    elif len(shape) == 2:
        y = build.expand(x, (*shape, *size))
    elif mode == "nearest":
        y = resize_by_steps(build, x, size, scales, mode)
    else:  # only these positions are worked out in double precision
        y = build.add(
            "resize",
            x,
            size=size,
            scales=scales,
            mode=mode,
            coordinates="align_corners" if layer.integer(6) else "half_pixel",
        )
    return build.reshape(y, (shape[0], *size)) if len(shape) == 3 else y
