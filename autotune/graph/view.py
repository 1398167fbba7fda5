"""A tensor as an offset and strides into a buffer, so that slices, transposes and concats need not copy."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from autotune.ops import Array, Shape
from autotune.ops.dims import are_fixed, is_natural, magnitude, most
from autotune.ops.dtypes import FP32, DType, TensorType
from autotune.ops.shapes import CHANNELS_LAST, Order, align, plain_order


def coalesce(axes: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Merge neighbouring (size, stride) pairs that step through memory as one axis, and drop those of size 1."""
    merged: list[tuple[int, int]] = []
    for size, stride in axes:
        if size != 1 and merged and merged[-1][1] == size * stride:
            merged[-1] = (merged[-1][0] * size, stride)
        elif size != 1:
            merged.append((size, stride))
    return merged


@dataclass(frozen=True)
class View:
    """Offsets and strides count elements. An axis of size 1 has stride 0, so equal views compare equal."""

    buffer: str
    offset: int
    shape: Shape
    strides: tuple[int, ...]
    dtype: DType = FP32

    def __post_init__(self) -> None:
        strides = tuple(stride if size != 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True))
        object.__setattr__(self, "strides", strides)

    @staticmethod
    def dense(buffer: str, shape: Shape, order: Order | None = None, row: int = 0, dtype: DType = FP32) -> "View":
        """A whole buffer. `row` pads the fastest axis to that many elements."""
        strides, stride = [0] * len(shape), 1
        for axis in reversed(plain_order(len(shape)) if order is None else order):
            strides[axis] = stride
            stride, row = stride * (row or shape[axis]), 0
        return View(buffer, 0, shape, tuple(strides), dtype)

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def end(self) -> int:
        """One past the last element that it touches."""
        return self.offset + 1 + sum((n - 1) * most(s, 0) for n, s in zip(self.shape, self.strides, strict=True))

    @property
    def order(self) -> Order:
        """Its axes from slowest to fastest; channels last or plain where axes of size 1 leave a choice."""
        rank, lengths = len(self.shape), [abs(magnitude(stride)) for stride in self.strides]
        for order in (*[CHANNELS_LAST] * (rank == 4), plain_order(rank)):
            strides = [lengths[axis] for axis in order if self.strides[axis]]
            if strides == sorted(strides, reverse=True):
                return order
        return tuple(sorted(range(rank), key=lambda axis: -(lengths[axis] or math.inf)))

    @property
    def runs_backwards(self) -> bool:
        return any(magnitude(stride) < 0 for stride in self.strides)

    @property
    def fastest_axis(self) -> int | None:
        return next((axis for axis in reversed(self.order) if self.strides[axis]), None)

    def runs(self, axes: Iterable[int]) -> list[tuple[int, int]]:
        return coalesce((self.shape[axis], self.strides[axis]) for axis in axes)

    def transposed(self, axes: Sequence[int]) -> "View":
        return replace(self, shape=tuple(self.shape[a] for a in axes), strides=tuple(self.strides[a] for a in axes))

    def sliced(self, axis: int, start: int, size: int, step: int = 1) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = size, strides[axis] * step
        return View(self.buffer, self.offset + start * self.strides[axis], tuple(shape), tuple(strides), self.dtype)

    def expanded(self, shape: Shape) -> "View":
        return replace(self, shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + self.strides)

    def aligned(self, rank: int) -> "View":
        return self.expanded(align(self.shape, rank))

    def reshaped(self, shape: Shape) -> "View | None":
        """The same values in another shape, or None where strides cannot express that."""
        if 0 in shape:
            return View.dense(self.buffer, shape, dtype=self.dtype)
        runs, strides = self.runs(range(len(self.shape))), []
        left, stride = 1, 0
        for size in reversed(shape):
            if size != 1 and left == 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return replace(self, shape=shape, strides=tuple(reversed(strides)))

    def of(self, memory: Any) -> Array:
        """This view of any contiguous buffer, whatever the type of the buffer's own elements."""
        width = self.dtype.bytes
        if isinstance(memory, np.ndarray) and memory.dtype.kind == "V":  # numpy lends no buffer of bf16
            memory = memory.reshape(-1).view(np.uint8)
        strides = tuple(width * stride for stride in self.strides)
        return np.ndarray(self.shape, self.dtype.numpy, memory, width * self.offset, strides)


def joined(views: Sequence[View], axis: int) -> View | None:
    """The concatenation of views that already lie side by side in one buffer."""
    first = views[0]
    stride = next((view.strides[axis] for view in views if view.shape[axis] != 1), views[-1].offset - first.offset)
    if all(view.shape[axis] == 1 for view in views) and not are_fixed(stride) and not is_natural(stride):
        return None  # at some sizes it would run backwards
    shape = (*first.shape[:axis], sum(view.shape[axis] for view in views), *first.shape[axis + 1 :])
    whole = replace(first, shape=shape, strides=(*first.strides[:axis], stride, *first.strides[axis + 1 :]))
    return whole if list(views) == parts(whole, axis, [view.shape[axis] for view in views]) else None


def parts(whole: View, axis: int, sizes: Sequence[int]) -> list[View]:
    starts = [0, *accumulate(sizes)]
    return [whole.sliced(axis, start, size) for start, size in zip(starts, sizes, strict=False)]
