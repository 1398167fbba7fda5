"""Branches and loops that the data decide, for any reader.

A *gate* is a size that a run reads, and that is 1 or 0, times the gate around it. What a branch or a turn makes is
read through its gate, so a run that does not take it has no use for its layers, and `planning/gates.py` leaves them
out. Each gate is typically 1, so that a tune sees every layer.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from autotune.models.builder import Builder, Span, Value
from autotune.ops import Shape
from autotune.ops.dims import typical
from autotune.ops.dtypes import BOOL, INT64
from autotune.ops.operators.loops import AGAIN

MOST_TURNS = 100_000
MOST_STACKED = 2**26
"""Values in one of a loop's stacked outputs, for which memory is set aside before the turns are known."""


def truth(build: Builder, condition: Value) -> Value:
    """As one integer."""
    return build.cast(build.cast(build.reshape(condition, (1,)), BOOL), INT64)


def gates_of(build: Builder, condition: Value) -> list[int]:
    """Those of the branch that a true condition takes, and of the other."""
    with build.computing_in(INT64):
        holds = truth(build, condition)
        return [build.gate * build.read_size(x, 1, idle=0) for x in (holds, build.add("equal", holds, 0))]


@contextmanager
def behind(build: Builder, gate: int) -> Iterator[None]:
    outer, build.gate = build.gate, gate
    try:
        yield
    finally:
        build.gate = outer


def chosen(build: Builder, options: Sequence[tuple[int, Value]]) -> Value:
    """Of tensors of one rank and type, that of the branch that is taken. A size in which they differ is a new axis."""
    shape, shapes = [], [build.shape(x) for _, x in options]
    for usual, *sizes in zip(max(shapes, key=lambda own: typical(math.prod(own))), *shapes, strict=True):
        if len(set(sizes)) > 1:
            numbers = [(gate, build.positions(1, size)) for (gate, _), size in zip(options, sizes, strict=True)]
            shape.append(build.read_size(build.either(numbers, (1,)), typical(usual)))
        else:
            shape.append(sizes[0])
    return build.either(options, tuple(shape))


class Loop:
    """Made before the body is read, which happens inside `body`, and ends with `repeat`."""

    def __init__(self, build: Builder, count: Value | None, condition: Value | None, first: Sequence[Value]) -> None:
        """It goes on for `count` turns, or while a condition holds. `first` are the values that it carries."""
        self._build, self._layer, self._count, self._limit = build, build.layer, count, MOST_TURNS
        self._shapes = [(), *map(build.shape, first)]
        self._memory = [build.carry(x) for x in (np.zeros((), np.int64), *first)]
        self.turn, *self.values = map(build.reshape, self._memory, self._shapes)
        self._start, self._stacks = len(build.graph.nodes), list[tuple[Value, Value, Shape]]()
        self._name = build.after(self._goes_on(np.zeros(1, np.int64), condition), self._memory)
        self._gate = build.gate * build.read_size(self._name, 1, idle=0)

    def _goes_on(self, turns: Value, condition: Value | None) -> Value:
        build = self._build
        with build.computing_in(INT64):
            holds = np.ones(1, np.int64) if condition is None else truth(build, condition)
            if self._count is None:
                return holds
            return build.add("mul", holds, build.add("less", turns, build.reshape(self._count, (1,))))

    @contextmanager
    def body(self) -> Iterator[None]:
        build, outer = self._build, self._build.faults
        build.faults = []
        try:
            with behind(build, self._gate):
                yield
        finally:
            build.faults = None if outer is None else outer + build.faults

    def stack(self, x: Value) -> None:
        """Keeps this value of each turn."""
        build, nodes = self._build, self._build.graph.nodes
        size, made = math.prod(build.shape(x)), len(nodes)
        self._limit = min(self._limit, max(MOST_STACKED // max(typical(size), 1), 1))
        rows = min(max(self._count.item(), 2), self._limit) if isinstance(self._count, np.ndarray) else self._limit
        with build.computing_in(build.dtype(x)):
            memory = build.carry(build.expand(np.zeros((), build.dtype(x).numpy), (1, size)), rows)
        nodes[self._start :] = [*nodes[made:], *nodes[self._start : made]]  # only now is its size known
        self._start += len(nodes) - made
        self._stacks.append((x, memory, build.shape(x)))

    def repeat(self, condition: Value | None, values: Sequence[Value]) -> None:
        """`values` are those for the next turn. A fault ends the loop, or a later turn would hide it."""
        build, gate = self._build, self._gate
        build.layer = self._layer
        with build.computing_in(INT64):
            turns = build.add("add", build.reshape(self.turn, (1,)), 1)
            again = self._goes_on(turns, condition)
            is_last = build.add("greater_equal", turns, self._limit)
            build.fail_if(build.add("mul", again, is_last), f"passes the limit of {self._limit:,} turns")
            for fault in build.faults or ():
                again = build.add("keep_unless", again, fault)
            again = build.gated(again, np.zeros(1, np.int64))
        row = build.read_size(self.turn, 0) if self._stacks else 0
        self._stacks = [(build.store(x, memory, gate, row), memory, shape) for x, memory, shape in self._stacks]
        copies = [build.carry(x) for x in (turns, *values)]  # one of them may be another's memory
        self._memory = [build.store(x, memory, gate) for x, memory in zip(copies, self._memory, strict=True)]
        stores = [*self._memory, *(stack for stack, _, _ in self._stacks)]
        with behind(build, 1):
            build.read_size(build.after(again, stores), 1, name=self._name + AGAIN)

    def results(self, turns: int | None) -> list[Value]:
        """The last values and the stacks. `turns` is their number, if that is known."""
        build = self._build
        count, *lasts = map(build.reshape, self._memory, self._shapes)
        if self._stacks and (turns is None or turns > self._limit):
            turns = build.read_size(count, min(16, *(build.shape(stack)[0] for stack, _, _ in self._stacks)))
        stacks = ((build.take(stack, 0, Span(0, turns or 0)), shape) for stack, _, shape in self._stacks)
        return [*lasts, *(build.reshape(stack, (turns or 0, *shape)) for stack, shape in stacks)]
