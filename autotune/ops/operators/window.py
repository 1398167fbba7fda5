"""Operators that slide a window over an image: convolution and pooling."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from autotune.ops.attributes import flag, integer, repeated
from autotune.ops.dims import agree, least, most
from autotune.ops.dtypes import FP32, DType
from autotune.ops.operators.products import Product
from autotune.ops.problem import Array, Operator, Problem
from autotune.ops.shapes import Shape

_GEOMETRY = {
    "kernel": repeated(2),
    "stride": repeated(2, (1, 1)),
    "padding": repeated(4, (0, 0, 0, 0), least=0),  # top, left, bottom, right
    "dilation": repeated(2, (1, 1)),
}


@dataclass(frozen=True)
class Slide:
    """A window's movement along one axis."""

    size: int
    kernel: int
    stride: int
    before: int
    after: int
    dilation: int
    ceil_mode: bool = False

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def steps(self) -> int:
        room = self.size + self.before + self.after - self.span
        if not self.ceil_mode:
            return room // self.stride + 1
        steps = -(-room // self.stride) + 1
        if self.after + self.stride <= self.span:
            return steps
        starts = -(-(self.size + self.before) // self.stride)  # no window starts in the padding
        return steps - 1 + least(most(starts - steps + 1, 0), 1)

    @property
    def reach(self) -> int:
        """How far past the end of the input the last window goes."""
        return most(0, (self.steps - 1) * self.stride + self.span - self.before - self.size)


def _slides(shape: Shape, attributes: dict[str, Any]) -> tuple[Slide, Slide]:
    return _along_both(shape[2:], *(attributes[name] for name in _GEOMETRY), attributes.get("ceil_mode", False))


@lru_cache(maxsize=1024)
def _along_both(
    size: Shape, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape, ceil_mode: bool
) -> tuple[Slide, Slide]:
    rows, columns = (
        Slide(size[i], kernel[i], stride[i], padding[i], padding[2 + i], dilation[i], ceil_mode) for i in (0, 1)
    )
    return rows, columns


def slides(problem: Problem) -> tuple[Slide, Slide]:
    """The window's movement down the rows and along the columns."""
    return _slides(problem.shapes[0], dict(problem.attributes))


def taps(x: Array, rows: Slide, columns: Slide, fill: float) -> Iterator[tuple[int, int, Array]]:
    """For each position in the window, the input that every output sees there."""
    padded = np.pad(
        x, ((0, 0), (0, 0), (rows.before, rows.reach), (columns.before, columns.reach)), constant_values=fill
    )
    for i, j in np.ndindex(rows.kernel, columns.kernel):
        shifted = padded[:, :, i * rows.dilation :: rows.stride, j * columns.dilation :: columns.stride]
        yield i, j, shifted[:, :, : rows.steps, : columns.steps]


class _Window(Operator):
    spatial = True

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(len(shapes) == 1 and len(shapes[0]) == 4, "takes one shape, NxCxHxW")
        pairs = zip(attributes["kernel"], attributes["dilation"], strict=True)
        attributes["dilation"] = tuple(dilation if kernel > 1 else 1 for kernel, dilation in pairs)
        self.require(all(s.steps > 0 for s in _slides(shapes[0], attributes)), "has a window larger than its input")
        return shapes

    def result(self, problem: Problem) -> Shape:
        rows, columns = slides(problem)
        return (*problem.shapes[0][:2], rows.steps, columns.steps)

    def terms(self, problem: Problem) -> int:
        return math.prod(problem["kernel"])


class Convolution(_Window, Product):
    attributes = {"out_channels": integer(), **_GEOMETRY, "groups": integer(1)}
    weights = (1,)
    example = "1x64x56x56 out_channels=128 kernel=3 padding=1"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        super().canonical(shapes, attributes)
        groups = attributes["groups"]
        self.require(
            agree(shapes[0][1] % groups, 0) and attributes["out_channels"] % groups == 0,
            f"needs channel counts that {groups} groups divide",
        )
        return shapes

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        self.require(len(operands) > 1 and len(operands[1]) == 4, "takes an image and weights of four axes")
        return (operands[0],), {"out_channels": operands[1][0], "kernel": operands[1][2:]}

    def factors(self, problem: Problem) -> tuple[Shape, Shape]:
        x = problem.shapes[0]
        return x, (problem["out_channels"], x[1] // problem["groups"], *problem["kernel"])

    def result(self, problem: Problem) -> Shape:
        batch, _, height, width = super().result(problem)
        return batch, problem["out_channels"], height, width

    def terms(self, problem: Problem) -> int:
        return math.prod(problem.own_operands[1][1:])

    def multiply(self, problem: Problem, x: Array, w: Array) -> Array:
        batch, groups, depth = x.shape[0], problem["groups"], w.shape[1]
        if depth == 1 and math.prod(problem["kernel"]) > 200 and np.isfinite(x).all():
            return _by_transform(problem, x, w)
        product = np.multiply if depth == 1 else np.matmul
        total: Any = 0
        for i, j, tap in taps(x, *slides(problem), fill=0):
            weights = np.ascontiguousarray(w[:, :, i, j]).reshape(groups, -1, depth)
            total += product(weights, tap.reshape(batch, groups, depth, -1))
        return total.reshape(problem.result)


def _by_transform(problem: Problem, x: Array, w: Array) -> Array:
    """A depthwise convolution whose cost does not grow with its window."""
    rows, columns = slides(problem)
    padded = np.pad(x.astype(np.float64), ((0, 0), (0, 0), (rows.before, rows.reach), (columns.before, columns.reach)))
    spread, size = np.zeros((len(w), rows.span, columns.span)), [-(-n // 64) * 64 for n in padded.shape[2:]]
    spread[:, :: rows.dilation, :: columns.dilation] = w[:, 0]
    spectrum = np.fft.rfft2(padded, size).repeat(len(w) // x.shape[1], axis=1) * np.fft.rfft2(spread, size).conj()
    y = np.fft.irfft2(spectrum, size)[:, :, :: rows.stride, :: columns.stride]
    return y[:, :, : rows.steps, : columns.steps].astype(x.dtype)


class _Pool(_Window):
    example = "1x64x56x56 kernel=3 stride=2 padding=1"

    def check_types(self, dtypes: Sequence[DType]) -> None:
        self.require(dtypes[0].is_float or dtypes[0].is_byte, f"takes floats or 8-bit integers, not {dtypes[0]}")

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        attributes["stride"] = attributes["stride"] or attributes["kernel"]  # as in torch
        super().canonical(shapes, attributes)
        rows, columns = _slides(shapes[0], attributes)
        if attributes["ceil_mode"]:
            floors = _slides(shapes[0], {**attributes, "ceil_mode": False})
            attributes["ceil_mode"] = (rows.steps, columns.steps) != (floors[0].steps, floors[1].steps)
        if "count_include_pad" in attributes and not any(attributes["padding"]):
            attributes["count_include_pad"] = True
        return shapes


_POOLING = {**_GEOMETRY, "stride": repeated(2, None), "ceil_mode": flag(False)}


class MaxPool(_Pool):
    attributes = _POOLING

    def reference(self, problem: Problem, *operands: Array) -> Array:
        lowest = -np.inf if problem.dtype.is_float else problem.dtype.limits.min
        largest = np.full(problem.result, lowest, operands[0].dtype)
        for _, _, tap in taps(operands[0], *slides(problem), fill=lowest):
            np.maximum(largest, tap, out=largest)
        return largest


def counted_taps(slide: Slide, count_padding: bool) -> Array:
    """For each step of an average, how many taps it divides by along this axis."""
    positions = np.arange(slide.steps)[:, None] * slide.stride + np.arange(slide.kernel) * slide.dilation - slide.before
    first, end = (-slide.before, slide.size + slide.after) if count_padding else (0, slide.size)
    return np.maximum(((positions >= first) & (positions < end)).sum(axis=1), 1)


class AveragePool(_Pool):
    """Of bytes it is fp32."""

    attributes = {**_POOLING, "count_include_pad": flag(True)}

    def result_type(self, dtype: DType, attributes: Sequence[Any]) -> DType:
        return FP32 if dtype.is_byte else dtype

    def reference(self, problem: Problem, *operands: Array) -> Array:
        (rows, columns), x = slides(problem), operands[0].astype(np.float64) if problem.dtype.is_byte else operands[0]
        total = sum(tap for _, _, tap in taps(x, rows, columns, fill=0))
        counts = np.outer(*(counted_taps(slide, problem["count_include_pad"]) for slide in (rows, columns)))
        return total / counts.astype(x.dtype)
