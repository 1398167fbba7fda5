"""The GPUs that `--like` names. Their limits are modest ones, so that a plan also suits the vendor's other GPUs."""

from dataclasses import replace

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.machine import Machine
from autotune.backends.opencl.device import OPENCL, OpenclDevice
from autotune.errors import InputError, unknown_name


def _gpu(name: str, vendor: str, compute_units: int, local_kib: int, texels: int, *, halves: bool) -> OpenclDevice:
    limits = compute_units, 256, (256, 256, 64), local_kib << 10, 4, texels
    device = OpenclDevice(name, vendor, "OpenCL 1.2", "GPU", *limits, "", half_math=halves, is_stand_in=True)
    return replace(device, image_side=8192, image_pitch=64, subgroups=device.traits.name == "Intel")


STAND_INS = {
    "mali-g610": _gpu("Mali-G610", "ARM", 4, 32, 1 << 16, halves=True),
    "adreno-660": _gpu("Adreno 660", "QUALCOMM", 2, 32, 1 << 27, halves=True),
    "powervr-ge8320": _gpu("PowerVR GE8320", "Imagination Technologies", 1, 4, 1 << 16, halves=True),
    "nvidia-h100": _gpu("NVIDIA H100", "NVIDIA Corporation", 132, 48, 1 << 27, halves=False),
    "amd-rx7900": _gpu("Radeon RX 7900", "Advanced Micro Devices, Inc.", 48, 64, 1 << 27, halves=True),
    "intel-iris-xe": _gpu("Intel Iris Xe", "Intel(R) Corporation", 96, 64, 1 << 27, halves=True),
    "apple-m1": _gpu("Apple M1", "Apple", 8, 32, 1 << 16, halves=False),
}


def machine_like(name: str, placement: str = "auto") -> Machine:
    """Nothing has been measured there, so its plans have every layer on the GPU, and any processor serves."""
    if (key := name.strip().lower()) not in STAND_INS:
        raise unknown_name("GPU", name, STAND_INS)
    if placement not in ("auto", OPENCL):
        raise InputError(f"--like plans for OpenCL; leave out --placement {placement}")
    return Machine(CpuDevice.baseline("generic"), STAND_INS[key])
