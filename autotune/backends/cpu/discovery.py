"""Identifies this machine's processor, and the cores that this process may use."""

import ctypes
import math
import os
import platform
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__

from autotune.backends.cpu.device import CpuDevice, features_among
from autotune.errors import ignoring

_HWCAP_BITS = {"asimddp": (16, 20), "asimdhp": (16, 10), "i8mm": (26, 13), "bf16": (26, 14)}
"""AT_HWCAP or AT_HWCAP2, and the bit."""
_CPUID_BITS = {
    "avx512_vnni": (1, 6, 11),
    "amx_int8": (1, 7, 25),
    "amx_bf16": (1, 7, 22),
    "avx_vnni": (6, 4, 4),
    "avx512_bf16": (6, 4, 5),
}
"""As in glibc's <sys/platform/x86.h>: the leaf's index, the word among those that say what is usable, and the bit."""
_IN_ORDER_PARTS = {"0xd03", "0xd04", "0xd05", "0xd46", "0xd80", "0x801", "0x803", "0x805"}
"""Cortex-A53, A35, A55, A510 and A520, and Qualcomm's Silver cores."""
LITTLE_CAPACITY, LITTLE_CLOCK = 0.65, 0.8  # of the fastest core's


def _read(path: Path) -> str:
    with ignoring(OSError):
        return path.read_text(errors="replace").strip()
    return ""


def quotas(root: Path) -> Iterator[tuple[Path, float]]:
    """The folder and the CPU quota, in cores, of this process's control group and of each of its ancestors."""
    for line in _read(root / "proc/self/cgroup").splitlines() or ["0::/"]:
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
        for folder in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            words = " ".join(_read(mount / folder / name) for name in files).split()
            if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
                yield mount / folder, int(words[0]) / int(words[1])


def _speeds(cpus: Path, usable: set[int], measure: str) -> dict[int, int]:
    return {
        core: int(text) if (text := _read(cpus / f"cpu{core}" / measure)).isdigit() else 0 for core in sorted(usable)
    }


def _clusters(measures: Iterable[Mapping[int, int]]) -> tuple[tuple[int, ...], ...]:
    """By the first measure of speed that all the cores have, and in which they differ."""
    for speeds in (speeds for speeds in measures if all(speeds.values())):
        clusters: defaultdict[int, list[int]] = defaultdict(list)
        for core in sorted(speeds, key=lambda core: -speeds[core]):
            # Cores of one kind differ by a few percent of boost clock.
            top = next((speed for speed in clusters if speeds[core] >= 0.9 * speed), speeds[core])
            clusters[top].append(core)
        if len(clusters) > 1:
            return tuple(tuple(sorted(cores)) for cores in clusters.values())
    return ()


def with_clusters(cpu: CpuDevice, capacities: Mapping[int, int], clocks: Mapping[int, int]) -> CpuDevice:
    """Each has a number for every usable core, which is 0 where the system does not say."""
    if not (clusters := _clusters([capacities, clocks])):
        return cpu
    fastest, slowest = clusters[0][0], clusters[-1][0]
    if _clusters([capacities]):
        is_little = capacities[slowest] < LITTLE_CAPACITY * capacities[fastest]
    else:  # an in-order core does far less than its clock suggests
        parts = {word for word in cpu.chip.split() if len(word) == len("0xd05")}
        is_little = clocks[slowest] < LITTLE_CLOCK * clocks[fastest] or bool(len(parts) > 1 and parts & _IN_ORDER_PARTS)
    return replace(cpu, clusters=clusters, has_little_cores=is_little)


def _listed(text: str) -> set[int]:
    """The cores of a list such as `0-3,6`."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", text)
    return {core for first, last in spans for core in range(int(first), int(last or first) + 1)}


def _usable_cores(root: Path) -> set[int]:
    """Android parks idle cores, and the affinity then leaves them out."""
    if os.path.exists(root / "system/bin/linker64"):  # noqa: PTH110  (pathlib's raises without permission)
        allowed = _read(root / "proc/thread-self/status").partition("Cpus_allowed_list:")[2].partition("\n")[0]
        if cores := _listed(allowed) & _listed(_read(root / "sys/devices/system/cpu/present")):
            return cores
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def _cache_bytes(cpu: Path, level: int, otherwise: int) -> int:
    for index in sorted(cpu.glob("cache/index*")):
        size = _read(index / "size")
        if _read(index / "level") == str(level) and _read(index / "type") != "Instruction" and size[:-1].isdigit():
            return int(size[:-1]) << (20 if size.endswith("M") else 10)
    return otherwise


def _confirmed(flags: set[str]) -> set[str]:
    """Those that CPUID answers too: an emulator shows its host's files. numpy has asked it, with no compiler."""
    if os.environ.get("NPY_DISABLE_CPU_FEATURES") or os.environ.get("NPY_ENABLE_CPU_FEATURES"):
        return flags  # these edit numpy's answer, and must not change a device's key
    return {flag for flag in flags if __cpu_features__.get("FMA3" if flag == "fma" else flag.upper())}


