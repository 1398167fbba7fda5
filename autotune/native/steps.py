"""A list of steps inside the C runtime, which one native call runs."""

import os
import struct
import weakref
from collections.abc import Callable, Generator, Sequence
from ctypes import CFUNCTYPE, POINTER, Structure, byref, c_char_p, c_int, c_size_t, c_void_p, cast
from functools import cache
from typing import Any

import numpy as np

from autotune.errors import AutotuneError
from autotune.native.engine import BufferFields, Context, DeviceBuffer
from autotune.native.library import address_of, array
from autotune.native.program import Handoff, HostCall, Step, symbols_of
from autotune.ops import Array

_CALLBACK = CFUNCTYPE(None, POINTER(c_void_p))  # an at_kernel that needs only its operands


class Ring(Structure):
    """`at_ring`"""

    _fields_ = (("memory", c_void_p), ("bytes", c_size_t), ("cursor", c_size_t))


class _Code(Structure):
    """`at_code`"""

    _fields_ = (("function", c_void_p), ("program", c_void_p), ("name", c_char_p))


def _serve(
    function: Callable[[list[int]], None], count: int, failures: list[BaseException]
) -> Generator[Any, Any, Any]:
    """No exception can pass through C, so it is kept for the end of the run. A plain function would lose the one that
    a signal's handler raises before its `try` begins; a generator waits inside the `try`."""
    while True:
        try:
            while True:
                operands = yield
                if not failures:
                    function(operands[:count])
        except GeneratorExit:
            return
        except BaseException as error:
            failures.append(error)


class Steps:
    def __init__(
        self,
        context: Context,
        steps: Sequence[Step],
        bases: Sequence[Array | DeviceBuffer | None],
        buffers: Sequence[Array | DeviceBuffer] = (),
        *,
        scratch: int = 0,
        flush_period: int = 0,
    ) -> None:
        """`bases` are what the steps' host addresses count, with None for those that come with each run, and `buffers`
        what their device addresses count."""
        self._context, self._native, self._queue = context, context.engine.native, context.queue
        queue, self.count = self._queue.handle if self._queue else None, len(steps)
        self.handle = self._native.plan_create(context.pool, queue, len(bases), scratch, flush_period)
        self._failures: list[BaseException] = []
        self._handoffs: list[Any] = []
        self._kept: list[Any] = [buffers]  # what the native plan points at
        images = (BufferFields * len(buffers))()
        weakref.finalize(self, _destroy, context, self.handle, images, os.getpid()).atexit = False
        for base, memory in enumerate(bases):
            if isinstance(memory, np.ndarray):
                self.bind(base, memory)
        codes = {symbol: self._code(symbol) for symbol in symbols_of(steps)}
        steps = [self._as_call(step, codes) if isinstance(step, Handoff) else step for step in steps]
        numbers, table = {symbol: number for number, symbol in enumerate(codes)}, array(_Code, codes.values())
        words = np.array([word for step in steps for word in step.words(numbers, range(len(buffers)))], np.int64)
        for own, buffer in zip(images, buffers, strict=True):
            if isinstance(buffer, DeviceBuffer):
                own.memory, own.bytes = buffer.fields.memory, buffer.nbytes
        try:
            self._native.plan_add_steps(self.handle, queue, words.ctypes.data, len(words), table, images)
        finally:
            for own in images:  # the plan owns the images that it has made, and not the buffers under them
                own.memory = None

    def _code(self, symbol: str) -> _Code:
        if self._queue and symbol in self._queue.programs:
            return _Code(None, self._queue.programs[symbol], symbol.encode())
        return _Code(self._context.engine.functions[symbol])

    def _as_call(self, step: Handoff, codes: dict[str, _Code]) -> HostCall:
        self._handoffs.append(server := _serve(step.open(), len(step.operands), self._failures))
        next(server)
        self._kept.append(callback := _CALLBACK(server.send))
        codes[symbol := f"handoff {len(codes)}"] = _Code(cast(callback, c_void_p))
        return HostCall(symbol, step.operands, threads=0)

    def bind(self, base: int, memory: Array) -> None:
        self._kept.append(memory)
        self._native.plan_bind(self.handle, base, address_of(memory))

    def rotate(self, base: int, ring: Ring, size: int) -> None:
        self._kept.append(ring)
        self._native.plan_rotate(self.handle, base, byref(ring), size)

    def run(self, arrays: Sequence[Array] = ()) -> None:
        """Run every step, with `arrays` as the first bases."""
        if self._queue:
            self._queue.check_process()
        count = len(arrays)
        self._failures.clear()  # of a run that an interrupt ended before they were raised
        if self._native.plan_run(self.handle, _addresses(count)(*map(address_of, arrays)), count) < 0:
            raise self._native.failure()
        if self._handoffs:
            self.raise_failure()

    def raise_failure(self) -> None:
        """Of a step in Python. Until then such steps are skipped, and would look fast."""
        if self._failures:
            raise self._failures.pop()
        if not all(server.gi_frame for server in self._handoffs):
            raise AutotuneError("two interrupts at once have ended a layer of another framework; load the model again")

    def time(self, repeats: int = 1) -> float:
        return float(self._native.plan_time(self.handle, repeats))

    def profile(self) -> Array:
        """The seconds of each step in one run."""
        seconds = np.zeros(self.count)
        self._native.plan_profile(self.handle, seconds.ctypes.data)
        return seconds

    def trace(self) -> tuple[float, Array]:
        """The wall seconds of one run, and each step's times as `at_plan_trace` gives them."""
        times = np.zeros((self.count, 5))
        return float(self._native.plan_trace(self.handle, times.ctypes.data)), times


@cache
def _addresses(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}P").pack


def _destroy(context: Context, handle: int, images: Any, process: int) -> None:
    if os.getpid() == process:
        context.engine.native.plan_destroy(handle)
        if context.queue:
            context.queue.release(images)


def time_interleaved(plans: Sequence[Steps], repeats: Sequence[int], rounds: int) -> Array:
    """The seconds of one run of each plan, as rounds × plans."""
    seconds = np.zeros((rounds, len(plans)))
    handles = array(c_void_p, [plan.handle for plan in plans])
    plans[0]._native.time_plans(handles, array(c_int, repeats), len(plans), rounds, seconds.ctypes.data)
    for plan in plans:
        plan.raise_failure()
    return seconds
