"""Turns a device's name into the devices that a plan may use."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from autotune.backends.backend import Backend, backend_named, backend_names, backend_of
from autotune.backends.cpu.compiler import compiler_identity
from autotune.backends.cpu.device import CpuDevice
from autotune.backends.cpu.discovery import core_sets, find_cpu
from autotune.backends.device import CPU, Device
from autotune.errors import InputError, unknown_name
from autotune.native.engine import Context, Engine
from autotune.ops.dtypes import DTYPES, DType
from autotune.ops.formats import check_precision


@dataclass(frozen=True)
class Machine:
    """The CPU, and the device that is tuned beside it."""

    cpu: CpuDevice
    beside: Device | None = None
    precision: str = "fp32"
    """What the user allows."""

    @property
    def devices(self) -> dict[str, Device]:
        return {CPU: self.cpu} | ({self.beside.backend: self.beside} if self.beside else {})

    @property
    def key(self) -> str:
        """Names the machine whichever set of its cores is in use."""
        return "+".join(device.key for device in self.devices.values()) + f"+{self.precision}" * (
            self.precision != "fp32"
        )

    @property
    def narrow(self) -> DType | None:
        """The type that the device beside stores floats in, where the user has asked for a narrower one than fp32."""
        return DTYPES[self.beside.precision] if self.beside and self.beside.precision != "fp32" else None

    def in_precision(self, precision: str) -> "Machine":
        check_precision(precision)
        able = backend_of(self.beside).precisions if self.beside else ("fp32",)
        stored = able[-1] if precision == "auto" else precision if precision in able else "fp32"
        return replace(self, beside=self.beside and self.beside.in_precision(stored), precision=precision)

    def unchecked_in(self, precision: str) -> "Machine":
        """For calls whose error no tune has measured. Only fp16 beside the CPU narrows those, if it is named."""
        named = self.in_precision(precision)
        return named if named.narrow and precision == "fp16" else self.in_precision("fp32")

    def core_sets(self) -> list["Machine"]:
        return [replace(self, cpu=cpu) for cpu in core_sets(self.cpu)]

    def context(self, engine: Engine, with_device: bool = False) -> Context:
        queue = backend_of(self.beside).queue(engine, self.beside) if with_device and self.beside else None
        return Context(engine, engine.pool(self.cpu.threads, self.cpu.cores), queue)


def check_threads(threads: object) -> None:
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise InputError(f"threads is {threads!r}; give a whole number of at least 1")


def claimant(device: object) -> Backend[Any] | None:
    """The backend that a name such as `opencl:1` or `cuda` belongs to."""
    name = str(device).strip().lower().partition(":")[0]
    backends = map(backend_named, [name] if name in backend_names() else backend_names())
    return None if name == "auto" else next((backend for backend in backends if backend.claims(name)), None)


def attached_devices(keys: Collection[str] | None = None) -> dict[str, Device]:
    """Those beside the CPU, by the names that `find_machine` takes. With `keys`, only these, and so no other backend's
    driver is loaded."""
    found: dict[str, Device] = {}
    for name in backend_names():
        if keys is None or any(key.startswith(f"{name}-") for key in keys):
            found |= {f"{name}:{index}": device for index, device in enumerate(backend_named(name).devices())}
    return {name: device for name, device in found.items() if keys is None or device.key in keys}


def find_machine(device: str = "auto", threads: int | None = None, name_compiler: bool = True) -> Machine:
    """`cpu`, a device such as `opencl:1` or `cuda`, or `auto`: a real GPU beside the CPU, else the CPU alone."""
    check_threads(threads)
    if "://" in str(device):
        raise InputError(f"{device} is a remote device; only tune, devices, run, bench, explain and export reach those")
    name, colon, index = str(device).strip().lower().partition(":")
    backend = claimant(device)
    if bool(colon) if name in ("auto", CPU) else not backend:
        others = [other for other in backend_names() if backend_named(other).builds_on_device]
        raise unknown_name("device", device, (*others, CPU) if name == "gpu" else ("auto", *backend_names(), "cuda"))
    cpu = find_cpu()
    driver = compiler_identity() if name_compiler else ""
    cpu = replace(cpu, threads=min(threads or cpu.threads, cpu.threads), driver=driver)
    if not backend:
        firsts = (next(backend_named(other).devices(), None) for other in backend_names())
        return Machine(cpu, next((first for first in firsts if first and first.kind == "GPU"), None))
    return Machine(cpu, None if name == CPU else backend.find(name, index if colon else None, cpu))
