"""A builder for unrolled loops, in whose lists TensorFlow sets an item by joining it with the slices around it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from autotune.graph import Node
from autotune.models.builder import Span, Value
from autotune.models.layered.call import LayerBuilder
from autotune.native.library import address_of
from autotune.ops import Array
from autotune.ops.dims import are_fixed
from autotune.ops.dtypes import DType


class TfliteBuilder(LayerBuilder):
    _seen: dict[object, Array] | None = None
    """While it unrolls: each constant, by the memory that it is a view of."""

    @contextmanager
    def unrolling(self) -> Iterator[None]:
        """A slice of a concat is then made of its parts, so that no turn copies what the earlier ones have made. And
        all the turns share their weights."""
        outer, self._seen = self._seen, self._seen or {}
        try:
            yield
        finally:
            self._seen = outer

    def _tensor(self, value: Value | float, dtype: DType) -> str:
        if self._seen is not None and isinstance(value, np.ndarray):
            value = self._seen.setdefault((address_of(value), value.shape, value.strides, value.dtype), value)
        return super()._tensor(value, dtype)

    def _node(self, op: str, tensors: Sequence[str], attributes: Mapping[str, Any]) -> Value:
        """The rewrite of `dense` would make a transposed constant for each turn."""
        if op == "dense" and self._seen is not None and tensors[1] in self.graph.constants:
            weights = self._tensor(self.graph.constants[tensors[1]].T, self.dtype(tensors[1]))
            op, tensors = "matmul", [tensors[0], weights, *tensors[2:]]
        return super()._node(op, tensors, attributes)

    def take(self, x: Value, axis: int, indices: range | Span) -> Value:
        start, size, step = Span(indices.start, len(indices), indices.step) if isinstance(indices, range) else indices
        maker = self._concat_of(x) if self._seen is not None and step == 1 else None
        if not maker or maker.problem["axis"] != axis or not are_fixed(start, size, *self.shape(x)) or not size:
            return super().take(x, axis, indices)
        parts = []
        for part in (self.graph.constants.get(name, name) for name in maker.inputs):
            length = self.shape(part)[axis]
            if kept := range(max(start, 0), min(start + size, length)):
                parts.append(super().take(part, axis, kept))
            start -= length
        return self.concat(parts, axis)

    def in_one_concat(self, x: Value) -> Value:
        """In place of one whose parts are concats along the same axis."""
        if not (last := self._concat_of(x)):
            return x
        parts, waiting, axis = list[Value](), [x], last.problem["axis"]
        while waiting:
            if (maker := self._concat_of(part := waiting.pop())) and maker.problem["axis"] == axis:
                waiting += reversed(maker.inputs)
            else:
                parts.append(part)
            self.charge(1024)  # a list that is joined to itself doubles in each turn
        with self.computing_in(self.dtype(x)):
            return self.concat(parts, axis)

    def _concat_of(self, x: Value) -> Node | None:
        maker = self._makers.get(x) if isinstance(x, str) else None
        return maker if maker and maker.op == "concat" else None
