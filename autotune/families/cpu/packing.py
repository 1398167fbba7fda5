"""Products of two computed operands, with the right one packed as it is needed."""

import math

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import costs
from autotune.families.common.cpu_products import float_step_cycles
from autotune.families.constraints import ceil_div
from autotune.families.family import Family
from autotune.families.space import Columns, Config, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem

FEWEST_ROWS = 4  # to repay the copy
DEEPEST = 8192  # a panel of this depth is up to 2 MiB for each thread


class Packing(Family[CpuDevice]):
    has_generic_kernels = False

    def applies(self, problem: Problem) -> bool:
        if problem.op != "matmul" or len(problem.shapes) != 2:
            return False
        return problem.result[-2] >= FEWEST_ROWS and problem.shapes[0][-1] <= DEEPEST

    def facts(self, problem: Problem) -> Facts:
        return {"rows": problem.result[-2], "columns": problem.result[-1]}

    def tile_room(self, problem: Problem, config: Config) -> int:
        return problem.result[-2]

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        (*batch, rows, columns), depth = problem.result, problem.shapes[0][-1]
        panels, tiles = ceil_div(columns, c["nv"] * c["lanes"]), ceil_div(rows, c["mr"])
        vectors, pieces = ceil_div(columns, c["lanes"]) / panels, c["threads"] * c["grain"]
        stores = c["mr"] * vectors * (1 + 0.5 * len(problem.post))
        tile = depth * float_step_cycles(device, c, vectors) + stores + 15
        jobs = math.prod(batch) * panels
        return costs.on_threads(c, ceil_div(jobs * tiles, pieces) * tile + ceil_div(jobs, pieces) * depth * vectors * 2)

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        *batch, rows, columns = spec.problem.result
        left, right = (view.expanded((*batch, *view.shape[-2:])) for view in spec.layer.operands[:2])
        *row_axes, column_axis = range(len(batch) + 2)
        spec.read("x", left, row_axes, (column_axis,))
        spec.read("z", right, row_axes[:-1], (column_axis,))
        spec.sizes(BATCH=math.prod(batch), M=rows, K=left.shape[-1], N=columns)
        spec.sizes(X_M=left.strides[-2], Z_K=right.strides[-2])
        spec.write(row_axes, (column_axis,), start=True)
        return spec.on_threads(scratch=left.shape[-1] * spec.config["nv"] * spec.config["lanes"])
