"""Resize, and Upsample, which it replaced in opset 10."""

import math
from typing import Any

import numpy as np

from autotune.models.builder import Builder, Value
from autotune.models.converters import UnsupportedError
from autotune.models.onnx.call import OnnxCall, converts
from autotune.models.onnx.types import is_whole
from autotune.models.windows import resize, scaled_size, size_ratio
from autotune.ops import Shape
from autotune.ops.dims import FixedSizeError
from autotune.ops.operators.resize import CUBIC_A, crop_positions

_CROP = "tf_crop_and_resize"
_WHOLE = (0.0, 1.0)


@converts("Resize", "Upsample")
def _resize(build: Builder, call: OnnxCall) -> Value:
    x, shape = call[0], build.shape(call[0])
    (sizes, scales), spans = _target(build, call), _spans(call, len(shape))
    for axis in _unchanged(call, shape, sizes, scales):
        sizes[axis], scales[axis] = shape[axis], 1
    changed = {axis for axis, scale in enumerate(scales) if scale != 1 or spans[axis] != _WHOLE}
    if not changed:
        return x
    if any(sizes[axis] < 1 for axis in changed):
        raise build.misfit("it leaves no output")
    method = _method(call, scales)

    def resized(image: Value, *axes: int | None) -> Value:
        """Its rows and columns become as these axes of the result; None keeps one as it is."""
        plans = [
            (size, 1, *_WHOLE) if axis is None else (sizes[axis], scales[axis], *spans[axis])
            for axis, size in zip(axes, build.shape(image)[2:], strict=True)
        ]
        size, scale, starts, ends = zip(*plans, strict=True)
        region = starts + ends if method["coordinates"] == _CROP else ()
        y = resize(build, image, size=size, scales=scale, region=region, **method)
        return _whole(build, call, y) if call.get("antialias") else y

    def as_image(image: Value, rows: int, columns: int) -> Value:
        if call.get("antialias") and len(changed) > 1 and is_whole(call.type_of(0)):  # rounded after each
            return resized(resized(image, None, columns), rows, None)
        if call.get("antialias") and min(scales) < 1 and len(changed) > 1:  # two short filters for one large one
            return resized(resized(image, rows, None), None, columns)
        return resized(image, rows, columns)

    if len(shape) == 4 and changed <= {2, 3}:
        x = as_image(x, 2, 3)
    elif len(shape) == 4 and changed <= {1, 2}:  # channels last, as TensorFlow has them
        x = build.transpose(as_image(build.transpose(x, (0, 3, 1, 2)), 1, 2), (0, 2, 3, 1))
    elif len(shape) == 3 and changed == {2}:
        x = resized(build.reshape(x, (*shape[:2], 1, -1)), None, 2)
    else:
        for axis in sorted(changed):  # every mode is separable
            x = resized(build.reshape(x, (1, -1, shape[axis], math.prod(shape[axis + 1 :]))), axis, None)
    y = _extrapolated(build, call, build.reshape(x, sizes), spans)
    return y if call.get("antialias") else _whole(build, call, y)


def _unchanged(call: OnnxCall, shape: Shape, sizes: list[int], scales: list[float]) -> list[int]:
    """The axes where onnxruntime ignores a scale too small to change the size. An open one is kept only while short."""

    def is_kept(axis: int) -> bool:
        return sizes[axis] == shape[axis] or (1 < scales[axis] < 2 and sizes[axis] <= shape[axis])

    axes = range(len(shape))
    return list(filter(is_kept, axes)) if call.get("antialias") or all(map(is_kept, axes)) else []


def _whole(build: Builder, call: OnnxCall, y: Value) -> Value:
    """A blend of integers as one of their type. Like onnxruntime, a plain linear blend drops its fraction."""
    if not is_whole(dtype := call.type_of(0)) or call.get("mode", "nearest") == "nearest":
        return y
    if call.get("mode") != "cubic" and not call.get("antialias"):
        nudge = 1 + 4 * np.finfo(build.dtype(y).numpy).eps  # so that a flat area keeps its value
        return build.add("trunc", build.add("mul", y, nudge))
    return build.add(
        "clip", build.add("floor", build.add("add", y, 0.5)), min=np.iinfo(dtype).min, max=np.iinfo(dtype).max
    )


def _spans(call: OnnxCall, rank: int) -> list[tuple[float, float]]:
    """For every axis, the part of it that is resized."""
    spans = [_WHOLE] * rank
    if call.get("coordinate_transformation_mode") == _CROP:
        axes, region = call.get("axes") or range(rank), call.numbers("roi", 1)
        for axis, start, end in zip(axes, region[: len(axes)], region[len(axes) :], strict=True):
            spans[axis] = start, end
    return spans


def _extrapolated(build: Builder, call: OnnxCall, y: Value, spans: list[tuple[float, float]]) -> Value:
    """A crop may reach outside the input, where it takes a stated value."""
    if call.get("coordinate_transformation_mode") != _CROP:
        return y
    inside = np.ones((), bool)
    for size, new_size, span in zip(build.shape(call[0]), build.shape(y), spans, strict=True):
        positions = crop_positions(size, np.arange(new_size, dtype=np.float32), *span)
        within = (positions >= 0) & (positions <= size - 1)
        inside = inside[..., None] & (True if within.all() else within)
    return y if inside.all() else build.where(inside, y, np.asarray(call.get("extrapolation_value", 0.0)))


def _target(build: Builder, call: OnnxCall) -> tuple[list[int], list[float]]:
    """For every axis, the new size and the scale of its coordinates."""
    shape = build.shape(call[0])
    axes = call.get("axes") or range(len(shape))
    sizes, scales = list(shape), [1.0] * len(shape)
    if stated := call.setting("scales", 1 if call.op == "Upsample" or call.opset < 11 else 2):
        for axis, scale in zip(axes, stated, strict=True):
            sizes[axis], scales[axis] = scaled_size(shape[axis], scale), scale
        return sizes, scales
    for axis, size in zip(axes, call.numbers("sizes", 3), strict=True):
        sizes[axis], scales[axis] = size, size_ratio(size, shape[axis])
    policy = call.get("keep_aspect_ratio_policy", "stretch")
    if policy != "stretch" and math.inf in scales:
        raise FixedSizeError("a resize keeps the ratio of open sizes")
    if policy != "stretch":
        scale = np.float32((min if policy == "not_larger" else max)(scales[axis] for axis in axes))
        for axis in axes:
            sizes[axis], scales[axis] = int(float(shape[axis] * scale) + 0.5), float(scale)
    return sizes, scales


def _method(call: OnnxCall, scales: list[float]) -> dict[str, Any]:
    mode, shrinks = call.get("mode", "nearest").replace("bilinear", "linear"), min(scales) < 1
    if call.op == "Upsample" or call.opset < 11:
        # These opsets leave rounding open; this is what onnxruntime does.
        if mode == "nearest" and shrinks and max(scales) > 1:
            raise UnsupportedError("that both shrinks and grows in opset 10")
        return {"mode": mode, "coordinates": "asymmetric", "rounding": "ceil" if shrinks else "floor"}
    flags = {name: bool(call.get(name)) for name in ("antialias", "exclude_outside")}
    return {
        "mode": mode,
        "coordinates": call.get("coordinate_transformation_mode", "half_pixel"),
        "rounding": call.get("nearest_mode", "round_prefer_floor"),
        "cubic_a": call.get("cubic_coeff_a", CUBIC_A),
    } | flags
