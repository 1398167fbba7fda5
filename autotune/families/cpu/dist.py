"""dist, in parts that threads share and a short pass that folds their results."""

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import costs
from autotune.families.common.dist import describe_dist, work_of
from autotune.families.constraints import ceil_div
from autotune.families.family import Family
from autotune.families.space import Columns
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem

_PARTIAL_FLOATS = 32  # as in dist.c


class Dist(Family[CpuDevice]):
    operators = ("dist",)
    open_sizes = True

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        rows, width, operations = work_of(problem)
        cycles = rows * (ceil_div(width, c["lanes"]) * operations + 2) * costs.away_from(c["chains"], 4, 0.02)
        return costs.when_called(c, cycles)

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        describe_dist(spec)
        spec.workspace("partials", _PARTIAL_FLOATS * spec.pieces)
        spec.pass_at_launch(PARTS=spec.pieces, LAST=0)
        parts = spec.on_threads()
        spec.pass_at_launch(LAST=1)
        return Launch.of_passes([parts, spec.on_threads(alone=True)])
