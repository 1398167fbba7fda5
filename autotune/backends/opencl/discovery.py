"""Lists OpenCL devices: those of the system's loader or of a vendor's own library, and then pyopencl's PoCL.

Each PoCL brings a compiler into the process, so the second is not loaded unless it is asked for.
"""

import ctypes
import os
import re
import shutil
import struct
import tempfile
from collections.abc import Iterator
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from autotune.backends.cpu.discovery import find_cpu
from autotune.backends.opencl.device import OpenclDevice
from autotune.backends.opencl.embedded_pocl import is_embedded, name_the_processor
from autotune.native.engine import owns_drivers
from autotune.native.library import RUNTIME_FOLDER

# The codes of the specification.
_PLATFORM_VERSION, _ALL_TYPES = 0x0901, 0xFFFFFFFF
_TYPE, _COMPUTE_UNITS, _MAX_GROUP, _MAX_GROUP_SIZES, _LANES = 0x1000, 0x1002, 0x1004, 0x1005, 0x100A
_IMAGES, _LOCAL_BYTES, _AVAILABLE, _COMPILER, _IMAGE_TEXELS = 0x1016, 0x1023, 0x1027, 0x1028, 0x1040
_IMAGE_WIDTH, _IMAGE_HEIGHT, _IMAGE_PITCH = 0x1011, 0x1012, 0x104A
_NAME, _VENDOR, _DRIVER, _VERSION, _EXTENSIONS = 0x102B, 0x102C, 0x102D, 0x102F, 0x1030


class _Api(NamedTuple):
    """In the order of a dispatch table."""

    clGetPlatformIDs: Any
    clGetPlatformInfo: Any
    clGetDeviceIDs: Any
    clGetDeviceInfo: Any


def _api(library: ctypes.CDLL) -> _Api | None:
    """Each kind of library gives out its functions as `opencl_library.h` describes."""
    function, finder = CFUNCTYPE(c_int), CFUNCTYPE(c_void_p, c_char_p)
    if hasattr(library, "enableOpenCL"):
        library.enableOpenCL()
    if hasattr(library, "loadOpenCLPointer"):
        addresses = [finder(("loadOpenCLPointer", library))(name.encode()) for name in _Api._fields]
    elif hasattr(library, "clCreateContext") or not hasattr(library, "clGetExtensionFunctionAddress"):
        addresses = [ctypes.cast(getattr(library, name, 0), c_void_p).value for name in _Api._fields]
    else:
        lister = finder(("clGetExtensionFunctionAddress", library))(b"clIcdGetPlatformIDsKHR")
        if not (lister and (platforms := _handles(function(lister)))):
            return None
        addresses = [lister, *ctypes.cast(platforms[0], POINTER(POINTER(c_void_p)))[0][1 : len(_Api._fields)]]
    return _Api(*map(function, addresses)) if all(addresses) else None


def _handles(function: Any, *arguments: Any) -> list[c_void_p]:
    found, count = (c_void_p * 64)(), c_uint()
    return [] if function(*arguments, len(found), found, byref(count)) else list(map(c_void_p, found[: count.value]))


def _info(function: Any, handle: c_void_p, code: int) -> bytes:
    value, size = ctypes.create_string_buffer(1 << 14), c_size_t()
    return b"" if function(handle, code, c_size_t(len(value)), value, byref(size)) else value.raw[: size.value]


def _text(value: bytes) -> str:
    return " ".join(value.partition(b"\0")[0].decode(errors="replace").split())


