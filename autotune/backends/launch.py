"""One launch of one kernel as plain data, and the other steps of a plan. Each backend has its own kind of launch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from autotune.backends.backend import backend_of
from autotune.backends.device import Device
from autotune.backends.kernel import Kernel
from autotune.graph.view import View
from autotune.native.program import ALWAYS, Address, Handoff, Step, When
from autotune.ops import Array, Problem
from autotune.ops.dtypes import FP32, DType


@dataclass(frozen=True)
class Packed:
    """A constant that a kernel reads, such as weights in its own order: `function(*operands, *arguments)`."""

    function: Callable[..., Array]
    operands: tuple[View, ...]
    arguments: tuple[Any, ...]
    dtype: DType = FP32

    def compute(self, constants: Mapping[str, Array]) -> Array:
        """The values, flat and contiguous."""
        operands = (constants[view.buffer].reshape(view.shape) for view in self.operands)
        values = self.function(*operands, *self.arguments)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.ascontiguousarray(values, self.dtype.numpy).ravel()


class Workspace(View):
    """Memory that one pass leaves for the next. It holds nothing from one layer to another, so a plan's layers share
    those that have the same name."""


@dataclass(frozen=True)
class Launch:
    """Equal launches do equal work, whatever configurations they came from."""

    kernel: Kernel
    arguments: tuple[View | Packed, ...]
    integers: tuple[int, ...] = ()
    then: tuple["Launch", ...] = field(default=(), kw_only=True)
    """Further passes of the same kernel over the same arguments. Each begins when the one before has ended."""

    is_native: ClassVar[bool] = False
    """Whether its kernel is compiled, and the C runtime starts it. Else Python does the work."""

    @staticmethod
    def of_passes(passes: Sequence["Launch"]) -> "Launch":
        return replace(passes[0], then=tuple(passes[1:]))

    @property
    def backend(self) -> str:
        return self.kernel.backend

    @property
    def scratch_bytes(self) -> int:
        """For each of the host's threads."""
        return 0

    @property
    def geometry(self) -> dict[str, object]:
        """How its work is shared out."""
        return {}

    def end_of(self, view: View) -> int:
        """How many values the buffer of one of its arguments had best have."""
        return view.end

    def steps(self, addresses: Sequence[Address]) -> list[Step]:
        """With its arguments at these addresses."""
        return [launch.step(tuple(addresses)) for launch in (self, *self.then)]

    def step(self, addresses: tuple[Address, ...]) -> Step:
        raise NotImplementedError("it runs in a segment")


@dataclass(frozen=True, kw_only=True)
class LibraryLaunch(Launch):
    """A backend that Python drives computes the problem. The arguments are its operands and then its result."""

    problem: Problem
    settings: tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Run:
    layer: int
    launch: Launch
    when: When = ALWAYS

    @property
    def views(self) -> list[View]:
        return [view for view in self.launch.arguments if isinstance(view, View)]


@dataclass(frozen=True)
class Transfer:
    view: View
    to_device: bool

    @property
    def views(self) -> list[View]:
        return [self.view]


@dataclass(frozen=True, eq=False)
class DeviceMemory:
    """What the segments of one plan share: where its buffers live on the device, and its constants."""

    device: Device
    slots: Mapping[str, int]
    slot_sizes: Sequence[int]
    constants: Mapping[str, Array]
    tensors: dict[Any, Any] = field(default_factory=dict)
    """Slots and constants on the device, made when a segment first needs them."""


@dataclass(frozen=True, eq=False)
class Segment:
    """Steps in a row on a backend that Python drives, which the C runtime hands over in one call. The device is idle
    again when it ends."""

    memory: DeviceMemory
    steps: tuple[Run | Transfer, ...]
    private: frozenset[str] = frozenset()
    """The buffers in the device's own memory that no other segment uses, which may therefore lie anywhere."""

    @property
    def host_views(self) -> list[View]:
        if self.memory.device.separate:
            return [step.view for step in self.steps if isinstance(step, Transfer)]
        return [view for step in self.steps for view in step.views if view.buffer not in self.memory.constants]

    def step(self, address: Callable[[View], Address]) -> Handoff:
        return Handoff(partial(backend_of(self.memory.device).runner, self), tuple(map(address, self.host_views)))
