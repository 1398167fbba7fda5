"""How a constant is made of stored arrays, as plain data. numpy follows it in a bundle, and `recipes.h` in a library.

A recipe is a row of words. The first three are the bytes of its result, those of its scratch memory, and the count of
its steps. A step works on strided places in those two, its target first:

    operation, rank, places; the shape; for each place its type, its memory, its offset and its strides, in bytes

The result begins as zeros, and the scratch memory as anything. Bundles hold recipes, so numbers keep their meaning.
"""

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from autotune.ops import Array, Shape

TYPES = tuple(map(np.dtype, ("u1", "i1", "u2", "i2", "u4", "i4", "i8", "f2", "f4")))
RESULT, SCRATCH = range(2)
MOST_AXES = 10
LONGEST_SUM = 128  # terms of a product


class Operation(IntEnum):
    READ = 0
    """The next of the stored arrays, as bytes."""
    CLEAR = 1
    COPY = 2
    """The last axis is a run of bytes."""
    PRODUCT = 3
    """Of matrices of floats. The last axes are the rows, the columns and the terms."""
    SPREAD = 4
    """The values of the first operand in turn, where the second has a bit that is set. Its lowest bit comes first."""
    ACCUMULATE = 5
    """The running sum of a row of int32, in place."""
    CONVERT = 6
    ADD = 7
    SUBTRACT = 8
    MULTIPLY = 9
    DIVIDE = 10
    RINT = 11
    BITWISE_AND = 12
    LEFT_SHIFT = 13
    RIGHT_SHIFT = 14


UFUNCS = {operation: getattr(np, operation.name.lower()) for operation in Operation if operation >= Operation.ADD}


class Place(NamedTuple):
    dtype: np.dtype[Any]
    memory: int
    offset: int
    strides: Shape


class Step(NamedTuple):
    operation: Operation
    shape: Shape
    places: Sequence[Place]


def to_words(result_bytes: int, scratch_bytes: int, steps: Sequence[Step]) -> tuple[int, ...]:
    words = [result_bytes, scratch_bytes, len(steps)]
    for operation, shape, places in steps:
        words += [int(operation), len(shape), len(places), *shape]
        for dtype, memory, offset, strides in places:
            words += [TYPES.index(dtype), memory, offset, *strides]
    return tuple(words)


def steps_of(words: Sequence[int]) -> Iterator[Step]:
    rest = iter(words[3:])

    def take(count: int) -> Shape:
        return tuple(islice(rest, count))

    def place(rank: int) -> Place:
        dtype, memory, offset = take(3)
        return Place(TYPES[dtype], memory, offset, take(rank))

    for _ in range(words[2]):
        operation, rank, count = take(3)
        yield Step(Operation(operation), take(rank), [place(rank) for _ in range(count)])


def is_plain(words: Sequence[int]) -> bool:
    """Whether the result is just what it reads."""
    return [step.operation for step in islice(steps_of(words), 2)] in ([], [Operation.READ])


def follow(words: Sequence[int], arrays: Iterable[Array]) -> Array:
    """The result's bytes. numpy checks each place against its memory, so words from anywhere do no harm."""
    stored = (array.reshape(-1).view(np.uint8) for array in arrays)
    if is_plain(words):
        return next(stored, np.empty(0, np.uint8))
    memories = np.zeros(words[0], np.uint8), np.empty(words[1], np.uint8)

    def view(shape: Shape, place: Place, dtype: Any = None) -> Array:
        return np.ndarray(
            shape, dtype or place.dtype, memories[place.memory], place.offset, place.strides[: len(shape)]
        )

    with np.errstate(all="ignore"):
        for operation, shape, places in steps_of(words):
            if operation is Operation.COPY:
                target, source = (view(shape[:-1], place, f"V{shape[-1]}") for place in places)
                np.copyto(target, source)
            elif operation is Operation.SPREAD:
                target, bits = view(shape, places[0]), view((-(-shape[0] // 8),), places[2])
                is_set = np.unpackbits(bits, count=shape[0], bitorder="little").view(bool)
                target[:] = 0
                target[is_set] = view((int(is_set.sum()),), places[1])
            else:
                _apply(operation, stored, *(view(shape, place) for place in places))
    return memories[RESULT]


def _apply(operation: Operation, stored: Iterator[Array], target: Array, *operands: Array) -> None:
    if operation is Operation.READ:
        target[:] = next(stored)
    elif operation is Operation.CLEAR:
        target[:] = 0
    elif operation is Operation.PRODUCT:
        np.matmul(operands[0][..., 0, :], operands[1][..., 0, :, :].mT, out=target[..., 0])
    elif operation is Operation.ACCUMULATE:
        np.cumsum(target, dtype=np.int32, out=target)
    elif operation is Operation.CONVERT:
        np.copyto(target, operands[0], casting="unsafe")
    else:
        UFUNCS[operation](*operands, out=target, dtype=target.dtype, casting="unsafe")
