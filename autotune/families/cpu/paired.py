"""Products by Winograd's inner product, which trades a quarter of the multiplications for twice as many additions."""

import math

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import costs
from autotune.families.common.cpu_products import CpuProduct, with_streaming
from autotune.families.common.products import Product
from autotune.families.constraints import ceil_div
from autotune.families.cpu.pairs import (
    FLOATS_AT_ONCE,
    arrange_pairs,
    as_matrix,
    column_scales,
    describe_scaled_product,
    input_gains,
    paired_step_cycles,
    scaled_product,
    share_of_row,
)
from autotune.families.space import Columns, Config
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem

LEAST_SIDE = 96  # to repay the scaling of rows and of sums
FEWEST_ROWS = 16  # with fewer, a product waits for its weights, and the plain one is as fast
HEADER, RUN = 4, 32  # as in paired.c


def _pack(weights: Array, vectors: int, lanes: int) -> Array:
    """The panels, and then the inputs' gains."""
    weights = as_matrix(weights)
    (depth, outputs), width, gains = weights.shape, vectors * lanes, input_gains(weights)
    shape = ceil_div(outputs, width), HEADER + ceil_div(depth, 8) * 8, width
    whole = np.empty(math.prod(shape) + depth, np.float32)
    packed, whole[-depth:] = whole[:-depth].reshape(shape), gains
    count, line = max(FLOATS_AT_ONCE // packed[0].size, 1), f"V{4 * width}"
    divisors = np.where(gains > 0, gains, np.float32(1))[:, None]
    for first in range(0, len(packed), count):
        panels, part = packed[first : first + count], weights[:, first * width : (first + count) * width]
        rows = np.zeros((packed.shape[1], len(panels) * width), np.float32)
        with np.errstate(all="ignore"):
            np.divide(part, divisors, out=rows[HEADER : HEADER + depth, : part.shape[1]])
            _pair(rows, depth, width, lanes)
        panels.view(line)[..., 0] = rows.view(line).T
    return whole


def _pair(rows: Array, depth: int, width: int, lanes: int) -> None:
    """In place, for some panels side by side."""
    if (scales := column_scales(terms := rows[HEADER:], depth)) is None:
        rows[0], rows[1] = -1, 1
    else:
        terms *= 1 / np.where(scales > 0, scales, np.float32(1))
        rows[1], rows[2] = scales, arrange_pairs(terms, width, lanes)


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

        scaling = 8 / 3 * product.depth / c["lanes"] + 40 + gathered * product.depth
        cycles = tiles * (
            share_of_row(ceil_div(product.outputs, c["lanes"]), c, channel_parts, tile) + c["mr"] * scaling
        )
        moved = 4 * product.pixels * (product.inputs + product.outputs)
        whole_shares = {**c, "grain": c["grain"] // across}
        cycles = with_streaming(whole_shares, cycles * across, 4 * product.depth * product.outputs, moved)
        cycles /= across * np.where(across > 1, 1.01, 1)
        block = max(device.l2_bytes >> 11, 160 * product.depth >> 8)  # enough rows to hide the loading of weights
        cycles *= np.where(c["order"] == "pixels", 1, 1.05) * costs.away_from(c["block_kib"], block, 0.01)
        return costs.on_threads(
            c, cycles * (1.3 if product.pixels < FEWEST_ROWS else 1) * (1.13 if product.taps > 1 else 1)
        )

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        product = describe_scaled_product(spec)
        spec.pack("w", _pack, spec.layer.operands[1], spec.config["nv"], spec.config["lanes"])
        return spec.on_threads(
            scratch=self.blocks(spec, product) * (ceil_div(product.depth, RUN) * RUN + 16), across=True
        )
