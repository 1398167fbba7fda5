"""What every reader needs beyond `Graph.add`: operators of other frameworks, spelled out in ours."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from autotune.errors import InputError
from autotune.graph import Graph, Node
from autotune.graph.editor import pruned
from autotune.models.axes import GUESS, OpenShapes
from autotune.models.positions import last_value
from autotune.native.memory import is_lent
from autotune.ops import Array, Shape, format_shape, make_problem
from autotune.ops.catalogue import find_operator
from autotune.ops.dims import FixedSizeError, agree, are_fixed, at, axes_in, is_likely, least, most, stage_of, typical
from autotune.ops.dtypes import BOOL, FP32, FP64, INT64, DType, TensorType, find_dtype
from autotune.ops.fallback import joined_layout
from autotune.ops.operators.loops import LOOPING
from autotune.ops.operators.uniform import SEED
from autotune.ops.problem import FAULT, SIZE
from autotune.ops.shapes import broadcast

Value = str | Array
"""A tensor of the graph by name, or a constant in its own type, so that integers stay exact. One that
holds open sizes is an array of objects."""


_ORIGIN = np.zeros(1, np.int64)
_LAUNCH_LIMIT = 2**31  # a kernel's arguments are int32


class DataSizeError(Exception):
    """A size depends on the data, and this reading has no axes to express that."""


class Span(NamedTuple):
    """A `range` that may have open sizes."""

    start: int
    size: int
    step: int = 1


class Builder:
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
        self.gate: int = 1
        """A size that is 1 in a run that takes the branch or the loop being read, and else 0."""
        self.faults: list[Value] | None = None
        """Inside a loop, the tensors that are true once this turn has failed."""
        self._makers: dict[str, Node] = {}
        self._read: dict[tuple[str, int], str] = {}
        self._nonzero: dict[tuple[str, int], Value] = {}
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

    def quantize(self, x: Value, scale: Value, zero: Value, dtype: DType) -> Value:
        """The scale and the zero point broadcast to `x`."""
        return self._node("quantize", [self._tensor(value, FP32) for value in (x, scale, zero)], {"to": dtype.name})

    def dequantize(self, x: Value, scale: Value, zero: Value) -> Value:
        """Of constants too it gives a tensor, so that a product with quantised input can have their integers."""
        tensors = [self._tensor(x, self.dtype(x)), self._tensor(scale, FP32), self._tensor(zero, FP32)]
        return self._node("dequantize", tensors, {})

    def integer_product(self, op: str, x: Value, weights: Array, zero: Value, **attributes: Any) -> Value:
        """The sums in int32 of bytes, less their one zero point, times integers."""
        dtype = self.dtype(x)
        tensors = [self._tensor(x, dtype), self._tensor(weights, self.dtype(weights))]
        return self._node(op, tensors if _is_zero(zero) else [*tensors, self._tensor(zero, dtype)], attributes)

    def nbits_product(self, x: Value, weights: Sequence[Array], **attributes: Any) -> Value:
        """`weights` are the operands of `matmul_nbits`, each in its own type."""
        tensors = [self._tensor(values, self.dtype(values)) for values in weights]
        return self._node("matmul_nbits", [self._tensor(x, FP32), *tensors], attributes)

    def dequantised(self, x: Value) -> list[Array] | None:
        """The integers, the scale and the zero point, if `x` is made of such constants."""
        maker = self._makers.get(x) if isinstance(x, str) else None
        if not maker or maker.op != "dequantize" or not self.graph.constants.keys() >= set(maker.inputs):
            return None
        return [self.graph.constants[name] for name in maker.inputs]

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

    @contextmanager
    def computing_in(self, dtype: DType) -> Iterator[None]:
        """For a part of a layer, such as its arithmetic on indices."""
        own, self.arithmetic = self.arithmetic, dtype
        yield
        self.arithmetic = own

    def uniform(self, shape: Shape, seed: int | None, count: int = 1) -> list[Value]:
        """Independent tensors of random numbers between 0 and 1. Without a seed, each run draws new ones."""
        if seed is None and SEED not in self.graph.inputs:
            self.graph.input(SEED, (), INT64)
        source = SEED if seed is None else self._tensor(seed, INT64)
        first = sum(node.op == "uniform" for node in self.graph.nodes) if seed is None else 0
        return [self._node("uniform", [source], {"to": shape, "stream": first + more}) for more in range(count)]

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

    def nonzero(self, x: Value) -> Value:
        """The count of its positions becomes an axis: one for all the layers that ask this of a tensor."""
        if not isinstance(x, str):
            return np.array(np.nonzero(x), np.int64)
        if (x, self.gate) not in self._nonzero:
            shape, is_set = self.shape(x), self.cast(self.add("equal", self.add("equal", x, 0), 0), INT64)
            with self.computing_in(INT64):
                total = self.reduce(is_set, "sum", range(len(shape)))
                (count,) = self.sizes_in(total, typical(math.prod(shape)) // 2 + 1)
            self._nonzero[x, self.gate] = self._node("nonzero", [x], {"count": count})
        return self._nonzero[x, self.gate]

    @property
    def reads_sizes(self) -> bool:
        return self.axes is not None and self.axes.reads_sizes

    def either(self, options: Sequence[tuple[int, Value]], shape: Shape) -> Value:
        """The first of these tensors whose gate is 1, which then has this shape. The others are not read, and so not
        computed."""
        dtype, size = self.dtype(options[0][1]), math.prod(shape)
        rows = [self._as_row(x, dtype, gate) for gate, x in options]
        if options[-1][0] != 1 and (len(options) == 1 or self.gate != 1):  # all the gates may be 0
            rows.append(self._tensor(self._node("expand", [self._tensor(0, dtype)], {"to": (1, size)}), dtype))
        if any(self.shape(row)[1] != size for row in rows):
            rows, count = [self._tensor(self.reshape(row, (math.prod(self.shape(row)),)), dtype) for row in rows], size
        else:
            count = 1
        joined = self._tensor(self._node("concat", rows, {"axis": 0}), dtype)
        return self.reshape(self.take(joined, 0, Span(0, count)), shape)

    def gated(self, x: Value, otherwise: Array) -> Value:
        """In a run that leaves out the branch being read, these values stand for it."""
        return x if self.gate == 1 else self.either([(self.gate, x), (1, otherwise)], self.shape(x))

    def fail_if(self, condition: Value, fault: str) -> None:
        """The fault follows the layer's name in a run's error."""
        name = f"{FAULT}layer {self.layer!r} {fault}"
        name += " " * sum(output.rstrip() == name for output in self.graph.outputs)
        failed = self.gated(self.reshape(self.cast(condition, BOOL), (1,)), np.zeros(1, bool))
        self.graph.outputs[name] = self._tensor(failed, BOOL)
        if self.faults is not None:
            self.faults.append(failed)

    def sizes_in(self, x: Value, guess: int = 4 * GUESS) -> list[int]:
        """The values of a few whole numbers. Those that depend on the data become axes."""
        if not isinstance(x, str) or x in self.graph.constants:
            return list(self.evaluated(x).ravel().tolist())
        maker, count = self._makers.get(x), math.prod(self.shape(x))
        if maker and maker.op == "positions":
            return [maker.problem["start"] + place for place in range(count)]
        is_wider = maker and maker.op == "cast" and maker.problem.dtype is INT64
        if maker and (maker.op == "reshape" or is_wider or (maker.op == "concat" and len(self.shape(x)) == 1)):
            return [size for part in maker.inputs for size in self.sizes_in(part)]
        row = self.reshape(x, (count,))
        names = (f"{x}[{place}]" if count > 1 else x for place in range(count))
        return [self.read_size(self.take(row, 0, Span(i, 1)), guess, name=name) for i, name in enumerate(names)]

    def read_size(self, x: Value, guess: int, *, idle: int | None = None, name: str = "") -> int:
        """One value as an axis. A run that leaves out the branch being read takes `idle` for it, or a typical size."""
        if not self.axes or not self.reads_sizes:
            raise DataSizeError
        name = name or self._tensor(x, self.dtype(x))
        name = self._read.setdefault((name, self.gate), name + "'" * sum(name == other for other, _ in self._read))
        size = self.axes.read_size(name, guess)
        if SIZE + name not in self.graph.outputs:
            own = {axis.name: typical(axis.at({})) for axis in axes_in(size) if axis.stage == len(self.axes.read)}
            otherwise = np.array([at(size, own) if idle is None else idle], object)
            self.graph.outputs[SIZE + name] = self._tensor(self.gated(self.cast(x, INT64), otherwise), INT64)
        return size

    def carry(self, x: Value, rows: int = 1) -> Value:
        """This and the next two are the operators of `ops/operators/loops.py`."""
        return self._node("carry", [self._as_row(x, self.dtype(x))], {"rows": rows, "number": len(self.graph.shapes)})

    def store(self, x: Value, memory: Value, gate: int, row: int = 0) -> Value:
        dtype = self.dtype(memory)
        return self._node("store", [self._as_row(x, dtype, gate), self._tensor(memory, dtype)], {"row": row})

    def after(self, x: Value, earlier: Sequence[Value]) -> str:
        return str(self._node("after", [self._tensor(y, self.dtype(y)) for y in (x, *earlier)], {}))

    def _as_row(self, x: Value, dtype: DType, count: int = 1) -> str:
        size = math.prod(self.shape(x))
        row = self._tensor(self.reshape(self._tensor(x, dtype), (1, size)), dtype)
        return row if count == 1 else self._tensor(self._node("expand", [row], {"to": (count, size)}), dtype)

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

    def reduce(self, x: Value, kind: str, axes: Sequence[int]) -> Value:
        """An axis whose size depends on the data may be empty, so it gets a value that changes nothing."""
        for axis in (axis for axis in axes if kind != "mean" and stage_of(self.shape(x)[axis])):
            shape, dtype = [*self.shape(x)], self._type_for([x])
            shape[axis], empty = 1, np.zeros(0, dtype.numpy)
            neutral = make_problem("reduce", (1,), axes=0, kind=kind, dtype=dtype).reference(empty)
            x = self.concat([x, self.expand(neutral, shape)], axis)
        return self.add("reduce", x, axes=axes, kind=kind) if axes else x

    def where(self, condition: Value, a: Value, b: Value) -> Value:
        """`a` where the condition is not 0, and `b` elsewhere."""
        parts = [self.add(op, x, condition) for op, x in (("keep_if", a), ("keep_unless", b)) if not _is_zero(x)]
        y = self.add("add", *parts) if len(parts) == 2 else parts[0] if parts else a
        return self.expand(y, broadcast(*map(self.shape, (condition, a, b))))

    def fall_back(
        self, operands: Sequence[Value], results: Sequence[TensorType], region: Callable[..., Any]
    ) -> list[Value]:
        """The results of a layer that another framework runs, which gives several as `autotune.ops.fallback.joined`."""
        types = [replace(result, dtype=held(result.dtype)) for result in results]
        dtype, spans = joined_layout(types) if len(types) > 1 else (types[0].dtype, [])
        # A layer with no computed operand would be taken for a constant, which a random one is not.
        operands = [*operands, *self.graph.inputs[: not any(isinstance(operand, str) for operand in operands)]]
        runs = region(result=types[0].shape if len(types) == 1 else (spans[-1].stop,), dtype=dtype)
        y = self._node("fallback", [self._tensor(x, held(self.dtype(x))) for x in operands], {"runs": runs})
        if len(types) == 1:
            return [y]
        parts = (self.take(y, 0, span) for span in spans)
        typed = (
            x if own.dtype is dtype else self._node("bitcast", [self._tensor(x, dtype)], {"to": own.dtype})
            for x, own in zip(parts, types, strict=True)
        )
        return [self.reshape(x, own.shape) for x, own in zip(typed, types, strict=True)]

    def per_channel(self, values: Value, like: Value) -> Value:
        """A vector shaped to broadcast along axis 1 of `like`."""
        return self.reshape(values, (1, -1, *[1] * (len(self.shape(like)) - 2)))

    def standardise(self, x: Value, axes: Sequence[int], epsilon: float) -> Value:
        """Mean 0 and variance 1 over `axes`: the core of layer, group and instance normalisation."""
        return self.add("layer_norm", x, axes=axes, epsilon=epsilon)

    def divide_by_rms(self, x: Value, axes: Sequence[int], epsilon: float) -> Value:
        return self.add("layer_norm", x, axes=axes, epsilon=epsilon, centred=False)

    def _type_for(self, operands: Sequence[Value | float]) -> DType:
        if self.arithmetic is BOOL:
            return next((self.dtype(x) for x in operands if isinstance(x, str)), BOOL)
        return held(self.arithmetic)

    def _node(self, op: str, tensors: Sequence[str], attributes: Mapping[str, Any]) -> Value:
        name = f"{self.layer}.{op}" if self.layer in self.graph.shapes or op == "cast" else self.layer
        result = self.graph.add(op, *tensors, name=name, **attributes)
        if result in self.graph.constants:
            return self.graph.constants[result]
        self._makers[result] = node = self.graph.nodes[-1]
        rule = None if self.faults is None else node.problem.operator.precondition(node.problem)
        if rule and (tested := tensors[rule.operand]) not in self.graph.constants:
            bounds = {"first": rule.first, "last": rule.last, "inside": rule.inside}
            self.fail_if(self._node("check", [tested], bounds), rule.fault)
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


def holds_sizes(x: Value | None) -> bool:
    return isinstance(x, np.ndarray) and x.dtype == object and not are_fixed(*x.flat)


def held(dtype: DType) -> DType:
    return FP32 if dtype.is_narrow_float else dtype


def _is_zero(x: Value) -> bool:
    return not isinstance(x, str) and not x.any()


def _keeps_order(node: Node) -> bool:
    """Whether the node leaves its values in the same sequence."""
    if node.op != "transpose":
        return node.op == "reshape"
    moved = [axis for axis in node.problem["axes"] if node.problem.shapes[0][axis] != 1]
    return moved == sorted(moved)
