"""Winograd convolution of floats, with products of 16 bits."""

from typing import Any

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.families.common import costs, toom_cook
from autotune.families.common.cpu_products import scratch_row
from autotune.families.common.dots import DOTS, dot_step_cycles, in_steps, trait
from autotune.families.common.patches import Patches
from autotune.families.common.products import Product
from autotune.families.common.rounding import Rounding, by_panel, largest_norm, rounded
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns, Config, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.dtypes import INT16, INT32

_ERROR_GROWTH = {1: 1, 4: 1.1, 6: 2.4, 8: 2.5, 10: 6}
"""Along one axis, for the worst output and the worst window that the space allows, against a direct sum in int16."""
CACHED_BYTES = 4 << 20  # larger weights come from memory at each run, at about half the speed


def _pack(weights: Array, rows: int, columns: int, width: int, dot: str) -> Array:
    outputs, inputs, kh, kw = weights.shape
    both = np.kron(toom_cook.transforms(rows, kh).weights, toom_cook.transforms(columns, kw).weights).astype(np.float32)
    steps, size = ceil_div(inputs, 2), 2 * DOTS[dot].weight_bytes
    packed = np.empty((ceil_div(outputs, width), len(both), (steps + 4 // size) * width), f"i{size}")
    for index, panel in enumerate(packed):
        taps = weights[index * width : (index + 1) * width].reshape(-1, kh * kw)
        terms, scales = rounded((both @ taps.T).reshape(len(both), -1, inputs), dot)
        panel[:, : steps * width] = in_steps(terms, width, 2 * steps, dot).reshape(len(both), -1)
        panel[:, steps * width :] = by_panel(scales, width).reshape(len(both), -1).view(packed.dtype)
    return packed


class RoundedWinograd(Rounding, Patches):
    example = "conv2d 1x64x28x28 out_channels=64 kernel=3 padding=1 arithmetic=int16"
    formats = ("int16", "int8")
    terms_in_word = 2

    def applies(self, problem: Problem) -> bool:
        return super().applies(problem) and (problem.arithmetic == "int16" or max(problem["kernel"]) < 6)

    def facts(self, problem: Problem) -> Facts:
        return {**super().facts(problem), "in_int8": problem.arithmetic == "int8"}

    def error_factor(self, config: Config) -> float:
        return _ERROR_GROWTH[config["ah"]] * _ERROR_GROWTH[config["aw"]] * (2.75 if config["dot"] == "widened" else 1)

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        waiting = (
            np.maximum(4 * self.weight_floats(problem, c) - CACHED_BYTES, 0) / costs.BYTES_PER_CYCLE / c["threads"]
        )
        return super().estimate(problem, device, c) * costs.away_from(c["tiles"], 4, 0.02) + waiting

    def row_words(self, problem: Problem, config: Config) -> int:
        return int(ceil_div(problem.shapes[0][1], 2)) + 2

    def own_scratch(self, problem: Problem, config: Config) -> int:
        return int(config["ah"] * config["aw"] * scratch_row(problem.shapes[0][1]))

    def input_cycles(self, problem: Problem, c: Columns) -> Any:
        return 7 * ceil_div(problem.shapes[0][1], c["lanes"]) + 12

    def tile_cycles(self, product: Product, device: CpuDevice, c: Columns) -> Array:
        step = dot_step_cycles(c, c["nv"]) + 0.42 * c["nv"] * (c["dot"] == "widened")
        return c["ah"] * c["aw"] * (product.inputs / 2 * step + 2 * c["mr"] * c["nv"] + 15)

    def weight_floats(self, problem: Problem, config: Any) -> Any:
        each = ceil_div(problem.shapes[0][1] * trait(config["dot"], "weight_bytes"), 4) + 1
        return config["ah"] * config["aw"] * problem["out_channels"] * each

    def weights(self, spec: KernelSpec, width: int) -> None:
        config, inputs = spec.config, spec.problem.shapes[0][1]
        spec.sizes(STEPS=ceil_div(inputs, 2), FLOAT_ROW=scratch_row(inputs))
        spec.define_number("LARGEST_NORM", largest_norm(config["dot"], inputs))
        word = INT16 if config["dot"] == "widened" else INT32
        spec.pack("w", _pack, spec.layer.operands[1], config["ah"], config["aw"], width, config["dot"], dtype=word)
