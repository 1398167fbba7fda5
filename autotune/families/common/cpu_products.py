"""Products on the CPU's register tile (`tile.h`), walked in cache blocks (`blocks.h`)."""

from typing import Any

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.families.common import costs
from autotune.families.common.products import Product
from autotune.families.constraints import ceil_div
from autotune.families.family import Family
from autotune.families.space import Columns, Config, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.dims import least, whole

LEAST_STREAMED = 128  # steps of a panel that is worth reading from two places at once


def is_streamed(problem: Problem, steps: int) -> bool:
    return problem.op == "matmul" and not problem.dtype.is_byte and steps >= LEAST_STREAMED


def step_cycles(mr: Any, nv: Any) -> Array:
    """One step of the tile. Two multiply-adds and two loads issue each cycle, a sum takes four, and each vector of
    weights has to come from L2."""
    return np.maximum(np.maximum(mr * nv, 1.15 * (mr + nv)), 8) / 2 + 0.2 * nv + 0.05 * mr + 0.2


def float_step_cycles(device: CpuDevice, c: Columns, vectors: Any) -> Array:
    """Of the tile of floats. Arm's little cores stop for each vector of weights, and wait for each input unless the
    tile leaves its pixels a register each (tile_arm.h). With none to spare beyond that, gcc may spill."""
    cycles = step_cycles(c["mr"], vectors)
    if device.instruction_set != "neon":
        return cycles
    spare = device.registers - c["mr"] * (c["nv"] + 1) - 2
    return (cycles + 0.5 * vectors) * np.select([spare > 0, spare == 0], [1, 1.2], 1.5)


def tile_cycles(problem: Problem, product: Product, device: CpuDevice, c: Columns) -> Array:
    vectors = ceil_div(product.outputs, c["lanes"]) / ceil_div(product.outputs, c["nv"] * c["lanes"])
    scattered = len(problem.result) == 4 and problem.orders[1][-1] != 1
    store = 1 + 0.5 * len(problem.post) + scattered * c["lanes"]
    steps = product.depth * float_step_cycles(device, c, vectors)
    return (steps + c["mr"] * vectors * store + 15) * (1 + 0.001 * c["lanes"])


def with_streaming(c: Columns, cycles: Array, weight_bytes: Any, moved_bytes: Any) -> Array:
    """A piece's cycles with what it waits for: its weights, mostly hidden if they are prefetched, and with a split by
    channels the values that other cores wrote or will read."""
    pixel_parts, channel_parts = costs.thread_grid(c)
    loading = weight_bytes / channel_parts / costs.BYTES_PER_CYCLE
    hidden = 1.004 * np.maximum(cycles, loading) + 0.4 * np.minimum(cycles, loading)
    crossing = (channel_parts > 1) * moved_bytes / pixel_parts / costs.BYTES_PER_CYCLE / 2
    return np.where(c.get("prefetch", 1), hidden, cycles + 0.7 * loading) + crossing


class CpuProduct(Family[CpuDevice]):
    tap_cycles = 0.0
    """For each pixel of a tile, at each tap."""

    def facts(self, problem: Problem) -> Facts:
        return Product.of(problem).facts

    def tile_room(self, problem: Problem, config: Config) -> int:
        return whole(problem.result[3] if config.get("copies") == "lines" else Product.of(problem).pixels)

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        product, (pixel_parts, channel_parts) = Product.of(problem).merged(c["merge"]), costs.thread_grid(c)
        tiles = ceil_div(ceil_div(product.pixels, pixel_parts), c["mr"])
        panels = ceil_div(product.panels(c["nv"] * c["lanes"]), channel_parts)
        tile = tile_cycles(problem, product, device, c) + self.tap_cycles * c["mr"] * (product.taps + 3)
        cycles = tiles * panels * tile
        weight_bytes = 4 * product.depth * product.outputs * product.groups
        moved = 4 * product.pixels * product.groups * (product.inputs + product.outputs)
        cycles = with_streaming(c, cycles, weight_bytes, moved)
        # Weights that fit in L1 stay there while the pixels stream by; larger ones meet a block of pixels in turn.
        suits = (c["order"] == "pixels") == (weight_bytes > device.l1_bytes // 2)
        cycles *= np.where(suits, 1, 1.03) * costs.away_from(c["block_kib"], device.l2_bytes >> 12, 0.005)
        return costs.on_threads(c, cycles)

    def blocks(self, spec: KernelSpec, product: Product) -> int:
        """Passes MC and NC, and returns the pixels in a block."""
        config, width = spec.config, spec.config["nv"] * spec.config["lanes"]
        floats, tiles, panels = config["block_kib"] << 8, ceil_div(product.pixels, config["mr"]), product.panels(width)
        if config["order"] == "pixels":
            mc, nc = least(max(floats // (config["mr"] * product.inputs * product.groups), 1), tiles), panels
        else:
            mc, nc = 1, min(max(floats // (width * product.depth), 1), panels)
        spec.pass_at_launch(MC=mc, NC=nc)
        # A low tile in a plan for all sizes has the configuration of a tall one, whose weights it shares.
        is_low = config["mr"] <= 2 and not spec.generic and (spec.problem.is_open or config.get("streams", 2) == 2)
        if is_low and config["lanes"] >= 8 and is_streamed(spec.problem, product.depth):
            spec.fix(TWO_STREAMS=1, PREFETCH=0)
        return whole(mc * config["mr"])


def scratch_row(floats: int) -> int:
    """An odd number of whole cache lines, so that the rows of a tile fall in different sets of the L1 cache."""
    return whole(ceil_div(floats, 16) // 2 * 2 + 1) * 16


def describe_zeros(spec: KernelSpec, channels: int) -> None:
    """What a pixel in the padding points at, read with the input's own step."""
    spec.pack("zeros", np.zeros, channels * max(spec.layer.operands[0].strides[1], 1))
