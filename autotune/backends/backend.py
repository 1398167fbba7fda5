"""What every backend does, and finding one by its name.

A backend is a folder here whose module `backend` defines `BACKEND`. Nothing registers it, and it is imported when it is
first needed. The planner, the cache and the tuner know only this protocol.
"""

import importlib
import pkgutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import autotune.backends
from autotune.backends.device import CPU, Device, digest
from autotune.backends.kernel import EntryPoint, Kernel
from autotune.native.engine import Engine, Queue
from autotune.paths import DATA

D = TypeVar("D", bound=Device)
Code = bytes | str
"""A binary, or the source that a driver builds."""


class Probes(NamedTuple):
    """Kernels that show what a device can do at best. Each takes one buffer."""

    read: Kernel
    item_bytes: int
    """What each of its work-items reads."""
    peak: Kernel
    items: int
    """Enough of its work-items to fill the device, which between them do `flops`."""
    flops: int
    group: int


class Backend(Generic[D]):
    """The defaults suit a library that Python calls, and that has nothing to compile."""

    name: str
    title: str
    """As a report spells it."""
    device_type: type[D]

    # Discover

    @property
    def device_help(self) -> str:
        return f"a device of {self.title}; use --device {self.name}"

    aliases: tuple[str, ...] = ()
    """Further names of its devices."""

    def claims(self, name: str) -> bool:
        """Whether `--device name` means one of its devices."""
        return name in (self.name, *self.aliases)

    def devices(self) -> Iterator[D]:
        """Those that are attached and cheap to list, the most promising first. `auto` takes a GPU among them."""
        return iter(())

    def find(self, name: str, index: str | None, host: Any) -> D:
        """The device `name:index`, or InputError."""
        raise NotImplementedError

    def attached(self, device: D) -> D | None:
        """The same hardware on this machine, with today's driver."""
        here = (found.on_cores(device.core_set) for found in self.devices() if found.key == device.key)
        first = next(here, None)
        return first if first == device else next((found for found in here if found == device), first)

    precisions: tuple[str, ...] = ("fp32",)
    """The formats that its plans can have."""
    typical_facts: Mapping[str, int] = {}
    """The facts of its devices that the constraints of a user's family may use, with usual values."""

    # Emit

    suffix = ""
    """Of its kernels' files."""

    @property
    def families(self) -> str:
        """The package whose modules define its families."""
        return f"autotune.families.{self.name}"

    def folder(self, part: str) -> Path:
        """Where its families have their `kernels`, or their `search_spaces`."""
        return DATA / part / self.name

    def entry(self, kernel: Kernel) -> EntryPoint:
        """How the runtime's call reaches the kernel's `run`."""
        raise NotImplementedError

    def source(self, kernels: Iterable[Kernel]) -> str:
        """One text for one compiler call."""
        return "".join(kernel.source(self.entry) for kernel in kernels)

    def options(self, kernel: Kernel, device: D) -> tuple[str, ...]:
        """For its compiler."""
        return ()

    def standalone(self, source: str, device: D) -> str:
        """A kernel's source as a file that compiles without those options."""
        return source

    # Compile

    is_native = False
    """Whether it has compiled kernels, which the C runtime launches. Only such plans can be stored as programs."""
    builds_on_device = False
    """Whether a driver builds the source in the process that runs it, in the place of a compiler on the host."""

    def compile(self, kernels: Sequence[Kernel], device: D) -> Code:
        """One unit that holds these kernels, or BuildError."""
        raise NotImplementedError

    def load(self, engine: Engine, device: D, code: Code, symbols: Sequence[str]) -> None:
        raise NotImplementedError

    def loaded(self, engine: Engine, device: D) -> Collection[str]:
        """The symbols that are ready to run."""
        return ()

    def binary(self, engine: Engine, device: D, symbol: str) -> bytes:
        """What the driver has made of the unit that holds a kernel."""
        raise NotImplementedError

    def group_limit(self, engine: Engine, device: D, symbol: str) -> int | None:
        """The most work-items in a group of a kernel that is loaded, which may be fewer than its device allows."""
        return None

    def compiles_at_launch(self, device: D) -> bool:
        """Whether the driver makes machine code at a kernel's first launch, on one core, and keeps it on disk."""
        return False

    def queue(self, engine: Engine, device: D) -> Queue | None:
        """Through which the C runtime reaches a device with memory of its own."""
        return None

    def runner(self, segment: Any) -> Callable[[list[int]], None]:
        """In the place of all that, where it is not native: the function that runs a `launch.Segment`, given the
        address of each of its host views."""
        raise NotImplementedError

    # Fingerprint

    def target(self, device: D) -> str:
        """A digest of all that can change a kernel's binary, besides its source and the compiler or driver."""
        return digest(device.key)

    def toolchain(self, device: D) -> str:
        """`target/compiler`, for what is built here and now."""
        return f"{self.target(device)}/{device.driver_build}"

    # Time

    sample_seconds = 600e-6
    """How long a timed loop must be, beside the clock's resolution and the wait at its end."""
    trial_seconds = 0.15
    """What one more kernel is expected to cost a tune, until that has been measured."""
    least_trial_seconds = 0.01
    """And at least, for kernels that were found on disk and so took no time."""
    borrowed_worth = 1.0
    """What a value that won elsewhere is worth beside the family's own estimate, as a share of the time."""
    flush_periods: tuple[int, ...] = ()
    """The numbers of commands between flushes of its queue that a tune tries; 0 is never."""

    def idle_kernel(self) -> Kernel:
        """Of a backend with a queue: it writes one value, to measure what a launch costs."""
        raise NotImplementedError

    def probes(self, device: D) -> Probes | None:
        """Of a backend with a queue, for the roofline."""
        return None


@cache
def backend_names() -> tuple[str, ...]:
    """The host first."""
    folders = sorted(entry.name for entry in pkgutil.iter_modules(autotune.backends.__path__) if entry.ispkg)
    return tuple(dict.fromkeys([CPU, *folders]))


@cache
def backend_named(name: str) -> Backend[Any]:
    if name not in backend_names():
        raise KeyError(name)
    backend: Backend[Any] = importlib.import_module(f"autotune.backends.{name}.backend").BACKEND
    return backend


def native_backends() -> list[str]:
    return [name for name in backend_names() if backend_named(name).is_native]


def backend_of(device: D) -> Backend[D]:
    return backend_named(device.backend)


def unit_source(kernels: Iterable[Kernel]) -> str:
    """Of kernels that have one backend."""
    listed = list(kernels)
    return backend_named(listed[0].backend).source(listed) if listed else ""


def described_device(description: Mapping[str, Any]) -> Device:
    """KeyError where its backend is not this version's."""

    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    kind = backend_named(description["backend"]).device_type
    device: Device = kind(**{f.name: frozen(description[f.name]) for f in fields(kind) if f.name in description})
    return device
