"""A sparse matrix times a dense one."""

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import costs
from autotune.families.common.row_sums import row_sum_cycles
from autotune.families.common.sparse import SparseFamily, describe_spmm, sizes_of
from autotune.families.space import Columns
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem


class Spmm(SparseFamily[CpuDevice]):
    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        longest = problem["skew"] / problem.shapes[0][0] * c["threads"]  # as a share of one thread's work
        uneven = np.select([c["split"] == "rows", c["split"] == "work"], [1.1 + longest, 1 + longest / 2], 1.02)
        return costs.when_called(c, row_sum_cycles(problem, device, c) * np.where(c["threads"] > 1, uneven, 1))

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        describe_spmm(spec)
        carries = spec.config["split"] == "nonzeros"
        spec.workspace("carries", carries * spec.pieces * sizes_of(spec.problem)[3])
        spec.pass_at_launch(PARTS=spec.pieces, LAST=0)
        sums = spec.on_threads()
        spec.pass_at_launch(LAST=1)
        return Launch.of_passes([sums, spec.on_threads(alone=True)]) if carries else sums
