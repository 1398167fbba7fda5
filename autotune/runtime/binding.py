"""Gives a plan its memory, and hands its steps to the C runtime."""

import itertools
import math
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from autotune.backends.device import CPU
from autotune.backends.engine import DeviceBuffer, Engine, Queue
from autotune.backends.memory import Heap
from autotune.backends.steps import Steps
from autotune.families import Launch, Packed
from autotune.graph.view import View
from autotune.ops import Array
from autotune.runtime.plan import Plan, Run

HUGE_PAGES_FROM = 1 << 18  # floats


def add_launch(steps: Steps, launch: Launch, addresses: Sequence[Any]) -> None:
    if launch.kernel.backend == CPU:
        steps.add_call(launch.kernel, addresses, launch.integers, launch.threads, launch.grain)
    else:
        steps.add_launch(launch.kernel, addresses, launch.integers, launch.grid, launch.group, launch.fixed_group)


def on_device(queue: Queue, values: Array) -> DeviceBuffer:
    buffer = DeviceBuffer(queue, values.size)
    buffer.copy(values, to_device=True)
    return buffer


def rectangles(view: View) -> Iterator[tuple[int, tuple[int, int, int]]]:
    """The view as rectangles of memory: an offset, and the row length, row count and pitch."""
    runs = view.runs(view.order)
    length = runs.pop()[0] if runs and runs[-1][1] == 1 else 1
    # OpenCL wants each row to end before the next multiple of the pitch.
    fits = runs and all((view.offset % runs[-1][1] + length <= runs[-1][1], *(s % runs[-1][1] == 0 for _, s in runs)))
    rows, pitch = runs.pop() if fits else (1, 0)
    for position in itertools.product(*(range(0, size * stride, stride) for size, stride in runs)):
        yield view.offset + sum(position), (length, rows, pitch)


class Bound:
    """A plan that is ready to run. Its kernels must be in the engine already.

    Plans of one model can share their packed weights through `shared`, which may hold them weakly.
    """

    def __init__(
        self,
        engine: Engine,
        plan: Plan,
        constants: Mapping[str, Array],
        shared: MutableMapping[tuple[str, Packed], Any] | None = None,
    ) -> None:
        self.plan = plan
        self._queue = engine.queue(plan.machine.opencl) if plan.slots and plan.machine.opencl else None
        self._constants = constants
        self._packed = {} if shared is None else shared
        self._heap = Heap(plan.arena_size + sum(value.size for value in constants.values()) >= HUGE_PAGES_FROM)
        self._bases = {view.buffer: i for i, view in enumerate((*plan.inputs.values(), *plan.outputs.values()))}
        self._next_base = itertools.count(len(self._bases) + 1)
        self._slots = [DeviceBuffer(self._queue, size) for size in plan.slot_sizes] if self._queue else []
        self.steps = Steps(
            engine,
            engine.pool(plan.machine.cpu),
            self._queue,
            bases=len(self._bases) + 1 + sum(len(launch.arguments) for launch in plan.launches),
            scratch=max((launch.scratch for launch in plan.launches), default=0),
            flush_period=plan.flush_period,
        )
        self.steps.bind(len(self._bases), self._heap.allocate(plan.arena_size))
        self.layer_steps: dict[int, int] = {}
        """Each layer's position among the native steps."""
        for step in plan.steps:
            if isinstance(step, Run):
                self.layer_steps[step.layer] = self.steps.count
                backend = step.launch.kernel.backend
                add_launch(self.steps, step.launch, [self._address(a, backend) for a in step.launch.arguments])
            else:
                (base, start), buffer = self._host(step.view.buffer), self._slots[plan.slots[step.view.buffer]]
                for offset, rows in rectangles(step.view):
                    self.steps.add_copy((base, start + offset), (buffer, offset), rows, to_device=step.to_device)
        del self._constants  # only their packed forms are needed from here on

    def _host(self, buffer: str) -> tuple[int, int]:
        return (self._bases[buffer], 0) if buffer in self._bases else (len(self._bases), self.plan.arena[buffer])

    def _address(self, argument: View | Packed, backend: str) -> tuple[Any, int]:
        if isinstance(argument, Packed):
            return self._constant(argument, backend), 0
        if argument.buffer in self._constants:
            whole = View.dense(argument.buffer, self._constants[argument.buffer].shape)
            return self._constant(Packed(np.ravel, (whole,), ()), backend), argument.offset
        if backend != CPU:
            return self._slots[self.plan.slots[argument.buffer]], argument.offset
        base, start = self._host(argument.buffer)
        return base, start + argument.offset

    def _constant(self, packed: Packed, backend: str) -> int | DeviceBuffer:
        memory = self._packed.get((backend, packed))
        if memory is None:
            values = packed.compute(self._constants)
            memory = on_device(self._queue, values) if backend != CPU and self._queue else self._heap.copy(values)
            self._packed[backend, packed] = memory
        if isinstance(memory, DeviceBuffer):
            return memory
        base = next(self._next_base)
        self.steps.bind(base, memory)
        return base

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs for contiguous fp32 inputs, both in the plan's order."""
        outputs = [_aligned_empty(view.shape) for view in self.plan.outputs.values()]
        self.steps.run([*inputs, *outputs])
        return outputs


def _aligned_empty(shape: tuple[int, ...]) -> Array:
    """A large output starts on a cache line, or each of its vectors would straddle two."""
    size = math.prod(shape)
    if size < 1 << 13:
        return np.empty(shape, np.float32)
    memory = np.empty(size + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + size].reshape(shape)
