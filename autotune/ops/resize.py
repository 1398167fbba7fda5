"""Resizing images, with ONNX's conventions for coordinates and rounding."""

from typing import Any

import numpy as np

from autotune.ops.attributes import option, read_real, reals, repeated
from autotune.ops.problem import Array, Operator, Problem
from autotune.ops.shapes import Shape


def _coordinates(convention: str, size: int, new_size: int, scale: float) -> Array:
    """Where in the input each output lies."""
    index = np.arange(new_size, dtype=np.float64)
    if convention == "asymmetric":
        return index / scale
    if convention == "align_corners":
        return index * (size - 1) / max(new_size - 1, 1)
    if convention == "pytorch_half_pixel" and new_size == 1:
        return index
    return (index + 0.5) / scale - 0.5


def resize_taps(problem: Problem, axis: int) -> tuple[Array, Array]:
    """Along rows (0) or columns (1): the input indices that each output reads, and their weights."""
    size, new_size = problem.shapes[0][2 + axis], problem["size"][axis]
    scale = problem["scales"][axis] if problem["scales"] else new_size / size
    position = np.round(_coordinates(problem["coordinates"], size, new_size, scale), 9)
    if problem["mode"] == "nearest":
        nearest = {
            "floor": np.floor(position),
            "ceil": np.ceil(position),
            "round_prefer_floor": np.ceil(position - 0.5),
            "round_prefer_ceil": np.floor(position + 0.5),
        }[problem["rounding"]]
        indices, weights = nearest[:, None], np.ones((new_size, 1))
    else:
        low = np.floor(position)
        indices, weights = np.stack([low, low + 1], 1), np.stack([1 - (position - low), position - low], 1)
    return np.clip(indices, 0, size - 1).astype(np.int32), weights


class Resize(Operator):
    attributes = {
        "size": repeated(2),
        "mode": option("linear", "nearest"),
        "coordinates": option("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel"),
        "rounding": option("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "scales": reals(()),  # only where they are not the ratios of the sizes
    }
    spatial = True
    example = "1x64x28x28 size=56 mode=linear coordinates=align_corners"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(len(shapes) == 1 and len(shapes[0]) == 4, "takes one shape, NxCxHxW")
        scales = attributes["scales"]
        self.require(len(scales) in (0, 2) and all(scale > 0 for scale in scales), "takes two positive scales")
        ratios = tuple(read_real(new / old) for new, old in zip(attributes["size"], shapes[0][2:], strict=True))
        if scales == ratios or attributes["coordinates"] == "align_corners":
            attributes["scales"] = ()
        if attributes["coordinates"] == "pytorch_half_pixel" and min(attributes["size"]) > 1:
            attributes["coordinates"] = "half_pixel"
        if attributes["mode"] != "nearest":
            attributes["rounding"] = "floor"
        return shapes

    def result(self, problem: Problem) -> Shape:
        return (*problem.shapes[0][:2], *problem["size"])

    def terms(self, problem: Problem) -> int:
        return 4

    def reference(self, problem: Problem, *operands: Array) -> Array:
        x = operands[0]
        for axis in (0, 1):
            indices, weights = resize_taps(problem, axis)
            x = (np.moveaxis(x, 2, -1)[..., indices] * weights.astype(x.dtype)).sum(axis=-1)
        return x
