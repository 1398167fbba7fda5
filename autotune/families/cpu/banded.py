"""Convolution of few channels, from a padded copy of a band of rows."""

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import costs
from autotune.families.common.cpu_products import tile_cycles
from autotune.families.common.products import Product, describe_product, is_windowed
from autotune.families.constraints import ceil_div
from autotune.families.family import Family
from autotune.families.space import Columns, Config, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.dims import least, most
from autotune.ops.operators.window import slides

MOST_INPUTS = 64  # beyond this, finding a tap's input by pointer costs nothing that a copy could save


class Banded(Family[CpuDevice]):
    has_generic_kernels = False

    def applies(self, problem: Problem) -> bool:
        return is_windowed(problem) and problem["groups"] == 1 and problem.shapes[0][1] <= MOST_INPUTS

    def facts(self, problem: Problem) -> Facts:
        return {**Product.of(problem).facts, "height": problem.result[2], "width": problem.result[3]}

    def tile_room(self, problem: Problem, config: Config) -> int:
        return problem.result[3]

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        product, (rows, columns) = Product.of(problem), slides(problem)
        tiles = ceil_div(columns.steps, c["mr"]) * product.panels(c["nv"] * c["lanes"])
        copied = (rows.stride + (rows.span - rows.stride) / c["band"]) * columns.size * product.inputs
        cycles = tiles * (tile_cycles(problem, product, device, c) + 3 * rows.kernel) + 2 * copied / c["lanes"]
        cycles *= np.where(4 * copied * c["band"] > device.l1_bytes // 2, 1.02, 1)
        if device.lanes == 16 and problem.orders[0][-1] != 1:  # with planes, gcc spills a high tile
            cycles *= np.where((c["mr"] > 8) & (c["nv"] > 1), 1.15, 1)
        pieces = np.where(c["threads"] > 1, c["threads"] * c["grain"], 1)
        weights = 4 * product.depth * product.outputs / costs.BYTES_PER_CYCLE
        return costs.on_threads(c, ceil_div(problem.result[0] * rows.steps, pieces) * cycles + weights)

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        (rows, columns), x = slides(spec.problem), spec.layer.operands[0]
        planar = x.strides[1] != 1
        order = "planar" if planar and rows.dilation == columns.dilation == 1 else "panels"
        channels = describe_product(spec, windowed=True, order=order).inputs
        width = most((columns.steps - 1) * columns.stride + columns.span, columns.before)
        plane = ceil_div(width, 16) * 16
        line = plane * channels if planar else ceil_div(width * channels, 16) * 16
        spec.define(PLANAR=planar, S_W=1 if planar else "K")
        spec.sizes(S_C=plane if planar else 1, S_H=line, COPIED=least(columns.size, width - columns.before))
        spec.sizes(ROWS=spec.problem.result[0] * rows.steps)
        return spec.on_threads(scratch=((spec.config["band"] - 1) * rows.stride + rows.span) * line + 16)
