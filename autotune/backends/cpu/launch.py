"""Launches on the CPU: a kernel that threads share, or a Python function in its place."""

from collections.abc import Callable, Mapping
from ctypes import c_char
from dataclasses import dataclass, replace
from typing import Protocol

from autotune.backends.launch import Launch
from autotune.graph.view import View
from autotune.native.program import Address, Handoff, HostCall, Step
from autotune.ops import Array
from autotune.ops.dims import Dim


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
        return Handoff(self.open, addresses, self._open_sizes)

    @property
    def _open_sizes(self) -> tuple[int, ...]:
        views = (view for view in self.arguments if isinstance(view, View))
        return tuple({size: None for view in views for size in (*view.shape, *view.strides) if isinstance(size, Dim)})

    def open(self) -> Callable[[list[int]], None]:
        function = self.function.open(self.threads)
        views = [replace(view, offset=0) for view in self.arguments if isinstance(view, View)]

        open_sizes = self._open_sizes

        def run(words: list[int]) -> None:
            values = {size: value or 0 for size, value in zip(open_sizes, words[len(views) :], strict=True)}
            *operands, result = map(view_at, (_fixed(view, values) for view in views) if values else views, words)
            result[...] = function(*operands)

        return run


def _fixed(view: View, values: Mapping[int, int]) -> View:
    shape, strides = (tuple(values.get(size, size) for size in sizes) for sizes in (view.shape, view.strides))
    return replace(view, shape=shape, strides=strides)


def view_at(view: View, address: int) -> Array:
    """The view of a buffer that begins at this address."""
    return view.of((c_char * (view.end * view.dtype.bytes)).from_address(address))
