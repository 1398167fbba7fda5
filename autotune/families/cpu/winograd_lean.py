"""Winograd convolution that keeps the weights at their own size, and transforms them as it goes."""

import math

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.families.common import toom_cook
from autotune.families.common.patches import Patches
from autotune.families.common.products import Product, pack_panels
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns
from autotune.families.spec import KernelSpec, literal
from autotune.ops import Array, Problem

FEWEST_WEIGHTS = 1 << 15  # fewer stay in the cache even when transformed


def _pack(weights: Array, width: int) -> Array:
    return pack_panels(weights.reshape(len(weights), -1).T, width)


def _powers(count: int, window: int) -> Array:
    """Of the first point after 0, one for each tap."""
    row = toom_cook.transforms(count, window).weights[min(count - 1, 1)]
    return row / row[0]


def _pack_scaled(weights: Array, rows: int, columns: int, width: int) -> Array:
    panels = _pack(weights, width)
    powers = np.outer(*map(_powers, (rows, columns), weights.shape[2:])).astype(np.float32).reshape(-1, 1)
    by_tap = panels.reshape(-1, len(powers), width)
    by_tap *= powers
    return panels


class WinogradLean(Patches):
    def applies(self, problem: Problem) -> bool:
        return super().applies(problem) and math.prod(problem.own_operands[1]) >= FEWEST_WEIGHTS

    def tile_cycles(self, product: Product, device: CpuDevice, c: Columns) -> Array:
        sums = c["aw"] * c["mr"]
        operations = sums + 1.2 * c["aw"] + 0.6 * product.taps
        step = operations.clip(min=sums + product.taps) / 2 + 2
        if device.instruction_set == "neon":  # each input is a load of its own, and the transform needs registers
            step = (step + sums / 2 + product.taps) * np.where(sums + c["aw"] + 10 > device.registers, 2, 1)
        inputs = np.where(c["slice"], c["slice"], product.inputs)
        if device.lanes == 16:  # with fewer registers, slices have measured no gain
            step = step * np.where((c["slice"] > 0) & (4 * inputs * product.taps * 16 < device.l1_bytes), 0.88, 1)
        return c["ah"] * (product.inputs * step + ceil_div(product.inputs, inputs) * (2 * sums + 15))

    def weights(self, spec: KernelSpec, width: int) -> None:
        config, kernel = spec.config, spec.problem["kernel"]
        for axis, count, window in zip("HW", (config["ah"], config["aw"]), kernel, strict=True):
            matrix = toom_cook.transforms(count, window).weights
            factors, code = toom_cook.weight_code(matrix / _powers(count, window) if config["slice"] else matrix)
            spec.macro(f"WEIGHTS_{axis}(out, in)", code)
            spec.macro(f"FACTORS_{axis}", ", ".join(map(literal, factors)))
        # Enough lines at each step to fetch a later slice during the passes over this one.
        spec.define(PREFETCHES=ceil_div(math.prod(kernel) * width, 16 * config["ah"]))
        if config["slice"]:
            spec.fix(SLICE_INPUTS=config["slice"])
            spec.pack("w", _pack_scaled, spec.layer.operands[1], config["ah"], config["aw"], width)
        else:
            spec.pack("w", _pack, spec.layer.operands[1], width)
