"""Resize, and Upsample, which it replaced in opset 10."""

import math
from typing import Any

import numpy as np

from autotune.models.builder import Builder, Value
from autotune.models.converters import UnsupportedError
from autotune.models.onnx.call import OnnxCall, converts
from autotune.ops.resize import CUBIC_A, crop_positions

_CROP = "tf_crop_and_resize"
_WHOLE = (0.0, 1.0)


@converts("Resize", "Upsample")
def _resize(build: Builder, call: OnnxCall) -> Value:
    x, shape = call[0], build.shape(call[0])
    (sizes, scales), spans = _target(build, call), _spans(call, len(shape))
    changed = {axis for axis, scale in enumerate(scales) if scale != 1 or spans[axis] != _WHOLE}
    if not changed:
        return x
    if min(sizes) < 1:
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
        return build.add("resize", image, size=size, scales=scale, region=region, **method)

    def as_image(image: Value, rows: int, columns: int) -> Value:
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
    return _extrapolated(build, call, build.reshape(x, sizes), spans)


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
    inside = np.ones((), bool)
    for size, new_size, span in zip(build.shape(call[0]), build.shape(y), spans, strict=True):
        positions = np.round(crop_positions(size, new_size, *span), 9)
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
            sizes[axis], scales[axis] = int(np.float32(shape[axis]) * np.float32(scale)), scale
        return sizes, scales
    for axis, size in zip(axes, call.numbers("sizes", 3), strict=True):
        sizes[axis], scales[axis] = size, size / shape[axis]
    policy = call.get("keep_aspect_ratio_policy", "stretch")
    if policy != "stretch":
        scale = (min if policy == "not_larger" else max)(scales[axis] for axis in axes)
        for axis in axes:
            sizes[axis], scales[axis] = int(shape[axis] * scale + 0.5), scale
    return sizes, scales


def _method(call: OnnxCall, scales: list[float]) -> dict[str, Any]:
    mode, shrinks = call.get("mode", "nearest").replace("bilinear", "linear"), min(scales) < 1
    if call.op == "Upsample" or call.opset < 11:
        # These opsets leave rounding open; this is what onnxruntime does.
        if mode == "nearest" and shrinks and max(scales) > 1:
            raise UnsupportedError("that both shrinks and grows in opset 10")
        return {"mode": mode, "coordinates": "asymmetric", "rounding": "ceil" if shrinks else "floor"}
    coordinates = call.get("coordinate_transformation_mode", "half_pixel")
    rounding = call.get("nearest_mode", "round_prefer_floor")
    if coordinates == "tf_half_pixel_for_nn":
        if (mode, rounding) != ("nearest", "floor"):
            raise UnsupportedError(f"with the coordinates {coordinates!r}")
        coordinates, rounding = "half_pixel", "round_prefer_ceil"
    flags = {name: bool(call.get(name)) for name in ("antialias", "exclude_outside")}
    return {
        "mode": mode,
        "coordinates": coordinates,
        "rounding": rounding,
        "cubic_a": call.get("cubic_coeff_a", CUBIC_A),
    } | flags