def _describe(cl: _Api, device: c_void_p, library: str, position: tuple[int, int]) -> OpenclDevice | None:
    def info(code: int) -> bytes:
        return _info(cl.clGetDeviceInfo, device, code)

    def number(code: int) -> int:
        return int.from_bytes(info(code), "little")

    if not (number(_AVAILABLE) and number(_COMPILER)):
        return None
    extensions = set(_text(info(_EXTENSIONS)).split())
    return OpenclDevice(
        name=_text(info(_NAME)),
        vendor=_text(info(_VENDOR)),
        version=_text(info(_VERSION)),
        # A simulator claims every type at once.
        kind="CPU" if number(_TYPE) & 2 else "GPU" if number(_TYPE) & 4 else "accelerator",
        compute_units=number(_COMPUTE_UNITS),
        max_group=number(_MAX_GROUP),
        max_group_sizes=tuple(size for (size,) in struct.iter_unpack("N", info(_MAX_GROUP_SIZES))),
        local_bytes=number(_LOCAL_BYTES),
        lanes=number(_LANES),
        image_texels=number(_IMAGE_TEXELS) if number(_IMAGES) else 0,
        driver=_text(info(_DRIVER)),
        library=library,
        position=position,
        half_math="cl_khr_fp16" in extensions,
        image_side=min(number(_IMAGE_WIDTH), number(_IMAGE_HEIGHT)) if number(_IMAGES) else 0,
        image_pitch=number(_IMAGE_PITCH) if number(_IMAGES) and "cl_khr_image2d_from_buffer" in extensions else 0,
        subgroups=not extensions.isdisjoint(("cl_khr_subgroups", "cl_intel_subgroups")),
    )


def _prepare_pocl() -> None:
    os.environ.setdefault("POCL_SIGFPE_HANDLER", "0")  # it would swallow the whole process's division faults
    # It needs a writable folder even to run a binary.
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path(os.environ.get("HOME") or os.devnull, ".cache"), "pocl")
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110
    if "POCL_CACHE_DIR" not in os.environ and not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        os.environ["POCL_CACHE_DIR"] = _private_folder().name


@cache
def _private_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="autotune-pocl-", ignore_cleanup_errors=True)


@cache
def _devices_of(library: str) -> list[OpenclDevice]:
    """GPUs first, and the embedded PoCL last."""
    _prepare_pocl()
    try:
        cl = _api(ctypes.CDLL(library)) if owns_drivers() else None
    except OSError:
        return []
    if not cl:
        return []
    found = []
    for platform_index, platform in enumerate(_handles(cl.clGetPlatformIDs)):
        embedded = is_embedded(_text(_info(cl.clGetPlatformInfo, platform, _PLATFORM_VERSION)))
        if embedded and not shutil.which("ld"):
            continue  # it ends the process when it finds no linker
        for index, handle in enumerate(_handles(cl.clGetDeviceIDs, platform, c_uint64(_ALL_TYPES))):
            if embedded:
                name_the_processor(handle.value or 0, find_cpu().instruction_set)
            if device := _describe(cl, handle, library, (platform_index, index)):
                found.append(((device.kind != "GPU", device.is_cpu, embedded), device))
    return [device for _, device in sorted(found, key=lambda entry: entry[0])]


@cache
def _usual_libraries() -> list[str]:
    """The C runtime's own list."""
    text = (RUNTIME_FOLDER / "opencl_library.h").read_text(encoding="utf-8")
    return re.findall('"(.*)"', text.partition("USUAL_LIBRARIES")[2].partition("}")[0])


def _installed() -> list[OpenclDevice]:
    """As in C, the usual libraries are opened in turn until one has a GPU."""
    found: list[OpenclDevice] = []
    for library in _usual_libraries():
        new = [device for device in _devices_of(library) if device not in found]
        if new and new[0].kind == "GPU":
            return new + found
        found += new
    return found


def _device_lists() -> Iterator[list[OpenclDevice]]:
    for preloaded in os.environ.get("LD_PRELOAD", "").replace(":", " ").split():
        if "oclgrind" in preloaded:
            yield _devices_of(preloaded)
            return
    yield _installed()
    try:
        import pyopencl  # which tells its own loader where its PoCL is
    except ImportError:
        return
    package = Path(pyopencl.__file__).parent
    for loader in (*package.glob(".libs/libOpenCL*"), *package.parent.glob("pyopencl.libs/libOpenCL*")):
        yield _devices_of(str(loader))


def find_opencl() -> Iterator[OpenclDevice]:
    """Every usable device. A loader is opened only once the devices of those before it have been taken."""
    earlier: list[OpenclDevice] = []
    for devices in _device_lists():
        new = [device for device in devices if device not in earlier]
        yield from new
        earlier += new
