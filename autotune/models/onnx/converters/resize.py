"""Resize, and Upsample, which it replaced in opset 10."""

import math
from typing import Any

import numpy as np

from autotune.models.builder import Builder, Value
from autotune.models.onnx.call import Call, UnsupportedError, converts


@converts("Resize", "Upsample")
def _resize(build: Builder, call: Call) -> Value:
    x, shape = call[0], build.shape(call[0])
    sizes, scales = _target(build, call)
    changed = {axis for axis, scale in enumerate(scales) if scale != 1}
    if not changed:
        return x
    if min(sizes) < 1:
        raise build.misfit("it leaves no output")
    method = _method(call, scales, exact=all(old * s == new for old, s, new in zip(shape, scales, sizes, strict=True)))
    if len(shape) == 4 and changed <= {2, 3}:
        return build.add("resize", x, size=sizes[2:], scales=scales[2:], **method)
    if len(shape) == 4 and changed <= {1, 2}:  # channels last, as TensorFlow has them
        y = build.add("resize", build.transpose(x, (0, 3, 1, 2)), size=sizes[1:3], scales=scales[1:3], **method)
        return build.transpose(y, (0, 2, 3, 1))
    for axis in sorted(changed):  # both modes are separable
        inner = math.prod(shape[axis + 1 :])
        x = build.reshape(x, (1, -1, shape[axis], inner))
        x = build.add("resize", x, size=(sizes[axis], inner), scales=(scales[axis], 1), **method)
    return build.reshape(x, sizes)


def _target(build: Builder, call: Call) -> tuple[list[int], list[float]]:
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


def _method(call: Call, scales: list[float], exact: bool) -> dict[str, Any]:
    mode, shrinks = call.get("mode", "nearest").replace("bilinear", "linear"), min(scales) < 1
    if mode not in ("nearest", "linear"):
        raise UnsupportedError(f"in mode {mode!r}")
    if call.get("antialias") and shrinks and mode == "linear":
        raise UnsupportedError("with antialiasing")
    if call.op == "Upsample" or call.opset < 11:
        # These opsets leave rounding open; this is what onnxruntime does.
        if mode == "nearest" and shrinks and max(scales) > 1:
            raise UnsupportedError("that both shrinks and grows in opset 10")
        return {"mode": mode, "coordinates": "asymmetric", "rounding": "ceil" if shrinks else "floor"}
    coordinates = call.get("coordinate_transformation_mode", "half_pixel")
    rounding = call.get("nearest_mode", "round_prefer_floor")
    if coordinates == "half_pixel_symmetric" and exact:
        coordinates = "half_pixel"
    if (coordinates, mode, rounding) == ("tf_half_pixel_for_nn", "nearest", "floor"):
        coordinates, rounding = "half_pixel", "round_prefer_ceil"
    if coordinates not in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"):
        raise UnsupportedError(f"with the coordinates {coordinates!r}")
    return {"mode": mode, "coordinates": coordinates, "rounding": rounding}
