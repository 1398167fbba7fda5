"""Operators that take values in order of their size. Of equal ones the first comes first, and NaN is above all."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.ops.attributes import flag, integer
from autotune.ops.dtypes import INT32, INT64, DType
from autotune.ops.operators.scans import Scan
from autotune.ops.problem import Array, Problem
from autotune.ops.shapes import Shape, are_alike


def _descending(x: Array) -> Array:
    """Places along the last axis."""
    return x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]


class TopK(Scan):
    """The places of the `count` largest values along an axis, from the largest on; or those of the smallest."""

    attributes = {"axis": integer(-1, least=None), "count": integer(least=0), "largest": flag(True)}
    example = "1x1000 count=5"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        (shape,) = super().canonical(shapes, attributes)
        axis = attributes["axis"] = self.axis(attributes["axis"], len(shape))
        self.require(attributes["count"] <= shape[axis], f"cannot take more than the {shape[axis]} of its axis")
        return shapes

    def result(self, problem: Problem) -> Shape:
        shape, axis = problem.shapes[0], problem["axis"]
        return (*shape[:axis], problem["count"], *shape[axis + 1 :])

    def result_type(self, dtype: DType, attributes: Sequence[Any]) -> DType:
        return INT64

    def terms(self, problem: Problem) -> int:
        return problem.shapes[0][problem["axis"]]

    def reference(self, problem: Problem, *operands: Array) -> Array:
        x = np.moveaxis(operands[0], problem["axis"], -1)
        order = _descending(x) if problem["largest"] else np.argsort(x, kind="stable")
        return np.moveaxis(order[..., : problem["count"]], -1, problem["axis"]).astype(np.int64)


class Suppress(Scan):
    """Non-maximum suppression, for each of B images and C classes by itself.

    The operands are the scores (B, C, N), the boxes (B, N, 4) as a low corner and a high one, and three limits. From
    the best score down, a box is kept unless its intersection over union with a kept one is above the first limit. Its
    score has to be above the second, unless that is NaN, and the third is the most that are kept. A line of the result
    (B, C, N) has their numbers, counted from 1, and then zeros.
    """

    takes = "fp32"
    example = "1x80x8400"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(len(shapes) == 1 and len(shapes[0]) == 3, "takes one shape: images, classes and boxes")
        return shapes

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        scores, boxes, _ = operands
        self.require(are_alike((*scores[::2], 4), boxes), "needs a box for each score of a class")
        return (scores,), {}

    def operands(self, problem: Problem) -> tuple[Shape, ...]:
        return problem.shapes[0], (*problem.shapes[0][::2], 4), (3,)

    def result_type(self, dtype: DType, attributes: Sequence[Any]) -> DType:
        return INT32

    def suited(self, problem: Problem, operands: Sequence[Array]) -> Sequence[Array]:
        """Boxes on a grid, whose areas are exact."""
        scores, boxes, limits = operands
        low = np.rint(4 * boxes[..., :2])
        boxes = np.concatenate([low, low + np.rint(8 * np.abs(boxes[..., 2:]))], -1)
        return scores, boxes, np.array([0.25, 0, 100], limits.dtype)

    def reference(self, problem: Problem, *operands: Array) -> Array:
        scores, boxes, (overlap, least, most) = (np.asarray(operand, np.float32) for operand in operands)
        y = np.zeros(scores.shape, np.int32)
        for line in np.ndindex(scores.shape[:2]):
            low, high = np.split(boxes[line[0]], 2, -1)
            areas, waiting, kept = (high - low).prod(-1), _descending(scores[line]), 0
            waiting = waiting if np.isnan(least) else waiting[scores[line][waiting] > least]
            while waiting.size and kept < most:
                best, waiting = waiting[0], waiting[1:]
                y[(*line, kept)], kept = best + 1, kept + 1
                sides = np.minimum(high[best], high[waiting]) - np.maximum(low[best], low[waiting])
                shared = sides.prod(-1)
                with np.errstate(all="ignore"):
                    covers = shared / (areas[best] + areas[waiting] - shared) > overlap
                waiting = waiting[~(covers & (sides > 0).all(-1))]
        return y


RANKINGS = {operator.name: operator for operator in (TopK("top_k"), Suppress("suppress"))}
