"""Gives a program its memory, and hands its steps to the C runtime."""

import math
from collections.abc import Sequence

import numpy as np

from autotune.backends.machine import Machine
from autotune.native.engine import DeviceBuffer, Engine, Queue
from autotune.native.library import address_of
from autotune.native.memory import Heap
from autotune.native.program import Program
from autotune.native.steps import Steps
from autotune.ops import Array

HUGE_PAGES_FROM = 1 << 18  # floats

Memory = Array | DeviceBuffer


class Placer:
    """Puts constants where a program reads them, in the order that they come."""

    def __init__(self, engine: Engine, machine: Machine, program: Program, floats: int) -> None:
        self.queue: Queue | None = engine.queue(machine.opencl) if program.slots and machine.opencl else None
        self.heap = Heap(program.arena + floats >= HUGE_PAGES_FROM)

    def arena(self, floats: int) -> Array:
        return self.heap.allocate(floats)

    def place(self, values: Array, on_device: bool) -> Memory:
        return DeviceBuffer.holding(self.queue, values) if on_device and self.queue else self.heap.copy(values)


class Bound:
    """A program that is ready to run. Its kernels must be in the engine already."""

    def __init__(
        self, engine: Engine, machine: Machine, program: Program, placer: Placer, constants: Sequence[Memory]
    ) -> None:
        self.program, queue = program, placer.queue
        host = [placer.arena(program.arena), *constants]
        buffers = [*(DeviceBuffer(queue, size) for size in program.slots if queue), *constants]
        self.device_bytes = sum(4 * buffer.floats for buffer in buffers if isinstance(buffer, DeviceBuffer))
        self.steps = Steps(
            engine,
            engine.pool(machine.cpu),
            queue,
            bases=program.arena_base + len(host),
            scratch=program.scratch,
            flush_period=program.flush_period,
        )
        for base, memory in enumerate(host, start=program.arena_base):
            if not isinstance(memory, DeviceBuffer):
                self.steps.bind(base, memory)
        for step in program.steps:
            self.steps.add(step, buffers)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs for contiguous fp32 inputs, both in the program's order."""
        outputs = [aligned_empty(shape) for shape in self.program.outputs.values()]
        self.steps.run([*inputs, *outputs])
        return outputs


def aligned_empty(shape: tuple[int, ...]) -> Array:
    """A large output starts on a cache line, or each of its vectors would straddle two."""
    size = math.prod(shape)
    if size < 1 << 13:
        return np.empty(shape, np.float32)
    memory = np.empty(size + 16, np.float32)
    return np.ndarray(shape, np.float32, memory, -address_of(memory) % 64)
