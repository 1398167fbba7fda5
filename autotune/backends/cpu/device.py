"""A processor's identity and limits."""

import platform
import sys
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from autotune.backends.device import CPU, Device, digest
from autotune.memo import cached_property

_LIBC = "musl" if "musl" in getattr(sys.implementation, "_multiarch", "") else "gnu"
HOST_TARGET = f"{platform.machine().lower()}-{sys.platform}" + f"-{_LIBC}" * (sys.platform == "linux")

# name: (fp32 lanes, vector registers, compiler flags)
INSTRUCTION_SETS = {
    "avx512": (16, 32, ("-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mfma")),
    "avx2": (8, 16, ("-mavx2", "-mfma")),
    "neon": (4, 32, ()),
    "generic": (4, 16, ()),
}

FEATURES = {
    "vnni": {"avx512": "avx512_vnni", "avx2": "avx_vnni"},
    "amx": {"avx512": "amx_int8"},
    "dotprod": {"neon": "asimddp"},
    "i8mm": {"neon": "i8mm"},
    "bf16": {"avx512": "avx512_bf16", "neon": "bf16"},
    "amx_bf16": {"avx512": "amx_bf16"},
    "fp16": {"neon": "asimdhp"},
}
"""Instructions that only some kernels use: for each instruction set that may have them, their flag in /proc/cpuinfo."""


def features_among(flags: Collection[str], instruction_set: str) -> tuple[str, ...]:
    return tuple(feature for feature, names in FEATURES.items() if names.get(instruction_set) in flags)


@dataclass(frozen=True)
class CpuDevice(Device):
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
    features: tuple[str, ...] = ()
    """Those of `FEATURES` that it has. They are no part of its key, and a virtual machine may hide them."""
    has_little_cores: bool = True
    """Whether the slowest of its `clusters` is much slower than the fastest."""

    backend = CPU
    kind = "CPU"
    separate = False
    resembles_by = "instruction_set"

    @staticmethod
    def baseline(instruction_set: str, threads: int = 4, features: tuple[str, ...] = ()) -> "CpuDevice":
        """Stands for any processor with these instructions."""
        return CpuDevice(f"any {instruction_set}", "", instruction_set, 32 << 10, 512 << 10, threads, features=features)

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
        instructions = " ".join((self.instruction_set, *self.features))
        return f"{instructions}, {threads}{kinds}, L1 {self.l1_bytes >> 10} KiB, L2 {self.l2_bytes >> 10} KiB"

    @property
    def macros(self) -> dict[str, str | None]:
        names = {f"__{name}__": self.target.startswith(name) for name in ("x86_64", "aarch64")}
        names |= dict.fromkeys(("__AVX__", "__AVX2__"), self.instruction_set in ("avx2", "avx512"))
        names |= {"__AVX512VL__": self.instruction_set == "avx512", "__OPENCL_C_VERSION__": False}
        return {name: "1" if is_defined else None for name, is_defined in names.items()}

    @property
    def facts(self) -> dict[str, int]:
        has = {f"has_{name}": name in self.features and self.instruction_set in FEATURES[name] for name in FEATURES}
        has["is_neon"] = self.instruction_set == "neon"
        return {"cores": self.threads, "native_lanes": self.lanes, "registers": self.registers, **has}
