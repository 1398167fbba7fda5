"""A sparse triangular solve: row after row, or level after level."""

import numpy as np

from autotune.backends.device import CpuDevice
from autotune.families.call import Call
from autotune.families.common import costs
from autotune.families.common.row_sums import row_sum_cycles
from autotune.families.common.sparse import SparseFamily, describe_spsm, sizes_of
from autotune.families.launch import Launch
from autotune.families.space import Columns
from autotune.ops import Array, Problem

_OUT_OF_ORDER = 2.2  # by levels, rows and their values come from anywhere in memory


class Spsm(SparseFamily[CpuDevice]):
    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        cycles = row_sum_cycles(problem, device, c) + 10 * sizes_of(problem)[0]
        waits = problem["levels"] * costs.HANDOVER_CYCLES * costs.away_from(c["least"], 256, 0.01)
        by_levels = costs.when_called(c, cycles * _OUT_OF_ORDER) + waits
        return np.where(c["schedule"] == "levels", by_levels, costs.when_called(c, cycles * (1 + 0.1 * c["grain"])))

    def describe(self, call: Call, device: CpuDevice) -> Launch:
        triangle, passes = describe_spsm(call), []
        by_levels = call.config["schedule"] == "levels" and call.config["threads"] > 1
        for first, end, wide in triangle.stretches(call.config["least"]) if by_levels else [(0, -1, True)]:
            call.pass_at_launch(FROM=triangle.level_starts[first], TO=triangle.level_starts[end])
            passes.append(call.on_threads(alone=not wide))
        return Launch.of_passes(passes)
