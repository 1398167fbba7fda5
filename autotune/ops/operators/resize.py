"""Resizing images, with ONNX's conventions for coordinates and rounding."""

import math
from typing import Any

import numpy as np

from autotune.ops.attributes import flag, option, read_real, real, reals, repeated
from autotune.ops.dims import are_fixed
from autotune.ops.problem import Array, Operator, Problem
from autotune.ops.shapes import Shape

CUBIC_A = -0.75

_SHIFTS = {"half_pixel": (0.5, 0.5), "pytorch_half_pixel": (0.5, 0.5), "tf_half_pixel_for_nn": (0.5, 0)}


def crop_positions(size: int, index: Array, start: float, end: float) -> Array:
    """Evenly from `start` to `end`, which are fractions of the distance between the first pixel and the last."""
    if len(index) == 1:
        return index + (start + end) / 2 * (size - 1)
    return start * (size - 1) + index * (end - start) * (size - 1) / (len(index) - 1)


def positions(problem: Problem, axis: int) -> Array:
    """Where in the input each output lies. In fp32 the order of the operations is onnxruntime's, or torch's."""
    size, new_size, convention = problem.shapes[0][2 + axis], problem["size"][axis], problem["coordinates"]
    kind = np.float32 if problem["fp32"] else np.float64
    index, scale = np.arange(new_size, dtype=kind), kind(_scale(problem, axis))
    if _is_kept(problem, axis):
        return index
    before, after = _SHIFTS.get(convention, (0, 0))
    if problem["steps"]:  # as one fused multiply-add
        return ((index.astype(float) + before) * problem["steps"][axis] - after).astype(kind)
    if convention == "align_corners":
        return index * (size - 1) / max(new_size - 1, 1)
    if convention == "tf_crop_and_resize":
        return crop_positions(size, index, *problem["region"][axis::2])
    if convention == "pytorch_half_pixel" and new_size == 1:
        return index
    if convention == "half_pixel_symmetric":
        return (size / 2 * (1 - new_size / (scale * size)) + (index.astype(float) + 0.5) / scale - 0.5).astype(kind)
    return (index + before) / scale - after


def _scale(problem: Problem, axis: int) -> float:
    return problem["scales"][axis] if problem["scales"] else problem["size"][axis] / problem.shapes[0][2 + axis]


def _narrowing(problem: Problem, axis: int) -> float:
    """Antialiasing widens the filter by as much as the image shrinks."""
    return min(_scale(problem, axis), 1) if problem["antialias"] else 1


def _is_kept(problem: Problem, axis: int) -> bool:
    whole = problem["region"][axis::2] in ((), (0, 1))
    has_one_scale = not problem["scales"] or problem["scales"][axis] == 1
    return has_one_scale and problem["size"][axis] == problem.shapes[0][2 + axis] and whole


def tap_count(problem: Problem, axis: int) -> int:
    if problem["mode"] == "nearest" or _is_kept(problem, axis):
        return 1
    return 2 * math.ceil((2 if problem["mode"] == "cubic" else 1) / _narrowing(problem, axis))


