"""This process's instance of the C runtime: its thread pools, its loaded kernels and its OpenCL queues."""

import ctypes
import os
import weakref
from collections.abc import Iterable
from contextlib import suppress
from ctypes import c_int, c_size_t

from autotune.backends.device import CpuDevice, OpenclDevice, in_precision
from autotune.locks import ForkSafeLock
from autotune.native.library import DeviceError, Native, array, load_library
from autotune.ops import Array

OPENCL_OPTIONS = "-cl-std=CL1.2 -cl-mad-enable -cl-denorms-are-zero -w"
_MEMORY = 1  # AT_CL_MEMORY


class Queue:
    """One OpenCL device. Programs stay built for the life of the process."""

    def __init__(self, native: Native, device: OpenclDevice) -> None:
        self.native, self.device, self.process = native, device, os.getpid()
        self.handle = native.cl_open(device.library.encode(), *device.position)
        self.programs: dict[str, int] = {}
        """By kernel symbol."""

    def build(self, code: str | bytes, symbols: Iterable[str]) -> int:
        """Build a unit from its source, or from a binary."""
        data = code.encode() if isinstance(code, str) else code
        program = self.native.cl_build(self.handle, data, len(data), isinstance(code, bytes), OPENCL_OPTIONS.encode())
        self.programs |= dict.fromkeys(symbols, program)
        return int(program)

    def binary(self, program: int) -> bytes:
        binary = ctypes.create_string_buffer(self.native.cl_binary(self.handle, program, None))
        self.native.cl_binary(self.handle, program, binary)
        return binary.raw

    def own(self, owner: object, handle: int) -> int:
        """Release a memory object with its owner."""
        weakref.finalize(owner, self._release, handle).atexit = False
        return handle

    def _release(self, handle: int) -> None:
        if os.getpid() == self.process:
            self.native.cl_release(self.handle, _MEMORY, handle)


class DeviceBuffer:
    def __init__(self, queue: Queue, floats: int) -> None:
        self.queue, self.floats = queue, floats
        self.handle = queue.own(self, queue.native.cl_buffer(queue.handle, 4 * floats))
        self._images: dict[int, int] = {}

    @staticmethod
    def holding(queue: Queue, values: Array) -> "DeviceBuffer":
        buffer = DeviceBuffer(queue, values.size)
        buffer.copy(values, to_device=True)
        return buffer

    def image(self, value_bytes: int) -> int:
        """The same memory as an image of floats or of halves."""
        if value_bytes not in self._images:
            queue, texels = self.queue, min(self.floats // value_bytes, self.queue.device.image_texels)
            self._images[value_bytes] = queue.own(
                self, queue.native.cl_image(queue.handle, self.handle, texels, value_bytes)
            )
        return self._images[value_bytes]

    def copy(self, host: Array, *, to_device: bool) -> None:
        queue, region = self.queue, array(c_size_t, (0, host.nbytes, 1, 0))
        queue.native.cl_copy(queue.handle, to_device, self.handle, host.ctypes.data, region, None)
        queue.native.cl_finish(queue.handle)


class Engine:
    def __init__(self, runtime: bytes) -> None:
        self.native = Native(runtime)
        self.functions: dict[str, int] = {}
        """The address of each loaded CPU kernel, by symbol."""
        self._pools: dict[str, int] = {}
        self._queues: dict[OpenclDevice, Queue] = {}
        self._lock = ForkSafeLock()

    def load(self, library: bytes, symbols: Iterable[str]) -> None:
        try:
            loaded = load_library(library)
        except OSError as error:  # such as a library that a user's kernel links to, and that is not installed
            raise DeviceError(f"compiled code cannot be loaded ({error}); check what it links to") from None
        for symbol in symbols:
            with suppress(AttributeError):  # the index of a damaged file may name the wrong library
                self.functions[symbol] = ctypes.cast(loaded[symbol], ctypes.c_void_p).value or 0

    def pool(self, cpu: CpuDevice) -> int:
        """Sessions on the same cores share their threads, so that one's spinning never slows another."""
        with self._lock:
            if cpu.core_set not in self._pools:
                self._pools[cpu.core_set] = self.native.pool_create(
                    cpu.threads, array(c_int, cpu.cores), len(cpu.cores)
                )
            return self._pools[cpu.core_set]

    def queue(self, device: OpenclDevice) -> Queue:
        device = in_precision(device, "fp32")
        with self._lock:
            if device not in self._queues:
                self._queues[device] = Queue(self.native, device)
            if self._queues[device].process != os.getpid():
                raise DeviceError("OpenCL cannot be used in a forked child; start processes with the spawn method")
            return self._queues[device]
