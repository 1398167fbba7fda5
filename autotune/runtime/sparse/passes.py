"""Passes over a caller's array that every call repeats, in native code and on all threads.

In numpy they would take longer than the product or the solve that follows.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from autotune.backends.kernel import Kernel
from autotune.locks import ForkSafeLock
from autotune.native.bound import aligned_empty
from autotune.native.steps import Steps
from autotune.ops import Array
from autotune.ops.shapes import MAX_ELEMENTS
from autotune.runtime.operator_call import Tools
from autotune.runtime.session import as_operand
from autotune.runtime.sparse.analysis import DIFFER, PIVOTS, WIDEN, steps_of

_SHARED_FROM = 1 << 15  # elements
_WIDENED = range(1 << 10, MAX_ELEMENTS + 1)
_HALF = np.dtype(np.float16)


class _Pass:
    def __init__(self, kernel: Kernel, count: int, *kept: Array) -> None:
        """`kept` are the kernel's last operands."""
        self._kernel, self._count, self._kept = kernel, count, kept
        self._tools: Tools | None = None
        self._steps: Steps
        self.lock = ForkSafeLock()

    def run(self, tools: Tools, *given: Array) -> None:
        """The caller holds the lock, and has seen to it that the arrays are contiguous and long enough."""
        if tools != self._tools:  # another picker may allow other threads
            steps = steps_of(tools(), self._kernel, self._count, shared=self._count >= _SHARED_FROM, grain=1)
            for base, memory in enumerate(self._kept, start=len(given)):
                steps.bind(base, memory)
            self._steps, self._tools = steps, tools
        self._steps.run(given)


class Check(_Pass):
    """Looks at an array of 32-bit words, by a table that is kept."""

    def __init__(self, kernel: Kernel, table: Array) -> None:
        self._found = np.zeros(1, np.int32)
        super().__init__(kernel, len(table), table, self._found)

    def finds(self, tools: Tools, given: Array) -> bool:
        with self.lock:
            self._found[0] = 0
            self.run(tools, given)
            return bool(self._found[0])


def difference_from(kept: bytes) -> Check | None:
    """None where one thread's memcmp is as fast."""
    is_worth_it = _SHARED_FROM <= len(kept) // 4 < 1 << 31 and len(kept) % 4 == 0
    return Check(DIFFER, np.frombuffer(kept, np.int32)) if is_worth_it else None


def zero_among(places: Array) -> Check:
    return Check(PIVOTS, places)


@lru_cache(maxsize=16)
def _widening(count: int) -> _Pass:
    return _Pass(WIDEN, count)


def as_floats(tools: Tools, name: str, value: Any) -> Array:
    """A dense operand as a contiguous fp32 array."""
    if type(value) is not np.ndarray or value.dtype != _HALF or value.size not in _WIDENED:
        return as_operand(name, value, None)
    wide, widening = aligned_empty(value.shape), _widening(value.size)
    with widening.lock:
        widening.run(tools, np.ascontiguousarray(value), wide)
    return wide
