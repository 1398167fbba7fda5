"""The sparse operators."""

import numpy as np

from autotune.backends.launch import Launch
from autotune.backends.opencl.device import OpenclDevice
from autotune.families.common import costs
from autotune.families.common.sparse import (
    SparseFamily,
    describe_sddmm,
    describe_spgemm,
    describe_spmm,
    describe_spsm,
    sizes_of,
)
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem


class Spmm(SparseFamily[OpenclDevice]):
    """A sparse matrix times a dense one."""

    def estimate(self, problem: Problem, device: OpenclDevice, c: Columns) -> Array:
        rows, _, nnz, width = sizes_of(problem)
        work = (nnz / rows / c["split_k"] + c["split_k"]) * (2 + costs.vector_cycles(c, device))
        return costs.on_grid(c, device, ceil_div(width, c["lanes"]), rows, work)

    def describe(self, spec: KernelSpec, device: OpenclDevice) -> Launch:
        rows, config = describe_spmm(spec).rows, spec.config
        local = config["group_columns"] * config["group_rows"] * config["split_k"] * config["lanes"]
        columns = ceil_div(sizes_of(spec.problem)[3], config["lanes"])
        return spec.on_grid(columns, rows, local * (config["split_k"] > 1))


class Sddmm(SparseFamily[OpenclDevice]):
    """A dense product, sampled at the entries of a sparse matrix."""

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


class Spgemm(SparseFamily[OpenclDevice]):
    """The values of a product of two sparse matrices, by merging."""

    def estimate(self, problem: Problem, device: OpenclDevice, c: Columns) -> Array:
        (rows, depth, _), sharers = problem.shapes[0], c["group_columns"]
        b_row = (problem["b_nnz"] or problem["nnz"]) / depth
        work = problem["nnz"] / rows * (10 * b_row / sharers + 8 * (sharers > 1) + 4) + 4
        return costs.on_grid(c, device, sharers, rows, work)

    def describe(self, spec: KernelSpec, device: OpenclDevice) -> Launch:
        rows = describe_spgemm(spec).a.rows
        spec.pass_at_launch(SHARERS=spec.config["group_columns"])
        return spec.on_grid(spec.config["group_columns"], rows)


class Spsm(SparseFamily[OpenclDevice]):
    """A sparse triangular solve: a launch for each wide level, and one for each run of thin ones."""

    def estimate(self, problem: Problem, device: OpenclDevice, c: Columns) -> Array:
        """A processor runs a group as a loop, so there one work-item for each stretch of columns wastes least."""
        width = sizes_of(problem)[3]
        lanes = min(width, max(device.lanes, 4) if device.is_cpu else 4)
        columns, rows, least = (1, 1, 65536) if device.is_cpu else (min(ceil_div(width, lanes), 4), 64, 256)
        group = costs.away_from(c["group_columns"], columns, 0.1) * costs.away_from(c["group_rows"], rows, 0.1)
        return group * costs.away_from(c["lanes"], lanes, 0.2) * costs.away_from(c["least"], least, 0.05)

    def describe(self, spec: KernelSpec, device: OpenclDevice) -> Launch:
        triangle, config, passes = describe_spsm(spec), spec.config, []
        columns = ceil_div(sizes_of(spec.problem)[3], config["lanes"])
        for first, end, wide in triangle.stretches(config["least"]):
            spec.pass_at_launch(FROM=first, TO=end)
            rows = int(triangle.level_starts[end] - triangle.level_starts[first]) if wide else config["group_rows"]
            passes.append(spec.on_grid(columns, rows, fixed_group=True))
        return Launch.of_passes(passes)
