"""One layer on buffers of its own, where candidates are verified and timed."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.backends.backend import backend_of
from autotune.backends.device import Device
from autotune.backends.launch import Workspace
from autotune.families import Launch, Packed
from autotune.graph.layers import Layer
from autotune.graph.view import View
from autotune.native.engine import DeviceBuffer
from autotune.native.memory import LINE
from autotune.ops import Array
from autotune.ops.dtypes import FP32
from autotune.recent import Recent
from autotune.tuning.measure.expected import Expected, random_operands
from autotune.tuning.measure.target import Target

GUARD = 1024  # values before and after each buffer
UNTOUCHED = {8: 0x7FF8DEAD, 4: 0x7FC0DEAD, 2: 0x7FC67FC6, 1: 0xA5A5A5A5}
"""By the bytes of a value, a word that fills memory: for floats, of NaNs that no arithmetic makes."""
PROBES = 3
WAITS_PER_SAMPLE = 10
"""A sample lasts so many waits for the device, so a wait that is a third off moves the result by 3%."""
COLDEST = 1 << 24  # floats: past any cache
KEPT_PACKINGS = 5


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
    return Layer(layer.problem.op, layer.problem, tuple(operands), result)


def cold_weights(target: Target, floats: int) -> Any:
    """As much memory as a model's weights. Inside the model a layer finds its own pushed out of the cache by all the
    others, so while it is timed it reads a new part of this at each run; the values do not matter to the clock."""
    return target.place([np.broadcast_to(np.float32(0.01), min(floats, COLDEST))], False)[0]


class LaunchTimer:
    """Times launches by their position, in alternation, each sample a native loop long enough for the clock."""

    def __init__(
        self, target: Target, plans: Sequence[Any], sample_seconds: float, wait: float = 0, batch: int | None = None
    ) -> None:
        """A model waits for its device once for many layers, so the seconds of a `wait` are taken out of each sample.
        All the repeats of a sample share one, unless each plan runs its launch `batch` times and then waits itself."""
        self._target, self.plans, self._batch = target, plans, batch or 1
        # Each try comes nearer to the right count of repeats by the ratio of the wait to the sample.
        sample_seconds, tries = max(sample_seconds, WAITS_PER_SAMPLE * wait), PROBES + 2 * bool(wait)
        seconds, self._repeats = target.probe(plans, sample_seconds, tries)
        self._waits = wait / (np.ones(len(plans)) if batch else self._repeats)
        self.first_seconds = self._without_wait(seconds, range(len(plans)))

    def skip_warm_ups(self) -> None:
        self._repeats = np.where(self._repeats == 1, 0, self._repeats)

    def __call__(self, indices: Sequence[int], rounds: int) -> Array:
        plans, repeats = [self.plans[i] for i in indices], [int(self._repeats[i]) for i in indices]
        return self._without_wait(self._target.time(plans, repeats, rounds), indices)

    def _without_wait(self, seconds: Array, indices: Sequence[int]) -> Array:
        """A wait that was shorter than usual must not make a launch free."""
        return np.maximum(seconds - self._waits[list(indices)], seconds / WAITS_PER_SAMPLE) / self._batch


class LayerHarness:
    def __init__(self, target: Target, layer: Layer, device: Device, cold: Any = None) -> None:
        """`layer` must be `isolated`. `cold` is from `cold_weights`."""
        self._target, self._layer, self._device, self._cold = target, layer, device, cold
        narrow = (view.dtype for view in (*layer.operands, layer.result) if view.dtype.is_narrow_float)
        stored, result = max(narrow, key=lambda dtype: dtype.limits.eps, default=FP32), layer.result
        operands = [target.sendable(values, (0, UNTOUCHED[4])) for values in random_operands(layer.problem)]
        operands = [stored.convert(x).astype(x.dtype, copy=False) if x.dtype == np.float32 else x for x in operands]
        self._constants = {view.buffer: values for view, values in zip(layer.operands, operands, strict=True)}
        # Most kernels read weights only packed, so these get a buffer when one asks for it.
        later = {index for index in layer.problem.weights if 0 not in layer.operands[index].strides}
        buffers = {}
        for index, view in ((index, view) for index, view in enumerate(layer.operands) if index not in later):
            buffers[view.buffer] = self._filled(view)
            # A broadcast view keeps one value for many places.
            operands[index] = view.of(buffers[view.buffer][GUARD:])
        buffers[result.buffer] = _untouched(result)
        expected = self._expected = Expected.of(layer.problem, operands, stored)
        self._memories = dict(zip(buffers, target.place(list(buffers.values()), device.separate), strict=True))
        self._bytes = sum(x.nbytes for x in (*self._constants.values(), expected.values, expected.slack))
        self._packed = Recent[tuple[Any, int]](KEPT_PACKINGS)
        guarded, untouched = replace(result, offset=GUARD + result.offset), UNTOUCHED[result.dtype.bytes]
        self._attempt = target.judge(self._memories[result.buffer], guarded, expected.values, expected.slack, untouched)

    @property
    def bytes(self) -> int:
        """Roughly what it holds: the buffers, the operands, the expected result and the packed weights."""
        placed = sum(memory.nbytes for memory in self._memories.values())
        return self._bytes + placed + sum(size for _, (_, size) in self._packed.items())

    def _filled(self, operand: View) -> Array:
        operand.of((buffer := _untouched(operand))[GUARD:])[...] = self._constants[operand.buffer]
        return buffer

    def _placed(self, buffer: str) -> Any:
        if buffer not in self._memories:
            values = self._filled(next(view for view in self._layer.operands if view.buffer == buffer))
            (self._memories[buffer],) = self._target.place([values], self._device.separate)
        return self._memories[buffer]

    def verify(self, launch: Launch, error_factor: float = 1) -> str:
        """Run once into NaN between guard bands. Returns what is wrong, or nothing."""
        before = self._operand_checksums() if not launch.is_native or launch.kernel.foreign else None
        fault = self.start_verifying(launch, error_factor)()
        return fault or (
            "wrote to one of its inputs, or beside it" if before and before != self._operand_checksums() else ""
        )

    def _operand_checksums(self) -> list[int]:
        """Of those that this process can reach."""
        found = []
        for memory in (self._placed(view.buffer) for view in self._layer.operands):
            if isinstance(memory, DeviceBuffer):
                memory.copy(host := np.empty(memory.nbytes, np.uint8), to_device=False)
                memory = host
            found += [zlib.crc32(memory.reshape(-1).view(np.uint8).data)] if isinstance(memory, np.ndarray) else []
        return found

    def start_verifying(self, launch: Launch, error_factor: float) -> Callable[[], str]:
        """Returns the function that waits for the verdict, so that many can share one exchange with a remote device."""
        contents = self._attempt(self._steps(launch, cold=False), error_factor)
        return lambda: "" if (stored := contents()) is None else self._fault(stored, error_factor)

    def _fault(self, memory: Array, error_factor: float) -> str:
        result, bits = self._layer.result, f"u{self._layer.result.dtype.bytes}"
        values = result.of(memory.view(bits)[GUARD:])
        untouched = np.full(2, UNTOUCHED[result.dtype.bytes], np.uint32).view(bits)[0]
        written = np.count_nonzero(values.view(bits) != untouched)
        if (stray := np.count_nonzero(memory.view(bits) != untouched) - written) > 0:
            return f"wrote out of bounds: {stray} values outside its result"
        if written < result.size and result.dtype.is_float:  # any bits are an integer
            return f"wrong values: {result.size - written} were not written, or came from outside an operand"
        return self._expected.mismatch(values, error_factor)

    def timer(self, launches: Sequence[Launch], wait: float = 0) -> LaunchTimer:
        """`wait` is from `probes.measure_wait`."""
        plans = [self._steps(launch, cold=True) for launch in launches]
        return LaunchTimer(self._target, plans, backend_of(self._device).sample_seconds, wait)

    def _steps(self, launch: Launch, *, cold: bool) -> Any:
        addresses, memories, rotated = [], [], None
        for base, argument in enumerate(launch.arguments):
            memory, offset = self._memory(argument, launch) if isinstance(argument, View) else (self._pack(argument), 0)
            addresses.append((base, offset * argument.dtype.bytes))
            memories.append(memory)
        if cold and self._cold is not None and not self._device.separate:
            for base, parameter in enumerate(launch.kernel.parameters):
                if parameter.name == "w" and memories[base].nbytes + LINE <= self._cold.nbytes:
                    rotated = base, self._cold
        return self._target.steps(launch.steps(addresses), memories, launch.scratch_bytes, rotated)

    def _memory(self, view: View, launch: Launch) -> tuple[Any, int]:
        """With the view's offset in it. A 2D image begins its buffer, as in a plan, since only then is it no copy."""
        pairs = zip(launch.kernel.parameters, launch.arguments, strict=False)
        same = [(p.kind, other) for p, other in pairs if isinstance(other, View) and other.buffer == view.buffer]
        if not isinstance(view, Workspace) and (view.offset or ("plane", view) not in same):
            return self._placed(view.buffer), GUARD + view.offset
        whole = View.dense(view.buffer, (max(launch.end_of(other) for _, other in same),), dtype=view.dtype)
        if not (held := self._packed.get(whole)):
            operands = [operand for operand in self._layer.operands if operand.buffer == view.buffer]
            values = _untouched(max((whole, *operands), key=lambda own: own.end))
            for operand in operands:
                operand.of(values)[...] = self._constants[view.buffer]
            held = self._packed.put(whole, (self._target.place([values], self._device.separate)[0], values.nbytes))
        return held[0], 0

    def _pack(self, packed: Packed) -> Any:
        if not (held := self._packed.get(packed)):
            values = packed.compute(self._constants)
            held = self._packed.put(packed, (self._target.constants([values], self._device.separate)[0], values.nbytes))
        return held[0]


def _untouched(view: View) -> Array:
    words = -(-(view.end + 2 * GUARD) * view.dtype.bytes // 8) * 2
    return np.full(words, UNTOUCHED[view.dtype.bytes], np.uint32).view(view.dtype.numpy)
