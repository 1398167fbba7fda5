"""A builder for unrolled loops, in whose lists TensorFlow sets an item by joining it with the slices around it."""

from collections.abc import Iterator
from contextlib import contextmanager

from autotune.graph import Node
from autotune.models.builder import Span, Value
from autotune.models.layered.call import LayerBuilder
from autotune.ops.dims import are_fixed


class TfliteBuilder(LayerBuilder):
    _resolves = False

    @contextmanager
    def resolving_slices(self) -> Iterator[None]:
        """A slice of a concat is then made of its parts, so that no turn copies what the earlier ones have made."""
        outer, self._resolves = self._resolves, True
        try:
            yield
        finally:
            self._resolves = outer

    def take(self, x: Value, axis: int, indices: range | Span) -> Value:
        start, size, step = Span(indices.start, len(indices), indices.step) if isinstance(indices, range) else indices
        maker = self._concat_of(x) if self._resolves and step == 1 else None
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
