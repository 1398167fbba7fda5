"""One layer on buffers of its own, where candidates are verified and timed."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.backends.device import CPU
from autotune.families import Launch, Packed
from autotune.graph.layers import Layer
from autotune.graph.view import View
from autotune.native.engine import DeviceBuffer
from autotune.ops import Array
from autotune.ops.halves import as_words, rounded
from autotune.planning.binding import steps_of
from autotune.tuning.measure.expected import Expected, random_operands
from autotune.tuning.measure.target import Target

GUARD = 1024  # floats before and after each buffer
UNTOUCHED = 0x7FC0DEAD  # a NaN that no arithmetic makes
UNTOUCHED_HALF = 0x7E06  # what that becomes in fp16
SAMPLE_SECONDS = {"cpu": 100e-6, "opencl": 600e-6, "torch": 600e-6}  # long beside the clock, and the wait at the end
PROBES = 3
COLDEST = 1 << 24  # floats: past any cache
KEPT_PACKINGS = 6


def _least_offset(view: View) -> int:
    """With the same alignment. A view that runs backwards needs room before its first value."""
    before = sum((size - 1) * -stride for size, stride in zip(view.shape, view.strides, strict=True) if stride < 0)
    return before + (view.offset - before) % 64


def isolated(layer: Layer) -> Layer:
    """The layer with a buffer for each operand, and the strides and alignment that it has in its model."""
    *operands, result = (
        replace(view, buffer=str(index), offset=_least_offset(view))
        for index, view in enumerate((*layer.operands, layer.result))
    )
    halves = (str(i) for i, view in enumerate((*layer.operands, layer.result)) if view.buffer in layer.halves)
    return Layer(layer.problem.op, layer.problem, tuple(operands), result, (), frozenset(halves), layer.in_fp16)


def cold_weights(target: Target, floats: int) -> Any:
    """As much memory as a model's weights. Inside the model a layer finds its own pushed out of the cache by all the
    others, so while it is timed it reads a new part of this at each run; the values do not matter to the clock."""
    return target.place([np.broadcast_to(np.float32(0.01), min(floats, COLDEST))], False)[0]


class LaunchTimer:
    """Times launches by their position, in alternation, each sample a native loop long enough for the clock."""

    def __init__(self, target: Target, plans: Sequence[Any], sample_seconds: float) -> None:
        self._target, self.plans = target, plans
        self.first_seconds, self._repeats = target.probe(plans, sample_seconds, PROBES)

    def __call__(self, indices: Sequence[int], rounds: int) -> Array:
        return self._target.time([self.plans[i] for i in indices], [int(self._repeats[i]) for i in indices], rounds)


class LayerHarness:
    def __init__(self, target: Target, layer: Layer, backend: str, cold: Any = None) -> None:
        """`layer` must be `isolated`. `cold` is from `cold_weights`."""
        self._target, self._layer, self._backend, self._cold = target, layer, backend, cold
        in_halves, result = layer.in_fp16 or bool(layer.halves), layer.result
        operands = [target.sendable(values, (0, UNTOUCHED)) for values in random_operands(layer.problem)]
        operands = [rounded(values) if in_halves else values for values in operands]
        self._constants = {view.buffer: values for view, values in zip(layer.operands, operands, strict=True)}
        buffers = {view.buffer: _untouched(view) for view in (*layer.operands, result)}
        for index, view in enumerate(layer.operands):
            view.of(buffers[view.buffer][GUARD:])[...] = operands[index]
            operands[index] = view.of(buffers[view.buffer][GUARD:])  # a broadcast view keeps one value for many places
        expected = self._expected = Expected.of(layer.problem, operands, in_halves)
        stored = [as_words(memory) if name in layer.halves else memory for name, memory in buffers.items()]
        self._memories = dict(zip(buffers, target.place(stored, backend != CPU), strict=True))
        self._bytes = 3 * sum(memory.nbytes for memory in buffers.values())
        self._packed: dict[Packed, tuple[Any, int]] = {}
        half, guarded = result.buffer in layer.halves, replace(result, offset=GUARD + result.offset)
        untouched = UNTOUCHED_HALF * 0x10001 if half else UNTOUCHED
        self._attempt = target.judge(
            self._memories[result.buffer], guarded, expected.values, expected.slack, untouched, half
        )

    @property
    def bytes(self) -> int:
        """Roughly what it holds: the buffers, the operands, the expected result and the packed weights."""
        return self._bytes + sum(size for _, size in self._packed.values())

    def verify(self, launch: Launch, error_factor: float = 1) -> str:
        """Run once into NaN between guard bands. Returns what is wrong, or nothing."""
        before = self._operand_checksums() if launch.function or launch.kernel.foreign else None
        fault = self.start_verifying(launch, error_factor)()
        return fault or (
            "wrote to one of its inputs, or beside it" if before and before != self._operand_checksums() else ""
        )

    def _operand_checksums(self) -> list[int]:
        """Of those that this process can reach."""
        found = []
        for memory in (self._memories[view.buffer] for view in self._layer.operands):
            if isinstance(memory, DeviceBuffer):
                memory.copy(host := np.empty(memory.floats, np.float32), to_device=False)
                memory = host
            found += [zlib.crc32(memory.data)] if isinstance(memory, np.ndarray) else []
        return found

    def start_verifying(self, launch: Launch, error_factor: float) -> Callable[[], str]:
        """Returns the function that waits for the verdict, so that many can share one exchange with a remote device."""
        contents = self._attempt(self._steps(launch, cold=False), error_factor)
        return lambda: "" if (stored := contents()) is None else self._fault(stored, error_factor)

    def _fault(self, memory: Array, error_factor: float) -> str:
        result = self._layer.result
        if result.buffer in self._layer.halves:
            halves, memory = memory.view(np.float16)[: result.end + 2 * GUARD], _untouched(result)
            np.copyto(memory, halves, where=halves.view(np.uint16) != UNTOUCHED_HALF)
        values = result.of(memory[GUARD:])
        written = np.count_nonzero(values.view(np.int32) != UNTOUCHED)
        if (stray := np.count_nonzero(memory.view(np.int32) != UNTOUCHED) - written) > 0:
            return f"wrote out of bounds: {stray} values outside its result"
        if written < result.size:
            return f"wrong values: {result.size - written} were not written, or came from outside an operand"
        return self._expected.mismatch(values, error_factor)

    def timer(self, launches: Sequence[Launch]) -> LaunchTimer:
        plans = [self._steps(launch, cold=True) for launch in launches]
        return LaunchTimer(self._target, plans, SAMPLE_SECONDS[self._backend])

    def _steps(self, launch: Launch, *, cold: bool) -> Any:
        addresses, memories, rotated = [], [], None
        for base, argument in enumerate(launch.arguments):
            addresses.append((base, GUARD + argument.offset if isinstance(argument, View) else 0))
            memories.append(self._memories[argument.buffer] if isinstance(argument, View) else self._pack(argument))
        rotates = cold and self._backend == CPU and self._cold is not None
        for base, parameter in enumerate(launch.kernel.parameters) if rotates else ():
            if parameter.name == "w" and memories[base].size + 16 <= self._cold.size:
                rotated = base, self._cold
        return self._target.steps(steps_of(launch, addresses), memories, launch.scratch, rotated)

    def _pack(self, packed: Packed) -> Any:
        held = self._packed.pop(packed, None)
        if held is None:
            values = packed.compute(self._constants)
            held = self._target.constants([values], self._backend != CPU)[0], values.nbytes
        self._packed[packed] = held
        if len(self._packed) > KEPT_PACKINGS:
            del self._packed[next(iter(self._packed))]
        return held[0]


def _untouched(view: View) -> Array:
    return np.full(view.end + 2 * GUARD, UNTOUCHED, np.int32).view(np.float32)
