"""Measures what a backend can do at best: multiply-adds, reading at each level of its memory, and an empty call."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from autotune.backends.backend import backend_of
from autotune.backends.cpu.device import CpuDevice
from autotune.backends.device import CPU, Device
from autotune.backends.kernel import Kernel, Parameter
from autotune.backends.machine import Machine
from autotune.errors import AutotuneError
from autotune.explanation.timer import PlanTimer
from autotune.native.bound import Placer
from autotune.native.memory import Heap
from autotune.native.program import Enqueue, HostCall
from autotune.native.steps import Steps, time_interleaved
from autotune.paths import DATA
from autotune.tuning.measure import probes

SIZES = tuple(1 << power for power in range(15, 28))  # bytes: from inside L1 to past most last levels
_READ = DATA / "kernels" / "probes" / "read.c"
_ROUNDS = 7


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


def _roof(flops: float, peak_seconds: float, read_seconds: Sequence[float]) -> Roof:
    """A small set is never slower to read than a large one; it only takes too little time to tell."""
    rates = [size / max(seconds, 1e-9) / 1e9 for size, seconds in zip(SIZES, read_seconds, strict=True)]
    rates = list(accumulate(rates[::-1], max))[::-1]
    return Roof(flops / max(peak_seconds, 1e-9) / 1e9, list(zip(SIZES, rates, strict=True)))


def cpu_roof(timer: PlanTimer, cpu: CpuDevice, thread_counts: Collection[int]) -> tuple[Roof, Calls]:
    """The roof of all the threads, and an empty call on each of these counts."""
    read = Kernel(CPU, _READ, (("LANES", str(cpu.lanes)),), (Parameter("x", "in"),), ("VECTORS",))
    peak = probes.peak_kernel(cpu)
    context, memory = Machine(cpu).context(timer.engine([read, peak])), Heap().allocate(SIZES[-1] // 4, np.float32)
    memory[:] = 1

    def reading(size: int, threads: int, calls: int = 1, kernel: Kernel = read) -> Steps:
        call = HostCall(kernel.symbol, ((0, 0),), (size // 4 // cpu.lanes,), threads)
        return Steps(context, [call] * calls, [memory], scratch=4 * cpu.lanes)

    # Every thread does the whole loop, since two that share a core do not double its peak.
    flops = 2 * cpu.threads * math.prod(int(value) for _, value in peak.constants)  # lanes × sums × steps
    multiplying, peaks, reads = reading(0, cpu.threads, kernel=peak), [], []
    for size in SIZES:  # not in turns: each would push the others out of the caches
        steps = reading(size, cpu.threads)
        reads.append(min(steps.time(max((16 << 20) // size, 1)) for _ in range(2 * _ROUNDS)))
        peaks += [multiplying.time() for _ in range(3 * _ROUNDS)]
    counts, calls = sorted(thread_counts), 64
    empty = time_interleaved([reading(0, n, calls) for n in counts], [1] * len(counts), 3 * _ROUNDS)
    call_ms = dict(zip(counts, (1e3 * np.median(empty, axis=0) / calls).tolist(), strict=True))
    alone = reading(0, 1, calls)
    tracing = 1e3 * float(np.median([alone.trace()[0] - alone.time() for _ in range(5 * _ROUNDS)])) / calls
    return _roof(flops, min(peaks), reads), Calls(call_ms, max(tracing, 0))


def device_roof(timer: PlanTimer, cpu: CpuDevice, device: Device) -> Roof:
    """By the device's own clock, as its layers are timed. The arithmetic is fp32."""
    if not (own := backend_of(device).probes(device)):
        raise AutotuneError("its backend has no kernels that probe it")
    context = Machine(cpu, device).context(timer.engine([own.read, own.peak]), with_device=True)
    buffer = Placer(context, 0).place(np.full(SIZES[-1] // 4, 0.5, np.float32), on_device=True)

    def best_seconds(kernel: Kernel, items: int) -> float:
        launch = Enqueue(kernel.symbol, (0,), (0,), (0,), (items, 1, 1), (own.group, 1, 1))
        steps = Steps(context, [launch] * 3, [], [buffer])  # the first finds the device asleep
        return float(min(steps.profile().min() for _ in range(_ROUNDS)))

    reads = [best_seconds(own.read, size // own.item_bytes) for size in SIZES]
    return _roof(own.flops, best_seconds(own.peak, own.items), reads)
