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

    def on_cores(self, core_set: str) -> "TorchDevice":
        return replace(self, threads=int(core_set))

    def beside(self, host_threads: int) -> "TorchDevice":
        return replace(self, threads=host_threads) if self.kind == "CPU" else self

    @property
    def facts(self) -> dict[str, int]:
        return {"cores": self.threads, "has_cudnn": self.type == "cuda", "has_library": self.type in ("cpu", "cuda")}
