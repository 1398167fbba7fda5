"""One layer on buffers of its own, where candidates are verified and timed."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from autotune.backends.device import CPU
from autotune.backends.engine import DeviceBuffer, Engine
from autotune.backends.machine import Machine
from autotune.backends.memory import Heap
from autotune.backends.steps import Ring, Steps, time_interleaved
from autotune.families import Launch, Packed
from autotune.graph.layers import Layer
from autotune.graph.view import View
from autotune.ops import Array
from autotune.ops.halves import as_words, rounded
from autotune.runtime.binding import step_of
from autotune.tuning.expected import Expected, random_operands

GUARD = 1024  # floats before and after each buffer
UNTOUCHED = 0x7FC0DEAD  # a NaN that no arithmetic makes
UNTOUCHED_HALF = 0x7E06  # what that becomes in fp16
SAMPLE_SECONDS = {"cpu": 100e-6, "opencl": 600e-6}  # long beside the clock, and beside the one wait at the end
LONG_SECONDS = 0.01
KEPT_PACKINGS = 6


def isolated(layer: Layer) -> Layer:
    """The layer with a buffer for each operand, and the strides and alignment that it has in its model."""
    *operands, result = (
        replace(view, buffer=str(index), offset=view.offset % 64)
        for index, view in enumerate((*layer.operands, layer.result))
    )
    halves = (str(i) for i, view in enumerate((*layer.operands, layer.result)) if view.buffer in layer.halves)
    return Layer(layer.problem.op, layer.problem, tuple(operands), result, (), frozenset(halves), layer.in_fp16)


class ColdWeights:
    """As much memory as a model's weights. Inside the model a layer finds its own pushed out of the cache by all the
    others, so while it is timed it reads a new part of this at each run; the values do not matter to the clock."""

    LARGEST = 1 << 24  # floats: past any cache

    def __init__(self, floats: int) -> None:
        self._memory = Heap().allocate(min(floats, self.LARGEST))
        self._memory[:] = 0.01
        self.ring = Ring(self._memory.ctypes.data, self._memory.nbytes, 0)

    def holds(self, floats: int) -> bool:
        return floats + 16 <= self._memory.size


class LaunchTimer:
    """Times launches by their position, in alternation, each sample a native loop long enough for the clock."""

    def __init__(self, engine: Engine, plans: Sequence[Steps], sample_seconds: float) -> None:
        self._engine, self.plans, self._sample_seconds = engine, plans, sample_seconds
        self._repeats: dict[int, int] = {}

    def probe(self, index: int) -> float:
        """A first, rough time. The earlier samples include waking the workers, or the wait for the device."""
        repeats, best = 1, math.inf
        for _ in range(3):
            best = min(best, self.plans[index].time(repeats))
            repeats = self._repeats[index] = min(math.ceil(self._sample_seconds / max(best, 1e-9)), 1000)
            if best > LONG_SECONDS:
                break
        return best

    def __call__(self, indices: Sequence[int], rounds: int) -> Array:
        for index in set(indices) - self._repeats.keys():
            self.probe(index)
        plans, repeats = [self.plans[i] for i in indices], [self._repeats[i] for i in indices]
        return time_interleaved(self._engine, plans, repeats, rounds)


class Bench:
    def __init__(self, engine: Engine, machine: Machine, layer: Layer, backend: str, cold: ColdWeights | None) -> None:
        """`layer` must be `isolated`."""
        self._engine, self._machine, self._layer, self._backend, self._cold = engine, machine, layer, backend, cold
        self._queue = engine.queue(machine.opencl) if backend != CPU and machine.opencl else None
        self._heap = Heap(layer.problem.bytes > 1 << 20)
        in_halves = layer.in_fp16 or bool(layer.halves)
        operands = [rounded(values) if in_halves else values for values in random_operands(layer.problem)]
        self._host: dict[str, Array] = {}
        self._constants = {view.buffer: values for view, values in zip(layer.operands, operands, strict=True)}
        for index, view in enumerate((*layer.operands, layer.result)):
            memory = self._host[view.buffer] = self._heap.allocate(view.end + 2 * GUARD)
            memory.view(np.int32)[:] = UNTOUCHED
            if index < len(operands):
                view.of(memory[GUARD:])[...] = operands[index]
                operands[index] = view.of(memory[GUARD:])  # a broadcast view keeps one value for many places
        self._expected = Expected.of(layer.problem, operands, in_halves)
        self._device = {
            name: DeviceBuffer.holding(self._queue, self._stored(name)) for name in self._host if self._queue
        }
        self._packed: dict[Packed, Array | DeviceBuffer] = {}

    @property
    def bytes(self) -> int:
        """Roughly what it holds: the buffers, the operands, the expected result and the packed weights."""
        packed = (
            4 * memory.floats if isinstance(memory, DeviceBuffer) else memory.nbytes for memory in self._packed.values()
        )
        return 3 * sum(memory.nbytes for memory in self._host.values()) + sum(packed)

    def _stored(self, buffer: str) -> Array:
        """A buffer as the device holds it."""
        return as_words(self._host[buffer]) if buffer in self._layer.halves else self._host[buffer]

    def verify(self, launch: Launch, error_factor: float = 1) -> str:
        """Run once into NaN between guard bands. Returns what is wrong, or nothing."""
        result = self._layer.result
        memory, bits = self._host[result.buffer], self._host[result.buffer].view(np.int32)
        bits[:] = UNTOUCHED
        steps = self._steps(launch, cold=False)
        if self._queue:
            self._device[result.buffer].copy(stored := self._stored(result.buffer), to_device=True)
        steps.run()
        if self._queue:
            self._device[result.buffer].copy(stored, to_device=False)
            if stored is not memory:
                halves = stored.view(np.float16)[: memory.size]
                np.copyto(memory, halves, where=halves.view(np.uint16) != UNTOUCHED_HALF)
        values = result.of(memory[GUARD:])
        written = np.count_nonzero(values.view(np.int32) != UNTOUCHED)
        if (stray := np.count_nonzero(bits != UNTOUCHED) - written) > 0:
            return f"wrote out of bounds: {stray} values outside its result"
        if written < result.size:
            return f"wrong values: {result.size - written} were not written, or came from outside an operand"
        return self._expected.mismatch(values, error_factor)

    def timer(self, launches: Sequence[Launch]) -> LaunchTimer:
        plans = [self._steps(launch, cold=True) for launch in launches]
        return LaunchTimer(self._engine, plans, SAMPLE_SECONDS[self._backend])

    def _steps(self, launch: Launch, *, cold: bool) -> Steps:
        pool = self._engine.pool(self._machine.cpu)
        steps = Steps(self._engine, pool, self._queue, bases=len(launch.arguments), scratch=launch.scratch)
        addresses, buffers = [], []
        weights = [base for base, parameter in enumerate(launch.kernel.parameters) if parameter.name == "w"]
        for base, argument in enumerate(launch.arguments):
            offset = GUARD + argument.offset if isinstance(argument, View) else 0
            memory = (
                (self._device or self._host)[argument.buffer] if isinstance(argument, View) else self._pack(argument)
            )
            addresses.append((base, offset))
            if isinstance(memory, DeviceBuffer):
                buffers.append(memory)
                continue
            steps.bind(base, memory)
            if cold and base in weights and self._cold and self._cold.holds(memory.size):
                steps.rotate(base, self._cold.ring, memory.size)
        steps.add(step_of(launch, addresses), buffers)
        return steps

    def _pack(self, packed: Packed) -> Array | DeviceBuffer:
        memory = self._packed.pop(packed, None)
        if memory is None:
            values = packed.compute(self._constants)
            memory = (
                DeviceBuffer.holding(self._queue, values) if self._queue else Heap(values.nbytes > 1 << 20).copy(values)
            )
        self._packed[packed] = memory
        if len(self._packed) > KEPT_PACKINGS:
            del self._packed[next(iter(self._packed))]
        return memory
