"""This process's instance of the C runtime: its thread pools, its loaded kernels and its devices' queues."""

import _ctypes
import ctypes
import os
import sys
import weakref
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from ctypes import byref, c_int, c_size_t, c_void_p
from dataclasses import dataclass, field
from functools import cache

from autotune.locks import ForkSafeLock
from autotune.native.library import DeviceError, Native, address_of, array, load_library, when_dropped
from autotune.ops import Array
from autotune.recent import Recent

_first_process = cache(os.getpid)


def owns_drivers() -> bool:
    """Drivers belong to the first process that asks. They start threads even to list devices, which a child lacks."""
    return _first_process() == os.getpid()


def require_drivers() -> None:
    if not owns_drivers():
        raise DeviceError("OpenCL cannot be used in a forked child; start processes with the spawn method")


class BufferFields(ctypes.Structure):
    """`at_buffer`"""

    _fields_ = (("memory", c_void_p), ("images", c_void_p * 2), ("bytes", c_size_t))


@dataclass(eq=False)
class Queue:
    """An open device with memory of its own. Programs stay built for the life of the process."""

    native: Native
    handle: int
    programs: dict[str, int] = field(default_factory=dict)
    """By kernel symbol."""


class DeviceBuffer:
    def __init__(self, queue: Queue, contents: int | Array) -> None:
        """`contents` are a contiguous array to copy, or a number of bytes."""
        self.queue, self.fields = queue, BufferFields()
        when_dropped(self, (queue.native.buffer_destroy, queue.handle, byref(self.fields)))
        self.nbytes, start = (contents, None) if isinstance(contents, int) else (contents.nbytes, address_of(contents))
        queue.native.buffer_create(queue.handle, byref(self.fields), self.nbytes, start)

    def copy(self, host: Array, *, to_device: bool) -> None:
        self.queue.native.buffer_copy(self.queue.handle, to_device, byref(self.fields), address_of(host))


class Engine:
    def __init__(self, runtime: bytes, kept_kernels: int = sys.maxsize) -> None:
        self.native = Native(runtime)
        self.functions: weakref.WeakValueDictionary[str, c_void_p] = weakref.WeakValueDictionary()
        """The address of each loaded host kernel, by symbol. Its library is unloaded once nobody holds any of them."""
        self._recent = Recent[c_void_p](kept_kernels, most=kept_kernels)
        self._pools: dict[tuple[int, tuple[int, ...]], int] = {}
        self._queues: dict[Hashable, Queue] = {}
        self._lock = ForkSafeLock()

    def load(self, library: bytes, symbols: Iterable[str]) -> None:
        try:
            loaded = load_library(library)
        except OSError as error:  # such as a library that a user's kernel links to, and that is not installed
            raise DeviceError(f"compiled code cannot be loaded ({error}); check what it links to") from None
        handle = c_void_p(loaded._handle)
        if b".so" not in library:  # one that it links to may have started threads
            when_dropped(handle, (_ctypes.dlclose, loaded._handle))
        for symbol in symbols:
            with suppress(AttributeError):  # the index of a damaged file may name the wrong library
                function = c_void_p.from_buffer_copy(loaded[symbol])
                vars(function)["library"], self.functions[symbol] = handle, self._recent.put(symbol, function)

    def keep(self, symbols: Iterable[str]) -> None:
        """Those that are loaded are about to be bound."""
        for symbol in symbols:
            if function := self.functions.get(symbol):
                self._recent.put(symbol, function)

    def pool(self, threads: int, cores: tuple[int, ...]) -> int:
        """Sessions on the same cores share their threads, so that one's spinning never slows another."""
        with self._lock:
            if (threads, cores) not in self._pools:
                self._pools[threads, cores] = self.native.pool_create(threads, array(c_int, cores), len(cores))
            return self._pools[threads, cores]

    def queue(self, device: Hashable, connect: Callable[[], int]) -> Queue:
        """`connect` gives the device's `at_queue`, the first time."""
        require_drivers()
        with self._lock:
            if device not in self._queues:
                self._queues[device] = Queue(self.native, connect())
            return self._queues[device]


@dataclass(frozen=True)
class Context:
    """Where steps run: on a pool's threads, and on a device's queue."""

    engine: Engine
    pool: int
    queue: Queue | None = None
