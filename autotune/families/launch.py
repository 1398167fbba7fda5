"""One launch of one kernel, as plain data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from autotune.backends.kernel import Kernel
from autotune.graph.view import View
from autotune.ops import Array, Problem
from autotune.ops.halves import as_words


@dataclass(frozen=True)
class Packed:
    """A constant that a kernel reads, such as weights in its own order: `function(*operands, *arguments)`."""

    function: Callable[..., Array]
    operands: tuple[View, ...]
    arguments: tuple[Any, ...]
    half: bool = False

    def compute(self, constants: Mapping[str, Array]) -> Array:
        """The values as 32-bit words; a table of integers keeps its bits."""
        operands = (constants[view.buffer].reshape(view.shape) for view in self.operands)
        values = np.asarray(self.function(*operands, *self.arguments))
        if self.half:
            return as_words(values)
        return (
            np.ascontiguousarray(values, np.int32 if values.dtype.kind == "i" else np.float32).ravel().view(np.float32)
        )


class Function(Protocol):
    """Python code that runs in a kernel's place. It is sent to worker processes."""

    def open(self, threads: int) -> Callable[..., Array]:
        """The function from all of a launch's arguments but the last, to the values of the last."""


@dataclass(frozen=True)
class Launch:
    """Equal launches do equal work, whatever configurations they came from."""

    kernel: Kernel
    arguments: tuple[View | Packed, ...]
    integers: tuple[int, ...]

    # On the CPU:
    threads: int = 1
    grain: int = 1
    """Pieces of work for each thread."""
    scratch: int = 0
    """Floats for each thread."""

    # On OpenCL:
    grid: tuple[int, ...] = ()
    group: tuple[int, ...] = ()
    fixed_group: bool = False
    """The kernel's results depend on its group's size, so a driver's lower limit cannot be met by shrinking it."""

    function: Function | None = None
    """Runs in the place of the kernel, which is then `NO_KERNEL`."""
    then: tuple["Launch", ...] = ()
    """Further passes of the same kernel over the same arguments. Each begins when the one before has ended."""

    @staticmethod
    def of_passes(passes: Sequence["Launch"]) -> "Launch":
        return replace(passes[0], then=tuple(passes[1:]))


@dataclass(frozen=True, kw_only=True)
class TorchLaunch(Launch):
    """Torch computes the problem. The arguments are its operands and then its result."""

    problem: Problem
    settings: tuple[tuple[str, Any], ...]
