"""What was written to which memory while a function ran, and the recipe that does the same again."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from autotune.native.recipe import MOST_AXES, RESULT, SCRATCH, Operation, Place, Step, to_words
from autotune.ops import Array, Shape
from autotune.planning.memory import Lifetime, arena_offsets

_BYTE = np.dtype(np.uint8)
_STRIP = 16  # rows that a transposing copy reads side by side; of floats they fill a line of the target
_turns = itertools.count()


class UndescribedError(Exception):
    """No recipe does this."""


class Recipe(NamedTuple):
    words: tuple[int, ...]
    arrays: tuple[Array, ...]
    """Those that it reads, in its order."""


@dataclass(eq=False)
class Block:
    """One allocation. It does not keep the memory itself."""

    start: int
    size: int
    writes: list["Write"] = field(default_factory=list)

    def write(self, operation: Operation, shape: Shape, *spans: "Span", stored: Array | None = None) -> None:
        self.writes.append(Write(next(_turns), operation, shape, spans, stored))

    def fill(self, stored: Array | None) -> None:
        """With zeros, if there is no array."""
        operation = Operation.CLEAR if stored is None else Operation.READ
        self.write(operation, (self.size,), Span(_BYTE, self, 0, (1,)), stored=stored)


class Span(NamedTuple):
    dtype: np.dtype[Any]
    block: Block
    offset: int
    strides: Shape


class Write(NamedTuple):
    turn: int
    operation: Operation
    shape: Shape
    spans: Sequence[Span]
    """The target comes first."""
    stored: Array | None = None


def recipe_of(result: Block) -> Recipe:
    writes = _needed(result)
    uses: dict[Block, list[int]] = {}
    for index, write in enumerate(writes):
        for span in write.spans:
            uses.setdefault(span.block, []).append(index)
    names = {block: str(number) for number, block in enumerate(uses) if block is not result}
    offsets, scratch = arena_offsets({name: Lifetime(b.size, uses[b][0], uses[b][-1]) for b, name in names.items()})

    def place(span: Span) -> Place:
        memory, start = (RESULT, 0) if span.block is result else (SCRATCH, offsets[names[span.block]])
        return Place(span.dtype, memory, start + span.offset, span.strides)

    steps = [step for write in writes for step in _in_loops(write.operation, write.shape, [*map(place, write.spans)])]
    if any(len(step.shape) > MOST_AXES for step in steps):
        raise UndescribedError
    arrays = tuple(write.stored for write in writes if write.stored is not None)
    return Recipe(to_words(result.size, scratch, steps), arrays)


def _needed(result: Block) -> list[Write]:
    """In the order in which they happened."""
    blocks = [result]
    for block in blocks:  # which grows
        blocks += {span.block for write in block.writes for span in write.spans}.difference(blocks)
    live, needed = {result}, []
    for write in sorted((write for block in blocks for write in block.writes), key=lambda write: -write.turn):
        target = write.spans[0].block
        if target in live and not (target is result and write.operation is Operation.CLEAR):
            live.update(span.block for span in write.spans)
            needed.append(write)
    return needed[::-1]


_Axis = tuple[int, Shape]
"""Its size, and the stride of each place."""


def _in_loops(operation: Operation, shape: Shape, places: Sequence[Place]) -> Iterator[Step]:
    """With as few loops as will do, the one along the target's memory innermost."""
    if operation in (Operation.PRODUCT, Operation.SPREAD):
        yield Step(operation, shape, places)
        return
    axes: list[_Axis] = list(zip(shape, zip(*(place.strides for place in places), strict=True), strict=True))
    if operation is not Operation.COPY:
        yield _step(operation, _merged(axes) or [(1, (0,) * len(places))], places)
        return
    axes = _merged([*axes, (places[0].dtype.itemsize, (1, 1))])
    run = axes.pop() if axes and axes[-1][1] == (1, 1) else (1, (1, 1))
    places = [place._replace(dtype=_BYTE) for place in places]
    if not axes or run[0] >= 64 or abs(axes[-1][1][1]) <= min(abs(strides[1]) for _, strides in axes):
        yield _step(operation, [*axes, run], places)
        return
    # A transposition. The source is read in its own order, a strip of the target's rows at a time.
    (size, strides), strip = axes.pop(), max(_STRIP, 64 // run[0])
    for first, count, width in ((0, size // strip, strip), (size - size % strip, 1, size % strip)):
        outer = sorted([*axes, (count, tuple(strip * stride for stride in strides))], key=lambda a: -abs(a[1][1]))
        moved = [p._replace(offset=p.offset + first * stride) for p, stride in zip(places, strides, strict=True)]
        if count and width:
            yield _step(operation, [*(axis for axis in outer if axis[0] > 1), (width, strides), run], moved)


def _merged(axes: Sequence[_Axis]) -> list[_Axis]:
    merged: list[_Axis] = []
    for size, strides in sorted((axis for axis in axes if axis[0] > 1), key=lambda axis: -abs(axis[1][0])):
        if merged and merged[-1][1] == tuple(size * stride for stride in strides):
            size *= merged.pop()[0]
        merged.append((size, strides))
    return merged


def _step(operation: Operation, axes: Sequence[_Axis], places: Sequence[Place]) -> Step:
    shape, strides = zip(*axes, strict=True)
    pairs = zip(places, zip(*strides, strict=True), strict=True)
    return Step(operation, shape, [place._replace(strides=own) for place, own in pairs])
