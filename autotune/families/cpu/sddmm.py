"""A dense product, sampled at the entries of a sparse matrix."""

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import costs
from autotune.families.common.row_sums import prefetching
from autotune.families.common.sparse import SparseFamily, describe_sddmm, reach, sizes_of
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem


class Sddmm(SparseFamily[CpuDevice]):
    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        rows, columns, nnz, depth = sizes_of(problem)
        vectors, by_rows = ceil_div(depth, c["lanes"]), c["split"] == "rows"
        each = np.where(c["pack"] | problem["transposed"], vectors * np.where(by_rows, 1.1, 1.5), 2 * depth)
        dots = (nnz + by_rows * 4 * rows) * (each + 3 + 0.05 * c["lanes"])
        dots *= prefetching(c, 4 * depth * reach(problem) > 4 * device.l2_bytes, 16)
        return costs.when_called(c, dots + c["pack"] * columns * vectors * 5)

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        depth, lanes, passes = sizes_of(spec.problem)[3], spec.config["lanes"], []
        describe_sddmm(spec, depth if depth < lanes else ceil_div(depth, lanes) * lanes)
        for turns in (1, 0) if spec.config["pack"] and not spec.problem["transposed"] else (0,):
            spec.pass_at_launch(TURNS=turns)
            passes.append(spec.on_threads())
        return Launch.of_passes(passes)