def _optional_flags(machine: str) -> set[str] | None:
    """From the C library, which has asked the processor; numpy knows too few of them. None where it does not say."""
    libc = ctypes.CDLL(None)
    if machine == "aarch64" and (getauxval := getattr(libc, "getauxval", None)):
        getauxval.restype, getauxval.argtypes = ctypes.c_ulong, [ctypes.c_ulong]
        return {flag for flag, (kind, bit) in _HWCAP_BITS.items() if getauxval(kind) >> bit & 1}
    if leaf := getattr(libc, "__x86_get_cpuid_feature_leaf", None):  # since glibc 2.33
        leaf.restype = ctypes.POINTER(ctypes.c_uint)
        return {flag for flag, (index, word, bit) in _CPUID_BITS.items() if leaf(index)[word] >> bit & 1}
    return None


def _instruction_set(machine: str, flags: set[str]) -> str:
    if machine in ("aarch64", "arm64"):
        return "neon"
    if {"avx512f", "avx512vl", "avx512bw", "avx512dq", "fma"} <= flags:
        return "avx512"
    return "avx2" if {"avx2", "fma"} <= flags else "generic"


def find_cpu(root: Path = Path("/"), affinity: set[int] | None = None, machine: str = "") -> CpuDevice:
    """The processor as the files under `root` describe it."""
    machine = machine or platform.machine().lower()
    if affinity is None:
        affinity = _usable_cores(root)
    facts: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for line in _read(root / "proc/cpuinfo").splitlines():
        name, _, value = line.partition(":")
        facts[name.strip()][value.strip()] = None
    cpus, flags = root / "sys/devices/system/cpu", set(next(iter(facts["flags"] or facts["Features"]), "").split())
    numbers = ("vendor_id", "cpu family", "model", "CPU implementer", "CPU part")
    # A thread that overruns the quota stalls the whole pool until the next period, so round down.
    threads = min([len(affinity), *(max(1, math.floor(quota)) for _, quota in quotas(root))])
    # The same core whatever the affinity, since cache sizes are part of the identity.
    last = max(cpus.glob("cpu[0-9]*"), key=lambda path: int(path.name[3:]), default=cpus)
    instruction_set = _instruction_set(machine, _confirmed(flags) if root == Path("/") else flags)
    listed = flags if instruction_set == _instruction_set(machine, flags) else set()  # else they are another's
    asked = _optional_flags(machine) if root == Path("/") else None
    cpu = CpuDevice(
        name=next(iter(facts["model name"] or facts["Hardware"]), machine),
        chip=" ".join(value for name in numbers for value in facts[name]),
        instruction_set=instruction_set,
        features=features_among(listed if asked is None else asked, instruction_set),
        l1_bytes=_cache_bytes(last, 1, 32 << 10),
        l2_bytes=_cache_bytes(last, 2, 512 << 10),
        threads=threads,
    )
    return with_clusters(
        cpu, _speeds(cpus, affinity, "cpu_capacity"), _speeds(cpus, affinity, "cpufreq/cpuinfo_max_freq")
    )


def core_sets(cpu: CpuDevice) -> list[CpuDevice]:
    """The sets of cores worth trying: the fastest kind, then with each slower kind added. The first is the default.

    Little cores add little and finish last, so the default has all the others.
    """
    sets: list[CpuDevice] = []
    cores: tuple[int, ...] = ()
    for cluster in cpu.clusters:
        cores += cluster
        if not sets or sets[-1].threads < cpu.threads:
            sets.append(replace(cpu, cores=tuple(sorted(cores)), threads=min(cpu.threads, len(cores))))
    if len(sets) > 1:
        sets.insert(0, sets.pop(-2 if cpu.has_little_cores and len(sets) == len(cpu.clusters) else -1))
    return sets or [cpu]
