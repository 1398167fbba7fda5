"""Host memory for tensors and weights."""

import mmap
from contextlib import suppress
from typing import Any

import numpy as np

from autotune.ops import Array, Shape
from autotune.ops.dtypes import TensorType

HUGE_PAGE = 2 << 20
CHUNK = 32 << 20
LINE = 64


class Heap:
    """Hands out zeroed arrays that start on a cache line, one after another.

    A model's weights therefore lie in the order that it reads them, on huge pages where the system has them. Pages are
    resident only once touched, and a chunk is freed with the last of its arrays.
    """

    def __init__(self, huge_pages: bool = True) -> None:
        self._huge_pages = huge_pages and hasattr(mmap, "MADV_HUGEPAGE")
        self._free: Array = np.empty(0, np.uint8)

    def allocate(self, count: int, dtype: Any = np.uint8) -> Array:
        size = -(-np.dtype(dtype).itemsize * max(count, 1) // LINE) * LINE
        if size > len(self._free):
            self._free = self._map(max(size, CHUNK if self._huge_pages else HUGE_PAGE // 8))
        taken, self._free = self._free[:size], self._free[size:]
        return taken.view(dtype)[:count]

    def copy(self, values: Array) -> Array:
        array = self.allocate(values.size, values.dtype)
        array[:] = values
        return array

    def _map(self, size: int) -> Array:
        if not self._huge_pages:
            return mapped(size)
        region = mmap.mmap(-1, size + 2 * HUGE_PAGE, access=mmap.ACCESS_COPY)
        with suppress(OSError):  # a kernel built without them
            region.madvise(mmap.MADV_HUGEPAGE)
        memory = np.frombuffer(region, np.uint8)
        return memory[-memory.ctypes.data % HUGE_PAGE :]


def mapped(size: int) -> Array:
    """Zeroed bytes that go back to the system when they are freed, as those of `malloc` need not."""
    return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), np.uint8)


class _Loan:
    def __init__(self, interface: dict[str, Any]) -> None:
        self.__array_interface__ = interface


def lent(address: int, shape: Shape, strides: Shape, dtype: Any) -> Array:
    """Memory to read, whose owner sees to it that it is there, and unchanged, whenever it is read."""
    layout = {"shape": shape, "strides": strides, "typestr": np.dtype(dtype).str}
    return np.asarray(_Loan({"version": 3, "data": (address, True), **layout}))


def is_lent(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, _Loan)


def unwritten(tensor: TensorType) -> Array:
    """With every bit set, which in each kind of float is a NaN."""
    return np.full(tensor.bytes, 0xFF, np.uint8).view(tensor.dtype.numpy).reshape(tensor.shape)
