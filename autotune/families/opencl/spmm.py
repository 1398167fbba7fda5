"""A sparse matrix times a dense one."""

from autotune.backends.launch import Launch
from autotune.backends.opencl.device import OpenclDevice
from autotune.families.common import costs
from autotune.families.common.sparse import SparseFamily, describe_spmm, sizes_of
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem


class Spmm(SparseFamily[OpenclDevice]):
    def estimate(self, problem: Problem, device: OpenclDevice, c: Columns) -> Array:
        rows, _, nnz, width = sizes_of(problem)
        work = (nnz / rows / c["split_k"] + c["split_k"]) * (2 + costs.vector_cycles(c, device))
        return costs.on_grid(c, device, ceil_div(width, c["lanes"]), rows, work)

    def describe(self, spec: KernelSpec, device: OpenclDevice) -> Launch:
        rows, config = describe_spmm(spec).rows, spec.config
        local = config["group_columns"] * config["group_rows"] * config["split_k"] * config["lanes"]
        columns = ceil_div(sizes_of(spec.problem)[3], config["lanes"])
        return spec.on_grid(columns, rows, local * (config["split_k"] > 1))
