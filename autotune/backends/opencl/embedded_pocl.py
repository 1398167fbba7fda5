"""Makes the PoCL that comes with pyopencl work on processors that are newer than it is.

That wheel is PoCL 3.0 with LLVM 14, which calls a processor that it does not know "generic", and then refuses to
compile for that name. PoCL 3.0 has no setting for the name. It keeps it as a string that its device object points to,
so the string is overwritten, in this process only, with an older processor that has the same vector instructions.
"""

import struct
from contextlib import suppress
from pathlib import Path

_UNKNOWN = b"generic\0"
_STAND_INS = {"avx512": b"skx", "avx2": b"haswell", "generic": b"x86-64"}
_DEVICE_WORDS = 128  # fewer than the object has


def is_embedded(platform_version: str) -> bool:
    return "PoCL 3.0" in platform_version and "LLVM 14" in platform_version


def name_the_processor(device: int, instruction_set: str) -> None:
    """`device` is the address of the cl_device_id. Where the processor is known, nothing is found or changed."""
    if instruction_set not in _STAND_INS:
        return
    # Through this file, a word that is not a pointer gives an error instead of a crash.
    with suppress(OSError), Path("/proc/self/mem").open("r+b", buffering=0) as memory:
        memory.seek(device)
        for (address,) in struct.iter_unpack("P", memory.read(_DEVICE_WORDS * struct.calcsize("P"))):
            with suppress(OSError, OverflowError, ValueError):
                memory.seek(address)
                if memory.read(len(_UNKNOWN)) == _UNKNOWN:
                    memory.seek(address)
                    memory.write(_STAND_INS[instruction_set] + b"\0")
