"""The values of a product of two sparse matrices, by merging."""

from autotune.backends.launch import Launch
from autotune.backends.opencl.device import OpenclDevice
from autotune.families.common import costs
from autotune.families.common.sparse import SparseFamily, describe_spgemm
from autotune.families.space import Columns
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem


class Spgemm(SparseFamily[OpenclDevice]):
    def estimate(self, problem: Problem, device: OpenclDevice, c: Columns) -> Array:
        (rows, depth, _), sharers = problem.shapes[0], c["group_columns"]
        b_row = (problem["b_nnz"] or problem["nnz"]) / depth
        work = problem["nnz"] / rows * (10 * b_row / sharers + 8 * (sharers > 1) + 4) + 4
        return costs.on_grid(c, device, sharers, rows, work)

    def describe(self, spec: KernelSpec, device: OpenclDevice) -> Launch:
        rows = describe_spgemm(spec).a.rows
        spec.pass_at_launch(SHARERS=spec.config["group_columns"])
        return spec.on_grid(spec.config["group_columns"], rows)
