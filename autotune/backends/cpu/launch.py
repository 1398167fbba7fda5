"""Launches on the CPU: a kernel that threads share, or a Python function in its place."""

from collections.abc import Callable
from ctypes import c_char
from dataclasses import dataclass, replace
from typing import Protocol

from autotune.backends.launch import Launch
from autotune.graph.view import View
from autotune.native.program import Address, Handoff, HostCall, Step
from autotune.ops import Array


@dataclass(frozen=True)
class CpuLaunch(Launch):
    threads: int = 1
    grain: int = 1
    """Pieces of work for each thread."""
    scratch: int = 0
    """Bytes for each thread."""

    is_native = True

    @property
    def scratch_bytes(self) -> int:
        return self.scratch

    @property
    def geometry(self) -> dict[str, object]:
        return {"threads": self.threads, "grain": self.grain, "scratch": self.scratch}

    def step(self, addresses: tuple[Address, ...]) -> Step:
        return HostCall(self.kernel.symbol, addresses, self.integers, self.threads, self.grain)


class Function(Protocol):
    """Python code that runs in a kernel's place. It is sent to worker processes."""

    def open(self, threads: int) -> Callable[..., Array]:
        """The function from all of a launch's arguments but the last, to the values of the last."""


@dataclass(frozen=True, kw_only=True)
class FunctionLaunch(Launch):
    """Its kernel is `NO_KERNEL`."""

    function: Function
    threads: int

    @property
    def geometry(self) -> dict[str, object]:
        return {"threads": self.threads}

    def step(self, addresses: tuple[Address, ...]) -> Step:
        return Handoff(self.open, addresses)

    def open(self) -> Callable[[list[int]], None]:
        function = self.function.open(self.threads)
        views = [replace(view, offset=0) for view in self.arguments if isinstance(view, View)]

        def run(addresses: list[int]) -> None:
            *operands, result = map(view_at, views, addresses)
            result[...] = function(*operands)

        return run


def view_at(view: View, address: int) -> Array:
    """The view of a buffer that begins at this address."""
    return view.of((c_char * (view.end * view.dtype.bytes)).from_address(address))
