"""Measures the machine rather than a layer: the CPU's multiply-add peak, and what it costs to use a device."""

from typing import Any

import numpy as np

from autotune.backends.device import CPU, OPENCL, CpuDevice
from autotune.backends.kernel import Kernel, Parameter
from autotune.cache import TransferCosts
from autotune.native.program import Copy, Enqueue, HostCall
from autotune.paths import DATA
from autotune.tuning.measure.target import Target

_SUMS, _STEPS = 12, 40_000
_SMALL, _LARGE = 16, 1 << 18  # floats: one line, and 1 MiB
_BATCH = 8
_RESULT = (Parameter("y", "out"),)
IDLE_KERNEL = Kernel(OPENCL, DATA / "kernels/opencl/idle.cl", (("LANES", "4"),), _RESULT)


def peak_kernel(cpu: CpuDevice) -> Kernel:
    constants = (("LANES", str(cpu.lanes)), ("SUMS", str(_SUMS)), ("STEPS", str(_STEPS)))
    return Kernel(CPU, DATA / "kernels/cpu/peak.c", constants, _RESULT)


def peak_steps(target: Target) -> tuple[Any, int]:
    """The peak kernel on one core, and its floating-point operations."""
    cpu, memories = target.machine.cpu, target.constants([np.full(16, 0.5, np.float32)], False)
    call = HostCall(peak_kernel(cpu).symbol, ((0, 0),), (), threads=1, grain=1)
    return target.steps([call], memories, scratch=cpu.lanes), 2 * _SUMS * _STEPS * cpu.lanes


def measure_peak(target: Target) -> float:
    """One core's floating-point operations per second, at the machine's best moment."""
    steps, flops = peak_steps(target)
    return flops / float(target.time([steps], [1], 20).min())


def measure_link(target: Target) -> TransferCosts:
    """Each cost is the wall time of a batch of commands less that of one kernel, so the one wait cancels."""
    memories = [target.place([np.zeros(_LARGE, np.float32)], on_device)[0] for on_device in (False, True)]

    def plan(kernels: int, floats: int = 0, to_device: bool = True) -> Any:
        idle = Enqueue(IDLE_KERNEL.symbol, ((1, 0),), (0,), (), (1, 1, 1), (1, 1, 1), False)
        copy = Copy((0, 0), (1, 0), (floats, 1, 0), to_device)
        return target.steps([*[idle] * kernels, *[copy] * (_BATCH if floats else 0)], memories)

    plans = [plan(1), plan(1 + _BATCH), *(plan(1, floats, up) for up in (True, False) for floats in (_SMALL, _LARGE))]
    samples = 1e3 * target.time(plans, [1] * len(plans), 15)
    alone = float(np.median(samples[:, 0]))
    launch, up, large_up, down, large_down = np.median(samples[:, 1:] - samples[:, :1], axis=0).clip(0) / _BATCH
    costs = (up, down, large_up - up, large_down - down, launch, alone - launch)
    floored: list[Any] = [max(float(cost), 0) for cost in costs]
    return TransferCosts(*floored)
