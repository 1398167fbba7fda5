"""A list of steps inside the C runtime, which one native call runs."""

import os
import struct
from collections.abc import Callable, Generator, Sequence
from ctypes import CFUNCTYPE, POINTER, Structure, byref, c_char_p, c_int, c_size_t, c_void_p, cast
from functools import cache, partial
from typing import Any

import numpy as np

from autotune.errors import AutotuneError
from autotune.native.engine import BufferFields, Context, DeviceBuffer, require_drivers
from autotune.native.library import address_of, array, when_dropped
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


class _Callback:
    """A handoff as a C function. No Python code runs between C and the generator."""

    def __init__(self, step: Handoff, failures: list[BaseException]) -> None:
        self._new_server = partial(_serve, step.open(), len(step.operands), failures)
        self._send: Any = partial(print)
        self.pointer = _CALLBACK(self._send)
        self._servers: list[Any] = []  # one that a lost thread is inside cannot be freed
        self._renew()

    def _renew(self) -> None:
        next(server := self._new_server())
        self._send.__setstate__((server.send, (), {}, {}))
        self._servers, self._process = [*self._servers, server], os.getpid()

    def make_ready(self) -> None:
        """A second interrupt ends the generator, and a forked child may find it in the hands of a lost thread."""
        if self._servers[-1].gi_running and self._process == os.getpid():
            raise AutotuneError("a model cannot run while its own run is interrupted; load it a second time for that")
        if not self._servers[-1].gi_suspended or self._process != os.getpid():
            self._renew()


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
        self._callbacks: list[_Callback] = []
        self._kept: list[Any] = [buffers]  # what the native plan points at
        images = (BufferFields * len(buffers))()
        releases = [(self._native.buffer_destroy, queue, byref(image)) for image in images if queue]
        when_dropped(self, (self._native.plan_destroy, self.handle), *releases)
        for base, memory in enumerate(bases):
            if isinstance(memory, np.ndarray):
                self.bind(base, memory)
        codes = {symbol: self._code(symbol) for symbol in symbols_of(steps)}
        steps = [self._as_call(step, codes) if isinstance(step, Handoff) else step for step in steps]
        numbers, table = {symbol: number for number, symbol in enumerate(codes)}, array(_Code, codes.values())
        words = np.array([word for step in steps for word in step.words(numbers, range(len(buffers)))], np.int64)
        try:
            for own, buffer in zip(images, buffers, strict=True):
                if isinstance(buffer, DeviceBuffer):
                    own.memory, own.bytes = buffer.fields.memory, buffer.nbytes
            self._native.plan_add_steps(self.handle, queue, words.ctypes.data, len(words), table, images)
        finally:
            for own in images:  # the plan owns the images that it has made, and not the buffers under them
                own.memory = None

    def _code(self, symbol: str) -> _Code:
        if self._queue and symbol in self._queue.programs:
            return _Code(None, self._queue.programs[symbol], symbol.encode())
        self._kept.append(function := self._context.engine.functions[symbol])
        return _Code(function)

    def _as_call(self, step: Handoff, codes: dict[str, _Code]) -> HostCall:
        self._callbacks.append(callback := _Callback(step, self._failures))
        codes[symbol := f"handoff {len(codes)}"] = _Code(cast(callback.pointer, c_void_p))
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
            require_drivers()
        for callback in self._callbacks:
            callback.make_ready()
        count = len(arrays)
        self._failures.clear()  # of a run that an interrupt ended before they were raised
        if self._native.plan_run(self.handle, _addresses(count)(*map(address_of, arrays)), count) < 0:
            raise self._native.failure()
        if self._failures:
            self.raise_failure()

    def raise_failure(self) -> None:
        """Of a step in Python. Until then such steps are skipped, and would look fast."""
        if self._failures:
            raise self._failures.pop()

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


def time_interleaved(plans: Sequence[Steps], repeats: Sequence[int], rounds: int) -> Array:
    """The seconds of one run of each plan, as rounds × plans."""
    seconds = np.zeros((rounds, len(plans)))
    handles = array(c_void_p, [plan.handle for plan in plans])
    plans[0]._native.time_plans(handles, array(c_int, repeats), len(plans), rounds, seconds.ctypes.data)
    for plan in plans:
        plan.raise_failure()
    return seconds
