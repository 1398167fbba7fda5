"""A list of steps inside the C runtime, which one native call runs."""

import os
import struct
import weakref
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, POINTER, Structure, byref, c_int, c_size_t, c_void_p
from functools import cache
from typing import Any

import numpy as np

from autotune.native.engine import DeviceBuffer, Engine, Queue
from autotune.native.library import address_of, array
from autotune.native.program import Address, Copy, Enqueue, Handoff, HostCall, Step
from autotune.ops import Array

_KERNEL_FUNCTION = CFUNCTYPE(None, POINTER(c_void_p), c_void_p, c_void_p, c_int, c_int)  # at_kernel


class Ring(Structure):
    """`at_ring`"""

    _fields_ = (("memory", c_void_p), ("bytes", c_size_t), ("cursor", c_size_t))


class Steps:
    def __init__(
        self, engine: Engine, pool: int, queue: Queue | None, *, bases: int, scratch: int = 0, flush_period: int = 0
    ) -> None:
        self._engine, self._native, self._queue = engine, engine.native, queue
        self.handle = self._native.plan_create(pool, queue.handle if queue else None, bases, 4 * scratch, flush_period)
        self.count = 0
        self._failures: list[BaseException] = []
        self._kept: list[Any] = []  # what the native plan points at
        weakref.finalize(self, _destroy, engine, self.handle, os.getpid()).atexit = False

    def bind(self, base: int, memory: Array) -> None:
        self._kept.append(memory)
        self._native.plan_bind(self.handle, base, memory.ctypes.data)

    def rotate(self, base: int, ring: Ring, floats: int) -> None:
        self._kept.append(ring)
        self._native.plan_rotate(self.handle, base, byref(ring), 4 * floats)

    def add(self, step: Step, buffers: Sequence[Any] = ()) -> None:
        """`buffers` are what the step's device addresses count."""
        if isinstance(step, HostCall):
            function = self._engine.functions[step.symbol]
            self._add_call(function, step.operands, step.integers, step.threads, step.grain)
        elif isinstance(step, Enqueue):
            self._add_launch(step, [buffers[number] for number, _ in step.operands])
        elif isinstance(step, Copy):
            self._add_copy(step, buffers[step.device[0]])
        else:
            self._add_call(self._callback(step), step.operands, (), threads=0, grain=1)
        self.count += 1

    def _add_call(
        self, function: Any, operands: Sequence[Address], integers: Sequence[int], threads: int, grain: int
    ) -> None:
        bases = array(c_int, [base for base, _ in operands])
        offsets, sizes = array(c_size_t, [4 * offset for _, offset in operands]), array(c_int, integers)
        self._native.plan_add_call(self.handle, function, bases, offsets, len(bases), sizes, len(sizes), threads, grain)

    def _callback(self, step: Handoff) -> Any:
        function, failures = step.open(), self._failures

        def kernel(operands: Any, *_: Any) -> None:
            try:
                if not failures:
                    function(operands[: len(step.operands)])
            except BaseException as error:  # it cannot pass through C, so it is raised after the run
                failures.append(error)

        self._kept.append(_KERNEL_FUNCTION(kernel))
        return self._kept[-1]

    def _add_launch(self, step: Enqueue, buffers: Sequence[DeviceBuffer]) -> None:
        assert self._queue
        memory = array(
            c_void_p, [b.image(image) if image else b.handle for b, image in zip(buffers, step.images, strict=True)]
        )
        numbers = array(c_int, [*(offset for _, offset in step.operands), *step.integers])
        program, name = self._queue.programs[step.symbol], step.symbol.encode()
        kernel = self._native.cl_kernel(self._queue.handle, program, name, memory, len(memory), numbers, len(numbers))
        grid, group = array(c_size_t, step.grid), array(c_size_t, step.group)
        self._native.plan_add_launch(self.handle, kernel, grid, group, step.fixed_group)
        self._kept.append(buffers)

    def _add_copy(self, step: Copy, buffer: DeviceBuffer) -> None:
        (base, offset), (length, rows, pitch) = step.host, step.rows
        region = array(c_size_t, (4 * step.device[1], 4 * length, rows, 4 * pitch))
        self._native.plan_add_copy(self.handle, step.to_device, buffer.handle, base, 4 * offset, region)
        self._kept.append(buffer)

    def run(self, arrays: Sequence[Array] = ()) -> None:
        """Run every step, with `arrays` as the first bases."""
        if self._queue:
            self._engine.queue(self._queue.device)  # refuses in a forked child, where the driver would hang
        count = len(arrays)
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


def _destroy(engine: Engine, handle: int, process: int) -> None:
    if os.getpid() == process:
        engine.native.plan_destroy(handle)


def time_interleaved(engine: Engine, plans: Sequence[Steps], repeats: Sequence[int], rounds: int) -> Array:
    """The seconds of one run of each plan, as rounds × plans."""
    seconds = np.zeros((rounds, len(plans)))
    handles = array(c_void_p, [plan.handle for plan in plans])
    engine.native.time_plans(handles, array(c_int, repeats), len(plans), rounds, seconds.ctypes.data)
    for plan in plans:
        plan.raise_failure()
    return seconds
