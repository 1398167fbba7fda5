"""Attention, a block of keys at a time."""

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import costs
from autotune.families.common.attention import AttentionOperands
from autotune.families.common.cpu_products import float_step_cycles
from autotune.families.constraints import ceil_div
from autotune.families.family import Family
from autotune.families.space import Columns
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem

FEW = 4  # as in attention.c
SPARE_ROWS = 16  # that a tile or a vector may reach past the end of each part of the scratch
SOFTMAX_CYCLES = 8  # for a vector of scores


class Attention(AttentionOperands, Family[CpuDevice]):
    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        matrices, length, count, depth, width = self.facts(problem).values()
        pieces = np.where(c["threads"] > 1, c["threads"] * c["grain"], 1)
        whole, rest = np.divmod(ceil_div(length, c["lanes"]), c["nv"])
        column_tiles = width // c["mr"] + 0.7 * (width % c["mr"])
        steps = count / c["mr"] * (depth + 3) + column_tiles * (count + 3 * ceil_div(count, c["kc"]))
        alone = count * (depth + width) * 0.65
        tiled = whole * steps * float_step_cycles(device, c, c["nv"]) + rest * alone
        tiled = tiled + ceil_div(length, c["lanes"]) * (count * SOFTMAX_CYCLES + 6 * (depth + width))
        by_rows = length * (count * ((depth + width) / c["lanes"] + 3) + 100)
        # Where it does not matter, the tile that would suit longer sequences.
        cycles = (by_rows + tiled / 1000 if length <= FEW else tiled) * costs.away_from(c["kc"], 128, 0.01)
        is_far = 4 * count * (depth + width) > device.l1_bytes
        return costs.on_threads(c, matrices * cycles / pieces * np.where(c["prefetch"] == is_far, 1, 1.02))

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        self.describe_operands(spec)
        config, facts = spec.config, self.facts(spec.problem)
        rows = facts["depth"] + 2 * facts["width"] + 2 * config["kc"] + 5 * SPARE_ROWS
        return spec.on_threads(scratch=rows * config["nv"] * config["lanes"])
