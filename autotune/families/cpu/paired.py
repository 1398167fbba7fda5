"""Products by Winograd's inner product, which trades up to a third of the multiplications for additions."""

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import costs
from autotune.families.common.cpu_products import CpuProduct, with_streaming
from autotune.families.common.products import Product
from autotune.families.constraints import ceil_div
from autotune.families.cpu.pairs import (
    WIDEST_VECTOR,
    describe_scaled_product,
    pack_paired,
    paired_step_cycles,
    scaled_product,
    scaled_row,
    scaling_cycles,
    share_of_row,
)
from autotune.families.space import Columns, Config
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem

LEAST_SIDE = 48  # to repay the scaling of rows and of sums
LEAST_NARROW_SIDE = 96  # the same without AVX-512, where fewer terms are in pairs; under it, only a tune chooses this
FEWEST_ROWS = 16  # with fewer, a product waits for its weights, and the plain one is as fast


class Paired(CpuProduct):
    does_every_multiplication = False
    has_generic_kernels = False
    example = "matmul 128x384x384"

    def applies(self, problem: Problem) -> bool:
        if not (product := scaled_product(problem)):
            return False
        return min(product.inputs, product.outputs) >= LEAST_SIDE

    def error_factor(self, config: Config) -> float:
        return 2

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        across = np.where(c["split"] == "pixels", c["grain"], 1)
        product, (pixel_parts, channel_parts) = Product.of(problem), costs.thread_grid(c)
        pixel_parts, channel_parts = pixel_parts // across, channel_parts * across
        tiles = ceil_div(ceil_div(product.pixels, pixel_parts), c["mr"])
        gathered, scattered = (len(order) == 4 and order[-1] != 1 for order in problem.orders)
        store = 2.5 + 0.5 * len(problem.post) + scattered * c["lanes"]

        def tile(vectors: Array) -> Array:
            return product.depth * paired_step_cycles(device, c, vectors) + c["mr"] * vectors * store + 25

        scaling = scaling_cycles(product.depth) + gathered * product.depth
        cycles = tiles * (
            share_of_row(ceil_div(product.outputs, c["lanes"]), c, channel_parts, tile) + c["mr"] * scaling
        )
        moved = 4 * product.pixels * (product.inputs + product.outputs)
        whole_shares = {**c, "grain": c["grain"] // across}
        cycles = with_streaming(whole_shares, cycles * across, 4 * product.depth * product.outputs, moved)
        cycles /= across * np.where(across > 1, 1.01, 1)
        block = max(device.l2_bytes >> 11, 160 * product.depth >> 8)  # enough rows to hide the loading of weights
        cycles *= np.where(c["order"] == "pixels", 1, 1.05) * costs.away_from(c["block_kib"], block, 0.01)
        if device.lanes < WIDEST_VECTOR and min(product.depth, product.outputs) < LEAST_NARROW_SIDE:
            cycles *= 1.3
        return costs.on_threads(
            c, cycles * (1.3 if product.pixels < FEWEST_ROWS else 1) * (1.13 if product.taps > 1 else 1)
        )

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        product = describe_scaled_product(spec)
        spec.pack("w", pack_paired, spec.layer.operands[1], spec.config["nv"], spec.config["lanes"])
        return spec.on_threads(
            scratch=self.blocks(spec, product) * scaled_row(product.depth, spec.config["lanes"]), across=True
        )
