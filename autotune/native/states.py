"""What a streaming model carries from one run to the next."""

from collections.abc import Mapping
from itertools import accumulate

import numpy as np

from autotune.errors import InputError
from autotune.locks import ForkSafeLock
from autotune.native.bound import aligned_empty
from autotune.native.memory import LINE
from autotune.ops import Array, format_shape
from autotune.ops.problem import NEXT


class States:
    """They lie side by side, so that one copy replaces them all, and no interrupt leaves some a run ahead."""

    def __init__(self, starts: Mapping[str, Array]) -> None:
        *offsets, size = accumulate((-(-x.nbytes // LINE) * LINE for x in starts.values()), initial=0)
        self.memory, self.lock = [aligned_empty((size,), np.uint8) for _ in range(3)], ForkSafeLock()
        self.now, nexts, firsts = (
            {name: np.ndarray(x.shape, x.dtype, row, at) for (name, x), at in zip(starts.items(), offsets, strict=True)}
            for row in self.memory
        )
        self.next = {name + NEXT: values for name, values in nexts.items()}
        for name, values in firsts.items():
            values[...] = starts[name]
        self.reset()

    def reset(self) -> None:
        with self.lock:
            self.memory[0][:] = self.memory[2]

    def take_from(self, outputs: dict[str, Array]) -> None:
        """Moves their next values out of a run's outputs. The caller holds the lock."""
        for name, values in self.next.items():
            if (made := outputs.pop(name)).shape != values.shape:
                shapes = f"from {format_shape(values.shape)} to {format_shape(made.shape)}"
                raise InputError(f"state {name.removesuffix(NEXT)!r} goes {shapes}; give the states with each run")
            values[...] = made
        self.memory[0][:] = self.memory[1]
