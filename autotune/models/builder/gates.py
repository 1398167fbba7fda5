"""What the data decide: sizes that a run reads, and the gates and memories of `autotune.models.control`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autotune.models.axes import GUESS, OpenShapes
from autotune.models.builder.moves import MoveBuilder
from autotune.models.builder.values import Span, Value
from autotune.ops import Array, Shape
from autotune.ops.dims import at, axes_in, typical
from autotune.ops.dtypes import BOOL, INT64, DType
from autotune.ops.problem import FAULT, SIZE


class DataSizeError(Exception):
    """A size depends on the data, and this reading has no axes to express that."""


class GateBuilder(MoveBuilder):
    def __init__(self, name: str, axes: OpenShapes | None = None) -> None:
        super().__init__(name, axes)
        self.gate: int = 1
        """A size that is 1 in a run that takes the branch or the loop being read, and else 0."""
        self.faults: list[Value] | None = None
        """Inside a loop, the tensors that are true once this turn has failed."""
        self._read: dict[tuple[str, int], str] = {}
        self._nonzero: dict[tuple[str, int], Value] = {}

    @property
    def reads_sizes(self) -> bool:
        return self.axes is not None and self.axes.reads_sizes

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

    def _node(self, op: str, tensors: Sequence[str], attributes: Mapping[str, Any]) -> Value:
        """Inside a loop it checks its precondition at once."""
        result = super()._node(op, tensors, attributes)
        if self.faults is None or not isinstance(result, str):
            return result
        rule = (problem := self._makers[result].problem).operator.precondition(problem)
        if rule and (tested := tensors[rule.operand]) not in self.graph.constants:
            bounds = {"first": rule.first, "last": rule.last, "inside": rule.inside}
            self.fail_if(self._node("check", [tested], bounds), rule.fault)
        return result
