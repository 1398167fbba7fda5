"""Convolutions, pools and resizing. One over a line is read as one over an image of a single row."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.models.builder import Builder, Value
from autotune.models.converters import require
from autotune.models.pytorch.call import TorchCall, converts
from autotune.models.windows import conv_transpose, halved, resize_by_steps, size_ratio


def _image(build: Builder, x: Value, dimensions: int) -> Value:
    """With a batch axis, which torch lets an input go without."""
    shape = build.shape(x)
    return build.reshape(x, (-1, shape[-dimensions - 1], *_pair(shape[-dimensions:], dimensions, 1)))


def _pair(values: Sequence[int] | int, dimensions: int, neutral: int) -> list[int]:
    listed = np.ravel(values).tolist()
    return [neutral, *listed * (dimensions // len(listed))][-2:]


@converts("conv1d conv2d conv_transpose1d conv_transpose2d convolution _convolution")
def _convolution(build: Builder, call: TorchCall) -> Value:
    dimensions, groups = call.constant("weight").ndim - 2, call["groups"]
    require(dimensions <= 2 and call.dtype.is_floating_point)
    x, weights = _image(build, call[0], dimensions), _image(build, call["weight"], dimensions)
    stride, dilation = _pair(call["stride"], dimensions, 1), _pair(call["dilation"], dimensions, 1)
    if isinstance(call["padding"], str):
        totals = (np.subtract(build.shape(weights)[2:], 1) * dilation * (call["padding"] == "same")).tolist()
        before, after = halved(totals, odd_after=True)
    else:
        before = after = _pair(call["padding"], dimensions, 0)
    if "transpose" in call.op or call.get("transposed"):
        size, bias = _pair(call.shape[-dimensions:], dimensions, 1), call.constant("bias")
        assert not isinstance(weights, str)
        return conv_transpose(
            build, x, weights, bias, stride=stride, dilation=dilation, groups=groups, crop=before, size=size
        )
    y = build.add("conv2d", x, weights, groups=groups, stride=stride, dilation=dilation, padding=(*before, *after))
    return y if call["bias"] is None else build.add("add", y, build.per_channel(call["bias"], y))


def _dimensions(call: TorchCall) -> int:
    return 1 if "1d" in call.op else 2


@converts("max_pool1d max_pool2d max_pool1d_with_indices max_pool2d_with_indices avg_pool1d avg_pool2d")
def _pool(build: Builder, call: TorchCall) -> Value:
    require(not call.get("divisor_override"))
    dimensions = _dimensions(call)
    attributes: dict[str, Any] = {
        "kernel": _pair(call["kernel_size"], dimensions, 1),
        "stride": _pair(call["stride"] or call["kernel_size"], dimensions, 1),
        "padding": _pair(call["padding"], dimensions, 0) * 2,
        "ceil_mode": call["ceil_mode"],
    }
    x = _image(build, call[0], dimensions)
    if call.op.startswith("max"):
        return build.add("max_pool2d", x, dilation=_pair(call["dilation"], dimensions, 1), **attributes)
    return build.add("avg_pool2d", x, count_include_pad=call["count_include_pad"], **attributes)


@converts("avg_pool3d")
def _pool_over_depth(build: Builder, call: TorchCall) -> Value:
    """Local response normalisation is written so."""
    kernel, shape = list(call["kernel_size"]), build.shape(call[0])
    require(kernel[1:] == [1, 1] and set(call["stride"]) == {1} and not np.any(call["padding"]))
    require(not call.get("divisor_override"))
    x = build.reshape(call[0], (1, -1, shape[-3], shape[-2] * shape[-1]))
    return build.add("avg_pool2d", x, kernel=(kernel[0], 1), stride=1)


@converts("adaptive_avg_pool1d adaptive_avg_pool2d _adaptive_avg_pool2d adaptive_max_pool1d adaptive_max_pool2d")
def _adaptive_pool(build: Builder, call: TorchCall) -> Value:
    """An ordinary pool where the windows are evenly spaced. Otherwise an average is a product along each axis."""
    dimensions, is_max = _dimensions(call), "max" in call.op
    x, sizes = _image(build, call[0], dimensions), _pair(call.shape[-dimensions:], dimensions, 1)
    if sizes == [1, 1]:
        return build.reduce(x, "max" if is_max else "mean", (2, 3))
    kernel, stride = [1, 1], [1, 1]
    for axis, (old, new) in enumerate(zip(build.shape(x)[2:], sizes, strict=True)):
        starts, ends = np.arange(new) * old // new, -(-np.arange(1, new + 1) * old // new)
        steps = set(np.diff(starts).tolist()) or {1}
        if len(set(ends - starts)) == len(steps) == 1 and 0 not in steps:
            kernel[axis], stride[axis] = int(ends[0]), steps.pop()
            continue
        require(not is_max)
        inside = (np.arange(old)[:, None] >= starts) & (np.arange(old)[:, None] < ends)
        order = (0, 1, 2, 3) if axis else (0, 1, 3, 2)
        x = build.transpose(build.add("matmul", build.transpose(x, order), inside / (ends - starts)), order)
    if kernel == stride == [1, 1]:
        return x
    return build.add("max_pool2d" if is_max else "avg_pool2d", x, kernel=kernel, stride=stride)


def _ratio(new: int, old: int) -> float:
    """0 for one that changes with open sizes."""
    return 0 if (ratio := size_ratio(new, old)) == math.inf else ratio


@converts("upsample_nearest1d upsample_nearest2d _upsample_nearest_exact1d _upsample_nearest_exact2d")
@converts("upsample_linear1d upsample_bilinear2d upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa")
def _resize(build: Builder, call: TorchCall) -> Value:
    dimensions = _dimensions(call)
    require(call.dtype.is_floating_point)
    x, size = _image(build, call[0], dimensions), _pair(call.shape[2:], dimensions, 1)
    old = build.shape(x)[2:]
    factors = call.get("scale_factors") or [call.get("scales_h"), call.get("scales_w", call.get("scales"))]
    given = [None, *factors][-2:]
    scales = [factor or _ratio(new, was) for factor, new, was in zip(given, size, old, strict=True)]
    for new, was, scale in zip(size, old, scales, strict=True):
        # Where a size stays or doubles, some of torch's kernels ignore the factor.
        require(not scale or not any(scale != n and n * was <= new <= n * was for n in (1, 2)))
    if not all(scales):
        require(not any(given))
        scales = []
    method: dict[str, Any] = {"coordinates": "tf_half_pixel_for_nn"} if "exact" in call.op else {}
    if call.op.endswith("_aa"):
        require(not call["align_corners"])
        method = {"antialias": True, "cubic_a": -0.5, "exclude_outside": True}
    mode = next(mode for mode in ("nearest", "linear", "cubic") if mode in call.op)
    return resize_by_steps(build, x, size, scales, mode, corners=call.get("align_corners"), **method)
