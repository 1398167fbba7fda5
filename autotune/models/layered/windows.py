"""Windows over images, once a format's own rules have given the padding and the size of the result."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.models.builder import Builder, Value
from autotune.models.converters import UnsupportedError
from autotune.models.layered.call import LayerBuilder
from autotune.models.windows import Padding, conv_transpose, spans
from autotune.ops import Array
from autotune.ops.operators.window import Slide
from autotune.ops.shapes import check_size

_LOWEST = float(np.finfo(np.float32).min)
_MOST_BINS = 256


def check_padded(build: Builder, x: Value, padding: Padding) -> None:
    """A large stride can hide a vast padding behind a small result."""
    batch, channels, *image = build.shape(x)
    check_size((batch, channels, *map(sum, zip(image, *padding, strict=True))))


def convolve(
    build: Builder, x: Value, weights: Value, stride: Sequence[int], dilation: Sequence[int], padding: Padding
) -> Value:
    check_padded(build, x, padding)
    groups, amounts = build.shape(x)[1] // build.shape(weights)[1], (*padding.before, *padding.after)
    return build.add("conv2d", x, weights, stride=stride, dilation=dilation, padding=amounts, groups=groups)


def deconvolve(build: LayerBuilder, x: Value, weights: Array, bias: Array | None, **geometry: Any) -> Value:
    """`conv_transpose`, whose filters grow with the stride and the dilation."""
    reach = map(sum, zip(spans(weights.shape[2:], geometry["dilation"]), geometry["stride"], strict=True))
    build.charge(4 * math.prod((*weights.shape[:2], *reach)))  # they are copied several times
    return conv_transpose(build, x, weights, bias, **geometry)


def pool(
    build: Builder,
    x: Value,
    kind: str,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Padding,
    *,
    round_up: bool,
    count_padding: bool,
) -> Value:
    """A pool of the kind "max" or "mean". Unlike torch, `round_up` keeps a last window that starts past the input.

    Such a window's maximum is the lowest float, as in ncnn and TNN, and its mean is 0. With `count_padding` a mean
    also counts the cells that rounding up adds. Where torch's rule gives the same, the problem is the one torch poses.
    """
    check_padded(build, x, padding)
    image, (before, after) = build.shape(x)[2:], padding
    slides = [Slide(image[i], kernel[i], stride[i], before[i], after[i], 1, True) for i in (0, 1)]
    rooms = [slide.size + slide.before + slide.after - slide.kernel for slide in slides]
    tails = [-room % step if round_up else 0 for room, step in zip(rooms, stride, strict=True)]
    steps = [(room + tail) // step + 1 for room, tail, step in zip(rooms, tails, stride, strict=True)]
    ceil_mode = any(tails) and steps == [slide.steps for slide in slides] and not (kind == "mean" and count_padding)
    if not ceil_mode:
        after = [amount + tail for amount, tail in zip(after, tails, strict=True)]
    geometry = {"kernel": kernel, "stride": stride, "ceil_mode": ceil_mode}
    if kind == "mean":
        return build.add("avg_pool2d", x, padding=(*before, *after), count_include_pad=count_padding, **geometry)
    y = build.add("max_pool2d", x, padding=(*before, *after), **geometry)
    empty = any(
        s.before >= s.kernel or (count - 1) * s.stride >= s.size + s.before
        for s, count in zip(slides, steps, strict=True)
    )
    return build.add("clip", y, min=_LOWEST) if empty else y


def adaptive_pool(build: Builder, x: Value, kind: str, size: Sequence[int]) -> Value:
    """Bin i of n covers floor(i · length / n) to ceil((i + 1) · length / n), as in torch."""
    image = build.shape(x)[2:]
    if min(size) < 1:
        raise build.misfit("it leaves no output")
    if not any(length % count for length, count in zip(image, size, strict=True)):
        kernel = [length // count for length, count in zip(image, size, strict=True)]
        return x if kernel == [1, 1] else build.add("max_pool2d" if kind == "max" else "avg_pool2d", x, kernel=kernel)
    for axis, (length, count) in enumerate(zip(image, size, strict=True), start=2):
        if count == length:
            continue
        if count > _MOST_BINS:
            raise UnsupportedError(f"with more than {_MOST_BINS} uneven bins")
        bins = [range(index * length // count, -(-(index + 1) * length // count)) for index in range(count)]
        x = build.concat([build.reduce(build.take(x, axis, cells), kind, [axis]) for cells in bins], axis)
    return x
