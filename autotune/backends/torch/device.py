"""The identity of one of torch's devices."""

from dataclasses import dataclass, replace

from autotune.backends.device import Device, digest
from autotune.memo import cached_property

TORCH = "torch"


@dataclass(frozen=True)
class TorchDevice(Device):
    name: str
    kind: str
    """CPU, or GPU for any accelerator."""
    address: str
    """What torch calls it, such as `cuda:1`."""
    separate: bool
    """Whether tensors have to be copied to it."""
    threads: int
    driver: str
    allowed: str = "fp32"
    """The narrow format that its layers may use: tf32 is only arithmetic, and the others are also stored."""
    backend = TORCH
    local_fields = ("allowed",)

    @property
    def precision(self) -> str:  # type: ignore[override]
        return "fp32" if self.allowed == "tf32" else self.allowed

    @property
    def type(self) -> str:
        return self.address.partition(":")[0]

    @property
    def core_set(self) -> str:
        """Times in a narrow format are kept apart too."""
        parts = [str(self.threads)] * (self.kind == "CPU") + [self.allowed] * (self.allowed != "fp32")
        return "/".join(parts)

    @cached_property
    def key(self) -> str:
        return f"{TORCH}-{digest(self.name, self.type, self.separate)}"

    @property
    def summary(self) -> str:
        return f"{self.address} in {self.driver}"

    def on_cores(self, core_set: str) -> "TorchDevice":
        threads, _, allowed = core_set.partition("/") if self.kind == "CPU" else (self.threads, "", core_set)
        return replace(self, threads=int(threads), allowed=allowed or "fp32")

    def in_precision(self, precision: str) -> "TorchDevice":
        return replace(self, allowed=precision)

    def beside(self, host_threads: int) -> "TorchDevice":
        return replace(self, threads=host_threads) if self.kind == "CPU" else self

    @property
    def facts(self) -> dict[str, int]:
        return {
            "cores": self.threads,
            "has_cudnn": self.type == "cuda",
            "has_library": self.type in ("cpu", "cuda"),
            "allows_tf32": self.allowed == "tf32" and self.type in ("cpu", "cuda", "xpu"),
            "allows_halves": self.precision != "fp32",
        }
