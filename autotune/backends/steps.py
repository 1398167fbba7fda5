"""A list of steps inside the C runtime, which one native call runs."""

import os
import weakref
from collections.abc import Sequence
from ctypes import Structure, byref, c_int, c_size_t, c_void_p
from typing import Any

import numpy as np

from autotune.backends.engine import DeviceBuffer, Engine, Queue
from autotune.backends.kernel import Kernel
from autotune.backends.native import DeviceError, array
from autotune.ops import Array

HostAddress = tuple[int, int]
"""A base, and an offset in floats."""
DeviceAddress = tuple[DeviceBuffer, int]
_KERNEL = 2  # AT_CL_KERNEL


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
        self._kept: list[Any] = []  # what the native plan points at
        weakref.finalize(self, _destroy, engine, self.handle, os.getpid()).atexit = False

    def bind(self, base: int, memory: Array) -> None:
        self._kept.append(memory)
        self._native.plan_bind(self.handle, base, memory.ctypes.data)

    def rotate(self, base: int, ring: Ring, floats: int) -> None:
        self._kept.append(ring)
        self._native.plan_rotate(self.handle, base, byref(ring), 4 * floats)

    def add_call(
        self, kernel: Kernel, operands: Sequence[HostAddress], integers: Sequence[int], threads: int, grain: int
    ) -> None:
        bases = array(c_int, [base for base, _ in operands])
        offsets = array(c_size_t, [4 * offset for _, offset in operands])
        function, sizes = self._engine.functions[kernel.symbol], array(c_int, integers)
        self._native.plan_add_call(self.handle, function, bases, offsets, len(bases), sizes, len(sizes), threads, grain)
        self.count += 1

    def add_launch(
        self,
        kernel: Kernel,
        operands: Sequence[DeviceAddress],
        integers: Sequence[int],
        grid: Sequence[int],
        group: Sequence[int],
        fixed_group: bool,
    ) -> None:
        assert self._queue
        queue, kinds = self._queue.handle, (parameter.kind for parameter in kernel.parameters)
        memory = [b.image if kind == "image" else b.handle for (b, _), kind in zip(operands, kinds, strict=True)]
        numbers = array(c_int, [*(offset for _, offset in operands), *integers])
        program, name = self._queue.programs[kernel.symbol], kernel.symbol.encode()
        handle = self._native.cl_kernel(
            queue, program, name, array(c_void_p, memory), len(memory), numbers, len(numbers)
        )
        limit, local = self._native.cl_group_limit(queue, handle), list(group)
        while np.prod(local) > limit:  # known only once the kernel is built
            if fixed_group:
                self._native.cl_release(queue, _KERNEL, handle)
                raise DeviceError(f"this driver runs {kernel.symbol} in work-groups of at most {limit}; tune again")
            local[int(np.argmax(local))] //= 2
        whole = [-(-size // side) * side for size, side in zip(grid, local, strict=True)]
        self._native.plan_add_launch(self.handle, handle, array(c_size_t, whole), array(c_size_t, local))
        self._kept.append(operands)
        self.count += 1

    def add_copy(self, host: HostAddress, device: DeviceAddress, rows: Sequence[int], *, to_device: bool) -> None:
        """`rows` is the floats in a row, the number of rows, and the floats from one row to the next."""
        region = array(c_size_t, (4 * device[1], 4 * rows[0], rows[1], 4 * rows[2]))
        self._native.plan_add_copy(self.handle, to_device, device[0].handle, host[0], 4 * host[1], region)
        self._kept.append(device)
        self.count += 1

    def run(self, arrays: Sequence[Array] = ()) -> None:
        """Run every step, with `arrays` as the first bases."""
        if self._queue:
            self._engine.queue(self._queue.device)  # refuses in a forked child, where the driver would hang
        self._native.plan_run(self.handle, array(c_void_p, [a.ctypes.data for a in arrays]), len(arrays))

    def time(self, repeats: int = 1) -> float:
        return float(self._native.plan_time(self.handle, repeats))

    def profile(self) -> Array:
        """The seconds of each step in one run."""
        seconds = np.zeros(self.count)
        self._native.plan_profile(self.handle, seconds.ctypes.data)
        return seconds


def _destroy(engine: Engine, handle: int, process: int) -> None:
    if os.getpid() == process:
        engine.native.plan_destroy(handle)


def time_interleaved(engine: Engine, plans: Sequence[Steps], repeats: Sequence[int], rounds: int) -> Array:
    """The seconds of one run of each plan, as rounds × plans."""
    seconds = np.zeros((rounds, len(plans)))
    handles = array(c_void_p, [plan.handle for plan in plans])
    engine.native.time_plans(handles, array(c_int, repeats), len(plans), rounds, seconds.ctypes.data)
    return seconds
