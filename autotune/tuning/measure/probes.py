"""Measures the machine rather than a layer: each processor's multiply-add speed, and what it costs to use a device."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autotune.backends.backend import backend_of
from autotune.backends.cpu.device import CpuDevice
from autotune.backends.device import CPU, Device
from autotune.backends.kernel import Kernel, Parameter
from autotune.backends.launch import Transfer
from autotune.cache import TransferCosts
from autotune.native.program import Copy, Enqueue, HostCall, Step
from autotune.paths import DATA
from autotune.tuning.measure.segments import BATCH, SegmentPlans, bytes_of
from autotune.tuning.measure.target import Target

_SUMS, _STEPS = 12, 40_000
_SMALL, _LARGE = 64, 1 << 20  # bytes
_COPIES = ((_SMALL, True), (_LARGE, True), (_SMALL, False), (_LARGE, False))
_SIZING_SECONDS = 0.01
_SHARE_OF_PEAK = 32  # of the work-items that measure the roof, so that a small GPU's launch is brief too


def peak_kernel(cpu: CpuDevice) -> Kernel:
    constants = (("LANES", str(cpu.lanes)), ("SUMS", str(_SUMS)), ("STEPS", str(_STEPS)))
    return Kernel(CPU, DATA / "kernels/cpu/peak.c", constants, (Parameter("y", "out"),))


def peak_steps(target: Target) -> tuple[Any, int]:
    """The peak kernel on one core, and its floating-point operations."""
    cpu, memories = target.machine.cpu, target.constants([np.full(16, 0.5, np.float32)], False)
    call = HostCall(peak_kernel(cpu).symbol, ((0, 0),))
    return target.steps([call], memories, scratch=4 * cpu.lanes), 2 * _SUMS * _STEPS * cpu.lanes


def measure_peak(target: Target) -> float:
    """One core's floating-point operations per second, at the machine's best moment."""
    steps, flops = peak_steps(target)
    return flops / float(target.time([steps], [1], 20).min())


def speed_gauge(target: Target, device: Device) -> Callable[[float], float]:
    """The function that keeps a device busy for about so many seconds, and returns its operations per second."""
    own = backend_of(device).probes(device)
    assert own
    items = own.group * max(own.items // own.group // _SHARE_OF_PEAK, 1)
    launch = Enqueue(own.peak.symbol, (0,), (0,), (0,), (items, 1, 1), (own.group, 1, 1))
    plans = [target.steps([launch], target.place([np.full(_SMALL, 0.5, np.float32)], True))]
    target.time(plans, [1], 1)  # a driver may finish compiling at the first launch
    launches_per_second = int(target.probe(plans, _SIZING_SECONDS, 4)[1][0]) / _SIZING_SECONDS

    def speed(seconds: float) -> float:
        taken = target.time(plans, [math.ceil(launches_per_second * seconds)], 1)
        return own.flops * items / own.items / float(taken[0, 0])

    return speed


def measure_wait(target: Target, device: Device) -> float:
    """The seconds that a run takes however little the device has to do."""
    if not device.separate:
        return 0
    if backend_of(device).is_native:
        plan = target.steps([_idle_launch(device, 0)], target.place([np.zeros(_SMALL, np.uint8)], True))
    else:
        plan = SegmentPlans(target, device, {})()
    return float(np.median(target.time([plan], [1], 9)))


def _idle_launch(device: Device, buffer: int) -> Enqueue:
    return Enqueue(backend_of(device).idle_kernel().symbol, (buffer,), (0,), (0,), (1, 1, 1), (1, 1, 1))


def measure_link(target: Target, device: Device) -> TransferCosts:
    """Each cost is the wall time of a batch of commands less that of a plan without it, so the one wait cancels."""
    if not device.separate:
        return TransferCosts(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    plans = (_queued_probes if backend_of(device).is_native else _segment_probes)(target, device)
    samples = 1e3 * target.time(plans, [1] * len(plans), 15)
    alone = float(np.median(samples[:, 0]))
    launch, up, large_up, down, large_down = np.median(samples[:, 1:] - samples[:, :1], axis=0).clip(0) / BATCH
    costs = (up, down, large_up - up, large_down - down, launch, alone - launch)
    floored: list[Any] = [max(float(cost), 0) for cost in costs]
    return TransferCosts(*floored)


def _queued_probes(target: Target, device: Device) -> list[Any]:
    """One idle kernel; then that with a batch of more, and with a batch of each of `_COPIES`."""
    memories = [target.place([np.zeros(_LARGE, np.uint8)], on_device)[0] for on_device in (False, True)]
    idle = _idle_launch(device, 1)
    batched: list[Step] = [idle, *(Copy((0, 0), (1, 0), (size, 1, 0), up) for size, up in _COPIES)]
    return [target.steps([idle, *batch], memories) for batch in ([], *([step] * BATCH for step in batched))]


def _segment_probes(target: Target, device: Device) -> list[Any]:
    """The same with an empty segment for the idle kernels, since a launch is part of each layer's own time there."""
    plan = SegmentPlans(target, device, {"values": target.place([np.zeros(_LARGE, np.uint8)], False)[0]})
    plans = [plan(), plan(), *(plan(*[Transfer(bytes_of("values", size), up)] * BATCH) for size, up in _COPIES)]
    for steps in plans:
        steps.run()
    return plans
