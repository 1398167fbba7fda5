"""Runs a program as if on the processor that the stored files were tuned on. Any x86-64 with AVX2 runs its code.

python haswell.py MODULE [ARGUMENT ...]
"""

import runpy
import sys
from pathlib import Path

CPUINFO = """\
vendor_id : GenuineIntel
cpu family : 6
model : 60
model name : Haswell
flags : fpu sse sse2 ssse3 sse4_1 sse4_2 popcnt avx f16c fma bmi1 avx2 bmi2
"""
CAN_POSE = {"avx2", "fma"} <= set(Path("/proc/cpuinfo").read_text().split())


def pose() -> None:
    """Replaces what Linux says, and no function of autotune's, so the device's key is worked out as for a real one."""
    read_text = Path.read_text

    def described(path, *arguments, **keywords):
        if path == Path("/proc/cpuinfo"):
            return CPUINFO
        if path.is_relative_to("/sys/devices/system/cpu"):
            raise FileNotFoundError(path)
        return read_text(path, *arguments, **keywords)

    Path.read_text = described


if __name__ == "__main__":
    pose()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