def _cubic(d: Array, a: float) -> Array:
    """Keys' filter at the distances `d`."""
    return np.select([d <= 1, d < 2], [((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)])


def resize_taps(problem: Problem, axis: int) -> tuple[Array, Array]:
    """Along rows (0) or columns (1): the input indices that each output reads, and their weights."""
    size, taps = problem.shapes[0][2 + axis], tap_count(problem, axis)
    position = np.round(positions(problem, axis).astype(float), 9)[:, None]
    indices: Array
    weights: Array
    if taps == 1:
        tie = 1e-6 * problem["fp32"]  # as near as onnxruntime takes for half-way
        indices = {
            "floor": np.floor(position),
            "ceil": np.ceil(position),
            "round_prefer_floor": np.ceil(position - 0.5 - tie),
            "round_prefer_ceil": np.floor(position + 0.5 + tie),
        }[problem["rounding"]]
        weights = np.ones_like(position)
    else:
        indices = np.floor(position) + np.arange(taps) + 1 - taps // 2
        distance = np.abs(indices - position) * _narrowing(problem, axis)
        weights = _cubic(distance, problem["cubic_a"]) if problem["mode"] == "cubic" else np.maximum(1 - distance, 0)
        if problem["exclude_outside"]:
            weights *= (indices >= 0) & (indices < size)
        totals = weights.sum(axis=1, keepdims=True)
        weights /= np.where(totals, totals, 1)
    return np.clip(indices, 0, size - 1).astype(np.int32), weights


class Resize(Operator):
    attributes = {
        "size": repeated(2),
        "mode": option("linear", "nearest", "cubic"),
        "coordinates": option(
            "half_pixel",
            "align_corners",
            "asymmetric",
            "pytorch_half_pixel",
            "half_pixel_symmetric",
            "tf_crop_and_resize",
            "tf_half_pixel_for_nn",
        ),
        "rounding": option("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "scales": reals(()),  # only where they are not the ratios of the sizes
        "antialias": flag(False),
        "cubic_a": real(CUBIC_A),
        "exclude_outside": flag(False),  # taps beyond the border get no weight, instead of the border's value
        "region": reals(()),  # top, left, bottom and right, for tf_crop_and_resize
        "fp32": flag(False),  # positions are worked out in fp32, which can land on the next pixel
        "steps": reals(()),  # positions are multiples of these, and not quotients by the scales
    }
    spatial = True
    example = "1x64x28x28 size=56 mode=linear coordinates=align_corners"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(len(shapes) == 1 and len(shapes[0]) == 4, "takes one shape, NxCxHxW")
        if math.inf in attributes["scales"] and not are_fixed(*attributes["size"], *shapes[0][2:]):
            attributes["scales"] = ()
        scales, region, coordinates, mode = (attributes[name] for name in ("scales", "region", "coordinates", "mode"))
        self.require(len(scales) in (0, 2) and all(scale > 0 for scale in scales), "takes two positive scales")
        steps = attributes["steps"]
        self.require(len(steps) in (0, 2) and all(0 <= step < math.inf for step in steps), "takes two finite steps")
        fits = len(region) == 4 * (coordinates == "tf_crop_and_resize") and all(map(math.isfinite, region))
        self.require(fits, "takes a region of four numbers with tf_crop_and_resize, and only then")
        pairs, is_fixed = (
            zip(attributes["size"], shapes[0][2:], strict=True),
            are_fixed(*attributes["size"], *shapes[0][2:]),
        )
        ratios = tuple(read_real(new / old) for new, old in pairs) if is_fixed else ()
        attributes["antialias"] &= mode != "nearest" and min(scales or ratios, default=0) < 1
        if scales == ratios or (coordinates == "align_corners" and not attributes["antialias"]):
            attributes["scales"] = ()
        if (coordinates == "pytorch_half_pixel" and is_fixed and min(attributes["size"]) > 1) or (
            coordinates == "half_pixel_symmetric" and not (attributes["scales"] or attributes["fp32"])
        ):
            attributes["coordinates"] = "half_pixel"
        if mode != "nearest":
            attributes["rounding"] = "floor"
        elif (coordinates, attributes["rounding"], attributes["fp32"]) == ("tf_half_pixel_for_nn", "floor", False):
            attributes.update(coordinates="half_pixel", rounding="round_prefer_ceil")
        if mode != "cubic":
            attributes["cubic_a"] = CUBIC_A
            attributes["exclude_outside"] &= attributes["antialias"]
        return shapes

    def result(self, problem: Problem) -> Shape:
        return (*problem.shapes[0][:2], *problem["size"])

    def terms(self, problem: Problem) -> int:
        return max(tap_count(problem, 0) * tap_count(problem, 1), 4)

    def reference(self, problem: Problem, *operands: Array) -> Array:
        x = operands[0]
        for axis in (0, 1):
            indices, weights = resize_taps(problem, axis)
            x = (np.moveaxis(x, 2, -1)[..., indices] * weights.astype(x.dtype)).sum(axis=-1)
        return x
