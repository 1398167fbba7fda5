"""Where a product on OpenCL finds its two factors, as `factors.h` describes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.backends.launch import Packed
from autotune.backends.opencl.device import OpenclDevice
from autotune.families.constraints import ceil_div
from autotune.families.spec import KernelSpec
from autotune.graph.view import View
from autotune.ops import Array
from autotune.ops.dims import are_fixed
from autotune.ops.dtypes import FP16, DType
from autotune.ops.operators.fused import selected_channels

MOST_ZEROS = 1 << 18
USUAL_WIDTH = 256  # texels, of a 2D image that cannot have its tensor's own rows


def _outer_strides(x: View) -> list[int]:
    return [stride for axis, stride in enumerate(x.strides) if axis != 1 and stride]


def _skew(x: View) -> int | None:
    """How far past a multiple of four each pixel's channels begin, if that is the same for all."""
    is_even = x.strides[1] == 1 and all(stride % 4 == 0 for stride in _outer_strides(x)) and are_fixed(x.offset % 4)
    return x.offset % 4 if is_even else None


def _plane_size(x: View, device: OpenclDevice) -> tuple[int, int] | None:
    """The width and height of a 2D image from the start of `x`, in which no pixel straddles two rows. Its rows are the
    tensor's where those suit the device's alignment."""
    strides, channels = _outer_strides(x), 4 * ceil_div(x.shape[1], 4)
    pixel = math.gcd(*filter(are_fixed, strides)) or channels
    if pixel < channels or any(stride % pixel != 0 for stride in strides):
        return None
    texels, side = ceil_div(x.end - x.offset, 4), device.image_side
    step = aligned if (aligned := math.lcm(pixel // 4, device.image_pitch or 1)) <= side else pixel // 4
    own = [stride // 4 for stride in x.strides[2:3] if are_fixed(stride) and stride and stride // 4 % step == 0]
    for width in (*own, step * max(USUAL_WIDTH // step, 1), step * (side // step)):
        if 0 < width <= side and texels <= width * side:
            return width, ceil_div(texels, width)
    return None


def run_slices(runs: Sequence[int], skew: int | None, channels: int) -> Array:
    """For each slice of some runs of channels: where it lies, the step of its first value, and which of its values
    count. With no `skew`, slices begin with their runs."""
    slices, step = [], 0
    for start, count in zip(runs[::2], runs[1::2], strict=True):
        first = start + (skew or 0)
        for place in range(first if skew is None else first // 4 * 4, first + count, 4):
            at = min(place, channels - 4) if skew is None else place
            slices.append((at, step + at - first, max(place, first) - at, min(place + 4, first + count) - at))
        step += count
    return np.array(slices)


def _slice_at(spec: KernelSpec, dtype: DType, width: int, is_aligned: bool) -> str:
    """The code for the slice at the pointer `p`."""
    if dtype is FP16:
        return "ONE_HALF(p)" if width == 1 else "ALIGNED_HALVES(4, p)" if is_aligned else "FOUR_HALVES(p)"
    whole = f"(*(__global const {dtype.opencl}4 *)(p))" if is_aligned else "vload4(0, p)"
    stored = "(*(p))" if width == 1 else whole
    return stored if dtype.is_float else f"(OF_SLICE(convert_float)({stored}){spec.less_zero})"


def _describe_slices(spec: KernelSpec, x: View, depth: int) -> tuple[int, int | None]:
    """Their width, and their skew if they are aligned."""
    problem, channels, selects = spec.problem, x.shape[1], spec.problem.op == "selected_conv2d"
    is_wide = are_fixed(depth) and (channels if selects else depth) >= 4
    width = spec.config["kv"] if x.strides[1] == 1 and is_wide else 1
    skew = _skew(x) if width == 4 else None
    if width == 4 and (
        skew or selects or depth % 4
    ):  # aligned slices would hold a neighbour's values, which nothing may be writing
        has_groups = depth != channels and not selects
        skew = None if has_groups or problem.op == "preact_conv2d" or _is_written(spec, x) else skew
    spec.fix(KV=width, X_ALIGNED=skew is not None, SKEW=skew or 0, SELECTS=selects)
    spec.macro("X_STEP", "1" if x.strides[1] == 1 else spec.size("X_COLUMN", x.strides[1]))
    if selects and width == 1:
        spec.table("places", selected_channels, problem["runs"], x.strides[1])
    elif selects:
        spec.table("places", run_slices, problem["runs"], skew, channels)
        spec.sizes(RUN_SLICES=len(run_slices(problem["runs"], skew, channels)))
    return width, skew


def _is_written(spec: KernelSpec, x: View) -> bool:
    return x.buffer == spec.layer.result.buffer


def describe_input(spec: KernelSpec, device: OpenclDevice, x: View, depth: int, *, is_padded: bool) -> None:
    """`x` has its channels along axis 1, in groups of `depth`. Where no image can hold it, it is read as a buffer."""
    width, skew = _describe_slices(spec, x, depth)
    if skew:
        x = replace(x, offset=x.offset - skew, shape=(x.shape[0], x.shape[1] + skew, *x.shape[2:]))
    wanted = spec.config["input"] if skew is not None and x.dtype.is_float and not _is_written(spec, x) else "buffer"
    if wanted == "plane" and (size := _plane_size(x, device)):
        spec.plane("x", x, *size)
        spec.fix(X_PLANE=True)
        spec.sizes(X_WIDTH=size[0])
    elif wanted == "image" and x.end <= 4 * device.image_texels:
        spec.parameter("x", "image", x)
        spec.fix(X_IMAGE=True)
    else:
        spec.parameter("x", "in", x)
        spec.fix(X_TYPE=x.dtype.opencl)
        spec.macro("X_SLICE(p)", _slice_at(spec, x.dtype, width, skew is not None))
        if is_padded and x.dtype.is_float and are_fixed(reach := depth * x.strides[1]) and reach <= MOST_ZEROS:
            spec.parameter("zeros", "in", Packed(np.zeros, (), (reach + 8,), x.dtype))
            spec.fix(HAS_ZEROS=True)


def in_order(panels: Array, order: str, row: int) -> Array:
    """Panels, as (panel, step, output), in a configuration's `weights`. A 2D image has `row` values in each row."""
    if order == "plane":
        return np.pad(panels.reshape(len(panels), -1), ((0, 0), (0, row - panels[0].size)))
    return panels if order == "panels" else panels.swapaxes(0, 1)


def describe_weights(
    spec: KernelSpec, device: OpenclDevice, shape: tuple[int, int], dtype: DType, pack: Callable[..., Array], *how: Any
) -> None:
    """`shape` is the count of panels and their depth. `pack(weights, *how, order, row)` ends with `in_order`."""
    (panels, depth), width, order = shape, spec.config["nv"] * spec.config["lanes"], spec.config["weights"]
    pitch = 4 * (device.image_pitch or 1)
    row = ceil_div(depth * width, pitch) * pitch if order == "plane" else 0
    if not dtype.is_float and order in ("image", "plane"):
        order, row = "panels" if order == "plane" else "steps", 0
    weights, how = spec.layer.operands[1], (*how, "steps" if order == "image" else order, row)
    if order == "plane":
        spec.plane("w", Packed(pack, (weights,), how, dtype), row // 4, panels)
    else:
        spec.pack("w", pack, weights, *how, image=order == "image", dtype=dtype)
    spec.fix(W_PLANE=order == "plane", W_IMAGE=order == "image")
    if order == "panels":
        spec.sizes(W_PANEL=depth * width, W_DEPTH=width)
    else:
        spec.sizes(W_PANEL=width, W_DEPTH=panels * width)
