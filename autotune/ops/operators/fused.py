"""Regions of several operators that one kernel computes. Rewrites make them; model files never hold them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotune.ops.attributes import flag, integer, integers, repeated
from autotune.ops.dtypes import FP32, INT16, UINT8, DType
from autotune.ops.operators.elementwise import TAIL_OPERATORS
from autotune.ops.operators.products import Product
from autotune.ops.operators.window import Slide, taps
from autotune.ops.problem import Array, Operator, Problem
from autotune.ops.shapes import Shape


def branch_slides(problem: Problem, dilation: int) -> tuple[Slide, Slide]:
    rows, columns = (
        Slide(size, kernel, stride, dilation * (kernel // 2), dilation * (kernel // 2), dilation)
        for size, kernel, stride in zip(problem.shapes[0][2:], problem["kernel"], problem["stride"], strict=True)
    )
    return rows, columns


def rounded_branches(problem: Problem, sums: Sequence[Any], steps: Any, saturate: Callable[[Any], Any]) -> list[Any]:
    """The results of quantised branches from their sums, in numpy or torch."""
    results: list[Any] = []
    for index, total in enumerate(sums):
        a, b, c, d, e = steps.reshape(5, len(sums), -1, 1, 1)[:, index]
        carried = results[-1] * e if results and problem["cumulative"] else 0
        results.append(saturate(saturate(total * a + b) * c + (d + carried)))
    return results


def activated_bytes(x: Any, zero: Any, steps: Any, saturate: Callable[[Any], Any]) -> Any:
    """What a pre-activation of bytes gives its product, in numpy or torch."""
    a, b, c, d = steps.reshape(4, -1, 1, 1)
    return saturate(saturate(x * a + b) * c + d).clip(zero)


def _to_bytes(values: Array) -> Array:
    return TAIL_OPERATORS["saturate"].apply(values, UINT8)


class _Image(Operator):
    spatial = True

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(len(shapes) == 1 and len(shapes[0]) == 4, "takes one shape, NxCxHxW")
        return shapes


class DepthwiseBranches(_Image):
    """Centred depthwise convolutions of one input, one per dilation, concatenated along the channels.

    With `cumulative`, each branch has the one before it added. The weights are (branches, C, KH, KW).

    Of bytes it gives uint8, and also takes the zero point and `steps`: rows a to e, with a value for each channel of
    the result. A branch is then saturate(saturate(sums · a + b) · c + d + e · the one before).
    """

    attributes = {
        "kernel": repeated(2),
        "stride": repeated(2, (1, 1)),
        "dilations": integers(least=1),
        "cumulative": flag(False),
    }
    weights = (1,)
    example = "1x32x28x28 kernel=3 dilations=1,2,3,4 cumulative=1"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(attributes["dilations"] and all(k % 2 for k in attributes["kernel"]), "needs an odd kernel")
        return super().canonical(shapes, attributes)

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        return (operands[0],), {"kernel": operands[1][2:]}

    def operands(self, problem: Problem) -> tuple[Shape, ...]:
        (x,), count = problem.shapes, len(problem["dilations"])
        return x, (count, x[1], *problem["kernel"]), *[(1, 1, 1, 1), (5, count * x[1])] * problem.dtype.is_byte

    def check_types(self, dtypes: Sequence[DType]) -> None:
        if not dtypes[0].is_byte:
            return super().check_types(dtypes)
        fits = (dtypes[1].is_byte or dtypes[1] is INT16) and tuple(dtypes[2:]) == (dtypes[0], FP32)
        return self.require(fits, "of bytes takes weights of bytes or int16, a zero point and steps in fp32")

    def result_type(self, dtype: DType, attributes: Sequence[Any]) -> DType:
        return UINT8 if dtype.is_byte else dtype

    def suited(self, problem: Problem, operands: Sequence[Array]) -> Sequence[Array]:
        """Steps of few bits, so that fp32 is exact and no half is in doubt."""
        if not problem.dtype.is_byte:
            return operands
        steps = np.rint(8 * np.clip(operands[3], -2, 2)) / [[1], [0.25], [16], [0.25], [16]]
        steps[0], steps[1] = np.copysign(2.0**-8, steps[0]), steps[1] + 128
        return *operands[:3], steps.astype(np.float32)

    def result(self, problem: Problem) -> Shape:
        rows, columns = branch_slides(problem, 1)
        return problem.shapes[0][0], problem.shapes[0][1] * len(problem["dilations"]), rows.steps, columns.steps

    def terms(self, problem: Problem) -> int:
        return math.prod(problem["kernel"]) * len(problem["dilations"])

    def flops(self, problem: Problem) -> int:
        return 2 * math.prod(problem.result) * math.prod(problem["kernel"])

    def reference(self, problem: Problem, *operands: Array) -> Array:
        x, weights, *others = operands
        x = x.astype(np.float64) - others[0].item() if others else x
        branches: Any = [
            sum(tap * w[:, i, j, None, None] for i, j, tap in taps(x, *branch_slides(problem, dilation), fill=0))
            for w, dilation in zip(weights, problem["dilations"], strict=True)
        ]
        if others:
            return np.concatenate(rounded_branches(problem, branches, others[1], _to_bytes), axis=1)
        return np.concatenate(list(np.cumsum(branches, axis=0)) if problem["cumulative"] else branches, axis=1)


class _Pointwise(_Image, Product):
    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        return (operands[0],), {"out_channels": operands[1][0]}

    def factors(self, problem: Problem) -> tuple[Shape, Shape]:
        return problem.shapes[0], (problem["out_channels"], self.terms(problem), 1, 1)

    def result(self, problem: Problem) -> Shape:
        return (problem.shapes[0][0], problem["out_channels"], *problem.shapes[0][2:])

    def multiply(self, problem: Problem, x: Array, w: Array) -> Array:
        return (w[:, :, 0, 0] @ x.reshape(*x.shape[:2], -1)).reshape(problem.result)


class PreactivatedPointwise(_Pointwise):
    """A 1×1 convolution of relu(x · scale + shift). Operands: x, weights, scale, shift.

    Of uint8 they are x, weights, a zero point and `steps`: rows a to d, with a value for each channel of x. The product
    then takes saturate(saturate(x · a + b) · c + d), or the zero point where that is less.
    """

    attributes = {"out_channels": integer()}
    weights = (1, 2, 3)
    example = "1x256x14x14 out_channels=128"

    def operands(self, problem: Problem) -> tuple[Shape, ...]:
        channels = problem.shapes[0][1]
        others = [(1, 1, 1, 1), (4, channels)] if problem.dtype.is_byte else [(1, channels, 1, 1)] * 2
        return *self.factors(problem), *others

    def check_types(self, dtypes: Sequence[DType]) -> None:
        if dtypes[0] is not UINT8:
            return Operator.check_types(self, dtypes)
        self.require(tuple(dtypes[3:]) == (FP32,), "of uint8 takes weights, a zero point and steps in fp32")
        return super().check_types(dtypes[:3])

    def suited(self, problem: Problem, operands: Sequence[Array]) -> Sequence[Array]:
        """Steps of few bits, so that no half is in doubt. They take x to about a small zero point, as a ReLU does."""
        if not problem.dtype.is_byte:
            return operands
        x, w, middle, steps = operands
        a, b, c, d = np.rint(12 * steps / abs(steps).max()) / [[8], [2], [8], [2]]
        zero = middle // 16
        return x, w, zero, np.array([a, b + 128 - a * middle.item(), c, d + zero.item() - 128 * c], np.float32)

    def terms(self, problem: Problem) -> int:
        return problem.shapes[0][1]

    def reference(self, problem: Problem, *operands: Array) -> Array:
        x, w, first, second = operands
        if problem.dtype.is_byte:
            return super().reference(problem, activated_bytes(x, first, second, _to_bytes), w, first)
        return self.multiply(problem, np.maximum(x * first + second, 0), w)


def selected_channels(runs: Sequence[int], stride: int = 1) -> Array:
    return stride * np.concatenate([np.arange(a, a + count) for a, count in zip(runs[::2], runs[1::2], strict=True)])


class SelectedPointwise(_Pointwise):
    """A 1×1 convolution of some of the input's channels. `runs` lists them, as a start and a count for each run."""

    attributes = {"out_channels": integer(), "runs": integers(least=0)}
    weights = (1,)
    example = "1x116x28x28 out_channels=58 runs=0,29,87,29"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        (shape,), starts, counts = super().canonical(shapes, attributes), *(attributes["runs"][i::2] for i in (0, 1))
        self.require(len(starts) == len(counts) > 0 and min(counts), "takes a start and a count for each run")
        self.require(max(map(sum, zip(starts, counts, strict=True))) <= shape[1], "has a run past the last channel")
        return shapes

    def terms(self, problem: Problem) -> int:
        return sum(problem["runs"][1::2])

    def multiply(self, problem: Problem, x: Array, w: Array) -> Array:
        return super().multiply(problem, x[:, selected_channels(problem["runs"])], w)


