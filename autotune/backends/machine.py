"""Turns a device name into the devices that a plan may use."""

from dataclasses import dataclass, replace

from autotune.backends.cpu.compiler import compiler_identity
from autotune.backends.cpu.discovery import core_sets, find_cpu
from autotune.backends.device import CPU, OPENCL, TORCH, CpuDevice, Device, OpenclDevice, TorchDevice, in_precision
from autotune.backends.opencl.discovery import GPU_DRIVER_HELP, find_opencl
from autotune.backends.torch.names import find_torch, is_torch_name
from autotune.errors import InputError, unknown_name

PRECISIONS = ("fp32", "fp16")


class NoDeviceError(InputError):
    pass


@dataclass(frozen=True)
class Machine:
    """The CPU, and the device that is tuned beside it."""

    cpu: CpuDevice
    opencl: OpenclDevice | None = None
    torch: TorchDevice | None = None

    @property
    def beside(self) -> OpenclDevice | TorchDevice | None:
        return self.opencl or self.torch

    def side_of(self, backend: str) -> str:
        """Whose memory a backend works in."""
        return CPU if backend == TORCH and self.torch and not self.torch.separate else backend

    @property
    def devices(self) -> dict[str, Device]:
        return {CPU: self.cpu} | ({self.beside.backend: self.beside} if self.beside else {})

    @property
    def key(self) -> str:
        """Names the machine whichever set of its cores is in use."""
        return "+".join([*(device.key for device in self.devices.values()), *["fp16"] * self.in_fp16])

    @property
    def in_fp16(self) -> bool:
        return bool(self.opencl and self.opencl.precision == "fp16")

    def in_precision(self, precision: str) -> "Machine":
        """Only OpenCL has halves; the CPU goes on in fp32."""
        if precision not in PRECISIONS:
            raise unknown_name("precision", precision, PRECISIONS)
        return replace(self, opencl=in_precision(self.opencl, precision)) if self.opencl else self

    def core_sets(self) -> list["Machine"]:
        return [replace(self, cpu=cpu) for cpu in core_sets(self.cpu)]


def opencl_devices() -> list[OpenclDevice]:
    return list(find_opencl())


def check_threads(threads: object) -> None:
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise InputError(f"threads is {threads!r}; give a whole number of at least 1")


def find_machine(device: str = "auto", threads: int | None = None, name_compiler: bool = True) -> Machine:
    """`cpu`, `opencl`, `opencl:N`, a device of torch, or `auto`: a real GPU beside the CPU, else the CPU alone."""
    check_threads(threads)
    if "://" in str(device):
        raise InputError(f"{device} is a remote device; only tune, devices, run, bench and export reach those")
    name, colon, index = str(device).strip().lower().partition(":")
    in_torch = name not in ("auto", CPU, OPENCL) and is_torch_name(name)
    if not in_torch and (name not in ("auto", CPU, OPENCL) or (colon and name != OPENCL)):
        raise unknown_name("device", device, ("auto", CPU, OPENCL, TORCH, "cuda") if name != "gpu" else (OPENCL, CPU))
    cpu = find_cpu()
    driver = compiler_identity() if name_compiler else ""
    cpu = replace(cpu, threads=min(threads or cpu.threads, cpu.threads), driver=driver)
    if name == CPU:
        return Machine(cpu)
    if in_torch:
        return Machine(cpu, torch=find_torch(name, index, cpu))
    first = next(find_opencl(), None)  # a GPU, if there is one
    if name == "auto":
        return Machine(cpu, first if first and first.kind == "GPU" else None)
    if not first:
        raise NoDeviceError(f"no OpenCL device was found; for a GPU, {GPU_DRIVER_HELP}, or use --device cpu")
    if not colon:
        return Machine(cpu, first)
    for number, found in enumerate(find_opencl()):
        if index.isdecimal() and number == int(index):
            return Machine(cpu, found)
    raise InputError(f"there is no device {device!r}; `autotune devices` lists opencl:0 to opencl:{number}")
