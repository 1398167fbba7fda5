"""Transposed convolution as an ordinary one, whose channels are then spread over the pixels between."""

from collections.abc import Sequence

import numpy as np

from autotune.models.builder import Builder, Value
from autotune.ops import Array
from autotune.ops.shapes import check_size


def depth_to_space(build: Builder, x: Value, rows: int, columns: int, *, channels_first: bool) -> Value:
    """With `channels_first`, as in torch's pixel shuffle, a channel's sub-pixels are neighbours in `x`."""
    batch, _, height, width = build.shape(x)
    if rows == columns == 1:
        return x
    if channels_first:
        x = build.transpose(build.reshape(x, (batch, -1, rows, columns, height, width)), (0, 1, 4, 2, 5, 3))
    else:
        x = build.transpose(build.reshape(x, (batch, rows, columns, -1, height, width)), (0, 3, 4, 1, 5, 2))
    return build.reshape(x, (batch, -1, height * rows, width * columns))


def conv_transpose(
    build: Builder,
    x: Value,
    weights: Array,
    bias: Array | None,
    *,
    stride: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    crop: Sequence[int],
    size: Sequence[int],
) -> Value:
    """The `size` rows and columns that follow the first `crop` of the full result. Weights are in, out/groups, H, W.

    Along one axis, with stride s, full[q·s + r] = Σ x[q − t] · w[t·s + r] over the taps t. For each phase r that is a
    convolution of stride 1, so no zero is ever put between the input's pixels and multiplied.
    """
    filters = _phase_filters(weights, stride, dilation, groups)
    before, after, starts = [], [], []
    for length, taps, step, first, count in zip(build.shape(x)[2:], filters.shape[2:], stride, crop, size, strict=True):
        before.append(max(taps - 1 - first // step, 0))
        after.append(max((first + count - 1) // step - (length - 1), 0))
        starts.append(first - (taps - 1 - before[-1]) * step)
    # A sub-pixel's channels are best kept together, to move as whole vectors, but a group's outputs have to be.
    order = np.arange(len(filters)).reshape(-1, stride[0] * stride[1] if groups == 1 else 1).T.ravel()
    y = build.add("conv2d", x, filters[order], padding=(*before, *after), groups=groups)
    if bias is not None:
        y = build.add("add", y, build.per_channel(np.repeat(bias, stride[0] * stride[1])[order], y))
    y = depth_to_space(build, y, stride[0], stride[1], channels_first=groups > 1)
    for axis, (start, count) in enumerate(zip(starts, size, strict=True), start=2):
        y = build.take(y, axis, range(start, start + count))
    return y


def _phase_filters(weights: Array, stride: Sequence[int], dilation: Sequence[int], groups: int) -> Array:
    inputs, outputs, *kernel = weights.shape
    spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True)]
    rows, columns = (-(-span // step) for span, step in zip(spans, stride, strict=True))
    shape = inputs, outputs, rows * stride[0], columns * stride[1]
    check_size(shape)
    spread = np.zeros(shape, np.float32)
    spread[:, :, : spans[0] : dilation[0], : spans[1] : dilation[1]] = weights
    phases = spread.reshape(groups, inputs // groups, outputs, rows, stride[0], columns, stride[1])
    return phases.transpose(0, 2, 4, 6, 1, 3, 5)[..., ::-1, ::-1].reshape(-1, inputs // groups, rows, columns)
