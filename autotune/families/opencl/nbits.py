"""Products with packed weights, which each work-item converts as it reads them."""

from dataclasses import replace

import numpy as np

from autotune.backends.launch import Launch
from autotune.backends.opencl.device import OpenclDevice
from autotune.families.common.batched import BatchedItems
from autotune.families.common.items import Frame, OpenclItems
from autotune.families.common.nbits import NbitsProduct
from autotune.families.common.opencl_product_costs import plain_cycles
from autotune.families.common.products import Product
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem


class Nbits(NbitsProduct, BatchedItems, OpenclItems):
    example = ""

    def applies(self, problem: Problem) -> bool:
        return problem.op in self.operators

    def prepare(self, spec: KernelSpec) -> Frame:
        frame = self.frame(spec.layer, "")
        tiles, width = ceil_div(frame.rows, spec.config["mr"]), max(frame.columns, spec.config["lanes"])
        self.describe_operands(spec, width, start=False)
        spec.sizes(ROWS=tiles, COLUMNS=frame.columns, WIDTH=width)
        return replace(frame, rows=tiles)

    def facts(self, problem: Problem) -> Facts:
        return {**super().facts(problem), "blocks": ceil_div(problem.operands[0][-1], problem["block"])}

    def estimate(self, problem: Problem, device: OpenclDevice, c: Columns) -> Array:
        if device.is_cpu:
            return super().estimate(problem, device, c) * np.where(c["split_k"] > 1, 3, 1)
        rows, outputs = problem.result
        return plain_cycles(Product(rows, 1, problem.operands[0][-1], outputs, 1), device, c)

    def describe(self, spec: KernelSpec, device: OpenclDevice) -> Launch:
        frame, config = self.prepare(spec), spec.config
        items = config["split_k"] * config["group_columns"] * config["group_rows"]
        local_floats = items * config["mr"] * config["lanes"] if config["split_k"] > 1 else 0
        return spec.on_grid(ceil_div(frame.columns, config["lanes"] * config["block"]), frame.rows, local_floats)
