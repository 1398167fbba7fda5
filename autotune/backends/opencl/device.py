"""An OpenCL device's identity and limits."""

from dataclasses import dataclass, field, replace

from autotune.backends.device import Device, digest
from autotune.backends.opencl.vendors import Traits, traits_of
from autotune.memo import cached_property

OPENCL = "opencl"
GPU_DRIVER_HELP = "install its OpenCL driver (NVIDIA's driver, intel-opencl-icd, rocm-opencl or mesa-opencl-icd)"


@dataclass(frozen=True)
class OpenclDevice(Device):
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
    image_side: int = field(default=0, kw_only=True)
    """The most texels along either side of a 2D image."""
    image_pitch: int = field(default=0, kw_only=True)
    """A 2D image can be a view of a buffer if its width is a multiple of this; never, with 0."""
    subgroups: bool = field(default=False, kw_only=True)
    precision: str = "fp32"
    """What the user has asked for."""
    is_stand_in: bool = False
    """Whether it is not attached, and stands for any GPU of its vendor."""

    backend = OPENCL
    separate = True
    local_fields = ("library", "position", "precision", "is_stand_in")

    @property
    def core_set(self) -> str:
        """Part of a decision's key, which keeps those for fp16 apart."""
        return "" if self.precision == "fp32" else self.precision

    @property
    def driver_build(self) -> str:
        """Mali's `driver` is only "2.0" or "3.0", and its release is in the device's version."""
        return self.driver and f"{self.driver} ({self.version})"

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

    @cached_property
    def traits(self) -> Traits:
        return traits_of(self.name, self.vendor, self.kind)

    @property
    def flush_period(self) -> int:
        return self.traits.flush_period

    @property
    def summary(self) -> str:
        return f"{self.compute_units} compute units, work-groups to {self.max_group}, driver {self.driver}"

    def on_cores(self, core_set: str) -> "OpenclDevice":
        return self.in_precision(core_set or "fp32")

    def in_precision(self, precision: str) -> "OpenclDevice":
        return replace(self, precision=precision)

    @property
    def macros(self) -> dict[str, str | None]:
        return {"__OPENCL_C_VERSION__": "120"}

    @property
    def facts(self) -> dict[str, int]:
        return {
            "max_group": self.max_group,
            "max_side": min(self.max_group_sizes[:2]),
            "max_depth": self.max_group_sizes[2],
            "local_floats": self.local_bytes // 4,
            "half_math": self.half_math and self.precision == "fp16",
            "image_floats": self.image_texels * 4,
            "image_side": self.image_side,
            "subgroups": self.subgroups,
            "is_pocl": self.is_cpu
            and "pocl" in self.version.lower(),  # where a kernel has its compiler's own built-ins
        }

    @property
    def caution(self) -> str:
        return f"{self.name} is OpenCL on the CPU, not a GPU; to tune a GPU, {GPU_DRIVER_HELP}" * self.is_cpu

    @property
    def remedy(self) -> str:
        return "install a newer PoCL (pocl-opencl-icd)" if self.is_cpu else "update its driver"
