"""Adds nodes to a graph, each in the type that its layer computes in."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.errors import InputError
from autotune.graph import Graph, Node
from autotune.graph.editor import pruned
from autotune.models.axes import OpenShapes
from autotune.models.builder.values import Value, held, holds_sizes
from autotune.native.memory import is_lent
from autotune.ops import Array, Shape, format_shape
from autotune.ops.catalogue import find_operator
from autotune.ops.dims import FixedSizeError, agree, are_fixed
from autotune.ops.dtypes import BOOL, FP32, FP64, INT64, DType, find_dtype
from autotune.ops.operators.loops import LOOPING

_ORIGIN = np.zeros(1, np.int64)
_LAUNCH_LIMIT = 2**31  # a kernel's arguments are int32


class NodeBuilder:
    """Builds a graph one source layer at a time. Moves that change nothing, or undo each other, add no node.

    A reader says which type each layer computes in, and `add` converts the operands to it. A model's tensor need not
    be held in its own type: narrow floats are held in fp32, and truth values, as 1 and 0, in whichever type they were
    found in, which keeps them in their maker's tail.
    """

    def __init__(self, name: str, axes: OpenShapes | None = None) -> None:
        self.graph, self.axes = Graph(name), axes
        self.layer = ""
        """The source layer being read: its first node gets this name, and the others get their operator after it."""
        self.arithmetic = FP32
        """The type that it computes in."""
        self._makers: dict[str, Node] = {}
        self._constants: dict[tuple[int, DType], tuple[Array, str]] = {}  # holding an array keeps its id from reuse

    def input(self, name: str, shape: Shape, dtype: Any = FP32) -> Value:
        self.layer = self.graph.input(name, shape, dtype := find_dtype(dtype))
        self.graph.types |= {name: dtype.numpy_name} if dtype is not FP32 else {}
        return self.cast(name, held(dtype))

    def dtype(self, x: Value) -> DType:
        return self.graph.dtype(x) if isinstance(x, str) else INT64 if holds_sizes(x) else find_dtype(x.dtype)

    def shape(self, x: Value) -> Shape:
        return self.graph.shapes[x] if isinstance(x, str) else x.shape

    def misfit(self, cause: str) -> InputError:
        return InputError(f"layer {self.layer!r} does not fit its input: {cause}; check the input shape")

    def axis(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            raise self.misfit(f"a shape of {rank} axes has no axis {axis}")
        return axis % rank

    def add(self, op: str, *operands: Value | float, **attributes: Any) -> Value:
        """An operator that integers do not have turns the rest of the layer to floats that hold them."""
        dtype, (x, *others) = self._type_for(operands), operands
        if dtype is not FP32 and op == "clip":
            y = self.add("copy", x)  # an attribute is fp32, and would round the bounds
            for side, bound, none in (("max", "min", -math.inf), ("min", "max", math.inf)):
                y = y if attributes.get(bound, none) == none else self.add(side, y, attributes[bound])
            return y
        if not dtype.is_float and op in ("round", "floor", "ceil", "trunc"):
            return self.add("copy", x)
        if not find_operator(op).is_defined_for(dtype):
            dtype = self.arithmetic = FP32 if FP32.holds(dtype) else FP64
        return self._node(op, [self._tensor(operand, dtype) for operand in (x, *others)], attributes)

    def cast(self, x: Value, dtype: DType) -> Value:
        if not isinstance(x, str):
            return np.asarray(dtype.convert(x))
        maker = self._makers.get(x)
        if maker and maker.op == "cast" and self.dtype(x).holds(maker.problem.dtype) and maker.problem.dtype is dtype:
            return maker.inputs[0]
        return x if self.dtype(x) is dtype else self._node("cast", [x], {"to": dtype})

    def convert(self, x: Value, dtype: DType) -> Value:
        """A model's own cast, which rounds to a narrow float."""
        return self.cast(self.cast(x, dtype), held(dtype))

    def as_held(self, x: Value, dtype: DType) -> Value:
        """A layer's result, which the model has in this type."""
        return x if dtype is BOOL and isinstance(x, str) else self.cast(x, held(dtype))

    @contextmanager
    def computing_in(self, dtype: DType) -> Iterator[None]:
        """For a part of a layer, such as its arithmetic on indices."""
        own, self.arithmetic = self.arithmetic, dtype
        yield
        self.arithmetic = own

    def evaluated(self, x: Value) -> Array:
        """The values of what `is_stored`."""
        if not isinstance(x, str) or x in self.graph.constants:
            return self.graph.constants[x] if isinstance(x, str) else x
        return self._makers[x].problem.reference(*map(self.evaluated, self._makers[x].inputs))

    def is_stored(self, x: Value) -> bool:
        """Whether it follows from constants alone."""
        if not isinstance(x, str) or x in self.graph.constants:
            return True
        maker = self._makers.get(x)
        is_plain = maker is not None and not maker.problem.is_open and maker.op not in LOOPING
        return is_plain and all(map(self.is_stored, self._makers[x].inputs))

    def finish(self, outputs: Mapping[str, Value], dtypes: Mapping[str, DType] | None = None) -> Graph:
        """The graph with these outputs, less all that they do not depend on."""
        graph = self.graph
        for self.layer, value in outputs.items():
            dtype = (dtypes or {}).get(self.layer, FP32)
            graph.outputs[self.layer] = self._tensor(value, dtype)
            graph.types |= {self.layer: dtype.numpy_name} if dtype is not FP32 else {}
        kept = pruned(graph)
        constants = {k: x if is_lent(x) else np.array(x, order="C", copy=None) for k, x in kept.constants.items()}
        return replace(kept, constants=constants, types=graph.types, notes=graph.notes)

    def reshape(self, x: Value, to: Sequence[int]) -> Value:
        """One size may be -1, for all that is left."""
        size, known = math.prod(self.shape(x)), math.prod(length for length in to if length != -1)
        shape = tuple(size // known if length == -1 and known else length for length in to)
        if any(length < 0 for length in shape) or not agree(math.prod(shape), size):
            raise self.misfit(f"cannot reshape {format_shape(self.shape(x))} to {list(to)}")
        if not isinstance(x, str) and are_fixed(*shape):
            return x.reshape(shape)
        x = self._tensor(x, self.dtype(x))
        while self.shape(x) != shape and x in self._makers and _keeps_order(self._makers[x]):
            x = self._makers[x].inputs[0]
        return x if self.shape(x) == shape else self._node("reshape", [x], {"to": shape})

    def positions(self, count: int, start: int = 0) -> Value:
        """`count` whole numbers in a row."""
        if are_fixed(count, start):
            return np.arange(start, start + count)
        if not -_LAUNCH_LIMIT <= start < _LAUNCH_LIMIT:
            raise FixedSizeError(f"layer {self.layer!r} makes a number of more than 32 bits from its sizes")
        return self._node("positions", [self._tensor(_ORIGIN, INT64)], {"start": start, "count": count})

    def as_tensor(self, x: Value, dtype: DType) -> Value:
        """Open sizes as the values of a tensor."""
        if isinstance(x, str) or not holds_sizes(x):
            return x
        parts = [np.array([value]) if are_fixed(value) else self.positions(1, value) for value in x.flat]
        tensors = [self._tensor(part, held(dtype)) for part in parts]
        return self.reshape(self._node("concat", tensors, {"axis": 0}) if len(parts) > 1 else tensors[0], x.shape)

    def _type_for(self, operands: Sequence[Value | float]) -> DType:
        if self.arithmetic is BOOL:
            return next((self.dtype(x) for x in operands if isinstance(x, str)), BOOL)
        return held(self.arithmetic)

    def _node(self, op: str, tensors: Sequence[str], attributes: Mapping[str, Any]) -> Value:
        name = f"{self.layer}.{op}" if self.layer in self.graph.shapes or op == "cast" else self.layer
        result = self.graph.add(op, *tensors, name=name, **attributes)
        if result in self.graph.constants:
            return self.graph.constants[result]
        self._makers[result] = self.graph.nodes[-1]
        return result

    def _tensor(self, value: Value | float, dtype: DType) -> str:
        if isinstance(value, str):
            return str(self.cast(value, dtype))
        if holds_sizes(array := np.asarray(value)):
            return str(self.as_tensor(array, dtype))
        if (key := (id(array), dtype)) not in self._constants:
            self._constants[key] = array, self.graph.constant(array, f"{self.layer}.constant", dtype)
            stored = self.graph.constants[self._constants[key][1]]
            if not dtype.is_float and stored is not array and (stored != array).any():
                del self._constants[key]
                raise ValueError(f"a constant is no {dtype}")
        return self._constants[key][1]


def _keeps_order(node: Node) -> bool:
    """Whether the node leaves its values in the same sequence."""
    if node.op != "transpose":
        return node.op == "reshape"
    moved = [axis for axis in node.problem["axes"] if node.problem.shapes[0][axis] != 1]
    return moved == sorted(moved)
