"""A plan as the C runtime sees it: kernels by name, and addresses. Plain data, which a bundle or a C file can hold.

Host memory is a base and an offset in floats. The bases are the inputs, the outputs, the arena, and then the
constants. Device memory is a buffer and an offset; the buffers are the slots, and then the constants. A constant has a
number on both sides, and lives on one.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

Address = tuple[int, int]


@dataclass(frozen=True)
class HostCall:
    """A CPU kernel."""

    symbol: str
    operands: tuple[Address, ...]
    integers: tuple[int, ...]
    threads: int
    grain: int


@dataclass(frozen=True)
class Enqueue:
    """An OpenCL kernel."""

    symbol: str
    operands: tuple[Address, ...]
    images: tuple[int, ...]
    """For each operand that it reads as an image, the bytes of a value: 4, or 2 for halves. For a buffer, 0."""
    integers: tuple[int, ...]
    grid: tuple[int, ...]
    group: tuple[int, ...]
    fixed_group: bool


@dataclass(frozen=True)
class Copy:
    host: Address
    device: Address
    rows: tuple[int, int, int]
    """The floats in a row, the number of rows, and the floats from one row to the next."""
    to_device: bool


@dataclass(frozen=True)
class Handoff:
    """Python code of another framework, so it can be neither stored nor exported."""

    open: Callable[[], Callable[[list[int]], None]]
    """Makes the function that takes the operands' addresses."""
    operands: tuple[Address, ...]


Step = HostCall | Enqueue | Copy | Handoff
_STORED: dict[str, Any] = {"call": HostCall, "enqueue": Enqueue, "copy": Copy}


@dataclass(frozen=True)
class Program:
    """Sizes are in floats."""

    inputs: Mapping[str, tuple[int, ...]]
    outputs: Mapping[str, tuple[int, ...]]
    arena: int
    scratch: int
    """For each thread."""
    slots: tuple[int, ...]
    on_device: tuple[bool, ...]
    """For each constant."""
    flush_period: int
    steps: tuple[Step, ...]

    @property
    def arena_base(self) -> int:
        return len(self.inputs) + len(self.outputs)

    def symbols(self, kind: type[HostCall] | type[Enqueue]) -> list[str]:
        return list(dict.fromkeys(step.symbol for step in self.steps if isinstance(step, kind)))

    def to_json(self) -> dict[str, Any]:
        names = {kind: name for name, kind in _STORED.items()}
        steps = [[names[type(step)], *(getattr(step, field.name) for field in fields(step))] for step in self.steps]
        tensors = {"inputs": list(self.inputs.items()), "outputs": list(self.outputs.items())}
        return {**vars(self), **tensors, "steps": steps}

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Program":
        tensors = {kind: {name: tuple(shape) for name, shape in stored[kind]} for kind in ("inputs", "outputs")}
        steps = tuple(_STORED[name](*values) for name, *values in stored["steps"])
        return Program(**{**stored, **tensors, "steps": steps})
