"""The values of a product of two sparse matrices, with a dense, a hashed or a merging accumulator."""

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import costs
from autotune.families.common.row_sums import prefetching
from autotune.families.common.sparse import SparseFamily, describe_spgemm
from autotune.families.space import Columns
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem


class Spgemm(SparseFamily[CpuDevice]):
    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        (_, depth, columns), b_nnz = problem.shapes[0], problem["b_nnz"] or problem["nnz"]
        columns, products = min(columns, b_nnz + problem["c_nnz"]), problem["nnz"] * b_nnz / depth
        dense = 3 * products * (4 if columns > 4 * device.l2_bytes and not problem["band"] else 1)
        dense += columns / 8 * c["threads"] * c["grain"]  # each piece clears its row
        cycles = np.select(
            [c["accumulator"] == "dense", c["accumulator"] == "hash"], [dense, 10 * products], 20 * products
        )
        cycles = (cycles + 10 * problem["nnz"]) * prefetching(
            c, 8 * b_nnz > 4 * device.l2_bytes and not problem["band"], 4
        )
        return costs.when_called(c, cycles * np.where(c["split"] == "rows", 1.1, 1))

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        result = describe_spgemm(spec).result
        floats = {"dense": result.columns, "hash": 8 * result.longest, "merge": 0}[spec.config["accumulator"]]
        return spec.on_threads(floats + spec.config["lanes"])
