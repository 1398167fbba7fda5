"""Large products by one level of Strassen's scheme, which saves an eighth of the multiplications."""

from typing import Any

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import costs
from autotune.families.common.cpu_products import CpuProduct, float_step_cycles, with_streaming
from autotune.families.common.products import Product
from autotune.families.constraints import ceil_div
from autotune.families.cpu.pairs import (
    arrange_pairs,
    as_matrix,
    column_scales,
    describe_scaled_product,
    in_periods,
    input_gains,
    paired_step_cycles,
    scaled_product,
    scaled_row,
    share_of_row,
)
from autotune.families.space import Columns, Config
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.dims import least, magnitude

LEAST_SIDE, FEWEST_ROWS = 128, 32  # to repay the sums of rows and of products
MULTIPLE = 32  # of the depth and the columns, so that their halves are whole vectors
UNTUNED = 1.2  # its weights take 7/4 of the memory, which only a measured gain is worth


def _pack(weights: Array, vectors: int, lanes: int, is_paired: bool) -> Array:
    """As strassen.c reads them."""
    weights = as_matrix(weights)
    (depth, outputs), width, gains = weights.shape, vectors * lanes, input_gains(weights)
    steps = in_periods(depth // 2, lanes) if is_paired else depth // 2
    count, size = ceil_div(outputs, 2 * width), (2 + 7 * (1 + steps)) * width
    whole = np.zeros(depth + 16 + count * size, np.float32)
    with np.errstate(all="ignore"):
        terms = weights / np.where(gains > 0, gains, np.float32(1))[:, None]
        scales = column_scales(terms, depth)
    whole[:depth], whole[depth] = gains, -1 if scales is None else 0
    panels, in_full = whole[depth + 16 :].reshape(count, -1, width), outputs // (2 * width)
    for own, columns in (
        (panels[:in_full], slice(2 * in_full * width)),
        (panels[in_full:], slice(2 * in_full * width, None)),
    ):
        if len(own):
            halves = terms[:, columns].reshape(depth, len(own), 2, -1).transpose(1, 2, 0, 3)
            own = own[..., : halves.shape[-1]]
            if scales is None:
                own[:, :depth], own[:, depth : 2 * depth] = halves[:, 0], halves[:, 1]
            else:
                _fill(own, halves, scales[columns].reshape(len(own), 2, -1), lanes, is_paired)
    return whole


def _fill(panels: Array, halves: Array, scales: Array, lanes: int, is_paired: bool) -> None:
    """`halves` is (panel, half of its columns, depth, column)."""
    count, _, depth, width = halves.shape
    steps = (panels.shape[1] - 2) // 7 - 1
    panels[:, :2] = scales
    scaled = halves * (1 / np.where(scales > 0, scales, np.float32(1)))[:, :, None]
    quarters = scaled.reshape(count, 2, -1, 2, max(lanes, 8), width)
    b11, b12, b21, b22 = (quarters[:, j, :, i].reshape(count, -1, width) for i in (0, 1) for j in (0, 1))
    for product, terms in enumerate((b11 + b22, b11, b12 - b22, b21 - b11, b22, b11 + b12, b21 + b22)):
        first = 3 + product * (1 + steps)
        panels[:, first : first + depth // 2] = terms
        if is_paired:
            panels[:, first - 1] = arrange_pairs(panels[:, first : first + steps], width, lanes)


class Strassen(CpuProduct):
    does_every_multiplication = False
    has_generic_kernels = False
    example = "matmul 128x384x384"

    def applies(self, problem: Problem) -> bool:
        if not (product := scaled_product(problem)) or problem.op == "selected_conv2d":
            return False
        sides_suit = all(side >= LEAST_SIDE and side % MULTIPLE == 0 for side in (product.inputs, product.outputs))
        return sides_suit and magnitude(product.pixels) >= FEWEST_ROWS

    def error_factor(self, config: Config) -> float:
        return 4

    def weight_floats(self, problem: Problem, config: Any) -> Any:
        return super().weight_floats(problem, config) * 7 // 4

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        product, (pixel_parts, channel_parts) = Product.of(problem), costs.thread_grid(c)

        def tile(vectors: Array) -> Array:
            steps = (paired_step_cycles(device, c, vectors) + 0.3 * vectors, float_step_cycles(device, c, vectors))
            step = np.where(c["terms"] == "paired", *steps)
            return 7 * (product.depth / 2 * step + 25) + c["mr"] * vectors * (20 + 2 * len(problem.post))

        row = share_of_row(product.outputs // (2 * c["lanes"]), c, channel_parts, tile)
        tiles = ceil_div(ceil_div(product.pixels, pixel_parts), 2 * c["mr"])
        cycles = tiles * (row + c["mr"] * (9 * product.depth / c["lanes"] + 100))
        moved = 4 * product.pixels * (product.inputs + product.outputs)
        cycles = with_streaming(c, cycles, 7 * product.depth * product.outputs, moved)
        block = max(device.l2_bytes >> 11, 200 * 7 * product.depth >> 10)  # to hide the loading of weights
        return costs.on_threads(
            c, cycles * costs.away_from(c["block_kib"], block, 0.01) * UNTUNED * (1.1 if product.taps > 1 else 1)
        )

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        product, config = describe_scaled_product(spec), spec.config
        spec.pack("w", _pack, spec.layer.operands[1], config["nv"], config["lanes"], config["terms"] == "paired")
        tile = 7 * config["mr"] * (scaled_row(product.depth // 2, config["lanes"]) + config["nv"] * config["lanes"])
        block = least(max((config["block_kib"] << 8) // tile, 1), ceil_div(product.pixels, 2 * config["mr"]))
        spec.pass_at_launch(BLOCK=block)
        return spec.on_threads(scratch=block * tile)
