"""A device's identity and limits, as plain data."""

import hashlib
import platform
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any

CPU = "cpu"
OPENCL = "opencl"
TORCH = "torch"
_LIBC = "musl" if "musl" in getattr(sys.implementation, "_multiarch", "") else "gnu"
HOST_TARGET = f"{platform.machine().lower()}-{sys.platform}" + f"-{_LIBC}" * (sys.platform == "linux")

# name: (fp32 lanes, vector registers, compiler flags)
INSTRUCTION_SETS = {
    "avx512": (16, 32, ("-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mfma")),
    "avx2": (8, 16, ("-mavx2", "-mfma")),
    "neon": (4, 32, ()),
    "generic": (4, 16, ()),
}


def digest(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:16]


def driver_digest(driver: str) -> str:
    return digest(driver)[:8]


@dataclass(frozen=True)
class CpuDevice:
    name: str
    chip: str
    """Vendor, family and model numbers: virtual machines give different chips one name."""
    instruction_set: str
    l1_bytes: int
    l2_bytes: int
    threads: int
    """How many can run at once, within the affinity mask and the container's quota."""
    clusters: tuple[tuple[int, ...], ...] = ()
    """On a chip with big and little cores, the usable cores of each kind, fastest kind first."""
    cores: tuple[int, ...] = ()
    """The cores that the threads are confined to; none means any."""
    driver: str = field(default="", compare=False)
    """The compiler; empty where there is none, or where it does not matter."""
    target: str = HOST_TARGET
    """Architecture, system and C library, as compilers name them."""

    backend = CPU
    kind = "CPU"

    @cached_property
    def key(self) -> str:
        return f"{CPU}-{digest(self.name, self.chip, self.instruction_set, self.l1_bytes, self.l2_bytes)}"

    @property
    def lanes(self) -> int:
        return INSTRUCTION_SETS[self.instruction_set][0]

    @property
    def registers(self) -> int:
        return INSTRUCTION_SETS[self.instruction_set][1]

    @property
    def core_set(self) -> str:
        """Part of a decision's key, since the best split depends on the cores that share the work."""
        return f"{self.threads}@{','.join(map(str, self.cores))}" if self.cores else str(self.threads)

    def on_cores(self, core_set: str) -> "CpuDevice":
        threads, _, cores = core_set.partition("@")
        return replace(self, threads=int(threads), cores=tuple(map(int, cores.split(","))) if cores else ())

    @property
    def summary(self) -> str:
        kinds = f" ({'+'.join(str(len(cores)) for cores in self.clusters)} cores)" if self.clusters else ""
        threads = f"{self.threads} thread{'s' * (self.threads > 1)}"
        return f"{self.instruction_set}, {threads}{kinds}, L1 {self.l1_bytes >> 10} KiB, L2 {self.l2_bytes >> 10} KiB"


@dataclass(frozen=True)
class OpenclDevice:
    name: str
    vendor: str
    version: str
    """The device's version string, where Adreno reports its generation."""
    kind: str
    """GPU, CPU or accelerator."""
    compute_units: int
    max_group: int
    max_group_sizes: tuple[int, ...]
    local_bytes: int
    lanes: int
    """The preferred vector width."""
    image_texels: int
    """The largest image over a buffer; 0 without image support."""
    driver: str
    library: str = field(default="", compare=False)
    position: tuple[int, int] = field(default=(0, 0), compare=False)
    """The platform's and the device's index in `library`."""
    half_math: bool = False
    """Whether it computes in halves. Every device can store them."""
    precision: str = "fp32"
    """What the user has asked for."""

    backend = OPENCL

    @property
    def core_set(self) -> str:
        """Part of a decision's key, which keeps those for fp16 apart."""
        return "" if self.precision == "fp32" else self.precision

    @property
    def generation(self) -> list[str]:
        """Of the version string only the words that name hardware: "OpenCL 2.0 Adreno(TM) 630". Builds and API levels
        change with the driver, which must leave decisions findable."""
        words = self.version.split()[2:]
        return words[:2] if words[:1] and words[0].startswith("Adreno") else []

    @cached_property
    def key(self) -> str:
        return f"{OPENCL}-{digest(self.name, self.vendor, *self.generation, self.kind, self.compute_units)}"

    @property
    def is_cpu(self) -> bool:
        return self.kind == "CPU"

    @property
    def summary(self) -> str:
        return f"{self.compute_units} compute units, work-groups to {self.max_group}, driver {self.driver}"


@dataclass(frozen=True)
class TorchDevice:
    name: str
    kind: str
    """CPU, or GPU for any accelerator."""
    address: str
    """What torch calls it, such as `cuda:1`."""
    separate: bool
    """Whether tensors have to be copied to it."""
    threads: int
    driver: str
    backend = TORCH

    @property
    def type(self) -> str:
        return self.address.partition(":")[0]

    @property
    def core_set(self) -> str:
        return str(self.threads) if self.kind == "CPU" else ""

    @cached_property
    def key(self) -> str:
        return f"{TORCH}-{digest(self.name, self.type, self.separate)}"

    @property
    def summary(self) -> str:
        return f"{self.address} in {self.driver}"


Device = CpuDevice | OpenclDevice | TorchDevice


def in_precision(device: OpenclDevice, precision: str) -> OpenclDevice:
    return device if device.precision == precision else replace(device, precision=precision)


def description_of(device: Device) -> dict[str, Any]:
    """What a cache keeps, which is enough to plan and compile for the device when it is not attached."""
    local = ("library", "position", "precision")
    return {"backend": device.backend, "kind": device.kind} | {
        k: v for k, v in asdict(device).items() if k not in local
    }


def described_device(description: Mapping[str, Any]) -> Device:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    kind: Any = {CPU: CpuDevice, TORCH: TorchDevice}.get(description["backend"], OpenclDevice)
    device: Device = kind(**{f.name: frozen(description[f.name]) for f in fields(kind) if f.name in description})
    return device
