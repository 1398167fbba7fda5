"""Checks of a caller's array that every call repeats, in native code and on all threads.

In numpy they would take longer than the product or the solve that follows.
"""

import numpy as np

from autotune.backends.kernel import Kernel
from autotune.backends.steps import Steps
from autotune.locks import ForkSafeLock
from autotune.ops import Array
from autotune.runtime.site import Tools
from autotune.runtime.sparse.analysis import DIFFER, PIVOTS, steps_of

_SHARED_FROM = 1 << 15  # words


class Check:
    """One kernel that looks at an array of 32-bit words, by a table that is kept."""

    def __init__(self, kernel: Kernel, kept: Array) -> None:
        self._kernel, self._kept, self._found = kernel, kept, np.zeros(1, np.int32)
        self._tools: Tools | None = None
        self._steps: Steps
        self._lock = ForkSafeLock()

    def finds(self, tools: Tools, given: Array) -> bool:
        """The caller has seen to it that `given` is contiguous and long enough."""
        with self._lock:
            if tools != self._tools:  # another picker may allow other threads
                count = len(self._kept)
                self._steps = steps_of(tools(), self._kernel, count, shared=count >= _SHARED_FROM, grain=1)
                self._steps.bind(1, self._kept)
                self._steps.bind(2, self._found)
                self._tools = tools
            self._steps.run((given,))
            if not self._found[0]:
                return False
            self._found[0] = 0
            return True


def difference_from(kept: bytes) -> Check | None:
    """None where one thread's memcmp is as fast."""
    words = len(kept) // 4
    is_worth_it = _SHARED_FROM <= words < 1 << 31 and len(kept) % 4 == 0
    return Check(DIFFER, np.frombuffer(kept, np.int32)) if is_worth_it else None


def zero_among(places: Array) -> Check:
    return Check(PIVOTS, places)
