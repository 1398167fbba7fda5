"""Operators that work along axes: moves, padding, gathers and reductions."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from autotune.models.builder.nodes import NodeBuilder
from autotune.models.builder.values import Span, Value, held
from autotune.models.positions import last_value
from autotune.ops import make_problem
from autotune.ops.dims import are_fixed, is_likely, least, most, stage_of, typical
from autotune.ops.dtypes import FP32, INT64
from autotune.ops.shapes import broadcast


class MoveBuilder(NodeBuilder):
    def transpose(self, x: Value, axes: Sequence[int]) -> Value:
        rank = len(self.shape(x))
        axes = [self.axis(axis, rank) for axis in axes]
        if sorted(axes) != list(range(rank)):
            raise self.misfit(f"{axes} is not an order of {rank} axes")
        if not isinstance(x, str):
            return x.transpose(axes)
        if x in self._makers and self._makers[x].op == "transpose":
            maker = self._makers[x]
            x, axes = maker.inputs[0], [maker.problem["axes"][axis] for axis in axes]
        return x if axes == sorted(axes) else self._node("transpose", [x], {"axes": axes})

    def take(self, x: Value, axis: int, indices: range | Span) -> Value:
        start, size, step = Span(indices.start, len(indices), indices.step) if isinstance(indices, range) else indices
        start, step = start if size else 0, 1 if size in (0, 1) else step
        if (start, size, step) == (0, self.shape(x)[axis], 1):
            return x
        if not isinstance(x, str) and are_fixed(start, size):
            return x.take(start + step * np.arange(size), axis)
        attributes = {"axis": axis, "start": start, "size": size, "step": step}
        return self._node("slice", [self._tensor(x, held(self.dtype(x)))], attributes)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        parts = [part for part in parts if math.prod(self.shape(part))] or parts
        if not any(isinstance(part, str) for part in parts):
            return np.concatenate(parts, axis)
        return parts[0] if len(parts) == 1 else self.add("concat", *parts, axis=axis)

    def expand(self, x: Value, to: Sequence[int]) -> Value:
        if broadcast(self.shape(x), tuple(to)) == self.shape(x):
            return x
        y = self.add("expand", x, to=to)
        return self.reshape(x, self.shape(y)) if math.prod(self.shape(y)) == math.prod(self.shape(x)) else y

    def pad(self, x: Value, before: Sequence[int], after: Sequence[int], mode: str, value: float) -> Value:
        """A negative amount crops, ahead of any padding."""
        sides = list(zip(self.shape(x), before, after, strict=True))
        kept = [Span(most(-first, 0), size + least(first, 0) + least(last, 0)) for size, first, last in sides]
        crops = any(span.size != size for span, size in zip(kept, self.shape(x), strict=True))
        if mode == "constant" and crops and not all(is_likely(int(not stage_of(n)), n) for _, n, _ in kept):
            return self.expand(np.asarray(value), [sum(side) for side in sides])
        for axis, span in enumerate(kept):
            x = self.take(x, axis, span._replace(size=max(span.size, 0)))
        before, after = ([most(amount, 0) for amount in side] for side in (before, after))
        if any([*before, *after]) and self._type_for([x]) is FP32:
            return self.add("pad", x, before=before, after=after, mode=mode, value=value)
        for axis, amounts in enumerate(zip(before, after, strict=True)):
            shape = self.shape(x)
            if mode == "constant":
                ends = [self.expand(np.asarray(value), (*shape[:axis], count, *shape[axis + 1 :])) for count in amounts]
                x = self.concat([ends[0], x, ends[1]], axis)
            elif any(amounts):
                x = self.gather(x, np.pad(np.arange(shape[axis]), amounts, cast(Any, mode)), axis=axis)
        return x

    def per_channel(self, values: Value, like: Value) -> Value:
        """A vector shaped to broadcast along axis 1 of `like`."""
        return self.reshape(values, (1, -1, *[1] * (len(self.shape(like)) - 2)))

    def gather(self, x: Value, indices: Value, **attributes: Any) -> Value:
        """Computed indices in fp32, as ncnn has them, stay so."""
        own, size = self.dtype(indices), self.shape(x)[attributes.get("axis", 0)] if self.shape(x) else 0
        last = last_value(self.graph, self._makers, indices) if isinstance(indices, str) else None
        if self.axes and last is not None and not is_likely(last + 1, size) and typical(math.prod(self.shape(indices))):
            self.axes.blame(last + 1 - size)
            raise self.misfit(f"it reads place {typical(last)} of an axis of {typical(size)}")
        own = INT64 if own.is_float and not (own is self.arithmetic is FP32 and isinstance(indices, str)) else own
        return self._node("gather", [self._tensor(x, self._type_for([x])), self._tensor(indices, own)], attributes)

    def scatter(self, x: Value, indices: Value, updates: Value, **attributes: Any) -> Value:
        """The indices broadcast to the updates."""
        dtype, own = self._type_for([x, updates]), self.dtype(indices)
        with self.computing_in(own):
            places = self.expand(indices, self.shape(updates))
        tensors = [self._tensor(x, dtype), self._tensor(places, own), self._tensor(updates, dtype)]
        return self._node("scatter", tensors, attributes)

    def reduce(self, x: Value, kind: str, axes: Sequence[int]) -> Value:
        """An axis whose size depends on the data may be empty, so it gets a value that changes nothing."""
        for axis in (axis for axis in axes if kind != "mean" and stage_of(self.shape(x)[axis])):
            shape, dtype = [*self.shape(x)], self._type_for([x])
            shape[axis], empty = 1, np.zeros(0, dtype.numpy)
            neutral = make_problem("reduce", (1,), axes=0, kind=kind, dtype=dtype).reference(empty)
            x = self.concat([x, self.expand(neutral, shape)], axis)
        return self.add("reduce", x, axes=axes, kind=kind) if axes else x
