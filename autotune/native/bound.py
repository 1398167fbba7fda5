"""Gives a program its memory, and hands its steps to the C runtime."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.native.engine import Context, DeviceBuffer
from autotune.native.library import address_of
from autotune.native.memory import LINE, Heap
from autotune.native.program import Program
from autotune.native.steps import Steps
from autotune.ops import Array

HUGE_PAGES_FROM = 1 << 20  # bytes
ALIGNED_FROM = 1 << 13  # values

Memory = Array | DeviceBuffer


class Placer:
    """Puts constants where a program reads them, in the order that they come. `size` is about all that it will hold."""

    def __init__(self, context: Context, size: int) -> None:
        self.context, self.heap = context, Heap(size >= HUGE_PAGES_FROM)

    def arena(self, size: int) -> Array:
        return self.heap.allocate(size)

    def place(self, values: Array, on_device: bool) -> Memory:
        queue = self.context.queue
        return DeviceBuffer(queue, values) if on_device and queue else self.heap.copy(values)


class Bound:
    """A program that is ready to run. Its kernels must be in the engine already."""

    def __init__(self, program: Program, placer: Placer, constants: Sequence[Memory]) -> None:
        self.program, self.constants, self.context = program, constants, (context := placer.context)
        bases = [*[None] * program.arena_base, placer.arena(program.arena), *constants]
        buffers = [*(DeviceBuffer(context.queue, size) for size in program.slots if context.queue), *constants]
        self.device_bytes = sum(buffer.nbytes for buffer in buffers if isinstance(buffer, DeviceBuffer))
        self.working_bytes = program.arena + program.scratch + sum(program.slots)
        self.steps = Steps(
            context, program.steps, bases, buffers, scratch=program.scratch, flush_period=program.flush_period
        )
        self._outputs = [(tensor.shape, tensor.dtype.numpy) for tensor in program.outputs.values()]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs for contiguous inputs of the program's types, both in its order."""
        outputs = [aligned_empty(shape, dtype) for shape, dtype in self._outputs]
        self.steps.run([*inputs, *outputs])
        return outputs

    def another(self) -> "Bound":
        """With the same constants, and an arena of its own."""
        return Bound(self.program, Placer(self.context, self.program.arena), self.constants)


def aligned_empty(shape: Sequence[int], dtype: Any = np.float32) -> Array:
    """A large output starts on a cache line, or each of its vectors would straddle two."""
    size = math.prod(shape)
    if size < ALIGNED_FROM:
        return np.empty(shape, dtype)
    memory = np.empty(size + LINE, dtype)
    return np.ndarray(shape, dtype, memory, -address_of(memory) % LINE)
