import ctypes
import os
from dataclasses import replace
from pathlib import Path

import pytest

from autotune.backends.cpu.device import features_among
from autotune.backends.cpu.discovery import core_sets, find_cpu
from autotune.native.library import load_library
from autotune.runtime.builder import Builder

X86 = "vendor_id : AuthenticAMD\ncpu family : 25\nmodel : 1\nmodel name : AMD EPYC\nflags : sse2 {}\n"


def machine_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def capacities(values, name="cpu_capacity"):
    return {f"sys/devices/system/cpu/cpu{core}/{name}": f"{value}\n" for core, value in enumerate(values)}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "generic"),
        ("avx2 fma", "avx2"),
        ("avx2 fma avx512f", "avx2"),
        ("avx2 fma avx512f avx512vl avx512bw avx512dq", "avx512"),
    ],
)
def test_instruction_sets(flags, expected, tmp_path):
    root = machine_files(tmp_path, {"proc/cpuinfo": X86.format(flags)})
    assert find_cpu(root, {0}, "x86_64").instruction_set == expected


@pytest.mark.parametrize(
    ("machine", "line", "expected"),
    [
        ("x86_64", "flags: avx_vnni", ()),
        ("x86_64", "flags: avx2 fma avx_vnni", ("vnni",)),
        ("x86_64", "flags: avx2 fma avx512f avx512vl avx512bw avx512dq avx_vnni", ()),
        ("x86_64", "flags: avx2 fma avx512f avx512vl avx512bw avx512dq avx512_vnni amx_int8", ("vnni", "amx")),
        ("x86_64", "flags: avx2 fma avx512f avx512vl avx512bw avx512dq avx512_bf16 amx_bf16", ("bf16", "amx_bf16")),
        ("aarch64", "Features: fp asimd asimdhp bf16", ("bf16", "fp16")),
        ("aarch64", "Features: fp asimd asimddp", ("dotprod",)),
    ],
)
def test_optional_instructions(machine, line, expected, tmp_path):
    assert find_cpu(machine_files(tmp_path, {"proc/cpuinfo": line}), {0}, machine).features == expected


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({}, 8),
        ({"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "max 100000"}, 8),
        ({"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "250000 100000"}, 2),
        ({"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "50000 100000"}, 1),
        ({"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/cpu.max": "300000 100000"}, 3),
        (
            {
                "proc/self/cgroup": "3:memory:/\n2:cpu,cpuacct:/docker/f00\n",
                "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "400000",
                "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
            },
            4,
        ),
    ],
)
def test_threads_respect_quotas(files, threads, tmp_path):
    assert find_cpu(machine_files(tmp_path, files), set(range(8)), "x86_64").threads == threads


def test_threads_respect_affinity_and_the_identity_does_not_change(tmp_path):
    root = machine_files(tmp_path, {"proc/cpuinfo": X86.format("avx2 fma")})
    few, many = find_cpu(root, {2, 5}, "x86_64"), find_cpu(root, set(range(8)), "x86_64")
    assert (few.threads, few.key) == (2, many.key)


def test_big_and_little_cores(tmp_path):
    root = machine_files(tmp_path, capacities([414] * 4 + [1024, 1024, 1002, 1002]))
    cpu = find_cpu(root, set(range(8)), "aarch64")
    assert (cpu.instruction_set, cpu.clusters) == ("neon", ((4, 5, 6, 7), (0, 1, 2, 3)))
    assert [option.core_set for option in core_sets(cpu)] == ["4@4,5,6,7", "8@0,1,2,3,4,5,6,7"]
    assert [option.core_set for option in core_sets(replace(cpu, threads=2))] == ["2@4,5,6,7"]
    assert [option.core_set for option in core_sets(find_cpu(root, {0, 1}, "aarch64"))] == ["2"]


def test_three_kinds_of_core_default_to_the_faster_two(tmp_path):
    root = machine_files(tmp_path, capacities([1800000] * 4 + [2420000] * 3 + [2840000], "cpufreq/cpuinfo_max_freq"))
    assert [option.cores for option in core_sets(find_cpu(root, set(range(8)), "aarch64"))] == [
        (4, 5, 6, 7),
        (7,),
        tuple(range(8)),
    ]


CLOCK = "cpufreq/cpuinfo_max_freq"


@pytest.mark.parametrize(
    ("speeds", "measure", "parts", "threads", "default"),
    [
        ([765] * 6 + [1024] * 2, "cpu_capacity", "", 8, "8@0,1,2,3,4,5,6,7"),
        ([3530] * 6 + [4320] * 2, CLOCK, "0x001", 8, "8@0,1,2,3,4,5,6,7"),
        ([1800] * 4 + [2200] * 4, CLOCK, "0xd03", 8, "8@0,1,2,3,4,5,6,7"),
        ([1800] * 4 + [2200] * 4, CLOCK, "0xd03 0xd09", 8, "4@4,5,6,7"),
        ([367] * 6 + [1024] * 2, "cpu_capacity", "", 8, "2@6,7"),
        ([378] * 4 + [871] * 3 + [1024], "cpu_capacity", "", 4, "4@4,5,6,7"),
    ],
)
def test_the_default_leaves_out_only_little_cores(speeds, measure, parts, threads, default, tmp_path):
    names = {"proc/cpuinfo": "".join(ARM.format(core, part) for core, part in enumerate(parts.split()))}
    cpu = find_cpu(machine_files(tmp_path, capacities(speeds, measure) | names), set(range(8)), "aarch64")
    assert core_sets(replace(cpu, threads=threads))[0].core_set == default


def test_androids_parked_cores_count(tmp_path):
    cpu = find_cpu(machine_files(tmp_path, PARKED), machine="aarch64")
    assert (cpu.threads, cpu.clusters) == (7, ((4, 6, 7), (0, 1, 2, 3)))


def test_this_machine():
    assert 1 <= find_cpu().threads <= len(os.sched_getaffinity(0))


class Processor(ctypes.Structure):
    """`at_processor`"""

    _fields_ = (
        *((name, ctypes.c_char * 256) for name in ("name", "chip")),
        ("instruction_set", ctypes.c_char_p),
        *((name, ctypes.c_long) for name in ("l1_bytes", "l2_bytes")),
        ("threads", ctypes.c_int),
        ("cores", ctypes.c_int * 257),
        ("speeds", ctypes.c_long * 512),
        ("features", ctypes.c_char * 256),
    )


ARM = "processor\t: {0}\nCPU implementer\t: 0x41\nCPU part\t: {1}\n\n"
CACHES = [(1, "Instruction", "32K"), (1, "Data", "64K"), (2, "Unified", "1M")]
RK3588 = {
    "proc/cpuinfo": "".join(ARM.format(core, "0xd05" if core < 4 else "0xd0b") for core in range(8)),
    "proc/self/cgroup": "0::/a/b\n",
    "sys/fs/cgroup/a/cpu.max": "150000 100000\n",
    **capacities([414] * 4 + [1024] * 4),
    **{
        f"sys/devices/system/cpu/cpu7/cache/index{index}/{name}": f"{value}\n"
        for index, cache in enumerate(CACHES)
        for name, value in zip(("level", "type", "size"), cache, strict=True)
    },
}
PHONE = {
    "proc/cpuinfo": f"{ARM.format(0, '0x805')}Hardware\t: Qualcomm Technologies, Inc SM8150\n",
    "proc/self/cgroup": "3:cpuset:/cpu\n2:cpu,cpuacct:/apps\n",
    "sys/fs/cgroup/cpu/apps/cpu.cfs_quota_us": "100000",
    "sys/fs/cgroup/cpu/apps/cpu.cfs_period_us": "100000",
}
PARKED = {
    "system/bin/linker64": "",
    "proc/thread-self/status": "Cpus_allowed:\t3df\nCpus_allowed_list:\t0-4,6-9\nMems_allowed:\t1\n",
    "sys/devices/system/cpu/present": "0-7\n",
    "sys/devices/system/cpu/online": "0-4\n",
    **capacities([414] * 4 + [1024] * 4),
}


@pytest.mark.parametrize(
    "files", [None, {}, RK3588, PHONE, PARKED], ids=["here", "nothing", "RK3588", "phone", "parked"]
)
def test_the_runtime_identifies_a_processor_as_python_does(files, tmp_path, cpu_machine, cache):
    root, found = Path("/") if files is None else machine_files(tmp_path, files), Processor()
    runtime = load_library(Builder(cpu_machine, cache).runtime().content)
    runtime.at_processor_find(str(root).rstrip("/").encode(), ctypes.byref(found))
    cpu = find_cpu(root)
    assert (found.name.decode(), found.chip.decode()) == (cpu.name, cpu.chip)
    assert (found.l1_bytes, found.l2_bytes, found.threads) == (cpu.l1_bytes, cpu.l2_bytes, cpu.threads)
    assert found.instruction_set.decode() == cpu_machine.cpu.instruction_set
    assert features_among(found.features.decode().split(), cpu_machine.cpu.instruction_set) == cpu_machine.cpu.features
