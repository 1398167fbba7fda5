"""Attention, and the rotary embedding of its queries and keys."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.ops.attributes import flag
from autotune.ops.dims import agree
from autotune.ops.problem import Array, Operator, Problem
from autotune.ops.shapes import Shape, align, broadcast

_BAND_SCORES = 1 << 19  # the reference takes so many at a time, a band of queries, so that they stay in the cache


class Attention(Operator):
    """softmax(queries · keysᵀ · scale + mask) · values.

    The queries, the keys and the values end in the axes heads, length and width. Keys and values may have fewer heads,
    each of which serves a run of the queries'. The scale, and the mask if there is one, broadcast to the scores. Where
    the scale is 0 a score is the mask's value, whatever the product.

    With `causal` the last query sees every key, and each earlier one a key fewer. A query that sees no key gives NaN,
    or with `guarded` zeros, as does then any whose scores hold a NaN.
    """

    attributes = {"causal": flag(False), "guarded": flag(False)}
    plain = True
    takes: Any = "fp32"
    example = "1x12x128x32 1x12x128x32 1x12x128x32 1x1x1x1 1x1x1x128"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(3 <= len(shapes) <= 5, "takes the shapes of queries, keys and values, then of a scale and a mask")
        rank = len(shapes[0])
        self.require(3 <= rank == max(map(len, shapes)), "needs queries of at least 3 axes, and no operand of more")
        queries, keys, values, *others = (align(shape, rank) for shape in (*shapes, *[()] * (len(shapes) == 3)))
        self.require(keys[-1] == queries[-1], "needs queries and keys of one width")
        self.require(agree(keys[-2], values[-2]), "needs a value for each key")
        for shape in (keys, values):
            self.require(broadcast(shape[:-3], queries[:-3]) == queries[:-3], "needs keys and values for each batch")
            divides = shape[-3] == queries[-3] or queries[-3] % shape[-3] == 0
            self.require(divides, "needs heads of keys and of values that divide those of the queries")
        scores = (*queries[:-1], keys[-2])
        self.require(broadcast(scores, *others) == scores, "needs a scale and a mask that broadcast to its scores")
        return queries, keys, values, *others

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        return tuple(operands), {}

    def result(self, problem: Problem) -> Shape:
        return (*problem.shapes[0][:-1], problem.shapes[2][-1])

    def terms(self, problem: Problem) -> int:
        return sum(problem.shapes[1][-2:])

    def flops(self, problem: Problem) -> int:
        queries, keys, values = problem.shapes[:3]
        return 2 * math.prod(queries[:-1]) * keys[-2] * (keys[-1] + values[-1])

    def measures(self, problem: Problem) -> tuple[float, ...]:
        *matrices, length, depth = problem.shapes[0]
        return math.prod(matrices), length, depth, problem.shapes[1][-2]

    def reference(self, problem: Problem, *operands: Array) -> Array:
        queries, keys, values, scale, *mask = operands
        heads, length = problem.result[-3:-1]
        keys, values = (
            np.repeat(x.reshape(shape), heads // shape[-3], -3)
            for x, shape in zip((keys, values), problem.shapes[1:], strict=False)
        )
        count, bands = keys.shape[-2], []
        step = max(_BAND_SCORES // max(math.prod(problem.result[:-2]) * count, 1), 16)
        for first in range(0, max(length, 1), step):
            own, factor, *added = (
                x[..., first : first + step, :] if x.shape[-2:-1] == (length,) else x for x in (queries, scale, *mask)
            )
            scores = np.where(factor == 0, 0, own @ keys.swapaxes(-1, -2) * factor) + (added[0] if added else 0)
            if problem["causal"]:
                scores = np.where(np.tri(own.shape[-2], count, count - length + first, bool), scores, -np.inf)
            powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
            weights = powers / powers.sum(-1, keepdims=True)
            bands.append((np.where(np.isnan(weights), 0, weights) if problem["guarded"] else weights) @ values)
        return np.concatenate(bands, -2)


class Rotary(Operator):
    """Turns each pair (a, b) of the last axis into (a · cos − b · sin, b · cos + a · sin).

    A pair is half the axis apart, or with `interleaved` adjacent. The operands are x, the cosines and the sines. The
    last two broadcast, and have a value for each of x's or one for each pair.
    """

    attributes = {"interleaved": flag(False)}
    plain = True
    takes: Any = "fp32"
    example = "1x9x32x64 1x1x32x64"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(len(shapes) == 2 and all(shapes), "takes the shape of x, and that of its cosines and its sines")
        x, angles = shapes
        self.require(x[-1] % 2 == 0 and angles[-1] in (x[-1], x[-1] // 2), "needs pairs, and angles for each")
        self.require(broadcast(x[:-1], angles[:-1]) == x[:-1], "needs angles that broadcast to x")
        return x, align(angles, len(x))

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        return tuple(operands[:2]), {}

    def operands(self, problem: Problem) -> tuple[Shape, ...]:
        return (*problem.shapes, problem.shapes[1])

    def terms(self, problem: Problem) -> int:
        return 2

    def reference(self, problem: Problem, *operands: Array) -> Array:
        (a, b), cos, sin = ([x[..., part] for part in pair_parts(problem, x.shape[-1])] for x in operands)
        turned = a * cos[0] - b * sin[0], b * cos[1] + a * sin[1]
        return np.stack(turned, -1 if problem["interleaved"] else -2).reshape(problem.result)


def pair_parts(problem: Problem, width: int) -> tuple[slice, slice]:
    """Where the first and the second of each pair lie, in an operand of `rotary` that is this wide."""
    if width != problem.result[-1]:
        return slice(0, width, 1), slice(0, width, 1)
    if problem["interleaved"]:
        return slice(0, width, 2), slice(1, width, 2)
    return slice(0, width // 2, 1), slice(width // 2, width, 1)
