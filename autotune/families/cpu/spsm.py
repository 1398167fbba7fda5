"""A sparse triangular solve: row after row, or level after level."""

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import costs
from autotune.families.common.row_sums import row_sum_cycles
from autotune.families.common.sparse import SparseFamily, describe_spsm, sizes_of
from autotune.families.space import Columns
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem

_OUT_OF_ORDER = 2.2  # by levels, rows and their values come from anywhere in memory


class Spsm(SparseFamily[CpuDevice]):
    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        cycles = row_sum_cycles(problem, device, c) + 10 * sizes_of(problem)[0]
        waits = problem["levels"] * costs.HANDOVER_CYCLES * costs.away_from(c["least"], 256, 0.01)
        by_levels = costs.when_called(c, cycles * _OUT_OF_ORDER) + waits
        return np.where(c["schedule"] == "levels", by_levels, costs.when_called(c, cycles * (1 + 0.1 * c["grain"])))

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        triangle, passes = describe_spsm(spec), []
        by_levels = spec.config["schedule"] == "levels" and spec.config["threads"] > 1
        for first, end, wide in triangle.stretches(spec.config["least"]) if by_levels else [(0, -1, True)]:
            spec.pass_at_launch(FROM=triangle.level_starts[first], TO=triangle.level_starts[end])
            passes.append(spec.on_threads(alone=not wide))
        return Launch.of_passes(passes)
