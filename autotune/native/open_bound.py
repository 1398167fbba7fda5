"""A program with open sizes that is ready to run, and the memory of the caches that it lets grow in place."""

import math
import weakref
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

from autotune.native.bound import Memory, aligned_empty
from autotune.native.engine import Context, DeviceBuffer
from autotune.native.library import address_of
from autotune.native.memory import LINE
from autotune.native.program import Program
from autotune.native.steps import OpenSteps
from autotune.ops import Array, Shape
from autotune.ops.dims import at, places_of_axes
from autotune.ops.problem import FAULT
from autotune.ops.shapes import MAX_ELEMENTS

LEAST_ROOM = 128


class Room(np.ndarray[Any, Any]):
    """The bytes of a cache, whose outputs are views of its beginning. Only the longest of them may be added to."""

    axis: int
    length: int
    """Along that axis, which is the one that grows."""
    steps: tuple[int, ...]
    address: int
    offset: int
    latest: "weakref.ref[Array]"

    @staticmethod
    def of(shape: Sequence[int], axis: int, length: int, dtype: np.dtype[Any]) -> "Room":
        sizes = (*shape[:axis], length, *shape[axis + 1 :], dtype.itemsize)
        room = Room(math.prod(sizes) + LINE, np.uint8)
        room.axis, room.length = axis, length
        room.steps = tuple(math.prod(sizes[place + 1 :]) for place in range(len(shape)))
        room.offset = -(start := address_of(room)) % LINE
        room.address = start + room.offset
        return room


def is_cache(x: Any) -> bool:
    return type(x) is np.ndarray and type(x.base) is Room


def _claims(x: Array) -> bool:
    """Of two runs that are given one cache, only the first may write after it."""
    latest = vars(x.base).pop("latest", None) if type(x.base) is Room else None
    return latest is not None and latest() is x


class OpenBound:
    def __init__(
        self, program: Program, context: Context, constants: Sequence[Memory], words: Array | None = None
    ) -> None:
        opening = program.opening
        assert opening
        self.program, self.constants, self.context = program, constants, context
        self.steps = OpenSteps(context, program, constants, words)
        self.device_bytes = sum(buffer.nbytes for buffer in constants if isinstance(buffer, DeviceBuffer))
        ends = pairwise([0, *accumulate(len(tensor.shape) for tensor in program.outputs.values())])
        self._outputs = [(slice(*pair), y.dtype.numpy) for pair, y in zip(ends, program.outputs.values(), strict=True)]
        names = list(program.outputs)
        self._late = [names.index(name) for name in opening.late]
        self._faults = [place for place, name in enumerate(names) if name.startswith(FAULT)]
        self._shapes = [tensor.shape for tensor in program.outputs.values()]
        self._axes = places_of_axes([tensor.shape for tensor in program.inputs.values()])
        self._ranks, kinds = [len(tensor.shape) for tensor in program.inputs.values()], defaultdict(list)
        for source, result, axis, room, _ in opening.caches:
            kinds[room].append((list(program.inputs).index(source), names.index(result), axis))
        self._kinds = list(kinds.values())
        """Caches of one length, which share their room."""
        self._own = set(range(len(names))) - {*self._late, *(result for kind in self._kinds for _, result, _ in kind)}

    def another(self) -> "OpenBound":
        return OpenBound(self.program, self.context, self.constants, self.steps.words)

    def serves(self, shapes: Sequence[Shape]) -> bool:
        rooms = ((self._length(kind, shapes), 0) for kind in self._kinds)
        return self.steps.resize([*chain(*shapes, *rooms)]) is not None

    def _length(self, kind: Sequence[tuple[int, int, int]], shapes: Sequence[Shape]) -> int:
        _, result, axis = kind[0]
        sizes = {name: shapes[source][place] // factor for name, source, place, factor in self._axes}
        return at(self._shapes[result][axis], sizes)

    def run(self, inputs: Sequence[Array]) -> list[Array] | None:
        """None if it does not serve their sizes. Inputs that are no caches are contiguous."""
        if [x.ndim for x in inputs] != self._ranks:
            return None
        shapes, inputs, outputs = [x.shape for x in inputs], list(inputs), list[Any]([None] * len(self._outputs))
        addresses, extra, rooms = [0] * (len(inputs) + len(outputs)), list[int](), dict[int, Any]()
        for kind in self._kinds:
            room, stays = self._room_for(kind, inputs, shapes)
            extra += room, stays
            rooms |= {result: (inputs[source].base if stays else None, axis, room) for source, result, axis in kind}
            for source, *_ in kind if stays else ():
                addresses[source] = inputs[source].base.address  # type: ignore[union-attr]
        if (sizes := self.steps.resize([*chain(*shapes), *extra])) is None:
            return None
        for place, x in enumerate(inputs):
            if not addresses[place]:
                inputs[place] = x = x if x.flags.c_contiguous else x.copy()
                addresses[place] = address_of(x)
        for place in self._own:
            part, dtype = self._outputs[place]
            outputs[place] = aligned_empty(sizes[part], dtype)
            addresses[len(inputs) + place] = address_of(outputs[place])
        for place in self._faults:  # nothing checks an empty tensor
            outputs[place].fill(0)
        for place, (memory, axis, room) in rooms.items():
            part, dtype = self._outputs[place]
            memory = Room.of(sizes[part], axis, room, dtype) if memory is None else memory
            outputs[place] = np.ndarray(sizes[part], dtype, memory, memory.offset, memory.steps)
            memory.latest, addresses[len(inputs) + place] = weakref.ref(outputs[place]), memory.address
        if (sizes := self.steps.run_at(addresses)) is None:
            return None
        for place, offset in zip(self._late, sizes[len(sizes) - len(self._late) :], strict=True):
            outputs[place] = np.empty(sizes[self._outputs[place][0]], self._outputs[place][1])
            self.steps.copy_out(offset, outputs[place])
        return outputs

    def _room_for(
        self, kind: Sequence[tuple[int, int, int]], inputs: Sequence[Array], shapes: Sequence[Shape]
    ) -> tuple[int, int]:
        """And whether the caches stay where they are. An output has room to spare only once one has come back."""
        length = self._length(kind, shapes)
        if not all(type(room := inputs[source].base) is Room and room.axis == axis for source, _, axis in kind):
            return length, 0
        rooms = {inputs[source].base.length for source, *_ in kind}  # type: ignore[union-attr]
        if len(rooms) == 1 and min(rooms) >= length and all(_claims(inputs[source]) for source, *_ in kind):
            return rooms.pop(), 1
        wanted = max(length + length // 2, LEAST_ROOM) | 1  # odd, so that heads do not share the sets of a cache
        widest = max(math.prod(shapes[source][:axis] + shapes[source][axis + 1 :]) for source, _, axis in kind)
        return max(min(wanted, MAX_ELEMENTS // max(widest, 1)), length), 0
