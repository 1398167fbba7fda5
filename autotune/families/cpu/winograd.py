"""Winograd convolution with the weights transformed ahead."""

from typing import Any

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import costs, toom_cook
from autotune.families.common.cpu_products import float_step_cycles
from autotune.families.common.patches import Patches, patch_count
from autotune.families.common.products import Product, pack_panels
from autotune.families.constraints import ceil_div
from autotune.families.cpu.pairs import in_periods, pack_paired, paired_step_cycles, scaled_words, scaling_cycles
from autotune.families.space import Columns, Config, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.dtypes import FP32

LEAST_PAIRED = 80  # channels on each side, to repay the scaling of a point's rows
FEWEST_PAIRED = 30  # patches in a pass over the weights: with fewer it waits for them, and longer than plain terms do


def _pack(weights: Array, rows: int, columns: int, width: int) -> Array:
    outputs, inputs, kh, kw = weights.shape
    both = np.kron(toom_cook.transforms(rows, kh).weights, toom_cook.transforms(columns, kw).weights)
    panels = pack_panels(weights.transpose(2, 3, 1, 0).reshape(-1, outputs), width)
    return both.astype(np.float32) @ panels.reshape(len(panels), kh * kw, inputs * width)


def paired_points(transformed: Array, vectors: int, lanes: int) -> Array:
    """Each point of each panel as a panel of `paired_tile.h`."""
    panels, points, _ = transformed.shape
    by_input = transformed.reshape(panels * points, -1, vectors * lanes).transpose(1, 0, 2)
    return pack_paired(by_input.reshape(len(by_input), -1), vectors, lanes)


def _pack_paired(weights: Array, rows: int, columns: int, vectors: int, lanes: int) -> Array:
    return paired_points(_pack(weights, rows, columns, vectors * lanes), vectors, lanes)


def is_paired(c: Any) -> Any:
    return c.get("terms") == "paired"


class Winograd(Patches):
    widens_bytes = True

    def facts(self, problem: Problem) -> Facts:
        is_line = problem.shapes[0][2] == problem.result[2] == 1 and problem.dtype is problem.result_type is FP32
        return {**super().facts(problem), "is_line": is_line and not problem.layout, "can_pair": self.can_pair(problem)}

    def can_pair(self, problem: Problem) -> bool:
        return problem.dtype is FP32 and min(problem.own_operands[1][:2]) >= LEAST_PAIRED

    def error_factor(self, config: Config) -> float:
        return super().error_factor(config) * (2 if is_paired(config) else 1)

    def row_words(self, problem: Problem, config: Config) -> int:
        words = super().row_words(problem, config)
        return scaled_words(words, config["lanes"]) if is_paired(config) else words

    def input_cycles(self, problem: Problem, c: Columns) -> Any:
        return super().input_cycles(problem, c) + is_paired(c) * scaling_cycles(self.product(problem).inputs)

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        product = Product.of(problem)
        outgrows = 4 * product.pixels * (product.inputs + product.outputs) > 2 * device.l2_bytes * c["threads"]
        fetched = 4 * c["tiles"] * c["mr"] * c["aw"] * product.inputs / device.l2_bytes  # it waits beside this block
        streaming = np.where(outgrows, 0.9 + 0.25 * fetched, 1.02)
        cycles = super().estimate(problem, device, {**c, "prefetch": c["prefetch"] % 2})
        patches = ceil_div(patch_count(problem, c, self.windows(problem)), costs.thread_grid(c)[0])
        pairing = np.where(np.minimum(c["tiles"] * c["mr"], patches) < FEWEST_PAIRED, 1.25, 1.04)
        return cycles * np.where(c["prefetch"] > 1, streaming, 1) * np.where(is_paired(c), pairing, 1)

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        if spec.config["prefetch"] > 1:
            taps, gap = spec.problem["kernel"][1], spec.problem["dilation"][1]
            spec.fix(STREAM=1, PREFETCH=spec.config["prefetch"] % 2, GAP_W=gap, REACH=(taps - 1) * gap)
            tail = (f"e{n}" for n, (_, view) in enumerate(spec.tail()) if view and view.strides[1] and view.strides[3])
            fetches = (f"FETCH({name} + {name.upper()}_AT(p), N)" for name in (*tail, "y"))
            spec.macro("FETCH_RESULTS(p)", " ".join(fetches))
        if is_paired(spec.config):
            spec.fix(PAIRS_POINTS=1)
        return super().describe(spec, device)

    def tile_cycles(self, product: Product, device: CpuDevice, c: Columns) -> Array:
        plain = product.inputs * float_step_cycles(device, c, c["nv"])
        paired = in_periods(product.inputs, device.lanes) * paired_step_cycles(device, c, c["nv"])
        steps = np.where(is_paired(c), paired + 2 * c["mr"] * c["nv"], plain)
        return c["ah"] * c["aw"] * (steps + c["mr"] * c["nv"] + 15)

    def weight_floats(self, problem: Problem, config: Any) -> Any:
        return config["ah"] * config["aw"] * problem["out_channels"] * self.product(problem).inputs

    def weights(self, spec: KernelSpec, width: int) -> None:
        config, weights = spec.config, spec.layer.operands[1]
        if is_paired(config):
            spec.pack("w", _pack_paired, weights, config["ah"], config["aw"], config["nv"], config["lanes"])
        else:
            spec.pack("w", _pack, weights, config["ah"], config["aw"], width, dtype=FP32)
