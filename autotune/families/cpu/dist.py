"""dist, in parts that threads share and a short pass that folds their results."""

from autotune.backends.device import CpuDevice
from autotune.families.call import Call
from autotune.families.common import costs
from autotune.families.common.dist import describe_dist, work_of
from autotune.families.constraints import ceil_div
from autotune.families.family import Family
from autotune.families.launch import Launch
from autotune.families.space import Columns
from autotune.ops import Array, Problem

_PARTIAL_FLOATS = 32  # as in dist.c


class Dist(Family[CpuDevice]):
    operators = ("dist",)
    open_sizes = True

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        rows, width, operations = work_of(problem)
        cycles = rows * (ceil_div(width, c["lanes"]) * operations + 2) * costs.away_from(c["chains"], 4, 0.02)
        return costs.when_called(c, cycles)

    def describe(self, call: Call, device: CpuDevice) -> Launch:
        describe_dist(call)
        call.workspace("partials", _PARTIAL_FLOATS * call.pieces)
        call.pass_at_launch(PARTS=call.pieces, LAST=0)
        parts = call.on_threads()
        call.pass_at_launch(LAST=1)
        return Launch.of_passes([parts, call.on_threads(alone=True)])