class Interleave(_Image):
    """The channels of two images in turn: a concat and a shuffle of two groups."""

    example = "1x58x28x28"

    def is_defined_for(self, dtype: DType) -> bool:
        return dtype.is_float or dtype.is_byte

    def operands(self, problem: Problem) -> tuple[Shape, ...]:
        return problem.shapes * 2

    def result(self, problem: Problem) -> Shape:
        return (problem.shapes[0][0], 2 * problem.shapes[0][1], *problem.shapes[0][2:])

    def reference(self, problem: Problem, *operands: Array) -> Array:
        return np.stack(operands, axis=2).reshape(problem.result)


class DepthToSpace(_Image):
    """Each pixel's channels spread over a `block` of pixels, then `size` rows and columns from `start`.

    A sub-pixel's channels are neighbours in the input; with `channels_first`, a channel's sub-pixels are.
    """

    attributes = {
        "block": repeated(2),
        "start": repeated(2, (0, 0), least=0),
        "size": repeated(2),
        "channels_first": flag(False),
    }
    example = "1x64x4x4 block=2 size=8"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        (_, channels, *image), block = super().canonical(shapes, attributes)[0], attributes["block"]
        self.require(channels % math.prod(block) == 0, "needs a channel count that its block divides")
        inside = np.add(attributes["start"], attributes["size"]) <= np.multiply(image, block)
        self.require(inside.all(), "reaches outside its input")
        return shapes

    def result(self, problem: Problem) -> Shape:
        return (problem.shapes[0][0], problem.shapes[0][1] // math.prod(problem["block"]), *problem["size"])

    def reference(self, problem: Problem, *operands: Array) -> Array:
        (batch, _, height, width), (rows, columns), (top, left) = problem.shapes[0], problem["block"], problem["start"]
        if problem["channels_first"]:
            y = operands[0].reshape(batch, -1, rows, columns, height, width).transpose(0, 1, 4, 2, 5, 3)
        else:
            y = operands[0].reshape(batch, rows, columns, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
        y = y.reshape(batch, -1, height * rows, width * columns)
        return y[:, :, top : top + problem["size"][0], left : left + problem["size"][1]]
