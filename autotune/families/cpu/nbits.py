"""Products with packed weights, on the register tile of floats."""

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import costs
from autotune.families.common.cpu_products import scratch_row, tile_cycles, with_streaming
from autotune.families.common.nbits import NbitsProduct
from autotune.families.common.products import Product
from autotune.families.constraints import ceil_div
from autotune.families.family import Family
from autotune.families.space import Columns, Config, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.dims import least

SLICE = 1024  # steps of a panel that are expanded at once, and so stay in L2 beside the input
EXPANDING_CYCLES = 1.5  # for a vector of weights, into the panel


def _product(problem: Problem) -> Product:
    rows, depth, outputs = problem.shapes[0]
    return Product(rows, 1, depth, outputs, 1)


def _block_tiles(problem: Problem, c: Columns) -> Array:
    rows, depth, _ = problem.shapes[0]
    return np.clip((c["block_kib"] << 8) // (c["mr"] * depth), 1, ceil_div(rows, c["mr"]))


class Nbits(NbitsProduct, Family[CpuDevice]):
    def facts(self, problem: Problem) -> Facts:
        return _product(problem).facts

    def error_factor(self, config: Config) -> float:
        """In registers the zero point is taken off a block's sum, whose terms are then a few times as large."""
        return 4 if config["expand"] == "registers" else 1

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        product, (pixel_parts, channel_parts) = _product(problem), costs.thread_grid(c)
        tiles, sums = ceil_div(ceil_div(product.pixels, pixel_parts), c["mr"]), c["mr"] * c["nv"]
        expanding = ceil_div(tiles, _block_tiles(problem, c)) * product.depth * c["nv"] * EXPANDING_CYCLES
        step = np.maximum(np.maximum(sums / 2, (sums + 2 * c["nv"]) / 4), 4) + 0.1 * c["mr"] + 0.1
        in_registers = tiles * (product.depth * step + problem.operands[2][1] * 2 * sums)
        from_panel = tiles * tile_cycles(problem, product, device, c) + expanding
        cycles = np.where(c["expand"] == "panel", from_panel, in_registers)
        cycles = cycles * ceil_div(product.panels(c["nv"] * c["lanes"]), channel_parts)
        moved = 4 * product.pixels * (product.inputs + product.outputs)
        cycles = with_streaming(c, cycles, 4 * self.weight_floats(problem, c), moved)
        return costs.on_threads(c, cycles * costs.away_from(c["block_kib"], device.l2_bytes >> 11, 0.02))

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        problem, config, width = spec.problem, spec.config, spec.config["nv"] * spec.config["lanes"]
        self.describe_operands(spec, width, start=True)
        (pixels, depth, _), blocks = problem.shapes[0], problem.operands[2][1]
        tiles = least(max((config["block_kib"] << 8) // (config["mr"] * depth), 1), ceil_div(pixels, config["mr"]))
        row, at_once = scratch_row(blocks * (problem["block"] + 1)), min(ceil_div(SLICE, problem["block"]), blocks)
        spec.sizes(SCRATCH_ROW=row)
        spec.pass_at_launch(MC=tiles, KC=at_once)
        rows = tiles * config["mr"]
        return spec.on_threads(
            (at_once * problem["block"] + rows) * width if config["expand"] == "panel" else rows * row
        )
