"""A dense product, sampled at the entries of a sparse matrix."""

import numpy as np

from autotune.backends.launch import Launch
from autotune.backends.opencl.device import OpenclDevice
from autotune.families.common import costs
from autotune.families.common.sparse import SparseFamily, describe_sddmm, sizes_of
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem


class Sddmm(SparseFamily[OpenclDevice]):
    def estimate(self, problem: Problem, device: OpenclDevice, c: Columns) -> Array:
        _, columns, nnz, depth = sizes_of(problem)
        sharers, gather = c["group_columns"], 3 * c["lanes"]
        vector = np.where(c["pack"] | problem["transposed"], 1 + costs.vector_cycles(c, device), gather)
        work = ceil_div(depth, sharers * c["lanes"]) * (vector + c["pack"] * gather * columns / nnz)
        return costs.on_grid(c, device, sharers, nnz, work + sharers + c["lanes"] / 4)

    def describe(self, spec: KernelSpec, device: OpenclDevice) -> Launch:
        pattern, config, passes = describe_sddmm(spec, sizes_of(spec.problem)[3]), spec.config, []
        sharers = config["group_columns"]
        spec.fix(SHARERS=sharers)
        for turns in (1, 0) if config["pack"] else (0,):
            spec.pass_at_launch(TURNS=turns)
            local = sharers * config["group_rows"] * config["lanes"] * (sharers > 1)
            passes.append(spec.on_grid(sharers, pattern.columns if turns else pattern.nnz, local))
        return Launch.of_passes(passes)
