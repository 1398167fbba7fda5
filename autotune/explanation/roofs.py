"""Measures what a backend can do at best: multiply-adds, reading at each level of its memory, and an empty call."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np

from autotune.backends.backend import backend_of
from autotune.backends.device import CPU, Device
from autotune.backends.kernel import Kernel, Parameter
from autotune.errors import AutotuneError
from autotune.explanation.timer import PlanTimer
from autotune.families import default_pick
from autotune.native.program import Enqueue, HostCall
from autotune.ops import make_problem
from autotune.paths import DATA
from autotune.planning.plan import Planned
from autotune.tuning.measure import probes

SIZES = tuple(1 << power for power in range(15, 28))  # bytes: from inside L1 to past most last levels
_READ = DATA / "kernels" / "probes" / "read.c"
_ROUNDS = 7
_SIDES = (2048, 768)  # of a product that fills a GPU, or a CPU


@dataclass(frozen=True)
class Roof:
    gflops: float
    gb_per_s: list[tuple[int, float]]
    """By the bytes that are read again and again, since a smaller set stays in a nearer cache."""
    integer_gops: float | None = None
    """`gflops` scaled to the plan's fastest instruction for narrow numbers, if it has one that does more."""

    def bandwidth(self, size: float) -> float:
        """That of the largest measured set that is no larger, since a roof must not be too low."""
        return min((rate for own, rate in self.gb_per_s if own <= size), default=self.gb_per_s[0][1])

    def or_higher(self, other: "Roof") -> "Roof":
        return Roof(max(self.gflops, other.gflops), list(map(max, self.gb_per_s, other.gb_per_s)))


@dataclass(frozen=True)
class Calls:
    """What a CPU step costs when it has nothing to do, in milliseconds."""

    by_threads: Mapping[int, float] = field(default_factory=dict)
    tracing: float = 0
    """What reading the clock before and after it adds."""


def _roof(flops: float, peak_seconds: float, read_seconds: Mapping[int, float]) -> Roof:
    """A small set is never slower to read than a large one; it only takes too little time to tell."""
    rates = [size / max(seconds, 1e-9) / 1e9 for size, seconds in read_seconds.items()]
    rates = list(accumulate(rates[::-1], max))[::-1]
    return Roof(flops / max(peak_seconds, 1e-9) / 1e9, list(zip(read_seconds, rates, strict=True)))


def _sizes(timer: PlanTimer) -> list[int]:
    return [size for size in SIZES if size <= timer.target.room(0)]


def cpu_roof(timer: PlanTimer, planned: Planned, thread_counts: Collection[int]) -> tuple[Roof, Calls]:
    """The roof of all the plan's threads, and an empty call on each of these counts."""
    cpu, target, sizes = planned.machine.cpu, timer.target, _sizes(timer)
    read = Kernel(CPU, _READ, (("LANES", str(cpu.lanes)),), (Parameter("x", "in"),), ("VECTORS",))
    timer.load([read, peak := probes.peak_kernel(cpu)])
    target.machine = planned.machine
    memories = target.place([np.broadcast_to(np.float32(1), sizes[-1] // 4)], False)

    def reading(size: int, threads: int, calls: int = 1, kernel: Kernel = read) -> Any:
        call = HostCall(kernel.symbol, ((0, 0),), (size // 4 // cpu.lanes,), threads)
        return target.steps([call] * calls, memories, 4 * cpu.lanes)

    # Every thread does the whole loop, since two that share a core do not double its peak.
    flops = 2 * cpu.threads * math.prod(int(value) for _, value in peak.constants)  # lanes × sums × steps
    multiplying, peaks, reads = reading(0, cpu.threads, kernel=peak), [], {}
    for size in sizes:  # not in turns: each would push the others out of the caches
        reads[size] = target.time([reading(size, cpu.threads)], [max((16 << 20) // size, 1)], _ROUNDS).min()
        peaks.append(target.time([multiplying], [1], 2 * _ROUNDS).min())
    counts, calls = sorted(thread_counts), 64
    empty = target.time([reading(0, n, calls) for n in counts], [1] * len(counts), 3 * _ROUNDS)
    call_ms = dict(zip(counts, (1e3 * np.median(empty, axis=0) / calls).tolist(), strict=True))
    alone = reading(0, 1, calls)
    pairs = [(target.traced(alone), target.timed(alone)) for _ in range(5 * _ROUNDS)]
    tracing = 1e3 * float(np.median([traced()[0] - timed() for traced, timed in pairs])) / calls
    return _roof(flops, float(min(peaks)), reads), Calls(call_ms, max(tracing, 0))


def device_roof(timer: PlanTimer, planned: Planned, device: Device) -> Roof:
    """By the device's own clock, as its layers are timed. The arithmetic is fp32."""
    if not backend_of(device).is_native:
        return _library_roof(timer, planned, device)
    if not (own := backend_of(device).probes(device)):
        raise AutotuneError("its backend has no kernels that probe it")
    target, sizes = timer.target, _sizes(timer)
    timer.load([own.read, own.peak])
    buffers = target.place([np.full(sizes[-1] // 4, 0.5, np.float32)], True)

    def best_seconds(kernel: Kernel, items: int) -> float:
        launch = Enqueue(kernel.symbol, (0,), (0,), (0,), (items, 1, 1), (own.group, 1, 1))
        steps = target.steps([launch] * 3, buffers)  # the first finds the device asleep
        return float(np.min(target.profile([steps] * (_ROUNDS // 2))))

    reads = {size: best_seconds(own.read, size // own.item_bytes) for size in sizes}
    return _roof(own.flops, best_seconds(own.peak, own.items), reads)


def _library_roof(timer: PlanTimer, planned: Planned, device: Device) -> Roof:
    """A library has no kernels that probe, so its roofs are what it reaches in a large product, and in sums."""
    side, sizes = _SIDES[device.kind == "CPU"], _sizes(timer)[::-3][::-1]
    problems = [make_problem("matmul", f"{side}x{side}x{side}")]
    problems += [make_problem("reduce", f"{size // 4096}x1024", kind="sum", axes=(1,)) for size in sizes]
    field = [(problem, default_pick(problem, device)) for problem in problems]
    product, *sums = (timer.time_alone(field, planned, 0).min(axis=0) / 1e3).tolist()
    return _roof(problems[0].flops, product, dict(zip(sizes, sums, strict=True)))
