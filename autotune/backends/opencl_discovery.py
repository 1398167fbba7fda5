"""Lists OpenCL devices through pyopencl, and finds the loader that the C runtime must open to see the same ones."""

import ctypes.util
import os
import shutil
import warnings
from pathlib import Path

from autotune.backends.cpu_discovery import find_cpu
from autotune.backends.device import OpenclDevice
from autotune.backends.embedded_pocl import is_embedded, name_the_processor

GPU_DRIVER_HELP = "install its OpenCL driver (NVIDIA's driver, intel-opencl-icd, rocm-opencl or mesa-opencl-icd)"


def _loader(package: Path) -> str:
    """The library that pyopencl's calls go to: a preloaded simulator, the wheel's own loader, or the system's."""
    for preloaded in os.environ.get("LD_PRELOAD", "").replace(":", " ").split():
        if "oclgrind" in preloaded:
            return preloaded
    for bundled in (*package.glob(".libs/libOpenCL*"), *package.parent.glob("pyopencl.libs/libOpenCL*")):
        return str(bundled)
    return ctypes.util.find_library("OpenCL") or "libOpenCL.so.1"


def find_opencl() -> list[OpenclDevice]:
    """Every usable device: GPUs first, and the PoCL that comes with pyopencl last."""
    os.environ.setdefault("POCL_SIGFPE_HANDLER", "0")  # PoCL would swallow the whole process's division faults
    try:
        import pyopencl as cl
    except ImportError:
        return []
    try:
        with warnings.catch_warnings(action="ignore"):
            platforms = cl.get_platforms()
    except cl.Error:
        return []
    library = _loader(Path(cl.__file__).parent)
    found = []
    for platform_index, platform in enumerate(platforms):
        try:
            devices = platform.get_devices()
        except cl.Error:
            continue
        for device_index, device in enumerate(devices):
            embedded = is_embedded(platform.version)
            if not (device.available and device.compiler_available) or (embedded and not shutil.which("ld")):
                continue  # that PoCL ends the process when it finds no linker
            if embedded:
                name_the_processor(device.int_ptr, find_cpu().instruction_set)
            kind = {cl.device_type.GPU: "GPU", cl.device_type.CPU: "CPU"}
            # A simulator claims every type at once.
            types = [name for bit, name in kind.items() if device.type & bit]
            description = OpenclDevice(
                name=device.name.strip(),
                vendor=device.vendor.strip(),
                version=device.version.strip(),
                kind=types[-1] if types else "accelerator",
                compute_units=device.max_compute_units,
                max_group=device.max_work_group_size,
                max_group_sizes=tuple(device.max_work_item_sizes),
                local_bytes=device.local_mem_size,
                lanes=device.preferred_vector_width_float,
                image_texels=device.image_max_buffer_size if device.image_support else 0,
                driver=device.driver_version.strip(),
                library=library,
                position=(platform_index, device_index),
            )
            found.append(((description.kind != "GPU", description.is_cpu, embedded), description))
    return [description for _, description in sorted(found, key=lambda entry: entry[0])]
