"""What every reader needs beyond `Graph.add`: operators of other frameworks, spelled out in ours."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from autotune.errors import InputError
from autotune.graph import Graph, Node
from autotune.ops import Array, Shape, format_shape
from autotune.ops.shapes import broadcast

Value = str | Array
"""A tensor of the graph by name, or a constant in its own type, so that integers stay exact."""


class Builder:
    """Builds a graph one source layer at a time. Moves that change nothing, or undo each other, add no node.

    `reshape`, `transpose`, `take` and `concat` keep a constant's type. Everything else folds constants in fp32.
    """

    def __init__(self, name: str) -> None:
        self.graph = Graph(name)
        self.layer = ""
        """The source layer being read: its first node gets this name, and the others get their operator after it."""
        self._makers: dict[str, Node] = {}
        self._constants: dict[int, tuple[Array, str]] = {}  # by id; holding the array keeps its id from being reused

    def shape(self, x: Value) -> Shape:
        return self.graph.shapes[x] if isinstance(x, str) else x.shape

    def misfit(self, cause: str) -> InputError:
        return InputError(f"layer {self.layer!r} does not fit its input: {cause}; check the input shape")

    def axis(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            raise self.misfit(f"a shape of {rank} axes has no axis {axis}")
        return axis % rank

    def add(self, op: str, *operands: Value | float, **attributes: Any) -> Value:
        name = f"{self.layer}.{op}" if self.layer in self.graph.shapes else self.layer
        result = self.graph.add(op, *map(self._tensor, operands), name=name, **attributes)
        if result in self.graph.constants:
            return self.graph.constants[result]
        self._makers[result] = self.graph.nodes[-1]
        return result

    def finish(self, outputs: Mapping[str, Value]) -> Graph:
        """The graph with these outputs, less all that they do not depend on."""
        graph = self.graph
        graph.outputs = {name: self._tensor(value) for name, value in outputs.items()}
        live = {*graph.inputs, *graph.outputs.values()}
        for node in reversed(graph.nodes):
            if node.name in live:
                live.update(node.inputs)
        graph.nodes = [node for node in graph.nodes if node.name in live]
        graph.shapes = {name: shape for name, shape in graph.shapes.items() if name in live}
        graph.constants = {
            name: np.array(v, order="C", copy=None) for name, v in graph.constants.items() if name in live
        }
        return graph

    def reshape(self, x: Value, to: Sequence[int]) -> Value:
        """One size may be -1, for all that is left."""
        size, known = math.prod(self.shape(x)), math.prod(length for length in to if length != -1)
        shape = tuple(size // known if length == -1 and known else length for length in to)
        if math.prod(shape) != size or min(shape, default=0) < 0:
            raise self.misfit(f"cannot reshape {format_shape(self.shape(x))} to {list(to)}")
        if not isinstance(x, str):
            return x.reshape(shape)
        while self.shape(x) != shape and x in self._makers and _keeps_order(self._makers[x]):
            x = self._makers[x].inputs[0]
        return x if self.shape(x) == shape else self.add("reshape", x, to=shape)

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
        return x if axes == sorted(axes) else self.add("transpose", x, axes=axes)

    def take(self, x: Value, axis: int, indices: range) -> Value:
        if indices == range(self.shape(x)[axis]):
            return x
        if not isinstance(x, str):
            return x.take(np.arange(indices.start, indices.stop, indices.step), axis)
        start, step = indices.start if indices else 0, indices.step if len(indices) > 1 else 1
        return self.add("slice", x, axis=axis, start=start, size=len(indices), step=step)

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
        if mode == "constant" and any(size + min(first, 0) + min(last, 0) <= 0 for size, first, last in sides):
            return self.expand(np.asarray(value, np.float32), [sum(side) for side in sides])
        for axis, (size, first, last) in enumerate(sides):
            x = self.take(x, axis, range(max(-first, 0), size + min(last, 0)))
        before, after = ([max(amount, 0) for amount in side] for side in (before, after))
        return self.add("pad", x, before=before, after=after, mode=mode, value=value) if any([*before, *after]) else x

    def reduce(self, x: Value, kind: str, axes: Sequence[int]) -> Value:
        return self.add("reduce", x, axes=axes, kind=kind) if axes else x

    def where(self, condition: Value, a: Value, b: Value) -> Value:
        """`a` where the condition is not 0, and `b` elsewhere."""
        parts = [self.add(op, x, condition) for op, x in (("keep_if", a), ("keep_unless", b)) if not _is_zero(x)]
        y = self.add("add", *parts) if len(parts) == 2 else parts[0] if parts else a
        return self.expand(y, broadcast(*map(self.shape, (condition, a, b))))

    def fall_back(self, operands: Sequence[Value], shapes: Sequence[Shape], region: Callable[..., Any]) -> list[Value]:
        """The results of a layer that another framework runs, which gives several as one flat `result`."""
        ends = list(accumulate(map(math.prod, shapes), initial=0))
        # A layer with no computed operand would be taken for a constant, which a random one is not.
        operands = [*operands, *self.graph.inputs[: not any(isinstance(operand, str) for operand in operands)]]
        y = self.add("fallback", *operands, runs=region(result=shapes[0] if len(shapes) == 1 else (ends[-1],)))
        if len(shapes) == 1:
            return [y]
        return [self.reshape(self.take(y, 0, range(*ends[i : i + 2])), shape) for i, shape in enumerate(shapes)]

    def per_channel(self, values: Value, like: Value) -> Value:
        """A vector shaped to broadcast along axis 1 of `like`."""
        return self.reshape(values, (1, -1, *[1] * (len(self.shape(like)) - 2)))

    def standardise(self, x: Value, axes: Sequence[int], epsilon: float) -> Value:
        """Mean 0 and variance 1 over `axes`: the core of layer, group and instance normalisation."""
        return self.add("layer_norm", x, axes=axes, epsilon=epsilon)

    def divide_by_rms(self, x: Value, axes: Sequence[int], epsilon: float) -> Value:
        return self.add("layer_norm", x, axes=axes, epsilon=epsilon, centred=False)

    def _tensor(self, value: Value | float) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        if id(array) not in self._constants:
            self._constants[id(array)] = array, self.graph.constant(array, f"{self.layer}.constant")
        return self._constants[id(array)][1]


def _is_zero(x: Value) -> bool:
    return not isinstance(x, str) and not x.any()


def _keeps_order(node: Node) -> bool:
    """Whether the node leaves its values in the same sequence."""
    if node.op != "transpose":
        return node.op == "reshape"
    moved = [axis for axis in node.problem["axes"] if node.problem.shapes[0][axis] != 1]
    return moved == sorted(moved)
