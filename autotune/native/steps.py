"""A list of steps inside the C runtime, which one native call runs."""

import os
import struct
from collections.abc import Callable, Generator, Iterable, Sequence
from ctypes import CFUNCTYPE, POINTER, Structure, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p, cast, memmove
from functools import cache, partial
from typing import Any

import numpy as np

from autotune.errors import AutotuneError
from autotune.native.engine import BufferFields, Context, DeviceBuffer, require_drivers
from autotune.native.formulas import open_words
from autotune.native.library import DeviceError, address_of, array, when_dropped
from autotune.native.program import Enqueue, Handoff, HostCall, Program, Step, symbols_of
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
        self._new_server = partial(_serve, step.open(), len(step.operands) + len(step.sizes), failures)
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
        buffers: Sequence[Array | DeviceBuffer | None] = (),
        *,
        scratch: int = 0,
        flush_period: int = 0,
    ) -> None:
        """`bases` are what the steps' host addresses count, with None for those that come with each run, and `buffers`
        what their device addresses count."""
        self._context, self._native, self._queue = context, context.engine.native, context.queue
        if not self._native.has("plan_add_planes") and any(isinstance(s, Enqueue) and s.reads_planes for s in steps):
            raise DeviceError("this bundle's runtime has no 2D images; make the bundle again, or install a C compiler")
        queue, self.count = self._queue.handle if self._queue else None, len(steps)
        self.handle = self._native.plan_create(context.pool, queue, len(bases), scratch, flush_period)
        self.entry = self.handle
        """What a direct run calls the runtime with."""
        self._failures: list[BaseException] = []
        self._callbacks: list[_Callback] = []
        self._kept: list[Any] = [buffers]  # what the native plan points at
        for base, memory in enumerate(bases):
            if isinstance(memory, np.ndarray):
                self.bind(base, memory)
        codes = {symbol: self._code(symbol) for symbol in symbols_of(steps)}
        steps = [self._as_call(step, codes, len(bases)) if isinstance(step, Handoff) else step for step in steps]
        numbers, fields = {symbol: number for number, symbol in enumerate(codes)}, (BufferFields * len(buffers))()
        self._add((step.words(numbers, range(len(buffers))) for step in steps), array(_Code, codes.values()), fields)

    def _add(self, steps: Iterable[Sequence[int]], codes: Any, images: Any) -> None:
        queue = self._queue.handle if self._queue else None
        releases = [(self._native.buffer_destroy, queue, byref(image)) for image in images if queue]
        when_dropped(self, (self._native.plan_destroy, self.handle), *releases)
        words = np.array([word for step in steps for word in step], np.int64)
        try:
            self._lend_buffers(images)
            self._native.plan_add_steps(self.handle, queue, words.ctypes.data, len(words), codes, images)
        finally:
            for own in images:  # the plan owns the images that it has made, and not the buffers under them
                own.memory = None

    def _lend_buffers(self, fields: Any) -> None:
        for own, buffer in zip(fields, self._kept[0], strict=True):
            if isinstance(buffer, DeviceBuffer):
                own.memory, own.bytes = buffer.fields.memory, buffer.nbytes

    def _code(self, symbol: str) -> _Code:
        if self._queue and symbol in self._queue.programs:
            return _Code(None, self._queue.programs[symbol], symbol.encode())
        self._kept.append(function := self._context.engine.functions[symbol])
        return _Code(function)

    def _as_call(self, step: Handoff, codes: dict[str, _Code], nowhere: int) -> HostCall:
        """Its open sizes follow its operands, as offsets from a base that is null."""
        self._callbacks.append(callback := _Callback(step, self._failures))
        codes[symbol := f"handoff {len(codes)}"] = _Code(cast(callback.pointer, c_void_p))
        return HostCall(symbol, (*step.operands, *((nowhere, size) for size in step.sizes)), threads=0)

    def bind(self, base: int, memory: Array) -> None:
        self._kept.append(memory)
        self._native.plan_bind(self.handle, base, address_of(memory))

    def rotate(self, base: int, ring: Ring, size: int) -> None:
        self._kept.append(ring)
        self._native.plan_rotate(self.handle, base, byref(ring), size)

    def run(self, arrays: Sequence[Array] = ()) -> None:
        """Run every step, with `arrays` as the first bases."""
        self._make_ready()
        count = len(arrays)
        if self._native.plan_run(self.handle, _addresses(count)(*map(address_of, arrays)), count) < 0:
            raise self._native.failure()
        if self._failures:
            self.raise_failure()

    def _make_ready(self) -> None:
        if self._queue:
            require_drivers()
        for callback in self._callbacks:
            callback.make_ready()
        self._failures.clear()  # of a run that an interrupt ended before they were raised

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


class OpenSteps(Steps):
    """Of a program with open sizes. The C runtime owns its arena and its slots."""

    def __init__(
        self, context: Context, program: Program, constants: Sequence[Array | DeviceBuffer], words: Array | None
    ) -> None:
        """`words` are those of another of the same program, which spares working them out."""
        self._program, self.words = program, words
        bases, buffers = [*[None] * (program.arena_base + 1), *constants], [*[None] * len(program.slots), *constants]
        super().__init__(context, program.steps, bases, buffers, flush_period=program.flush_period)

    def _add(self, steps: Iterable[Sequence[int]], codes: Any, images: Any) -> None:
        opening = self._program.opening
        assert opening
        words = self.words = open_words(self._program, opening, list(steps)) if self.words is None else self.words
        queue, lent = self._queue.handle if self._queue else None, images[len(self._program.slots) :]
        self._lend_buffers(images)
        self.entry = self._native.open_create(self.handle, queue, words.ctypes.data, codes, images)
        self._results = (c_int64 * (sum(len(x.shape) for x in self._program.outputs.values()) + len(opening.late)))()
        releases: list[tuple[Any, ...]] = [(setattr, own, "memory", None) for own in lent if queue]
        releases += [(self._native.buffer_destroy, queue, byref(own)) for own in lent if queue]
        ends = (self._native.plan_destroy, self.handle), (self._native.open_destroy, self.entry)
        when_dropped(self, *ends, *releases, (id, (words, codes, images)))

    def resize(self, sizes: Sequence[int]) -> list[int] | None:
        """The outputs' sizes, or None if it does not serve these."""
        if self._queue:
            require_drivers()
        return self._answer(self._native.open_resize(self.entry, _sizes(len(sizes))(*sizes), self._results))

    def run_at(self, addresses: Sequence[int]) -> list[int] | None:
        """With those that depend on the data, and their places in the arena."""
        self._make_ready()
        status = self._native.open_run(
            self.entry, _addresses(len(addresses))(*addresses), len(addresses), self._results
        )
        self.raise_failure()
        return self._answer(status)

    def _answer(self, status: int) -> list[int] | None:
        if status < 0:
            raise self._native.failure()
        return None if status else self._results[:]

    def copy_out(self, offset: int, target: Array) -> None:
        memmove(address_of(target), self._native.open_arena(self.entry) + offset, target.nbytes)


@cache
def _sizes(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}q").pack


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
